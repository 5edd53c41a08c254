"""Intervals for proportions, and from resamples."""

import math
from dataclasses import replace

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
        return np.asarray(np.asarray(top) / np.asarray(bottom), dtype=np.float64)


def wilson(
    count: ArrayLike, total: ArrayLike, level: float, effect: ArrayLike = 1
) -> tuple[Floats, Floats, Floats]:
    """A proportion and the ends of its Wilson score interval, where `effect` rows are worth one."""
    share = ratio(count, total)
    count, total, z = ratio(count, effect), ratio(total, effect), normal_quantile(level)
    centre = (count + z**2 / 2) / (total + z**2)
    reach = z * np.sqrt(count * (1 - share) + z**2 / 4) / (total + z**2)
    return share, np.clip(centre - reach, 0, share), np.clip(centre + reach, share, 1)


def proportion(
    count: ArrayLike, total: ArrayLike, level: float, why_none: str, effect: float = 1
) -> Estimate:
    share, low, high = map(float, wilson(count, total, level, effect))
    if math.isnan(share):
        return Estimate(value=None, level=level, reason=why_none)
    se = math.sqrt(ratio(effect * share * (1 - share), total))
    return Estimate(value=share, low=low, high=high, level=level, se=se)


def within(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """The interval, cut off at the ends of the statistic's range."""
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, lowest), high=min(estimate.high, highest))


def percentile_estimate(value: float, draws: Floats, level: float, shift: float = 0) -> Estimate:
    """A value with the percentile interval of its resamples, each moved by `shift`."""
    defined = np.sort(draws[~np.isnan(draws)])
    if defined.size < (1 - MOST_UNDEFINED) * draws.size or defined[0] == defined[-1]:
        return Estimate(value=value, level=level, reason=NO_INTERVAL)
    # Order statistics, not interpolation: a ratio's resamples can be infinite.
    tail = max(round((defined.size + 1) * (1 - level) / 2) - 1, 0)
    # The shift must not carry a limit out of the statistic's range.
    floor = 0.0 if min(defined[0], value) >= 0 else -math.inf
    ceiling = 1.0 if max(defined[-1], value) <= 1 + 1e-9 else math.inf
    low, high = (min(max(float(end + shift), floor), ceiling) for end in (defined[tail], defined[-1 - tail]))
    # Resampling inflates a gap such as ICI a second time, and can lift the whole interval above its value.
    return Estimate(value=value, low=min(low, value), high=max(high, value), level=level)
