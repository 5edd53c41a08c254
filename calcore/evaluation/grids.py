"""The round risks at which curves and tables are given, so that none sits on a patient's own risk."""

import numpy as np
from numpy.typing import NDArray

from calcore.inputs import Floats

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


def roomy(below: Floats, n: float, smallest: int, fixed: float | None = None) -> NDArray[np.bool_]:
    """Which of these rising cuts to keep, so that no two enclose a group of under `smallest` patients.

    `below` counts the patients under each cut, and `fixed` those under a cut that is kept regardless.
    Cuts beyond the data go too: they would place the lowest and the highest risk.

    Examples
    --------
    >>> roomy(np.array([0, 4, 12, 15, 30, 95, 100]), 100, 10)
    array([False, False,  True, False,  True, False, False])
    """
    keep = np.ones(below.size, dtype=bool)
    if smallest <= 1:
        return keep
    keep &= (below >= smallest) & (below <= n - smallest)
    if fixed is not None:
        keep &= (below == fixed) | (abs(below - fixed) >= smallest)
    last = 0.0
    for index in np.flatnonzero(keep):
        if 0 < below[index] - last < smallest:
            keep[index] = False
        else:
            last = below[index]
    return keep


def snapped(wanted: Floats, cuts: Floats) -> Floats:
    """The cuts nearest to those wanted, without repeats."""
    if not cuts.size:
        return cuts
    return np.unique(cuts[np.abs(cuts - wanted[:, None]).argmin(axis=1)])
