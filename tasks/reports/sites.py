"""One site in a run's report: its card in the brief, and its technical sections."""

import shlex
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from expectations.plan import Plan
from tasks.audit.evidence import Line, evidence_lines, rule_lines, update_lines
from tasks.releases import impact_lines
from tasks.reports import brief, figures, status
from tasks.reports.blocks import Blocks, Card, Cell, Facts, Figures, Fold, Items, Row, Section, Table, Text
from tasks.reports.metrics import metric_row
from tasks.reports.numbers import SUPPRESSED, count, percent, significant, two
from tasks.reports.performance import performance_sections
from tasks.reports.stored import Group, Stored
from tasks.workspace.chain import number_of
from tasks.workspace.headlines import REFUSED
from tasks.workspace.manifest import Manifest, SiteResult, Standing

COHORTS = {
    "holdout": "patients held out from fitting",
    "validation": "patients that it has never seen: all of a first extract, and later the last 365 days",
    "cross_validated": "the patients that made it, by cross-validation",
}


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    plan: Plan
    stored: Stored

    @cached_property
    def wording(self) -> dict[str, dict[str, str]]:
        folder = self.stored.folder
        return {
            "Evidence": evidence_lines(folder),
            "Rule": rule_lines(folder, self.plan),
            "Update": update_lines(folder),
        }


@dataclass(frozen=True)
class Site:
    run: Run
    result: SiteResult
    anchor: str

    def lines(self, table: str) -> list[Line]:
        return self.run.stored.of_site(table, self.result.site)

    def group(self, model: str | None) -> Group | None:
        groups = self.run.stored.groups.get(self.result.site, [])
        return next((group for group in groups if group.model == model), None)

    @property
    def line(self) -> Line | None:
        return next(iter(self.lines("sites")), None)

    @property
    def standing(self) -> Standing | None:
        return self.run.manifest.state.sites.get(self.result.site)

    @cached_property
    def held(self) -> list[str]:
        it = self.result
        return status.of_site(self.standing, refused=bool(it.refused), with_verdict=it.verdict != REFUSED)

    def row(self) -> Row:
        name = Cell(self.result.site, href=f"#{self.anchor}")
        return [name, Cell(badges=status.badges(self.held)), Cell(status.answer(self.held))]

    def card(self, anchor: str = "") -> Card:
        it, line, judged = self.result, self.line, self.group(self.result.judged)
        awaiting, in_use = it.model != it.in_use, self.group(it.in_use)
        applied: Blocks = []
        if judged and it.verdict in ("breach", "warning") and (it.update or not awaiting):
            applied = brief.really_applied(judged, line)
        if "awaiting" in self.held and in_use and in_use is not judged:
            applied = brief.really_applied(in_use)
        command = f"calwatch release {shlex.quote(it.site)}"
        release = [Text("To see the effect, and then release it:", "note"), Text(command, "command")]
        notes = [note["text"] for note in self.lines("notes") if note["kind"] in ("gate", "ledger")]
        entries: list[tuple[str, Blocks | str]] = [
            ("Why it was refused", it.refused and [Items(it.refused)]),
            ("What was seen", self._seen()),
            (
                "What was done",
                [Text(it.action), *(release if awaiting else [])],
            ),
            ("Per 1,000 patients", self._for_patients()),
            ("The real threshold", applied),
            ("Findings", brief.findings(it.findings)),
            ("About the data", brief.findings([] if line and line["suppressed"] else notes)),
        ]
        answer = Text(f"Can the score be trusted? {status.answer(self.held)}", "answer")
        return Card(it.site, status.badges(self.held), [answer, Facts(entries)], anchor)

    def _seen(self) -> Blocks:
        it, plan, standing = self.result, self.run.plan, self.standing
        if self.line is None:
            if not (standing and standing.evidence_run):
                return []
            last = f"Last judged in run {number_of(standing.evidence_run)}: "
            since = standing.action if standing.verdict == "breach" else ""
            return [Text(f"{last}{standing.verdict.replace('_', ' ')}. {since}")]
        stratified = self.line["cohort"] == "holdout" and plan.split.by in ("random", "patient")
        seen = brief.evidence(self.line | {"stratified": stratified})
        if it.judged != it.in_use and not (it.update and it.in_use == it.model):
            verdict = it.verdict.replace("_", " ")
            return [*self._in_use_seen(), Text(f"The corrected version, not yet in use: {verdict}."), *seen]
        return seen

    def _in_use_seen(self) -> Blocks:
        group = self.group(self.result.in_use)
        if group is None or group.size["suppressed"]:
            return []
        size = group.size
        return [Text(f"The version in use: {brief.counts(size['events'], size['n'], group.expected)}")]

    def _for_patients(self) -> Blocks:
        it = self.result
        latest, in_use = self.group(it.model), self.group(it.in_use)
        impact = {line["metric"]: line for line in self.lines("release_impact")}
        if impact and latest:
            new, old = brief.shares(latest), None
            if new:
                home = impact["extra_discharges_per_1000"]["estimate"] / 1000
                missed = impact["extra_missed_per_1000"]["estimate"] / 1000
                old = [new[0] + home, new[1] + missed, new[2] - missed]
            released = it.in_use == it.model
            labels = ("Before", "Now in use") if released else ("In use", "If released")
            table = brief.per_thousand([(Cell(labels[0]), old), (Cell(labels[1]), new)])
            return [*table, brief.release_effect(impact, released=released)]
        if latest and in_use and latest is not in_use:
            rows = [
                (Cell(label, f"on {count(group.size['n'])} patients"), brief.shares(group))
                for label, group in (("In use", in_use), ("If released", latest))
                if not group.size["suppressed"]
            ]
            return [*brief.per_thousand(rows), Text("The two are judged on different patients.", "note")]
        return brief.for_patients(in_use) if in_use else []

    def sections(self) -> list[Section | None]:
        judged = self.group(self.result.judged)
        if self.line is None or self.line["suppressed"]:
            return []
        performance = performance_sections(judged) if judged else []
        return [self._verdict(judged), *performance, self._versions(), self._shifts()]

    def _verdict(self, judged: Group | None) -> Section:
        line, site = self.line or {}, self.result.site
        entries = [(label, told.get(site, "")) for label, told in self.run.wording.items()]
        entries.append(("Dates", f"{line['first_date']} to {line['last_date']}" if line["n"] else ""))
        if judged and not judged.size["suppressed"]:
            size = f"{count(judged.size['n'])} patients, {count(judged.size['events'])} events."
            entries.append(("Judged below", f"{judged.model}, on {COHORTS[judged.cohort]}. {size}"))
        short = [
            f"For {need['criterion']}, about {need['rows_needed']:,} patients: {need['shortfall']:,} more."
            for need in self.lines("validation_size")
            if need["shortfall"]
        ]
        guide = "The figures that the verdict rests on, and the rule that turned them into it."
        return Section("Verdict", guide, [Facts([*entries, ("Sample needed", short and [Items(short)])])])

    def _versions(self) -> Section | None:
        it = self.result
        roles = {it.judged: "Before", it.in_use: "In use", it.model: "Latest"}
        found = {role: self.group(model) for model, role in roles.items()}
        groups = {role: group for role, group in found.items() if group and not group.size["suppressed"]}
        if len(groups) < 2:
            return None
        names = ("oe_ratio", "intercept", "slope", "ici", "auc", "brier", "sensitivity", "net_benefit")
        sizes = [f"{count(g.size['n'])} ({count(g.size['events'])})" for g in groups.values()]
        rows = [metric_row(name, *(g.metrics[name] for g in groups.values())) for name in names]
        x = max(map(figures.risk_axis, groups.values()), key=lambda axis: axis.high)
        impact = self.lines("release_impact")
        return Section(
            "Before and after the update",
            "A new version is cross-validated on the patients since the change, so its intercept is near 0 "
            "by construction. Only later patients test it. A provisional one is refitted as events double.",
            [
                Figures(
                    [figures.calibration_chart(g, f"{role}: {g.model}", x) for role, g in groups.items()]
                ),
                Table(["Measure", *groups], [["Patients (events)", *sizes], *rows]),
                impact and Items(impact_lines(pd.DataFrame(impact))),
            ],
        )

    def _shifts(self) -> Section | None:
        lines = self.lines("shifts")
        if not lines:
            return None
        header = ["Predictor", "Earlier", "Recent", "Standardised difference"]
        moved = [_shift(line) for line in lines if line["moved"]]
        usual = [_shift(it) for it in lines if "fifth" not in it["measure"] and (it["recent"] != 0)]
        return Section(
            "Who the patients are",
            f"Recent patients beside {lines[0]['against']}. A shift may explain a verdict; it makes none.",
            [
                Table(header, moved, "What moved") if moved else Text("No predictor moved beyond chance."),
                Fold("Every predictor", [Table(header, usual)]),
            ],
        )


def _shift(line: Line) -> Row:
    column = line["column"].replace("_risk:", "risk of ") if line["column"] != "_risk" else "predicted risk"
    name, form = Cell(column, line["measure"]), significant if line["measure"] == "mean" else percent
    if line["suppressed"]:
        return [name, SUPPRESSED]
    return [name, form(line["reference"]), form(line["recent"]), two(line["standardised_difference"])]
