"""Which presentations a feed of outcomes can be trusted for. A silence must never pass for good outcomes."""

import numpy as np
from numpy.typing import NDArray

from calcore.inputs import FEWEST_TO_LOOK_CENSORED, Floats
from calcore.screening.completeness import CERTAIN, LARGE
from calcore.screening.series import Whole

Mask = NDArray[np.bool_]

# Evidence, as minus the log of a chance. Little is asked where nothing says that the feed was running.
UNLIKELY = np.log(1e3)
NEIGHBOURS = 30  # days with an event on each side, which set the rate: a site's own may change
LONG_WEEKEND = 4  # some events happen only on working days


def silences(expected: Floats, events: Floats, doubted: Mask) -> Mask:
    """The days of every stretch that has gone without an event for longer than chance explains.

    Both series are by day, and `expected` may be in any unit. A stretch with a `doubted` day needs less
    evidence, and may be of any length.

    Examples
    --------
    >>> events = np.array([2.0] * 30 + [0] * 10)
    >>> int(silences(np.ones(40), events, np.zeros(40, bool)).sum())
    10
    """
    days, silent = np.flatnonzero(events), np.zeros(len(events), bool)
    start, end = np.append(0, days + 1), np.append(days, len(events))
    at, doubts = np.arange(len(start)), np.append(0, doubted.cumsum())
    needed = np.where(
        doubts[end] > doubts[start], UNLIKELY, np.where(end - start > LONG_WEEKEND, CERTAIN, np.inf)
    )
    low, high = start[np.maximum(at - NEIGHBOURS, 0)], end[np.minimum(at + NEIGHBOURS, len(at) - 1)]
    seen = np.append(0, events.cumsum())
    while True:  # one silence would hide another, by lowering the rate beside it
        total = np.append(0, np.where(silent, 0, expected).cumsum())
        share = (total[end] - total[start]) / np.maximum(total[high] - total[low], 1e-300)
        evidence = -(seen[high] - seen[low]) * np.log1p(-np.minimum(share, 1 - 1e-12))
        if not (found := evidence > needed).any():
            return silent
        for first, last in zip(start[found], end[found], strict=True):
            silent[first:last] = True


def unclaimed(spans: Whole, size: int, longest: int) -> Mask:
    """The days of every gap of over `longest` days between the spans, each a first and a last day."""
    spans = spans[np.argsort(spans[:, 0])].clip(-1, size)
    start, end = np.maximum.accumulate(spans[:-1, 1]) + 1, spans[1:, 0]
    days = np.zeros(size, bool)
    for at in np.flatnonzero(end - start > longest):
        days[start[at] : end[at]] = True
    return days


def among_known(night: Whole, known: Mask, most_missing: float) -> Mask:
    """The rows on whose nights few outcomes are missing, among the 200 rows up to then or from then on.

    Where many are missing, those that have come may be mostly the events.

    Examples
    --------
    >>> night = np.arange(600)
    >>> int(among_known(night, (night < 300) | (night % 25 == 0), 0.1)[330:].sum())
    0
    """
    _, which, rows = np.unique(night, return_inverse=True, return_counts=True)
    size, gaps = np.append(0, rows.cumsum()), np.append(0, np.bincount(which, ~known).cumsum())
    enough = min(LARGE, len(night))

    def reaching(start: Whole) -> Whole:
        return np.asarray(np.searchsorted(size, size[start] + enough)).clip(max=len(rows))

    def reaching_back(end: Whole) -> Whole:
        return np.asarray(np.searchsorted(size, size[end] - enough, "right") - 1).clip(min=0)

    nights, sound = np.arange(len(rows)), np.zeros(len(rows), bool)
    before, after = reaching_back(nights + 1), reaching(nights)
    for start, end in (
        (before, np.maximum(reaching(before), nights + 1)),
        (np.minimum(reaching_back(after), nights), after),
    ):
        missing = gaps[end] - gaps[start]
        few = missing < np.minimum(FEWEST_TO_LOOK_CENSORED, (size[end] - size[start]) / 2)
        sound |= few | (missing < most_missing * (size[end] - size[start]))
    return sound[which]
