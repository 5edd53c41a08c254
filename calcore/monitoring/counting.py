"""How much each row counts as nightly evidence, so that repeats, weights and censoring keep its bound.

A likelihood ratio stays valid when it is raised to a power of at most 1. So a weight is divided by the
largest that a row with that outcome could have had. That is as if events and non-events had been sampled at
two rates, which adds a known constant to every log-odds.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calcore.inputs import Floats, patient_numbers
from calcore.monitoring.evidence import Integers
from calcore.monitoring.rows import Rows

# A period ends with the night that brings it this many rows that are known to be without the event.
PERIOD = 100
# The largest weight is that of the latest so many rows with the same outcome.
_LATEST = 200


class Counted(NamedTuple):
    """Each row's `share`, from 0 to 1, and the `offset` of its log-odds."""

    share: Floats
    offset: Floats | float = 0.0

    def gains(self, outcome: Floats, old: Floats, new: Floats) -> Floats:
        """Each row's evidence for the new log-odds."""
        return gains(outcome, old + self.offset, new + self.offset) * self.share


def gains(outcome: Floats, old: Floats, new: Floats) -> Floats:
    """How much likelier each outcome is under the new log-odds, as a log."""
    sign = 1 - 2 * outcome
    return np.asarray(np.logaddexp(0, sign * old) - np.logaddexp(0, sign * new))


def counted(rows: Rows, episode: int, period: int, earlier: Sequence[Rows] = ()) -> Counted:
    """Of the `earlier` rows, only those from before all of `rows` are looked at."""
    share, offset = evened(rows, period, earlier)
    once = episode_weights if rows.cohort.weight is None else _sampled_repeats
    return Counted(share * once(rows, episode, earlier), offset)


def evened(rows: Rows, period: int = PERIOD, earlier: Sequence[Rows] = ()) -> Counted:
    """For weights and censoring alone.

    Examples
    --------
    >>> from calcore.cohort import Cohort
    >>> rows = Rows(Cohort.of([1, 0, 0], weights=[1, 4, 2]), [0, 0, 0], np.ones((3, 1)), range(3))
    >>> share, offset = evened(rows)
    >>> share.tolist(), np.exp(offset).round(6).tolist()
    ([1.0, 1.0, 0.5], [4.0, 4.0, 4.0])
    """
    share = np.ones(len(rows)) if rows.cohort.time is None else _for_censoring(rows, period)
    if rows.cohort.weight is None or not len(rows):
        return Counted(share)
    others, events = _largest_weights(rows, earlier)
    largest = np.where(rows.outcome, events, others)
    return Counted(share * rows.cohort.weight / largest, np.log(others / events))


def _so_far(rows: Rows, earlier: Sequence[Rows], column: Callable[[Rows], Any]) -> list[Any]:
    """The outcomes, nights and one more column of these rows and those before them, in order of night."""
    parts = [(it, it.night < rows.night.min()) for it in earlier] + [(rows, np.ones(len(rows), bool))]
    pieces = ((it.outcome[which], it.night[which], column(it)[which]) for it, which in parts)
    columns = [np.concatenate(it) for it in zip(*pieces, strict=True)]
    order = columns[1].argsort(kind="stable")
    return [it[order] for it in columns]


def _largest_weights(rows: Rows, earlier: Sequence[Rows]) -> Floats:
    """By outcome, as of each row's night. An outcome that has not been seen takes the other's."""
    outcomes, all_nights, weights = _so_far(rows, earlier, lambda it: it.cohort.sampled)
    nights, at = np.unique(rows.night, return_inverse=True)
    largest = np.zeros((2, nights.size))
    for outcome in (0, 1):
        night, weight = all_nights[outcomes == outcome], np.append(weights[outcomes == outcome], 0)
        if night.size:
            ends = night.searchsorted(nights, "right")
            starts = night.searchsorted(night[np.maximum(ends - _LATEST, 0)])
            windows = np.column_stack((starts, ends)).ravel()
            largest[outcome] = np.maximum.reduceat(weight, windows)[::2] * (ends > 0)
    return np.asarray(np.where(largest > 0, largest, np.maximum(largest[::-1], 1e-300))[:, at])


def period_ends(rows: Rows, period: int) -> Integers:
    """For rows with follow-up times, the last night of each period that has ended."""
    cohort = rows.cohort
    assert cohort.time is not None and cohort.censored is not None
    known = np.sort(
        rows.night[(cohort.outcome == 0) & ~(cohort.censored & (cohort.time < (cohort.horizon or 0)))]
    )
    ends, at = [], 0
    while at + period <= known.size:
        ends.append(known[at + period - 1])
        at = int(known.searchsorted(ends[-1], "right"))
    return np.array(ends, dtype=np.int64)


def _for_censoring(rows: Rows, period: int) -> Floats:
    """Each period has weights of its own, or a rise in censoring would look like one in risk.

    Rows count for nothing until their period has ended.
    """
    order, share = rows.night.argsort(kind="stable"), np.zeros(len(rows))
    for start, end in pairwise([0, *rows.night[order].searchsorted(period_ends(rows, period), "right")]):
        if it := rows.cohort.take(order[start:end]).follow_up:
            share[order[start:end]] = ~it.lost * it.chance_at_horizon / it.chance
    return share


def _sampled_repeats(rows: Rows, episode: int, earlier: Sequence[Rows]) -> Floats:
    """In a sample, a patient's first row is likelier to be an event. So all of their rows count, for less.

    Each is divided by how many rows of its outcome the patient of a typical row has had in an episode.
    """
    if rows.patient is None or not len(rows):
        return np.ones(len(rows))
    outcome, night, patient = _so_far(rows, earlier, lambda it: it.patient)
    before = pd.Series(night).groupby([patient, outcome, night // episode]).cumcount().to_numpy()
    at = night.searchsorted(rows.night, "right") - 1
    typical = [
        ((2 * before + 1) * own).cumsum()[at] / np.maximum(own.cumsum()[at], 1)
        for own in (outcome, 1 - outcome)
    ]
    return np.asarray(1 / np.max(typical, axis=0))


def episode_weights(rows: Rows, episode: int, earlier: Sequence[Rows] = ()) -> Floats:
    """Count each patient once in an `episode` of so many nights: the rows of its first night share a 1.

    Examples
    --------
    >>> rows = Rows([0] * 5, [0, 0, 0, 9, 30], np.ones((5, 1)), range(5), patient=[7, 7, 8, 7, 7])
    >>> episode_weights(rows, 30).tolist()
    [0.5, 0.5, 1.0, 0.0, 1.0]
    """
    if rows.patient is None or not len(rows):
        return np.ones(len(rows))
    pairs, start = [(rows.patient, rows.night)], rows.night.min()
    for part in earlier:
        if part.patient is not None and (before := part.night < start).any():
            known = before & np.isin(part.patient, rows.patient)
            pairs.append((part.patient[known], part.night[known]))
    labels, night = map(np.concatenate, zip(*pairs, strict=True))
    if (patient := patient_numbers(labels, night.size)) is None:
        return np.ones(len(rows))
    weights, left = np.zeros(night.size), np.arange(night.size)
    while left.size:
        first = np.full(patient.max() + 1, night.max())
        np.minimum.at(first, patient[left], night[left])
        since = night[left] - first[patient[left]]
        opening, left = left[since == 0], left[since >= episode]
        weights[opening] = 1 / np.bincount(patient[opening])[patient[opening]]
    return weights[: len(rows)]
