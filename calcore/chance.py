"""Could chance explain a fault? Likelihood-ratio tests, divided by any design effect."""

import numpy as np
from scipy.special import chdtrc, expit, ndtr

from calcore.calibration_line import CalibrationLine, fit_joint, fit_level
from calcore.cohort_tally import CohortTally
from calcore.inputs import Floats
from calcore.logistic import fit_logistic
from calcore.tally import Tally

# In a test of the slope, no log-odds counts as further than this from the mean. Otherwise one impossible
# risk would outweigh a thousand sound ones.
LONGEST_LEVER = 5.0
_CELLS = 512
# With this many events, the slope's design effect may be twice what the rows show.
_DOUBT = 20


def _either_edge(deviances: Floats, beyond: Floats) -> float:
    """The chance of an estimate as far out, on either side, from a truth at the edge of the margin."""
    return min(float(ndtr(-np.sign(beyond) * np.sqrt(np.maximum(deviances, 0))).sum()), 1.0)


def _cells(tally: Tally) -> Tally:
    return tally.pooled(tally.cell_starts(_CELLS))


def level_p(tally: CohortTally, margin: float) -> float:
    """The p-value of an intercept within `margin` of 0.

    Half an event is taken back, which holds the test's level when few events are expected.
    """
    cells, effect = _cells(tally), tally.level_effect
    side = np.sign(cells.observed - cells.trials @ expit(cells.logit))
    events = float(np.clip(cells.observed - side * effect / 2, 1e-3, tally.n - 1e-3))
    # The fit depends on the events through their total alone.
    best = fit_level(Tally(cells.risk, cells.trials * events / tally.n, cells.trials, cells.stand_ins), [0])
    shifts = np.array([best.coefficients[0], -margin, margin])
    deviance = 2 * (np.logaddexp(0, cells.logit + shifts[:, None]) @ cells.trials - events * shifts)
    return _either_edge((deviance[1:] - deviance[0]) / effect, side * (shifts[0] - shifts[1:]))


def _expected_effect(tally: CohortTally, cells: Tally, information: Floats) -> float:
    """The design effect of the typical weights of events and non-events, were the risks right."""
    cohort = tally.cohort
    if not (cohort.weighted and information.any()):
        return 1.0
    events = cohort.weights * cohort.outcome
    of_event, of_other = (it @ it / it.sum() for it in (events, cohort.weights - events))
    return float(np.average((1 - cells.risk) * of_event + cells.risk * of_other, weights=information))


def slope_p(tally: CohortTally, margin: float) -> float:
    """The p-value of a slope within `margin` of 1, whatever the intercept."""
    cells, edges = _cells(tally), np.array([-margin, margin])
    information = cells.trials / (1 + np.cosh(cells.logit))
    pivot = information @ cells.logit / information.sum()
    lever = (cells.logit - pivot).clip(-LONGEST_LEVER, LONGEST_LEVER)
    design = np.column_stack([np.ones(lever.size), lever])
    free = fit_logistic(design, cells.events, cells.trials, offset=cells.logit)
    offsets = cells.logit + edges[:, None] * lever
    held = fit_logistic(design[:, :1], np.tile(cells.events, (2, 1)), cells.trials, offset=offsets)
    effect = 1 + 1.5 / tally.cohort.scarcer  # few events make the ratio a little too large
    if tally.sampling:
        fitted = expit(tally.logit + held.coefficients.mean())
        seen = tally.design_effect(fitted, (tally.logit - pivot).clip(-LONGEST_LEVER, LONGEST_LEVER))
        # A small sample that lacks its few heavy, high-risk rows has a steep slope, and a small error too.
        most = seen * (1 + _DOUBT / tally.cohort.scarcer)
        effect *= float(np.clip(_expected_effect(tally, cells, information * lever**2), seen, most))
    turn = free.coefficients[1]
    return _either_edge((held.deviance - free.deviance) / effect, np.sign(turn) * (turn - edges))


def line_effect(tally: CohortTally, fitted: Floats) -> float:
    """The design effect of the level or of the slope, whichever is larger. Heavy rows cost a slope more."""
    pivot = np.average(tally.logit, weights=tally.trials * fitted * (1 - fitted) + 1e-300)
    return max(tally.design_effect(fitted), tally.design_effect(fitted, tally.logit - pivot))


def difference_p(group: CohortTally, rest: CohortTally, whole: CalibrationLine, margin: float) -> float:
    """The p-value of one calibration line for a group and the rest. It is 1 if the gap is within `margin`."""
    if not (group.n and rest.n):
        return 1.0
    known = [whole.joint_intercept.value or 0, whole.slope.value or 1]
    own, other = (fit_joint(it, known) for it in (group, rest))
    fitted = [expit(known[0] + known[1] * it.logit) for it in (group, rest)]
    a, b = own.coefficients - other.coefficients
    if np.average((a + b * group.logit) ** 2, weights=group.trials * fitted[0] + 1e-300) <= margin**2:
        return 1.0
    # Each has its own weights. In units of independent rows, the two can be fitted together.
    parts = [(_cells(it), line_effect(it, risk)) for it, risk in zip((group, rest), fitted, strict=True)]
    logit = np.concatenate([it.logit for it, _ in parts])
    events, trials = np.hstack([np.stack((it.events, it.trials)) / effect for it, effect in parts])
    line, member = np.vander(logit, 2, increasing=True), np.arange(logit.size) < parts[0][0].risk.size
    one, two = (
        fit_logistic(design, events, trials, offset=line @ known).deviance
        for design in (line, np.hstack((line, line * member[:, None])))
    )
    return float(chdtrc(2, max(float(one - two), 0)))
