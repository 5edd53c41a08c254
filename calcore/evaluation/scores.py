"""How well the risks rank patients, and how near they come to the outcomes."""

import math
from collections.abc import Callable

import numpy as np

from calcore.calibration_line import log_loss_sum
from calcore.estimate import Estimate, normal_estimate
from calcore.evaluation.intervals import NO_INTERVAL, ratio, within
from calcore.evaluation.sample import Estimates, Sample
from calcore.inputs import Floats
from calcore.tally import Tally

Variance = Callable[[Floats, Floats], Floats]


def placements(tally: Tally) -> tuple[Floats, Floats]:
    """At each risk: the share of non-events below an event, and of events above a non-event."""
    others = tally.trials - tally.events
    of_event = (others.cumsum() - others / 2) / (tally.n - tally.observed)
    return of_event, 1 - (tally.events.cumsum() - tally.events / 2) / tally.observed


def delong(
    of_events: Floats,
    events: Floats,
    of_others: Floats,
    others: Floats,
    level: float,
    over_patients: Variance | None = None,
) -> Estimate:
    """The mean placement with DeLong's interval. Differences of placements give a paired difference.

    Unless rows are plain, `over_patients` gives the variance of a sum of terms for events and non-events.
    """
    value = float(events @ of_events / events.sum())
    variance = sum(
        ratio(counts @ (placed - value) ** 2, counts.sum() * (counts.sum() - 1))
        for placed, counts in ((of_events, events), (of_others, others))
    )
    if over_patients:
        terms = (of_events - value) / events.sum(), (of_others - value) / others.sum()
        variance = np.maximum(variance, over_patients(*terms).item())
    if not 1e-24 < variance < math.inf:
        return Estimate(value=value, level=level, reason=NO_INTERVAL)
    return normal_estimate(value, math.sqrt(variance), level)


def auc_of(tally: Tally, level: float = 0.95, over_patients: Variance | None = None) -> Estimate:
    if tally.one_sided:
        return Estimate(value=None, level=level, reason=tally.one_sided)
    of_event, of_other = placements(tally)
    return within(
        delong(of_event, tally.events, of_other, tally.trials - tally.events, level, over_patients), 0.0, 1.0
    )


def discrimination(sample: Sample) -> Estimates:
    tally, sampling = sample.tally, sample.tally.sampling
    over_patients = (lambda a, b: sampling.covariance(tally.terms(a, b))) if sampling else None
    return {"auc": auc_of(tally, sample.level, over_patients)}


def _brier(tally: Tally, risk: Floats) -> Floats:
    return np.asarray((np.vecdot(tally.trials, risk**2) + np.vecdot(tally.events, 1 - 2 * risk)) / tally.n)


def _uncertainty(tally: Tally) -> Floats:
    """The Brier score of giving everyone the event rate."""
    return tally.observed * (tally.n - tally.observed) / tally.n**2


def overall(sample: Sample) -> Estimates:
    def scores(tally: Tally) -> dict[str, Floats]:
        brier = np.maximum(_brier(tally, tally.risk), 0)
        uncertainty = np.where(_uncertainty(tally) > 0, _uncertainty(tally), np.nan)
        return {
            "brier": brier,
            "scaled_brier": 1 - brier / uncertainty,
            "log_loss": log_loss_sum(tally) / tally.n,
        }

    return sample.bootstrap(scores, sample.tally)


def brier_parts(sample: Sample) -> Estimates:
    def parts(tally: Tally) -> dict[str, Floats]:
        best = _brier(tally, tally.isotonic_rates())
        return {
            "brier_miscalibration": np.maximum(_brier(tally, tally.risk) - best, 0),
            "brier_discrimination": np.maximum(_uncertainty(tally) - best, 0),
            "brier_uncertainty": _uncertainty(tally),
        }

    return sample.bootstrap(parts, sample.tally)
