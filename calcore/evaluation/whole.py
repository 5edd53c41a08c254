"""Evaluate a model's risks in every way at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.chance import difference_p
from calcore.cohort import Cohort, Outcomes, check_predictions
from calcore.cohort_tally import CohortTally
from calcore.errors import Unfollowed
from calcore.evaluation import calibration, decisions, imputations, scores, tables
from calcore.evaluation.disclosure import identifying
from calcore.evaluation.edges import Edges
from calcore.evaluation.findings import (
    censoring_finding,
    curve_finding,
    net_benefit_finding,
    subgroup_finding,
    unjudged_subgroup,
)
from calcore.evaluation.result import Evaluation
from calcore.evaluation.sample import RESAMPLES, Estimates, Options, Sample, Seed, generator
from calcore.evaluation.subgroups import Subgroups, subgroup_columns, subgroup_rows
from calcore.inputs import Floats, Indices, StandIns, check_thresholds
from calcore.verdict import ALPHA, DEFAULT_TOLERANCE, Tolerance, judge
from calcore.words import NEUTRAL, TABLES, Words

FAMILIES = (
    calibration.in_the_large,
    calibration.along_the_line,
    calibration.along_the_curve,
    calibration.from_the_line,
    calibration.in_bins,
    calibration.spiegelhalter,
    scores.discrimination,
    scores.overall,
    scores.brier_parts,
)


def _agreeing(
    table: pd.DataFrame, sample: Sample, metrics: Estimates, **ends: tuple[str, str]
) -> pd.DataFrame:
    """The table with, at the threshold, the metrics' own intervals: one figure has one interval."""
    at = np.flatnonzero(table["threshold"].to_numpy() == sample.options.threshold)
    for name, (low, high) in ends.items() if at.size else ():
        if metrics[name].low is not None:
            table.at[at[0], low], table.at[at[0], high] = metrics[name].low, metrics[name].high
    return table


def _evaluate(sample: Sample, edges: Edges, tolerance: Tolerance, among: int) -> Evaluation:
    tally, rows, threshold = sample.tally, sample.tally.rows, sample.options.threshold
    metrics = {name: estimate for family in FAMILIES for name, estimate in family(sample).items()}
    decided, counts = {}, {}
    if threshold is not None:
        decided = decisions.at_the_threshold(sample)
        for name, count in decisions.decided(tally, np.array([threshold])).items():
            if name not in ("n", "weighted_n"):
                counts[name] = count.item() if name.startswith("weighted") else int(count.item())
    curve = tables.decision_table(sample, edges.decision_curve)
    across = tables.thresholds_table(sample, edges.thresholds)
    return Evaluation(
        look=judge(tally, sample.line, tolerance, among=among),
        tolerance=tolerance,
        threshold=threshold,
        horizon=sample.cohort.horizon,
        level=sample.level,
        words=sample.options.words,
        limited=int(rows.risk.searchsorted(0, "right") + rows.risk.size - rows.risk.searchsorted(1)),
        stand_ins=tally.stand_ins or StandIns(),
        imprecise=sample.imprecise,
        metrics=metrics | decided,
        counts=counts,
        identifying=identifying(sample, metrics, [*decided, *counts]),
        findings=(
            *curve_finding(sample, tolerance),
            *net_benefit_finding(sample),
            *censoring_finding(sample),
        ),
        curve=tables.curve_table(sample, edges.curve),
        bins=tables.bins_table(sample, edges.bins),
        roc=tables.roc_table(sample, edges.roc),
        decision_curve=_agreeing(
            curve, sample, decided, net_benefit=("low", "high"), net_benefit_all=("low_all", "high_all")
        ),
        distribution=tables.distribution_table(sample, edges.distribution),
        strata=tables.strata_table(sample, edges.strata),
        thresholds=_agreeing(across, sample, decided, net_benefit=("net_benefit_low", "net_benefit_high")),
    )


def _pooled(samples: Sequence[Sample], each: Sequence[Evaluation], among: int) -> Evaluation:
    """A finding stands only if every imputation has it."""
    first, kinds = each[0], [{it.kind for it in one.findings} for one in each]
    pooled_tables: dict[str, Any] = {
        name: imputations.pooled_table([getattr(it, name) for it in each], first.level) for name in TABLES
    }
    return replace(
        first,
        look=imputations.pooled_look(samples, [it.look for it in each], first.tolerance, among),
        imputations=len(each),
        imprecise=any(it.imprecise for it in each),
        metrics=imputations.pooled_metrics([it.metrics for it in each]),
        counts=imputations.mean_counts([it.counts for it in each]),
        identifying=first.identifying.union(*(it.identifying for it in each)),
        findings=tuple(it for it in first.findings if all(it.kind in found for found in kinds)),
        **pooled_tables,
    )


@dataclass(frozen=True)
class _Data:
    """All that `evaluate` was given, of which it takes the whole and then each subgroup."""

    cohort: Cohort
    risk: Floats
    imputation: Indices | None
    stand_ins: StandIns | None
    tolerance: Tolerance
    strata: Floats | None
    thresholds: Floats | None
    rng: np.random.Generator

    def tally(self, at: Indices | None) -> CohortTally:
        """Censoring weights are estimated anew for these rows."""
        cohort, risk = (self.cohort, self.risk) if at is None else (self.cohort.take(at), self.risk[at])
        return CohortTally.of(cohort, risk, self.stand_ins)

    def copies(self, at: Indices | None) -> Sequence[Indices | None]:
        if self.imputation is None:
            return [at]
        return imputations.copies(np.arange(self.risk.size) if at is None else at, self.imputation)

    def evaluate(self, at: Indices | None, options: Options, among: int) -> tuple[Evaluation, list[Sample]]:
        samples = [Sample(self.tally(it), options, self.rng) for it in self.copies(at)]
        together = samples[0]
        if self.imputation is not None:  # they share their edges, and each patient is in all of them
            times = len(samples) if self.cohort.repeats is None and options.smallest_group > 1 else 1
            together = Sample(self.tally(at), replace(options, smallest_group=options.smallest_group * times))
        edges = Edges.of(together, self.strata, self.thresholds)
        each = [_evaluate(it, edges, self.tolerance, among) for it in samples]
        found = each[0] if self.imputation is None else _pooled(samples, each, among)
        return replace(found, bins=tables.filled_bins(found.bins)), samples

    def difference_p(self, at: Indices, samples: Sequence[Sample], whole: Sample) -> float:
        """Of a subgroup from the other rows. With imputations, the median."""
        found, margin = [], self.tolerance.intercept / 2
        for own, sample in zip(self.copies(at), samples, strict=True):
            rest = np.ones(self.risk.size, bool)
            if self.imputation is not None and own is not None:
                rest = self.imputation == self.imputation[own[0]]
            rest[own] = False
            found.append(difference_p(sample.tally, self.tally(np.flatnonzero(rest)), whole.line, margin))
        return float(np.median(found))


def evaluate(
    outcome: Outcomes,
    risk: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    horizon: float | None = None,
    site: ArrayLike | None = None,
    imputation: ArrayLike | None = None,
    threshold: float | None = None,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    rng: Seed = None,
    subgroups: Subgroups | None = None,
    subgroup_resamples: int | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    bins: int = 10,
    strata: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    training: bool = False,
    smallest_group: int = 1,
    words: Words = NEUTRAL,
    stand_ins: StandIns | None = None,
) -> Evaluation:
    """Measure calibration, discrimination and clinical use, each with its interval, and give a verdict.

    Parameters
    ----------
    outcome, risk
        One per row: 1 for an event and 0 for none, and the predicted chance of it.
    patient
        Each row's patient, where some have several rows. Every interval and test then allows for that.
    weights
        Sampling weights: how many rows of the whole cohort each stands for.
    time, horizon
        The time to the event or to last contact, and the time that the risk is for, in one unit. `outcome`
        is then 0 for censored, 1 for the event and 2 for a competing event.
    site
        Each row's site. Censoring weights are estimated within each.
    imputation
        The number of each row's imputation, where the rows are imputed copies of one set. Each copy is
        evaluated, and the results are pooled by Rubin's rules.
    threshold
        The risk at or above which a patient is treated. Without it, the metrics that need one are left out.
    resamples, rng
        The bootstrap's size, where 0 turns it off, and its seed. The default seed is fixed.
    subgroups, subgroup_resamples
        Labels by name, as in ``{"sex": sex}``, and a smaller bootstrap for them if wanted. Each level is
        evaluated too, and their verdicts share one 5% chance of a false breach. One in breach is a finding
        if it differs from the rest.
    strata, thresholds
        Thresholds between the strata that get likelihood ratios, and those of the table across thresholds.
    training
        The model was fitted on these rows, which costs Hosmer-Lemeshow two degrees of freedom.
    smallest_group
        For publishing: tables merge neighbouring risks until no row or step holds fewer patients.
    words
        What the sentences call the event and the action.
    stand_ins
        The risks that 0 and 1 stand for. By default they follow from the nearest other risks.

    Examples
    --------
    >>> evaluation = evaluate([0, 0, 1, 0, 1, 1] * 50, [0.1, 0.2, 0.3, 0.6, 0.8, 0.9] * 50, threshold=0.25)
    >>> evaluation["auc"]
    0.889 (95% CI 0.853 to 0.925)
    >>> evaluation.verdict
    'ok'
    """
    columns = subgroup_columns(subgroups)
    cohort, risk = check_predictions(
        outcome,
        risk,
        imputation,
        *columns.values(),
        patient=patient,
        weights=weights,
        time=time,
        horizon=horizon,
        site=site,
    )
    numbers, rows = imputations.imputation_numbers(imputation, risk.size), subgroup_rows(columns, risk.size)
    options = Options(
        threshold=threshold,
        level=level,
        resamples=resamples,
        bins=bins,
        training=training,
        smallest_group=smallest_group,
        words=words,
    ).about(cohort if numbers is None else cohort.take(numbers == 0))
    strata, thresholds = (None if it is None else check_thresholds(it) for it in (strata, thresholds))
    data = _Data(cohort, risk, numbers, stand_ins, tolerance, strata, thresholds, generator(rng))
    (whole, (first, *_)), groups, found = data.evaluate(None, options, 1), {}, []
    data = replace(data, stand_ins=whole.stand_ins)
    options = options if subgroup_resamples is None else replace(options, resamples=subgroup_resamples)
    for name, at in rows.items():
        try:
            groups[name], samples = data.evaluate(at, options, len(rows))
        except Unfollowed:
            one_copy = at if numbers is None else imputations.copies(at, numbers)[0]
            found.append(unjudged_subgroup(name, cohort.take(one_copy)))
            continue
        if groups[name].verdict == "breach" and data.difference_p(at, samples, first) < ALPHA / len(rows):
            found.append(subgroup_finding(name, groups[name].look))
    return replace(whole, subgroups=groups, findings=(*found, *whole.findings))
