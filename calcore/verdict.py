"""The verdict on one look at a set of patients. Read nightly it raises false alarms: see `monitor`."""

import math
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike
from scipy.special import expit, logit

from calcore.calibration_line import SAME_RISK, SEPARATION, CalibrationLine
from calcore.errors import UsageError
from calcore.estimate import Estimate, normal_quantile
from calcore.inputs import check_fraction
from calcore.tally import Tally

Verdict = Literal["breach", "warning", "ok", "too_few_events"]
Moved = Literal["level", "spread", "both"]

# Fewer events or non-events than this can show a breach, but cannot earn an `ok`.
FEWEST_EVENTS = 50
# With fewer, chance alone often puts every event above every non-event.
FEWEST_TO_TRUST_SEPARATION = 5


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
class Look:
    """A verdict, with the evidence behind it."""

    verdict: Verdict
    n: int
    events: int
    expected: float
    intercept: Estimate
    slope: Estimate
    joint_intercept: Estimate
    intercept_outside: bool  # estimated to be outside tolerance
    slope_outside: bool
    intercept_breached: bool  # and beyond chance
    slope_breached: bool
    near: bool  # enough events, and the 90% intervals lie within twice the tolerance

    @property
    def outside(self) -> bool:
        return self.intercept_outside or self.slope_outside

    @property
    def fault(self) -> Moved:
        """What is most clearly off, if anything is: the intercept (level), the slope (spread), or both."""
        level, spread = self.intercept_breached, self.slope_breached
        if not (level or spread):
            level, spread = self.intercept_outside, self.slope_outside
        if level or spread:
            return "both" if level and spread else "level" if level else "spread"
        return "spread" if _distance(self.slope, 1) > _distance(self.intercept, 0) else "level"

    def real_threshold(self, threshold: float | None, *, level_only: bool = False) -> float | None:
        """The true risk of a patient whom the model puts at the threshold, if a higher risk is shown to
        go with more events. With `level_only`, the slope is taken to be 1."""
        intercept = (self.intercept if level_only else self.joint_intercept).value
        slope = 1 if level_only else self.slope.value
        if not threshold or intercept is None or slope is None or not (level_only or self.slope.side > 0):
            return None
        return float(expit(intercept + slope * logit(threshold)).clip(1e-7, 1 - 1e-7))

    @property
    def intercept_not_excluded(self) -> float | None:
        """The largest distance of the intercept from 0 that its interval allows."""
        return _furthest(self.intercept, 0)

    @property
    def slope_not_excluded(self) -> float | None:
        """The largest distance of the slope from 1 that its interval allows."""
        return _furthest(self.slope, 1)


def judge(tally: Tally, line: CalibrationLine, tolerance: Tolerance, alpha: float) -> Look:
    """The verdict on a line that is already fitted."""
    events = int(tally.observed)
    rarer = min(events, tally.n - events)
    # With no events, or under separation, the estimate is infinite and so outside any tolerance.
    level_off = line.intercept.value is None or abs(line.intercept.value) > tolerance.intercept
    if line.slope.value is None:
        slope_off = line.slope.reason == SEPARATION and rarer >= FEWEST_TO_TRUST_SEPARATION
    else:
        slope_off = abs(line.slope.value - 1) > tolerance.slope
    intercept_breached = level_off and line.intercept_p < alpha / 2
    slope_breached = slope_off and line.slope_p < alpha / 2
    near = (
        rarer >= FEWEST_EVENTS
        and _near(line.intercept, 0, tolerance.intercept)
        and _near(line.slope, 1, tolerance.slope)
    )
    verdict: Verdict
    if intercept_breached or slope_breached:
        verdict = "breach"
    elif rarer >= FEWEST_EVENTS and (level_off or slope_off):
        verdict = "warning"
    else:
        verdict = "ok" if near else "too_few_events"
    return Look(
        verdict=verdict,
        n=tally.n,
        events=events,
        expected=float(tally.expected),
        intercept=line.intercept,
        slope=line.slope,
        joint_intercept=line.joint_intercept,
        intercept_outside=intercept_breached or abs(line.intercept.value or 0) > tolerance.intercept,
        slope_outside=slope_breached or (line.slope.value is not None and slope_off),
        intercept_breached=intercept_breached,
        slope_breached=slope_breached,
        near=near,
    )


def one_look(
    outcome: ArrayLike, risk: ArrayLike, *, tolerance: Tolerance = DEFAULT_TOLERANCE, alpha: float = 0.05
) -> Look:
    """Judge intercept and slope once; a breach is outside tolerance and beyond chance.

    Notes
    -----
    Each is tested against its ideal value by likelihood ratio, at half of `alpha`.

    Examples
    --------
    >>> one_look([0] * 400, [0.1] * 400).verdict
    'breach'
    >>> one_look([], []).verdict
    'too_few_events'
    """
    check_fraction(alpha, "alpha")
    tally = Tally.of(outcome, risk)
    return judge(tally, CalibrationLine.of(tally), tolerance, alpha)
