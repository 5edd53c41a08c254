"""A number with its uncertainty, or the reason that there is none."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A statistic with its interval. An undefined one has no value and carries its reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    level: float = 0.95
    se: float | None = None
    reason: str | None = None
