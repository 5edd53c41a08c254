"""What the user has said about a file of predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from calcore.charts.models import MOST_MODELS
from calcore.errors import UsageError
from tasks.extracts.codes import loosely


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The options of `calwatch evaluate`."""

    outcome: str | None = None
    risk: str | None = None
    compare: tuple[str, ...] = ()
    patient: str | None = None
    weight: str | None = None
    time: str | None = None
    horizon: float | None = None
    competing: tuple[str, ...] = ()
    site: str | None = None
    imputation: str | None = None
    subgroups: tuple[str, ...] = ()
    event: str | None = None
    no_event: tuple[str, ...] = ()
    top_class: bool = False
    percent: bool = False
    risk_of: str = "event"
    keep: Mapping[str, Sequence[str]] = field(default_factory=dict)
    missing_values: tuple[str, ...] = ()
    drop_missing: bool = False
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    @property
    def columns(self) -> list[str]:
        """Those that the options name, apart from the filter's."""
        named = (self.outcome, self.risk, self.patient, self.weight, self.time, self.site, self.imputation)
        return [*filter(None, named), *self.compare, *self.subgroups]

    def __post_init__(self) -> None:
        if (self.time is None) != (self.horizon is None) or (
            self.horizon is not None and not self.horizon > 0
        ):
            raise UsageError(
                "Give both --time and a --horizon above 0: the time that the risk is for, in its unit."
            )
        if (self.competing or self.site) and not self.time:
            raise UsageError(
                "--competing and --site need --time and --horizon. To split by site, use --subgroup."
            )
        if len(self.compare) >= MOST_MODELS:
            raise UsageError(f"--compare takes up to {MOST_MODELS - 1} columns.")
        if {loosely(it) for it in (self.event or "1", *self.no_event)} & set(map(loosely, self.competing)):
            raise UsageError(
                "A code cannot be --competing and have another meaning. Check --event, which is 1 by default."
            )
