"""The verdict on one look at a set of patients. Read nightly it raises false alarms: see `monitor`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from calcore.calibration_line import SAME_RISK, SEPARATION, CalibrationLine
from calcore.chance import level_p, slope_p
from calcore.cohort import About, Outcomes
from calcore.cohort_tally import CohortTally
from calcore.errors import UsageError
from calcore.estimate import Estimate, normal_estimate, normal_quantile
from calcore.inputs import Floats, check_fraction
from calcore.sizes import Sizes

Verdict = Literal["breach", "warning", "ok", "too_few_events"]
Moved = Literal["level", "spread", "both"]

ALPHA = 0.05
# No verdict rests on fewer patients.
FEWEST_PATIENTS = 10
# Fewer events or non-events than this can show a breach, but cannot earn an `ok`.
FEWEST_EVENTS = 50
# With fewer, chance alone often puts every event above every non-event.
FEWEST_TO_TRUST_SEPARATION = 5
# A real threshold whose odds are not known to within this factor is not worth giving.
VAGUEST_THRESHOLD = 4.0


@dataclass(frozen=True)
class Tolerance:
    """How far the intercept may be from 0, and the slope from 1."""

    intercept: float = 0.2
    slope: float = 0.2

    def __post_init__(self) -> None:
        if not (0 < self.intercept < math.inf and 0 < self.slope < math.inf):
            raise UsageError("The tolerances for intercept and slope must be above 0.")


DEFAULT_TOLERANCE = Tolerance()


def _near(estimate: Estimate, ideal: float, tolerance: float) -> bool:
    if estimate.value is None or estimate.se is None:
        return estimate.reason == SAME_RISK  # then there is no slope to be wrong
    return abs(estimate.value - ideal) + normal_quantile(0.9) * estimate.se <= 2 * tolerance


def _distance(estimate: Estimate, ideal: float) -> float:
    return abs(estimate.value - ideal) / estimate.se if estimate.value is not None and estimate.se else 0


def _furthest(estimate: Estimate, ideal: float) -> float | None:
    if estimate.low is None or estimate.high is None:
        return None
    return max(ideal - estimate.low, estimate.high - ideal)


@dataclass(frozen=True, kw_only=True)
class Look(Sizes):
    """A verdict, with the evidence behind it."""

    verdict: Verdict
    expected: float  # rows with the event, by the risks and any sampling weights
    known: int  # the patients whose outcomes count
    intercept: Estimate
    slope: Estimate
    joint_intercept: Estimate
    covariance: Floats = field(compare=False, repr=False)  # of the joint intercept and the slope
    intercept_outside: bool  # estimated to be outside tolerance
    slope_outside: bool
    intercept_breached: bool  # and off by over half of it, beyond chance
    slope_breached: bool
    p: float  # of the clearer of those two faults, doubled for there being two
    near: bool  # enough events, and the 90% intervals lie within twice the tolerance

    @property
    def outside(self) -> bool:
        return self.intercept_outside or self.slope_outside

    @property
    def differs(self) -> bool:
        """Whether chance cannot explain that the risks are not exactly right."""
        far = max(_distance(self.intercept, 0), _distance(self.slope, 1)) > normal_quantile(1 - ALPHA)
        return far or self.p < ALPHA

    @property
    def understates(self) -> bool:
        """Whether the risks are too low on the whole."""
        return (self.intercept.value or (self.weighted_events or self.observed) - self.expected) > 0

    @property
    def fault(self) -> Moved:
        """What is most clearly off, if anything is: the intercept (level), the slope (spread), or both."""
        level, spread = self.intercept_breached, self.slope_breached
        if not (level or spread):
            level, spread = self.intercept_outside, self.slope_outside
        if level or spread:
            return "both" if level and spread else "level" if level else "spread"
        return "spread" if _distance(self.slope, 1) > _distance(self.intercept, 0) else "level"

    def real_threshold(self, threshold: float | None, *, level_only: bool = False) -> Estimate:
        """The true risk of a patient whom the model puts at the threshold, where these rows can tell.

        With `level_only`, the slope is taken to be 1.
        """
        if not threshold:
            return Estimate(value=None, reason="no threshold")
        at, shift = np.array([1, logit(threshold)]), self.intercept
        if not level_only:
            a, b = self.joint_intercept.value, self.slope.value
            if a is None or b is None or self.slope.side <= 0:
                return Estimate(value=None, reason="a higher risk is not shown to go with more events")
            shift = normal_estimate(at @ [a, b - 1], math.sqrt(at @ self.covariance @ at), shift.level)
        ends = np.array([shift.value, shift.low, shift.high], dtype=float)
        if not ends[2] - ends[1] <= 2 * math.log(VAGUEST_THRESHOLD):
            return Estimate(value=None, reason="too few events")
        value, low, high = expit(at[1] + ends).clip(1e-7, 1 - 1e-7).tolist()
        return Estimate(value=value, low=low, high=high, level=shift.level)

    @property
    def intercept_not_excluded(self) -> float | None:
        """The largest distance of the intercept from 0 that its interval allows."""
        return _furthest(self.intercept, 0)

    @property
    def slope_not_excluded(self) -> float | None:
        """The largest distance of the slope from 1 that its interval allows."""
        return _furthest(self.slope, 1)


def judge(
    tally: CohortTally,
    line: CalibrationLine,
    tolerance: Tolerance,
    alpha: float = ALPHA,
    among: int = 1,
    tests: tuple[Callable[[float], float], ...] = (),
) -> Look:
    """The verdict on a line that is already fitted. So many looks share `alpha` `among` them.

    Where the line is not this tally's alone, `tests` give the p-values of level and slope at a margin.
    """
    cohort = tally.cohort
    test_level, test_slope = tests or (partial(level_p, tally), partial(slope_p, tally))
    rarer, enough = cohort.scarcer, min(sum(cohort.effective), cohort.known) >= FEWEST_PATIENTS
    # With no events, or under separation, the estimate is infinite and so outside any tolerance.
    level_off = line.intercept.value is None or abs(line.intercept.value) > tolerance.intercept
    if line.slope.value is None:
        slope_off = line.slope.reason == SEPARATION and rarer >= FEWEST_TO_TRUST_SEPARATION
    else:
        slope_off = abs(line.slope.value - 1) > tolerance.slope
    of_level = 2 * test_level(tolerance.intercept / 2) if level_off and enough else 1.0
    of_slope = 2 * test_slope(tolerance.slope / 2) if slope_off and enough else 1.0
    p, shared = min(of_level, of_slope, 1.0), alpha / among
    near = (
        rarer >= FEWEST_EVENTS
        and _near(line.intercept, 0, tolerance.intercept)
        and _near(line.slope, 1, tolerance.slope)
    )
    verdict: Verdict
    if p < shared:
        verdict = "breach"
    elif p < alpha or (rarer >= FEWEST_EVENTS and (level_off or slope_off)):
        verdict = "warning"
    else:
        verdict = "ok" if near else "too_few_events"
    return Look(
        verdict=verdict,
        **cohort.sizes.sizes,
        expected=tally.predicted * cohort.unit,
        known=cohort.known,
        intercept=line.intercept,
        slope=line.slope,
        joint_intercept=line.joint_intercept,
        covariance=line.covariance,
        intercept_outside=of_level < alpha or abs(line.intercept.value or 0) > tolerance.intercept,
        slope_outside=of_slope < alpha or (line.slope.value is not None and slope_off),
        intercept_breached=of_level < shared,
        slope_breached=of_slope < shared,
        p=p,
        near=near,
    )


def one_look(
    outcome: Outcomes,
    risk: ArrayLike,
    *,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    alpha: float = ALPHA,
    among: int = 1,
    **about: Unpack[About],
) -> Look:
    """Judge intercept and slope once. A breach is outside tolerance, and past half of it beyond chance.

    Parameters
    ----------
    among : How many looks share `alpha`, such as one for each site. What fails only alone is a warning.
    patient, weights, time, horizon, site : As for `evaluate`.

    Notes
    -----
    Each of the two is tested by likelihood ratio, at half of `alpha`.

    Examples
    --------
    >>> one_look([0] * 400, [0.1] * 400).verdict
    'breach'
    >>> one_look([], []).verdict
    'too_few_events'
    """
    check_fraction(alpha, "alpha")
    if among < 1:
        raise UsageError("among is a number of looks, and must be 1 or more.")
    tally = CohortTally.of(outcome, risk, **about)
    return judge(tally, CalibrationLine.of(tally), tolerance, alpha, among)
