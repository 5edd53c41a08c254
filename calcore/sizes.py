"""The counts that stand beside every figure."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Sizes:
    """Real counts, and what they stand for where rows have weights or follow-up times.

    Attributes
    ----------
    n, observed : Rows, and rows with the event.
    patients, events : Patients, and patients with the event.
    censored : Rows whose follow-up ended before the horizon, with no event of either kind.
    weighted_n, weighted_events : The rows, and those with the event, in the whole cohort fully followed.
    """

    n: int
    patients: int
    events: int
    observed: int
    censored: int = 0
    weighted_n: float | None = None
    weighted_events: float | None = None

    @property
    def sizes(self) -> dict[str, Any]:
        return {it.name: getattr(self, it.name) for it in fields(Sizes)}

    @property
    def rate(self) -> float:
        """The share of rows with the event, weighted."""
        return (self.weighted_events or self.observed) / (self.weighted_n or self.n)

    @property
    def columns(self) -> dict[str, Any]:
        """As a table has them. Without weights, it has no weighted counts."""
        weighted = () if self.weighted_n is None else ("censored", "weighted_n", "weighted_events")
        return {name: getattr(self, name) for name in ("n", "patients", "events", *weighted)}
