"""A sudden change in the risks that another system gives, which shows long before any outcome could."""

from typing import Literal

import numpy as np

from calcore.inputs import Floats
from calcore.screening.series import Whole

Jump = Literal["higher", "lower", "otherwise"]
STRETCHES, USUAL_NIGHTS, GRID = (1, 2, 4, 8, 16, 32), 90, 50
# Case mix moves the share of patients under a given risk by a few points from season to season.
CASE_MIX, FALSE_ALARM = 0.07, 1e-4


def first_night_needed(night: Whole) -> int:
    distinct = np.unique(night)
    return int(distinct[-(max(STRETCHES) + USUAL_NIGHTS) :][0]) if distinct.size else 0


def jump(
    risk: Floats, night: Whole, weight: Floats, *, repeats: float = 1, standing: bool = False
) -> Jump | None:
    """How the risks of the newest nights differ from those of the 90 before, if beyond chance and case mix.

    The measure is Kolmogorov and Smirnov's: the largest gap between the two shares under any one risk.
    `repeats` is the rows for each patient. A jump that is `standing` needs less to stay, and so is steady.

    Examples
    --------
    >>> risk, night = np.tile(np.linspace(0.01, 0.2, 50), 100), np.arange(100).repeat(50)
    >>> [jump(risk * np.where(night < 96, 1, times), night, np.ones(5000)) for times in (1, 2)]
    [None, 'higher']
    """
    nights, age = np.unique(-night.astype(np.int64), return_inverse=True)
    if nights.size < 2:
        return None
    band = np.quantile(risk, np.arange(1, GRID) / GRID).searchsorted(risk)
    under = np.bincount(age * GRID + band, weight, nights.size * GRID).reshape(-1, GRID).cumsum(axis=1)
    squares = np.bincount(age, weight**2)
    for size in (it for it in STRETCHES if it < nights.size):
        parts = slice(size), slice(size, size + USUAL_NIGHTS)
        new, old = (under[it].sum(axis=0) for it in parts)
        spread = repeats * sum(
            squares[it].sum() / total[-1] ** 2 for it, total in zip(parts, (new, old), strict=True)
        )
        gaps = old / old[-1] - new / new[-1]
        needed = np.sqrt(np.log(2 / FALSE_ALARM) / 2 * spread) + CASE_MIX * (not standing)
        if np.abs(gaps).max() > max(needed, CASE_MIX):
            up, down = gaps.max(), -gaps.min()
            return "higher" if up > 2 * down else "lower" if down > 2 * up else "otherwise"
    return None
