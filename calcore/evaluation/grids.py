"""The round risks at which curves and tables are given, so that none sits on a patient's own risk."""

from collections.abc import Callable

import numpy as np

from calcore.inputs import Floats, Mask

_STEPS = (10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
# Finer towards 0, where most risks of a rare outcome lie. Whole numbers are divided once, so 0.3 is 0.3.
RISK_GRID: Floats = np.concatenate(
    (
        *(np.array(_STEPS) / 10**power for power in (7, 6, 5, 4)),
        np.arange(10, 50, 2) / 1000,
        np.arange(50, 200, 5) / 1000,
        np.arange(20, 100) / 100,
    )
)


def round_above(value: float) -> float:
    """The least of 1, 2 and 5 times a power of ten that reaches `value`."""
    decade = 10.0 ** np.floor(np.log10(value))
    return float(next(step * decade for step in (1, 2, 5, 10) if step * decade >= value))


def roomy(below: Floats, n: float, few: Callable[[int, int], bool], fixed: float | None = None) -> Mask:
    """Which of these rising cuts to keep, so that no two enclose only a few patients.

    `below` counts the rows under each cut, and `fixed` those under a cut that is kept regardless. `few` says
    whether the rows between two such counts are too few. Cuts beyond the data go too: they would place the
    lowest and the highest risk.

    Examples
    --------
    >>> roomy(np.array([0, 4, 12, 15, 30, 95, 100]), 100, lambda start, end: end - start < 10)
    array([False, False,  True, False,  True, False, False])
    """
    keep, last = np.zeros(below.size, dtype=bool), 0
    ends = [int(n)] if fixed is None else [int(fixed), int(n)]
    for index, at in enumerate(below.astype(np.intp).tolist()):
        start, end = max(last, ends[0] if ends[0] <= at else 0), ends[0] if at < ends[0] else ends[-1]
        if 0 < at < n and not few(0, at) and not few(at, end) and (at == start or not few(start, at)):
            keep[index], last = True, at
    return keep


def snapped(wanted: Floats, cuts: Floats) -> Floats:
    """The cuts nearest to those wanted, without repeats."""
    if not cuts.size:
        return cuts
    return np.unique(cuts[np.abs(cuts - wanted[:, None]).argmin(axis=1)])
