"""Two models on the same patients."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.errors import InvalidPredictions
from calcore.estimate import Estimate, brief
from calcore.evaluation.calibration import mean_estimate
from calcore.evaluation.intervals import NO_INTERVAL, percentile_estimate, ratio, within
from calcore.evaluation.printing import Printed, PrintedPage, estimates_frame, metric_rows
from calcore.evaluation.sample import RESAMPLES, Estimates, Options, Seed, generator
from calcore.evaluation.scores import delong, placements
from calcore.evaluation.subgroups import Subgroups, subgroup_columns, subgroup_rows
from calcore.evaluation.tables import EVENTS_FOR_A_CURVE
from calcore.inputs import Floats, Indices, check_predictions, log_losses
from calcore.repeats import (
    Repeats,
    covariance_over,
    design_effect,
    patient_numbers,
    resampled,
    sizes,
)
from calcore.tally import Tally, lowest_treated
from calcore.words import NEUTRAL, Words

PRICE = "admissions_per_extra_event"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Printed):
    """Model B less model A. B is better where AUC and net benefit rise and the two scores fall."""

    n: int  # rows
    patients: int
    events: int  # patients with one
    threshold: float | None
    level: float
    words: Words
    metrics: Mapping[str, Estimate]
    subgroups: Mapping[str, "Comparison"] = field(default_factory=dict)

    @property
    def cost_ratio(self) -> float | None:
        """How many needless treatments one event caught is worth, as the threshold implies."""
        return None if self.threshold is None else (1 - self.threshold) / self.threshold

    @property
    def imprecise(self) -> bool:
        return min(self.events, self.patients - self.events) < EVENTS_FOR_A_CURVE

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
                f"B changes the {self.words.unit}s {self.words.treated} by {treated:+,.0f}, "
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


def _placed(outcome: Floats, risk: Floats) -> Floats:
    """Each patient's DeLong placement."""
    tally = Tally.of(outcome, risk)
    of_event, of_other = placements(tally)
    at = np.empty(risk.size, dtype=np.intp)
    at[risk.argsort()] = np.arange(tally.risk.size).repeat(tally.trials.astype(np.intp))
    return np.where(outcome == 1, of_event[at], of_other[at])


def _auc_difference(
    outcome: Floats, risk_a: Floats, risk_b: Floats, patient: Indices | None, level: float
) -> Estimate:
    if outcome.min() == outcome.max():
        return Estimate(value=None, level=level, reason="no non-events" if outcome[0] else "no events")
    change = _placed(outcome, risk_b) - _placed(outcome, risk_a)
    over_patients = (
        None if patient is None else lambda a, b: covariance_over(patient, outcome * a + (1 - outcome) * b)
    )
    return within(delong(change, outcome, change, 1 - outcome, level, over_patients), -1.0, 1.0)


def _trade(
    outcome: Floats, change: Floats, patient: Indices | None, threshold: float, options: Options, rng: Seed
) -> Estimates:
    """The effect of the patients whose treatment changes: by -1, 0 or 1."""
    kind = (3 * outcome + change + 1).astype(np.intp)
    totals = (
        np.bincount(kind, minlength=6) if patient is None else Repeats(patient, kind).totals(np.arange(6), 6)
    )
    drawn = resampled(totals.astype(float), options.resamples, generator(rng))
    needless, caught = drawn[:, 2] - drawn[:, 0], drawn[:, 5] - drawn[:, 3]
    values = {
        "net_benefit_difference": (caught - needless * threshold / (1 - threshold)) / outcome.size,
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


def _compare(columns: Floats, patient: Indices | None, options: Options, rng: Seed) -> Comparison:
    """`columns` are the outcome, the two risks, and the change in log loss."""
    (outcome, risk_a, risk_b, losses), patient = columns, patient_numbers(patient, columns.shape[1])

    def mean(changes: Floats) -> Estimate:
        effect = design_effect(patient, changes - changes.mean())
        return mean_estimate(changes, np.ones(changes.size), options.level, effect)

    metrics = {
        "auc_difference": _auc_difference(outcome, risk_a, risk_b, patient, options.level),
        "brier_difference": within(mean((outcome - risk_b) ** 2 - (outcome - risk_a) ** 2), -1.0, 1.0),
        "log_loss_difference": mean(losses),
    }
    if options.threshold is not None:
        cut = lowest_treated(options.threshold)
        metrics |= _trade(
            outcome, (risk_b >= cut) * 1.0 - (risk_a >= cut), patient, options.threshold, options, rng
        )
    n, patients, events = sizes(outcome, patient)
    return Comparison(
        n=n,
        patients=patients,
        events=events,
        threshold=options.threshold,
        level=options.level,
        words=options.words if patient is None else replace(options.words, unit="row"),
        metrics=metrics,
    )


def compare(
    outcome: ArrayLike,
    risk_a: ArrayLike,
    risk_b: ArrayLike,
    *,
    patient: ArrayLike | None = None,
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
    With `patient`, each allows for rows that share one.

    Examples
    --------
    >>> comparison = compare([1, 1, 0, 0], [0.6, 0.3, 0.3, 0.1], [0.7, 0.5, 0.5, 0.2], threshold=0.4)
    >>> comparison["admissions_per_extra_event"].value
    2.0
    """
    options, rng = Options(threshold=threshold, level=level, resamples=resamples, words=words), generator(rng)
    labels = subgroup_columns(subgroups)
    (outcome, risk_a), (_, risk_b) = (
        check_predictions(outcome, risk, risk_a, risk_b, patient, *labels.values())
        for risk in (risk_a, risk_b)
    )
    if not outcome.size:
        raise InvalidPredictions("There are no patients to compare the models on.")
    columns = np.stack((outcome, risk_a, risk_b, log_losses(outcome, risk_b) - log_losses(outcome, risk_a)))
    numbers = patient_numbers(patient, outcome.size)
    whole = _compare(columns, numbers, options, rng)
    groups = {
        name: _compare(columns[:, at], None if numbers is None else numbers[at], options, rng)
        for name, at in subgroup_rows(labels, outcome.size).items()
    }
    return replace(whole, subgroups=groups)
