"""One site in a run's report: its card in the brief, and its technical sections."""

from dataclasses import dataclass

from tasks.reports import brief, site_key, site_page_name, status
from tasks.reports.blocks import Blocks, Card, Cell, Facts, Fold, Items, Links, Row, Section, Table, Text
from tasks.reports.comparison import Compared
from tasks.reports.numbers import SUPPRESSED, percent, significant, two
from tasks.reports.performance import performance_sections
from tasks.reports.record import Run
from tasks.reports.stored import Group
from tasks.results.lines import Line, rule_line
from tasks.status import sentences
from tasks.workspace.facts import Judgement, SiteResult

DILUTED = (
    "From Calibration on, they take in the patients from before the change too. "
    "So their figures differ from those above, and usually look milder."
)


@dataclass(frozen=True)
class SiteReport:
    run: Run
    result: SiteResult

    @property
    def anchor(self) -> str:
        return site_key(self.result.site)

    @property
    def judgement(self) -> Judgement | None:
        return self.run.manifest.judgements.get(self.result.site)

    @property
    def group(self) -> Group | None:
        """The statistics of the version that this record judged."""
        return self.run.stored.group(self.result.site, self.result.judged)

    def lines(self, table: str) -> list[Line]:
        return self.run.stored.of_site(table, self.result.site)

    def card(self, anchor: str = "") -> Card:
        name, found = self.result.site, self.judgement
        notes = [
            note["text"] for note in self.lines("notes") if note["kind"] in ("gate", "ledger", "horizon")
        ]
        today = Links([(f"../../{site_page_name(name)}", f"Today's status of {name}", "")])
        more: list[tuple[str, Blocks | str]] = [
            ("Why it was replaced", self._replaced()),
            ("About the data", brief.findings([] if found and found.evidence.suppressed else notes)),
            ("Since then", [today]),
        ]
        return status.card(self.run.view, name, *more, anchor=anchor)

    def _replaced(self) -> Blocks:
        """What led to an automatic release. The status is about the new version, and so no longer says."""
        found, terms = self.judgement, self.run.stored.terms
        if not (found and found.released):
            return []
        seen = sentences.seen(found.evidence, terms.words, dated=terms.dated)
        compared = Compared.of(self.run.stored, self.result.site)
        return [
            Text(f"Under {sentences.named(found.evidence.model)}: {seen}"),
            *(compared.brief() if compared else []),
        ]

    def sections(self) -> list[Section | None]:
        found, group = self.judgement, self.group
        if found is None or group is None or group.size["suppressed"]:
            return []
        compared = Compared.of(self.run.stored, self.result.site)
        versions = compared.section() if compared else None
        return [self._verdict(found), versions, *performance_sections(group), self._shifts()]

    def _verdict(self, found: Judgement) -> Section:
        evidence, terms = found.evidence, self.run.stored.terms
        seen = sentences.seen(evidence, terms.words, dated=terms.dated)
        diluted = evidence.change_date and self.group and self.group.size["n"] > (evidence.n or 0)
        short = [
            f"For {need['criterion']}, about {need['rows_needed']:,} patients: {need['shortfall']:,} more."
            for need in self.lines("validation_size")
            if need["shortfall"]
        ]
        entries: list[tuple[str, Blocks | str]] = [
            (f"Evidence on {sentences.named(evidence.model)}", f"{seen} {sentences.estimates(evidence)}"),
            ("Rule", rule_line(evidence, self.run.plan)),
            ("The tables below", DILUTED if diluted else ""),
            ("For precise figures", short and [Items(short)]),
        ]
        guide = "The figures that the verdict rests on, and the rule that turned them into it."
        return Section("Verdict", guide, [Facts(entries)])

    def _shifts(self) -> Section | None:
        lines = self.lines("shifts")
        if not lines:
            return None
        which = f"Recent patients at {self.result.site}, beside {lines[0]['against']}"
        header = ["Predictor", "Earlier", "Recent", "Standardised difference"]
        moved = [_shift(line) for line in lines if line["moved"]]
        usual = [_shift(it) for it in lines if "fifth" not in it["measure"] and (it["recent"] != 0)]
        return Section(
            "Who the patients are",
            "A shift in who comes may explain a verdict. It makes none.",
            [
                Table(header, moved, f"What moved. {which}")
                if moved
                else Text("No predictor moved beyond chance."),
                Fold("Every predictor", [Table(header, usual, which)]),
            ],
        )


def _shift(line: Line) -> Row:
    column = line["column"].replace("_risk:", "risk of ") if line["column"] != "_risk" else "predicted risk"
    name, form = Cell(column, line["measure"]), significant if line["measure"] == "mean" else percent
    if line["suppressed"]:
        return [name, SUPPRESSED]
    return [name, form(line["reference"]), form(line["recent"]), two(line["standardised_difference"])]
