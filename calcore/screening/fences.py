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
