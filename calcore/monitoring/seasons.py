"""Tell a season from a change, by what the same dates were like in the years before."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from calcore.estimate import Estimate, normal_estimate
from calcore.inputs import Floats
from calcore.monitoring.evidence import YEAR
from calcore.monitoring.rows import Rows, joined
from calcore.repeats import design_effect
from calcore.verdict import FEWEST_EVENTS, Look, Tolerance

SHORTEST_SEASON = 90
# In standard errors: for a swing, and for a fault beyond it, whose dates were picked as the worst of many.
SHOWN, SURE = 2.5, 4.5


def seasonal_swing(history: Sequence[Rows], coefficients: Floats, rows: Rows, look: Look) -> Estimate | None:
    """How far the level on these rows' dates lay from that of the whole year, in the years before them.

    There is none unless it is beyond chance and goes the way of the fault that `look` found. So a season
    can excuse a fault, and can never make one.
    """
    if not len(rows):
        return None
    first, last = int(rows.night.min()), int(rows.night.max())
    began = min((int(part.night.min()) for part in history if len(part)), default=first)
    if last - began < YEAR or last - first >= YEAR - SHORTEST_SEASON:
        return None
    start = first - YEAR * max((first - began) // YEAR, 1)
    before = joined([part.take((part.night >= start) & (part.night < first)) for part in history])
    more = max(SHORTEST_SEASON - (last - first), 0) // 2
    same = (before.night - first + more) % YEAR <= last - first + 2 * more
    same &= before.night <= last + more - YEAR
    risk, events = expit(before.design @ coefficients), before.outcome
    if min(events[same].sum(), events[~same].sum()) < FEWEST_EVENTS:
        return None
    risk *= events.sum() / risk.sum()
    rate = events @ risk / events.sum()  # of a typical event, which turns a ratio of rates into one of odds
    swing = math.log(events[same].sum() / risk[same].sum()) / max(1 - rate, 0.1)
    effect = design_effect(before.repeats, (events - risk) * (same - np.average(same, weights=risk)))
    se = math.sqrt(effect * (1 / risk[same].sum() - 1 / risk.sum()) / max(1 - rate, 0.1))
    return normal_estimate(swing, se) if swing * (1 if look.understates else -1) > SHOWN * se else None


def explains(swing: Estimate | None, look: Look, tolerance: Tolerance) -> bool:
    """Whether what is left of a fault, once the swing is taken off, is no breach."""
    if swing is None or look.slope_breached or look.intercept.value is None:
        return False
    left = abs(look.intercept.value) - abs(swing.value or 0)
    chance = SURE * math.hypot(look.intercept.se or 0, swing.se or 0)
    return left <= max(tolerance.intercept, tolerance.intercept / 2 + chance)
