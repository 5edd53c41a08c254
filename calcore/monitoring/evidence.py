"""Evidence of drift that stays valid however often it is read: Shiryaev-Roberts statistics.

Each of a small grid of drifts keeps R = (R + nights since the last rows) * L, where L is tonight's
likelihood ratio of that drift against a null. While the null holds, the mean R grows by at most 1 a
night on average, so Doob's inequality bounds the chance that it is ever large.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from calcore.chance import LONGEST_LEVER
from calcore.inputs import Floats
from calcore.verdict import Tolerance

Integers = NDArray[np.int64]
Sought = Literal["any", "level", "too_low"]

YEAR = 365
# The first night counts as this many, since a model is often wrong from its first night.
HEAD_START = 30
WARNING, BREACH = 0, 1
# The mixture's weights: level up, level down, steeper, flatter; each small, medium and large. Any that sum
# to 1 keep the bound. These favour the drifts that are common and that change most decisions.
_WEIGHTS = np.outer([0.36, 0.35, 0.06, 0.23], [0.2, 0.45, 0.35])
_DIRECTIONS = {"any": 4, "level": 2, "too_low": 1}  # how many of those are followed
_SIZES = 3
_BLOCK = 4096


def signal_level(false_alarm: float) -> float:
    """The log of the mean R that a true null reaches within a year with at most this chance."""
    return float(np.log((YEAR + HEAD_START - 1) / false_alarm))


@dataclass(frozen=True)
class RunningEvidence:
    """All that the next night needs from the past. Arrays are [signal, drift]."""

    night: int
    information: float
    weighted_logit: float
    log_r: Floats
    best_log_ratio: Floats
    best_start: Integers


@dataclass(frozen=True)
class Trace:
    """The evidence after each night that had rows. `strength` and `change` are [signal, night]."""

    nights: Integers
    strength: Floats
    change: Integers
    last: RunningEvidence


def accumulate(
    past: RunningEvidence | None, rows: Floats, night: Integers, tolerance: Tolerance, sought: Sought
) -> Trace:
    """Add rows, sorted by night and all later than `past`, to the evidence.

    `rows` holds their outcomes, their log-odds and their weights. Rows that depend on each other keep the
    bound if their weights add up to 1 at most.
    """
    logit, weights = rows[1:]
    first_rows = np.flatnonzero(np.diff(night, prepend=night[0] - 1))
    nights = night[first_rows]
    grid = _grid(tolerance.intercept, tolerance.slope, sought)
    if past is None:
        nothing = np.full(grid.null.shape, -np.inf)
        past = RunningEvidence(int(nights[0]) - HEAD_START, 0, 0, nothing, nothing, np.zeros_like(grid.null))

    # A change of slope about the information-weighted mean logit leaves the level alone. The mean
    # runs up to each night, so that later rows never alter an earlier night's evidence.
    weight = weights / 2 / (1 + np.cosh(logit))
    information = past.information + np.add.reduceat(weight, first_rows).cumsum()
    weighted_logit = past.weighted_logit + np.add.reduceat(weight * logit, first_rows).cumsum()
    likelihood = _log_likelihoods(rows, first_rows, weighted_logit / (information + 1e-300), grid)
    log_ratio = likelihood[: grid.null.shape[1]] - likelihood[grid.null]

    # With S the running sum of log ratios, log R is S plus the log of the sum over start nights of
    # gap * exp(-S before the start). A gap counts for at most a year: silence alone is no evidence.
    after = log_ratio.cumsum(axis=-1)
    before = after - log_ratio
    log_gap = np.log(np.minimum(np.diff(nights, prepend=past.night), YEAR))
    starts = log_gap - before
    starts[..., 0] = np.logaddexp(past.log_r, starts[..., 0])
    log_r = after + np.logaddexp.accumulate(starts, axis=-1)
    largest = log_r.max(axis=1)
    strength = largest + np.log(np.exp(log_r + grid.log_weights - largest[:, None]).sum(axis=1))

    # The largest term of that sum, gaps aside, dates the change.
    best = np.maximum(past.best_log_ratio[..., None], np.maximum.accumulate(-before, axis=-1))
    restarts = np.where(-before >= best, nights, np.iinfo(np.int64).min)
    latest = np.maximum.accumulate(restarts, axis=-1)
    start = np.where(latest >= nights[0], latest, past.best_start[..., None])
    best += after
    change = np.take_along_axis(start, best.argmax(axis=1, keepdims=True), axis=1)[:, 0]
    last = RunningEvidence(
        int(nights[-1]), information[-1], weighted_logit[-1], log_r[..., -1], best[..., -1], start[..., -1]
    )
    return Trace(nights, strength, change, last)


@dataclass(frozen=True)
class _Grid:
    """Models as changes of level and of slope, the drifts first; and each drift's null, by signal."""

    level: Floats
    slope: Floats
    null: Integers
    log_weights: Floats


@lru_cache(maxsize=16)
def _grid(intercept: float, slope: float, sought: Sought) -> _Grid:
    # The smallest drift beats half the tolerance wherever the truth is out of tolerance, so that
    # every real breach is found in the end.
    followed = slice(_DIRECTIONS[sought])
    directions = np.array([[intercept, 0], [-intercept, 0], [0, slope], [0, -slope]])[followed]
    largest = np.maximum([1 / intercept] * 2 + [0.6 / slope] * 2, 2.5)[followed]
    sizes = np.geomspace(1.25, largest, _SIZES, axis=1)
    drifts = (directions[:, None] * sizes[..., None]).reshape(-1, 2)
    models = np.vstack([drifts, [0, 0], directions / 2])
    unchanged = len(drifts)
    null = np.array([np.full(unchanged, unchanged), unchanged + 1 + np.arange(unchanged) // _SIZES])
    weights = _WEIGHTS[followed].reshape(-1, 1)
    return _Grid(models[:, :1], models[:, 1:], null, np.log(weights / weights.sum()))


def _log_likelihoods(rows: Floats, first_rows: Integers, pivot: Floats, grid: _Grid) -> Floats:
    """Each night's Bernoulli log-likelihood under each model, in blocks of rows that fit the cache."""
    outcome, logit, weights = rows
    total = np.zeros((len(grid.level), len(first_rows)))
    for start in range(0, len(logit), _BLOCK):
        block = slice(start, min(start + _BLOCK, len(logit)))
        nights = slice(
            np.searchsorted(first_rows, start, "right") - 1, np.searchsorted(first_rows, block.stop)
        )
        edges = np.maximum(first_rows[nights] - start, 0)
        centred = logit[block] - pivot[nights].repeat(np.diff(edges, append=block.stop - start))
        loss = grid.slope * centred.clip(-LONGEST_LEVER, LONGEST_LEVER)
        loss += grid.level
        loss += logit[block]
        loss *= 1 - 2 * outcome[block]
        np.exp(loss.clip(max=700, out=loss), out=loss)
        loss += 1
        np.log(loss, out=loss)
        if weights[block].min() < 1:
            loss *= weights[block]
        total[:, nights] -= np.add.reduceat(loss, edges, axis=1)
    return total
