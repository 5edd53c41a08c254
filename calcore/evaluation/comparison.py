"""Two models on the same patients."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.cohort import Cohort, Outcomes, check_predictions
from calcore.errors import Unfollowed
from calcore.estimate import Estimate, brief
from calcore.evaluation import imputations
from calcore.evaluation.calibration import mean_estimate
from calcore.evaluation.intervals import NO_INTERVAL, percentile_estimate, ratio, within
from calcore.evaluation.printing import Printed, PrintedPage, estimates_frame, metric_rows
from calcore.evaluation.sample import EVENTS_FOR_A_CURVE, RESAMPLES, Estimates, Options, Seed, generator
from calcore.evaluation.scores import delong, placements
from calcore.evaluation.subgroups import Subgroups, subgroup_columns, subgroup_rows
from calcore.inputs import Floats, Indices, log_losses
from calcore.sampling import design_effect, resampled
from calcore.sizes import Sizes
from calcore.tally import Tally, lowest_treated
from calcore.words import NEUTRAL, Words

PRICE = "admissions_per_extra_event"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Printed, Sizes):
    """Model B less model A. B is better where AUC and net benefit rise and the two scores fall."""

    imprecise: bool
    threshold: float | None
    level: float
    words: Words
    metrics: Mapping[str, Estimate]
    subgroups: Mapping[str, Comparison] = field(default_factory=dict)

    @property
    def cost_ratio(self) -> float | None:
        """How many needless treatments one event caught is worth, as the threshold implies."""
        return None if self.threshold is None else (1 - self.threshold) / self.threshold

    def __getitem__(self, metric: str) -> Estimate:
        return self.metrics[metric]

    def to_frame(self) -> pd.DataFrame:
        """The differences, indexed by name, with columns estimate, low, high and reason."""
        return estimates_frame(self.metrics)

    def page(self) -> PrintedPage:
        rows = "" if self.n == self.patients else f"{self.n:,} rows of "
        lines = [
            f"Model B less model A, on {rows}{self.patients:,} patients with {self.words.count(self.events)}."
        ]
        if self.cost_ratio is not None:
            treated, caught = (self[name].value or 0 for name in ("extra_admissions", "extra_caught"))
            trade = (
                f"{'B' if self.weighted_n is None else 'Weighted, B'} changes the {self.words.unit}s "
                f"{self.words.treated} by {treated:+,.0f}, "
                f"and the {self.words.cases} caught by {caught:+,.0f}"
            )
            if (price := self[PRICE].value) is not None:
                trade += f": {brief(price)} {self.words.unit}s for each, "
                trade += f"against a cost ratio of {brief(self.cost_ratio)}"
            said = {1: "Its net benefit is higher", -1: "Its net benefit is lower"}
            unsure = "There is no clear difference in net benefit"
            lines.append(f"{trade}. {said.get(self['net_benefit_difference'].side, unsure)}.")
        columns = {f"all ({self.level * 100:g}% interval)": self.metrics}
        for name, group in self.subgroups.items():
            columns[name + (" (imprecise)" if group.imprecise else "")] = group.metrics
        return PrintedPage(lines, [metric_rows({name: metrics}) for name, metrics in columns.items()])


def _placed(cohort: Cohort, risk: Floats) -> Floats:
    """Each patient's DeLong placement."""
    risks, at = np.unique(risk, return_inverse=True)
    events, trials = (
        np.bincount(at, it).astype(np.float64) for it in (cohort.weights * cohort.outcome, cohort.weights)
    )
    of_event, of_other = placements(Tally(risks, events, trials))
    return np.where(cohort.outcome == 1, of_event[at], of_other[at])


def _auc_difference(cohort: Cohort, risk_a: Floats, risk_b: Floats, level: float) -> Estimate:
    if not cohort.scarcer:
        return Estimate(
            value=None, level=level, reason="no non-events" if cohort.effective[1] else "no events"
        )
    change, sampling = _placed(cohort, risk_b) - _placed(cohort, risk_a), cohort.sampling
    outcome, events = cohort.outcome, cohort.weights * cohort.outcome
    over_patients = (lambda a, b: sampling.covariance(outcome * a + (1 - outcome) * b)) if sampling else None
    return within(delong(change, events, change, cohort.weights - events, level, over_patients), -1.0, 1.0)


def _trade(cohort: Cohort, change: Floats, threshold: float, options: Options, rng: Seed) -> Estimates:
    """The effect of the patients whose treatment changes: by -1, 0 or 1."""
    kind, sampling = (3 * cohort.outcome + change + 1).astype(np.intp), cohort.sampling
    totals = sampling.grouped(kind).totals(kind, 6).T if sampling else np.bincount(kind, minlength=6)
    drawn = resampled(totals.astype(float), options.resamples, generator(rng)) * cohort.unit
    needless, caught = drawn[:, 2] - drawn[:, 0], drawn[:, 5] - drawn[:, 3]
    values = {
        "net_benefit_difference": (caught - needless * threshold / (1 - threshold)) / drawn[0].sum(),
        "extra_admissions": needless + caught,
        "extra_caught": caught,
        PRICE: ratio(needless + caught, caught),
    }
    found = {
        name: percentile_estimate(float(value[0]), value[1:], options.level)
        if options.resamples
        else Estimate(value=float(value[0]), level=options.level)
        for name, value in values.items()
    }
    if not 0 < values[PRICE][0] < np.inf:
        reason = "neither model both treats more and catches more"
        found[PRICE] = Estimate(value=None, level=options.level, reason=reason)
    elif options.resamples and (found["extra_caught"].low or 0) * (found["extra_caught"].high or 0) <= 0:
        # The extra events could be none, and the ratio has no bound.
        found[PRICE] = replace(found[PRICE], low=None, high=None, reason=NO_INTERVAL)
    return found


def _compare(cohort: Cohort, columns: Floats, options: Options, rng: Seed) -> Comparison:
    """`columns` are the two risks, and the change in log loss."""
    (risk_a, risk_b, losses), outcome, weights = columns, cohort.outcome, cohort.weights
    if not cohort.known:
        raise Unfollowed(cohort.unfollowed or "There are no patients to compare the models on.")

    def mean(changes: Floats) -> Estimate:
        effect = design_effect(cohort.sampling, changes - weights @ changes / weights.sum())
        return mean_estimate(changes, weights, options.level, effect)

    metrics = {
        "auc_difference": _auc_difference(cohort, risk_a, risk_b, options.level),
        "brier_difference": within(mean((outcome - risk_b) ** 2 - (outcome - risk_a) ** 2), -1.0, 1.0),
        "log_loss_difference": mean(losses),
    }
    if options.threshold is not None:
        cut = lowest_treated(options.threshold)
        metrics |= _trade(cohort, (risk_b >= cut) * 1.0 - (risk_a >= cut), options.threshold, options, rng)
    return Comparison(
        **cohort.sizes.sizes,
        imprecise=cohort.scarcer < EVENTS_FOR_A_CURVE,
        threshold=options.threshold,
        level=options.level,
        words=options.about(cohort).words,
        metrics=metrics,
    )


def compare(
    outcome: Outcomes,
    risk_a: ArrayLike,
    risk_b: ArrayLike,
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
    words: Words = NEUTRAL,
) -> Comparison:
    """Paired differences, B less A, in AUC, Brier score and log loss, and in who is treated.

    Notes
    -----
    The intervals are DeLong's for AUC, normal for the two scores, and a paired bootstrap for the rest.
    `patient`, `weights`, `time`, `horizon`, `site` and `imputation` are as for `evaluate`.

    Examples
    --------
    >>> comparison = compare([1, 1, 0, 0], [0.6, 0.3, 0.3, 0.1], [0.7, 0.5, 0.5, 0.2], threshold=0.4)
    >>> comparison["admissions_per_extra_event"].value
    2.0
    """
    options, rng = Options(threshold=threshold, level=level, resamples=resamples, words=words), generator(rng)
    labels = subgroup_columns(subgroups)
    cohort, first = check_predictions(
        outcome,
        risk_a,
        risk_b,
        imputation,
        *labels.values(),
        patient=patient,
        weights=weights,
        time=time,
        horizon=horizon,
        site=site,
    )
    second = check_predictions(cohort, risk_b)[1]
    numbers = imputations.imputation_numbers(imputation, len(cohort))
    columns = np.stack(
        (first, second, log_losses(cohort.outcome, second) - log_losses(cohort.outcome, first))
    )

    def on(at: Indices) -> Comparison:
        if numbers is None:
            return _compare(cohort.take(at), columns[:, at], options, rng)
        each = [
            _compare(cohort.take(it), columns[:, it], options, rng) for it in imputations.copies(at, numbers)
        ]
        metrics = imputations.pooled_metrics([it.metrics for it in each])
        return replace(each[0], metrics=metrics, **imputations.mean_counts([it.sizes for it in each]))

    whole = _compare(cohort, columns, options, rng) if numbers is None else on(np.arange(len(cohort)))
    groups = {}
    for name, at in subgroup_rows(labels, len(cohort)).items():
        with suppress(Unfollowed):
            groups[name] = on(at)
    return replace(whole, subgroups=groups)
