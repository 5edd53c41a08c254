"""A proposal beside the version that was in use, on the same patients, in words, figures and a chart."""

from dataclasses import dataclass
from datetime import date

from calcore.charts.evaluation import comparison_chart
from calcore.words import capital, plural
from tasks.reports import brief
from tasks.reports.blocks import Blocks, Cell, Figures, Items, Section, Table, Text
from tasks.reports.metrics import metric_row
from tasks.reports.numbers import estimate, in_words, percent, places, span
from tasks.reports.performance import difference_rows
from tasks.reports.stored import RunTables, Terms
from tasks.results.lines import Line
from tasks.status.sentences import named, period

MEASURES = ("oe_ratio", "intercept", "slope", "auc", "brier", "log_loss", "sensitivity", "net_benefit")


@dataclass(frozen=True)
class Compared:
    terms: Terms
    impact: dict[str, Line]
    changes: list[Line]
    metrics: dict[str, dict[str, Line]]  # by version, the one in use first
    bins: dict[str, list[Line]]
    bands: dict[str, list[Line]]  # of a points score

    @classmethod
    def of(cls, stored: RunTables, site: str) -> Compared | None:
        lines = stored.of_site("comparison", site)
        impact = {line["metric"]: line for line in stored.of_site("release_impact", site)}
        if not (lines and impact) or lines[0]["suppressed"]:
            return None
        versions = {"in_use": lines[0]["in_use"], "proposal": lines[0]["model"]}
        names = {role: capital(named(version)) for role, version in versions.items()}
        bins = [it for it in stored.of_site("comparison_bins", site) if not it["suppressed"]]
        return cls(
            stored.terms,
            impact,
            [it for it in lines if it["role"] == "change"],
            {name: {it["metric"]: it for it in lines if it["role"] == role} for role, name in names.items()},
            {name: [it for it in bins if it["role"] == role] for role, name in names.items()},
            {name: stored.bands(versions[role]) for role, name in names.items()},
        )

    @property
    def patients(self) -> str:
        line = self.impact["extra_missed_per_1000"]
        days = (date.fromisoformat(line[end]) for end in ("first_date", "last_date"))
        when = f" seen {period(*days)}" if self.terms.dated else ""
        return f"the same {plural(line['n'], self.terms.words.unit)}{when}"

    @property
    def effect(self) -> str:
        def change(metric: str, sign: int, digits: int) -> tuple[str, str]:
            line, form = self.impact[metric], places(digits)
            side = -1 if line["estimate"] < 0 else 1
            low, high = sorted((side * line["low"], side * line["high"]))
            way, other = ("more", "fewer") if side == sign else ("fewer", "more")
            ends = span(low, high, form) if low >= 0 else f"from {form(-low)} {other} to {form(high)} {way}"
            return f"{form(abs(line['estimate']))} {way}", ends

        words, (old, new) = self.terms.words, (name.lower() for name in self.metrics)
        treated, treated_ends = change("extra_discharges_per_1000", -1, 0)
        missed, missed_ends = change("extra_missed_per_1000", 1, 1)
        return (
            f"With {new} in place of {old}, of every 1,000 {words.unit}s {treated} would be {words.treated} "
            f"({treated_ends}), and {missed} {words.cases} would be missed ({missed_ends})."
        )

    @property
    def treats_fewer(self) -> bool:
        return bool(self.impact["extra_discharges_per_1000"]["estimate"] > 0)

    @property
    def sides(self) -> list[str]:
        """Whether the fault is the same among those who were treated and those who were not."""
        words, (old, new) = self.terms.words, (name.lower() for name in self.metrics)
        lines = [
            f"Among patients who are {who} under {old}, the ratio of {words.cases} to those predicted is "
            f"{in_words(estimate(self.impact[f'oe_{side}_in_use']))}. "
            f"Under {new} it is {in_words(estimate(self.impact[f'oe_{side}_new']))}."
            for side, who in (("above", words.treated), ("below", words.untreated))
        ]
        if self.treats_fewer:
            lines.append(
                f"If {words.cases} fall short only among those {words.treated}, "
                "their care may be preventing them, "
                f"and {old} may be right."
            )
        return lines

    def brief(self) -> Blocks:
        rows = [(Cell(name), brief.shares(metrics)) for name, metrics in self.metrics.items()]
        table = brief.per_thousand(rows, self.terms.words, f"Per 1,000, on {self.patients}")
        sides = Text(" ".join(self.sides), "note") if self.treats_fewer else None
        return [brief.bands(self.bands, self.terms.words), *table, Text(self.effect), sides]

    @property
    def band_lines(self) -> list[str]:
        def told(line: Line) -> str:
            words = self.terms.words
            return f"{percent(line['risk'])} ({words.treated if line['treated'] else words.untreated})"

        pairs = zip(*self.bands.values(), strict=True)
        return [f"Points {old['band']}: {told(new)}, in place of {told(old)}." for old, new in pairs]

    def section(self) -> Section:
        words = self.terms.words
        rows = [metric_row(name, words, *(it[name] for it in self.metrics.values())) for name in MEASURES]
        rows += [[label, "", change] for label, change in difference_rows(self.changes, words)]
        old, new = self.metrics
        return Section(
            f"{new} beside {old.lower()}",
            f"Both are judged on the same patients. For those whose outcomes went into {new.lower()}, "
            "its risks "
            "are cross-validated. Even so, "
            "its intercept is near 0 by construction until later patients join.",
            [
                Figures([comparison_chart(self.bins, words)]),
                Table(["Measure", old, new], rows, f"On {self.patients}"),
                Items(self.sides),
            ],
        )
