"""Evaluate a model's risks in every way at once."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.chance import difference_p
from calcore.evaluation import calibration, decisions, scores, tables
from calcore.evaluation.disclosure import revealing_gaps
from calcore.evaluation.findings import curve_finding, net_benefit_finding, subgroup_finding
from calcore.evaluation.result import Evaluation
from calcore.evaluation.sample import RESAMPLES, Estimates, Options, Sample, Seed, generator
from calcore.evaluation.subgroups import Subgroups, subgroup_columns, subgroup_rows
from calcore.inputs import Floats, Indices, StandIns, check_predictions, check_thresholds
from calcore.repeats import patient_numbers
from calcore.tally import Tally
from calcore.verdict import ALPHA, DEFAULT_TOLERANCE, Tolerance, judge
from calcore.words import NEUTRAL, Words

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


def _agreeing(curve: pd.DataFrame, threshold: float | None, metrics: Estimates) -> pd.DataFrame:
    """The decision curve with, at the threshold, the metrics' own intervals: one figure has one interval."""
    at = np.flatnonzero(curve["threshold"].to_numpy() == threshold)
    for suffix in ("", "_all") if at.size else ():
        if (benefit := metrics[f"net_benefit{suffix}"]).low is not None:
            curve.at[at[0], f"low{suffix}"], curve.at[at[0], f"high{suffix}"] = benefit.low, benefit.high
    return curve


def _evaluate(sample: Sample, tolerance: Tolerance, among: int, strata: Floats | None) -> Evaluation:
    tally, threshold = sample.tally, sample.options.threshold
    metrics = {name: estimate for family in FAMILIES for name, estimate in family(sample).items()}
    counts, identifying = {}, revealing_gaps(sample)
    if threshold is not None:
        decided, confusion = (
            decisions.at_the_threshold(sample),
            decisions.Confusion.of(sample.cells, threshold),
        )
        metrics |= decided
        counts = {name: int(getattr(confusion, name)) for name in ("admitted", "caught", "missed")}
        if 0 < min(counts["admitted"], tally.n - counts["admitted"]) < sample.smallest:
            identifying |= {*decided, *counts} - {"net_benefit_all"}
    ends = np.unique([0, tally.risk.size - 1])
    return Evaluation(
        look=judge(tally, sample.line, tolerance, among=among),
        tolerance=tolerance,
        threshold=threshold,
        level=sample.level,
        words=sample.options.words,
        limited=int(tally.trials[ends] @ np.isin(tally.risk[ends], (0, 1))),
        stand_ins=tally.stand_ins or StandIns(),
        imprecise=tables.is_imprecise(sample),
        metrics=metrics,
        counts=counts,
        identifying=frozenset(identifying),
        findings=(*curve_finding(sample, tolerance), *net_benefit_finding(sample)),
        curve=tables.curve_table(sample),
        bins=tables.bins_table(sample),
        roc=tables.roc_table(sample),
        decision_curve=_agreeing(tables.decision_table(sample), threshold, metrics),
        distribution=tables.distribution_table(sample),
        strata=tables.strata_table(sample, strata),
    )


def evaluate(
    outcome: ArrayLike,
    risk: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    threshold: float | None = None,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    rng: Seed = None,
    subgroups: Subgroups | None = None,
    subgroup_resamples: int | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    bins: int = 10,
    strata: ArrayLike | None = None,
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
    threshold
        The risk at or above which a patient is treated. Without it, the metrics that need one are left out.
    resamples, rng
        The bootstrap's size, where 0 turns it off, and its seed. The default seed is fixed.
    subgroups, subgroup_resamples
        Labels by name, as in ``{"sex": sex}``, and a smaller bootstrap for them if wanted. Each level is
        evaluated too, and their verdicts share one 5% chance of a false breach. One in breach is a finding
        if it differs from the rest.
    strata
        Thresholds between the strata that get likelihood ratios.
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
    outcome, risk = check_predictions(outcome, risk, patient, *columns.values())
    numbers, rows, rng = (
        patient_numbers(patient, risk.size),
        subgroup_rows(columns, risk.size),
        generator(rng),
    )
    options = Options(
        threshold=threshold,
        level=level,
        resamples=resamples,
        bins=bins,
        training=training,
        smallest_group=smallest_group,
        words=words if numbers is None else replace(words, unit="row"),
    )
    edges = None if strata is None else check_thresholds(strata)
    sample = Sample(Tally.of(outcome, risk, numbers, stand_ins), options, rng)
    whole, groups, found = _evaluate(sample, tolerance, 1, edges), {}, []

    def tally_of(at: Indices) -> Tally:
        return Tally.of(
            outcome[at], risk[at], None if numbers is None else numbers[at], sample.tally.stand_ins
        )

    options = options if subgroup_resamples is None else replace(options, resamples=subgroup_resamples)
    for name, at in rows.items():
        groups[name] = _evaluate(Sample(tally := tally_of(at), options, rng), tolerance, len(rows), edges)
        if groups[name].verdict == "breach":
            rest = tally_of(np.delete(np.arange(risk.size), at))
            if difference_p(tally, rest, sample.line, tolerance.intercept / 2) < ALPHA / len(rows):
                found.append(subgroup_finding(name, groups[name].look))
    return replace(whole, subgroups=groups, findings=(*found, *whole.findings))
