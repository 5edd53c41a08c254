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
FEWEST_WAITS = 4  # between files, to tell how often they come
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


def between_files(spans: Whole, size: int, longest: int) -> tuple[Mask, Mask]:
    """Of the days that no file speaks for: those in gaps of over `longest` days, and those of a file that
    should have come, where files come regularly. Each span is a file's first day and its date.

    Examples
    --------
    >>> weekly = np.array([(last - 5, last) for last in (6, 13, 20, 34, 41)])
    >>> np.flatnonzero(between_files(weekly, 42, 30)[1])
    array([21, 22, 23, 24, 25, 26, 27, 28])
    """
    dates = np.unique(spans[:, 1])
    waits = np.diff(dates)
    usual = np.median(waits) if len(waits) >= FEWEST_WAITS else np.inf
    regular = np.count_nonzero(np.abs(waits - usual) <= usual / 4) >= 0.75 * len(waits)
    spans = spans[np.argsort(spans[:, 0])]
    start, end = np.maximum.accumulate(spans[:-1, 1]) + 1, spans[1:, 0]
    skipped = np.isin(start - 1, dates[:-1][waits > 1.5 * usual]) & (
        end - start >= max(0.9 * usual, LONG_WEEKEND + 1)
    )
    long, lost = np.zeros((2, size), bool)
    for days, gaps in ((long, end - start > longest), (lost, skipped & regular)):
        for first, last in zip(start[gaps].clip(0), end[gaps].clip(0), strict=True):
            days[first:last] = True
    return long, lost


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
