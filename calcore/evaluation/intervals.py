"""Intervals for proportions, and from resamples."""

import math

import numpy as np
from numpy.typing import ArrayLike

from calcore.estimate import Estimate, normal_quantile
from calcore.inputs import Floats

# A statistic gets no interval when it is undefined in more than this share of resamples.
MOST_UNDEFINED = 0.1
NO_INTERVAL = "too little data for an interval"


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """Divide; 0 / 0 is NaN and anything else over 0 is infinite, without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(top, bottom), dtype=np.float64)


def wilson(count: ArrayLike, total: ArrayLike, level: float) -> tuple[Floats, Floats, Floats]:
    """A proportion and the ends of its Wilson score interval."""
    count, total, z = np.asarray(count), np.asarray(total), normal_quantile(level)
    share = ratio(count, total)
    centre = (count + z**2 / 2) / (total + z**2)
    reach = z * np.sqrt(count * (1 - share) + z**2 / 4) / (total + z**2)
    return share, np.clip(centre - reach, 0, share), np.clip(centre + reach, share, 1)


def proportion(count: ArrayLike, total: ArrayLike, level: float, why_none: str) -> Estimate:
    share, low, high = map(float, wilson(count, total, level))
    if math.isnan(share):
        return Estimate(value=None, level=level, reason=why_none)
    se = math.sqrt(ratio(share * (1 - share), total))
    return Estimate(value=share, low=low, high=high, level=level, se=se)


def percentile_estimate(value: float, draws: Floats, level: float, shift: float = 0) -> Estimate:
    """A value with the percentile interval of its resamples, each moved by `shift`."""
    defined = np.sort(draws[~np.isnan(draws)])
    if defined.size < (1 - MOST_UNDEFINED) * draws.size or defined[0] == defined[-1]:
        return Estimate(value=value, level=level, reason=NO_INTERVAL)
    # Order statistics, not interpolation: a ratio's resamples can be infinite.
    tail = max(round((defined.size + 1) * (1 - level) / 2) - 1, 0)
    floor = 0 if min(defined[0], value) >= 0 else -math.inf
    low, high = (max(float(end + shift), floor) for end in (defined[tail], defined[-1 - tail]))
    # Resampling inflates a gap such as ICI a second time, and can lift the whole interval above its value.
    return Estimate(value=value, low=min(low, value), high=max(high, value), level=level)
