"""Everything that `evaluate` finds about one group of patients."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from calcore.errors import UsageError
from calcore.estimate import Estimate
from calcore.evaluation.findings import Finding, fault_in_words
from calcore.evaluation.printing import Printed, PrintedPage, estimates_frame, metric_rows
from calcore.evaluation.sample import EVENTS_FOR_A_CURVE
from calcore.inputs import StandIns
from calcore.verdict import Look, Tolerance, Verdict
from calcore.words import Words, amount, capital, percent


def _beside(real: int, weighted: float | None) -> str:
    return f"{real:,}" if weighted is None else f"{real:,} (weighted, {amount(weighted)})"


def verdict_in_words(look: Look) -> str:
    """Why the verdict is what it is; for `ok`, how large a fault the data cannot exclude."""
    if look.verdict == "breach":
        return f"{fault_in_words(look)}."
    if look.verdict == "too_few_events":
        return "no fault is shown, but there are too few events to show that the risks are close to right."
    if look.verdict == "warning":
        return "the intercept or the slope is outside tolerance, but chance could explain it."
    text = f"within tolerance. The data cannot exclude an intercept off by {look.intercept_not_excluded:.2f}"
    if look.slope_not_excluded is None:
        return f"{text}, and says nothing of the slope: {look.slope.reason}."
    return f"{text} or a slope off by {look.slope_not_excluded:.2f}."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(Printed):
    """Metrics by name (``evaluation["auc"]``), the verdict, findings, and tidy tables to draw.

    Attributes
    ----------
    limited, stand_ins
        How many risks were 0 or 1, and what they stood for wherever a logarithm was taken.
    imprecise
        Under 200 events or non-events: judge on intercept and slope, and not on the curve.
    counts
        `admitted`, `caught` and `missed` at the threshold. With weights, also `weighted_admitted` and so on.
    identifying
        The metrics and counts that rest on fewer patients than `smallest_group`.
    """

    look: Look
    tolerance: Tolerance
    threshold: float | None
    horizon: float | None
    level: float
    words: Words
    limited: int
    stand_ins: StandIns
    imprecise: bool
    metrics: Mapping[str, Estimate]
    counts: Mapping[str, float]
    identifying: frozenset[str]
    findings: tuple[Finding, ...]
    curve: pd.DataFrame
    bins: pd.DataFrame
    roc: pd.DataFrame
    decision_curve: pd.DataFrame
    distribution: pd.DataFrame
    strata: pd.DataFrame
    thresholds: pd.DataFrame
    imputations: int = 1
    subgroups: Mapping[str, Evaluation] = field(default_factory=dict)

    @property
    def n(self) -> int:
        """Rows."""
        return self.look.n

    @property
    def patients(self) -> int:
        return self.look.patients

    @property
    def events(self) -> int:
        """Patients with the event."""
        return self.look.events

    @property
    def verdict(self) -> Verdict:
        return self.look.verdict

    def __getitem__(self, metric: str) -> Estimate:
        if metric not in self.metrics:
            needs = "" if self.threshold else " Those at a threshold need `threshold=`."
            raise UsageError(f"There is no metric {metric!r}. There are: {', '.join(self.metrics)}.{needs}")
        return self.metrics[metric]

    def to_frame(self) -> pd.DataFrame:
        """The metrics, indexed by name, with columns estimate, low, high and reason."""
        return estimates_frame(self.metrics)

    def summary(self) -> list[str]:
        """The verdict, the counts, the findings and any cautions, as sentences."""
        look, in_rows = self.look, "" if self.patients == self.n else ", in rows"
        counts = self.words.against(look, look.expected)
        lines = [
            f"Verdict: {self.verdict}: {verdict_in_words(self.look)}",
            f"{capital(counts)}.",
        ]
        if self.horizon is not None:
            lines.append(f"Risks and events are those by a horizon of {self.horizon:.12g}.")
        if self.imputations > 1:
            lines.append(
                f"{self.imputations:,} imputations are pooled by Rubin's rules. Counts are their means."
            )
        if self.threshold is not None:
            names = ("admitted", "caught", "missed")
            treated, caught, missed = (int(self.counts[name]) for name in names)
            text = (
                f"At a threshold of {percent(self.threshold)}{in_rows}: {treated:,} {self.words.treated}, "
                f"{self.words.count(caught)} caught, {missed:,} missed."
            )
            if look.weighted_n is not None:
                text += " Weighted: {}, {} and {}.".format(
                    *(amount(self.counts[f"weighted_{it}"]) for it in names)
                )
            lines.append(text)
        lines += [f"Finding: {finding.text}" for finding in self.findings]
        if self.imprecise:
            lines.append(f"The curve is imprecise under {EVENTS_FOR_A_CURVE} events or non-events.")
        if self.limited:
            stand_ins = " and ".join(f"{it:.7g}" for it in self.stand_ins)
            lines.append(f"{self.limited:,} risks are 0 or 1. Logarithms take those as {stand_ins}.")
        return lines

    def page(self) -> PrintedPage:
        tables = [metric_rows({f"estimate ({self.level * 100:g}% interval)": self.metrics})]
        if self.subgroups:
            shown = ("intercept", "slope", "auc")
            rows = [
                [
                    name,
                    _beside(group.patients, group.look.weighted_n if group.n == group.patients else None),
                    _beside(group.events, group.look.weighted_events),
                    *(group[metric].text().partition(":")[0] for metric in shown),
                    group.verdict + (" (imprecise)" if group.imprecise else ""),
                ]
                for name, group in self.subgroups.items()
            ]
            tables.append([["subgroup", "patients", "events", *shown, "verdict"], *rows])
        return PrintedPage(self.summary(), tables)

    def thresholds_page(self) -> PrintedPage:
        """The table across thresholds, with its intervals."""
        names = [it.removesuffix("_low") for it in map(str, self.thresholds) if it.endswith("_low")]
        rows = [
            [
                percent(line["threshold"]),
                *(_beside(line[it], line.get(f"weighted_{it}")) for it in ("admitted", "caught", "missed")),
                *(
                    ""
                    if pd.isna(line[it])
                    else Estimate(value=line[it], low=line[f"{it}_low"], high=line[f"{it}_high"]).text()
                    for it in names
                ),
            ]
            for line in self.thresholds.to_dict("records")
        ]
        header = ["threshold", self.words.treated, "caught", "missed", *names]
        return PrintedPage(["Across thresholds:"], [[list(it) for it in zip(header, *rows, strict=True)]])
