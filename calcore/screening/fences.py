"""How far out a number can be before it is more likely a fault than a measurement."""

import numpy as np

from calcore.inputs import Floats

# Nothing that is measured in a patient is larger, and a model's sums would overflow.
LARGEST = 1e15
FEWEST_VALUES = 50
_WIDTHS = 5


def fences(values: Floats) -> tuple[float, float]:
    """Five widths of the middle 90% beyond its ends, and much further on the side of a long tail.

    Examples
    --------
    >>> fences(np.linspace(0, 100, 101))
    (-445.0, 545.0)
    """
    values = values[np.abs(values) < LARGEST]
    if values.size < FEWEST_VALUES:
        return -LARGEST, LARGEST
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
    if not low < middle < high:  # most values are one, and say nothing of how far the others go
        return -LARGEST, LARGEST
    reach, skew = _WIDTHS * (high - low), (high - middle) / (middle - low)
    return max(low - reach * max(1 / skew, 1) ** 2, -LARGEST), min(high + reach * max(skew, 1) ** 2, LARGEST)


def first_real_day(days: Floats) -> float:
    """Systems write 1900, 1901 or 1970 for "no date", and such dates stand ten years or more before the rest.

    Days count from 1970. After that year, only one of up to three dates can be such a default.

    Examples
    --------
    >>> first_real_day(np.array([-25_202, 0, 0, 20_000, 20_001, 20_003]))
    20000.0
    """
    days = np.unique(days[np.isfinite(days)])
    gaps = np.flatnonzero(np.diff(days) > 3_652)
    gaps = gaps[((days[gaps] < 365) | (gaps < 3)) & (2 * (gaps + 1) <= len(days) + 1)]
    return float(days[gaps[-1] + 1]) if len(gaps) else -LARGEST
