"""A number with its uncertainty, or the reason that there is none."""

import math
from dataclasses import dataclass
from statistics import NormalDist


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate:
    """A statistic with its interval. An undefined one has no value and carries its reason.

    Examples
    --------
    >>> normal_estimate(0.8, 0.01)
    0.8 (95% CI 0.78 to 0.82)
    >>> Estimate(value=None, reason="no events")
    undefined: no events
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    level: float = 0.95
    se: float | None = None
    reason: str | None = None

    def __repr__(self) -> str:
        return self.text(f"{self.level * 100:g}% CI ")

    @property
    def side(self) -> int:
        """1 where the whole interval is above 0, -1 where it is below, and else 0."""
        return 1 if (self.low or 0) > 0 else -1 if (self.high or 0) < 0 else 0

    def text(self, label: str = "") -> str:
        """The value and its interval, as a table's cell."""
        if self.value is None:
            return f"undefined: {self.reason}"
        if self.low is None or self.high is None:
            return brief(self.value)
        rounding_error = abs(self.value) < 1e-9 * min(self.high - self.low, 1)
        return (
            f"{brief(0 if rounding_error else self.value)} ({label}{brief(self.low)} to {brief(self.high)})"
        )


def brief(number: float) -> str:
    """Three significant digits, or a whole number where that is longer."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"


def normal_quantile(level: float) -> float:
    """How many standard errors a two-sided interval reaches: 1.96 at 0.95."""
    return NormalDist().inv_cdf((1 + level) / 2)


def two_sided_p(z: float) -> float:
    """The chance of a standard normal value at least this far from 0."""
    return math.erfc(abs(z) / math.sqrt(2))


def normal_estimate(value: float, se: float, level: float = 0.95) -> Estimate:
    """A value with its Wald interval."""
    value, se = float(value), float(se)
    reach = normal_quantile(level) * se
    return Estimate(value=value, low=value - reach, high=value + reach, level=level, se=se)
