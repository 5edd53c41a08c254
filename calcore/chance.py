"""Could chance explain a fault? Likelihood-ratio tests, with rows that share a patient counting for less."""

import numpy as np
from scipy.special import chdtrc, expit, ndtr

from calcore.calibration_line import CalibrationLine, fit_joint, fit_level
from calcore.inputs import Floats
from calcore.logistic import fit_logistic
from calcore.tally import Tally

# In a test of the slope, no log-odds counts as further than this from the mean. Otherwise one impossible
# risk would outweigh a thousand sound ones.
LONGEST_LEVER = 5.0
_CELLS = 512


def _either_edge(deviances: Floats, beyond: Floats) -> float:
    """The chance of an estimate as far out, on either side, from a truth at the edge of the margin."""
    return min(float(ndtr(-np.sign(beyond) * np.sqrt(np.maximum(deviances, 0))).sum()), 1.0)


def _cells(tally: Tally) -> Tally:
    return tally.pooled(tally.cell_starts(_CELLS))


def level_p(tally: Tally, margin: float) -> float:
    """The p-value of an intercept within `margin` of 0.

    Half an event is taken back, which holds the test's level when few events are expected.
    """
    cells, effect = _cells(tally), tally.design_effect(tally.risk)
    side = np.sign(cells.observed - cells.trials @ expit(cells.logit))
    events = float(np.clip(cells.observed - side * effect / 2, 1e-3, tally.n - 1e-3))
    # The fit depends on the events through their total alone.
    best = fit_level(Tally(cells.risk, cells.trials * events / tally.n, cells.trials, cells.stand_ins), [0])
    shifts = np.array([best.coefficients[0], -margin, margin])
    deviance = 2 * (np.logaddexp(0, cells.logit + shifts[:, None]) @ cells.trials - events * shifts)
    return _either_edge((deviance[1:] - deviance[0]) / effect, side * (shifts[0] - shifts[1:]))


def slope_p(tally: Tally, margin: float) -> float:
    """The p-value of a slope within `margin` of 1, whatever the intercept."""
    cells, edges = _cells(tally), np.array([-margin, margin])
    information = cells.trials / (1 + np.cosh(cells.logit))
    pivot = information @ cells.logit / information.sum()
    lever = (cells.logit - pivot).clip(-LONGEST_LEVER, LONGEST_LEVER)
    design = np.column_stack([np.ones(lever.size), lever])
    free = fit_logistic(design, cells.events, cells.trials, offset=cells.logit)
    offsets = cells.logit + edges[:, None] * lever
    held = fit_logistic(design[:, :1], np.tile(cells.events, (2, 1)), cells.trials, offset=offsets)
    effect = 1 + 1.5 / min(tally.by_outcome)  # few events make the ratio a little too large
    if tally.repeats:
        fitted = expit(tally.logit + held.coefficients.mean())
        effect *= tally.design_effect(fitted, (tally.logit - pivot).clip(-LONGEST_LEVER, LONGEST_LEVER))
    turn = free.coefficients[1]
    return _either_edge((held.deviance - free.deviance) / effect, np.sign(turn) * (turn - edges))


def difference_p(group: Tally, rest: Tally, whole: CalibrationLine, margin: float) -> float:
    """The p-value of one calibration line for a group and the rest. It is 1 if the gap is within `margin`."""
    if not rest.n:
        return 1.0
    known = [whole.joint_intercept.value or 0, whole.slope.value or 1]
    own, other = (fit_joint(it, known) for it in (group, rest))
    fitted = [expit(known[0] + known[1] * it.logit) for it in (group, rest)]
    a, b = own.coefficients - other.coefficients
    if np.average((a + b * group.logit) ** 2, weights=group.trials * fitted[0] + 1e-300) <= margin**2:
        return 1.0
    effect = max(group.design_effect(fitted[0]), rest.design_effect(fitted[1]))
    return float(chdtrc(2, max(whole.deviance - float(own.deviance + other.deviance), 0) / effect))
