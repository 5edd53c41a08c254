"""Tell a season from a change, by what the same dates were like in the years before."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from calcore.estimate import Estimate, normal_estimate
from calcore.inputs import Floats
from calcore.monitoring.counting import evened
from calcore.monitoring.evidence import YEAR, Integers
from calcore.monitoring.rows import Rows, joined
from calcore.sampling import Sampling
from calcore.verdict import FEWEST_EVENTS, Look, Tolerance

SHORTEST_SEASON = 90
# In standard errors: for a swing, and for a fault beyond it, whose dates were picked as the worst of many.
SHOWN, SURE = 2.5, 4.5
# A swing with a larger standard error could excuse too much.
VAGUEST = 0.15


def spans_a_year(history: Sequence[Rows]) -> bool:
    ends = [int(end) for part in history if len(part) for end in (part.night.min(), part.night.max())]
    return max(ends, default=0) - min(ends, default=0) >= YEAR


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
    share, offset = evened(before)
    risk, events = expit(before.design @ coefficients + offset) * share, before.outcome * share
    shapes, wanted = (_same_dates if start >= began else _yearly_wave)(before.night, risk, first, last)
    if min(before.events, events.sum()) < 2 * FEWEST_EVENTS or np.linalg.matrix_rank(
        shapes.T * share @ shapes
    ) < len(wanted):
        return None
    risk *= events.sum() / risk.sum()
    # The share of more events on those dates is a weighted least-squares fit, and so a sum over the rows.
    terms = shapes @ np.linalg.solve(shapes.T * risk @ shapes, wanted)
    to_odds = 1 / max(1 - float(before.outcome @ risk / events.sum()), 0.1)  # by the risk of a typical event
    swing = math.log(max(1 + float(terms @ (events - risk)), 0.1)) * to_odds
    repeats = before.cohort.repeats
    effect = 1 if repeats is None else Sampling(repeats, None, None).design_effect(terms * (events - risk))
    se = math.sqrt(effect * (terms**2 @ risk) * to_odds)
    shown = swing * (1 if look.understates else -1) > SHOWN * se and se < VAGUEST
    return normal_estimate(swing, se) if shown else None


def _same_dates(night: Integers, risk: Floats, first: int, last: int) -> tuple[Floats, Floats]:
    """Terms for these nights that can describe a season, and the weights of theirs that give its swing."""
    more = max(SHORTEST_SEASON - (last - first), 0) // 2
    same = (night - first + more) % YEAR <= last - first + 2 * more
    same &= night <= last + more - YEAR
    return np.column_stack([np.ones(night.size), same]), np.array([0, risk @ ~same / (risk.sum() or 1)])


def _yearly_wave(night: Integers, _: Floats, first: int, last: int) -> tuple[Floats, Floats]:
    """The same where the fault began in the site's first year, so that its dates have not come before."""
    angle = 2 * np.pi * np.arange(YEAR) / YEAR
    wave = np.column_stack([np.ones(YEAR), np.cos(angle), np.sin(angle)])
    return wave[night % YEAR], wave[np.arange(first, last + 1) % YEAR].mean(axis=0) * [0, 1, 1]


def explains(swing: Estimate | None, look: Look, tolerance: Tolerance) -> bool:
    """Whether what is left of a fault, once the swing is taken off, is no breach."""
    if swing is None or look.slope_breached or look.intercept.value is None:
        return False
    left = abs(look.intercept.value) - abs(swing.value or 0)
    chance = SURE * math.hypot(look.intercept.se or 0, swing.se or 0)
    return left <= max(tolerance.intercept, tolerance.intercept / 2 + chance)
