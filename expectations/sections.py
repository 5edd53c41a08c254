"""The sections of a plan that say what is done with a clean cohort."""

import math
import re
import zoneinfo
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from calcore.words import NEUTRAL
from expectations.fields import Limits, Name, Names, PlanSection, WrongKey

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Band(PlanSection):
    """The risk of those who have more points than in the band before, and up to so many."""

    up_to: float | None = None
    """The last band may leave it out."""
    risk: float = Field(ge=0, le=1)


class Points(PlanSection):
    """A points score, with a risk for each band."""

    column: Name
    bands: tuple[Band, ...] = Field(min_length=2, max_length=1_000)
    lowest: float | None = None
    """The fewest points that the score can give: 0, unless the first band ends below that."""

    @property
    def tops(self) -> list[float]:
        return [math.inf if band.up_to is None else band.up_to for band in self.bands]

    @property
    def floor(self) -> float:
        return self.lowest if self.lowest is not None else 0 if self.tops[0] >= 0 else -math.inf

    @property
    def band_names(self) -> list[str]:
        later = [f"over {a:g}" + f", up to {b:g}" * math.isfinite(b) for a, b in pairwise(self.tops)]
        return [f"up to {self.tops[0]:g}", *later]

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.tops != sorted(set(self.tops)) or self.floor > self.tops[0]:
            raise WrongKey(("bands",), "must rise from the lowest, and only the last may leave out up_to.")
        return self


class Model(PlanSection):
    """A model: fitted here, published, or scored elsewhere."""

    predictors: Names = ()
    """The columns to fit a logistic regression on, or `all` for every column but the outcome."""
    coefficients: dict[Name, float] = Field(default_factory=dict)
    """A published model: each term, the intercept among them, with its coefficient."""
    baseline_survival: float | None = Field(default=None, gt=0, lt=1)
    """For a published Cox model: its survival to the horizon where the linear predictor is at `centre`."""
    centre: float = 0
    """What that model takes off its linear predictor, often its mean."""
    risk_column: Name | None = None
    """The column that holds another system's risk, before any correction by calwatch."""
    risk_scale: Literal["proportion", "percent"] = "proportion"
    """Whether the risk column runs to 1 or to 100."""
    risk_of: Literal["event", "no_event"] = "event"
    """`no_event` for a risk column of survival probabilities."""
    points: Points | None = None
    """A points score, with a risk for each band."""
    version_column: Name | None = None
    """The column in which another system names its model's version. A correction applies to just one."""
    interactions: tuple[tuple[Name, Name], ...] = ()
    """Pairs of predictors whose product is a term too."""
    penalty: Literal["none", "ridge", "lasso", "firth"] = "none"

    @property
    def column(self) -> str | None:
        """The column that each row's risk comes from, where the model is scored elsewhere."""
        return self.points.column if self.points else self.risk_column

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.predictors, self.coefficients, self.risk_column, self.points))) != 1:
            raise ValueError("needs exactly one of predictors, coefficients, risk_column and points.")
        if len(set(self.predictors)) < len(self.predictors):
            raise WrongKey(("predictors",), "lists a column twice.")
        if self.penalty != "none" and not self.predictors:
            raise WrongKey(("penalty",), "is for a model that is fitted here, from predictors.")
        if self.baseline_survival and not self.coefficients:
            raise WrongKey(("baseline_survival",), "is for a Cox model, given by its coefficients.")
        if self.centre and not self.baseline_survival:
            raise WrongKey(("centre",), "is for a Cox model, which needs baseline_survival too.")
        if self.baseline_survival and "intercept" in self.coefficients:
            raise WrongKey(
                ("coefficients",), "a Cox model has no intercept. Give what it subtracts as centre."
            )
        for key, usual in (("risk_scale", "proportion"), ("risk_of", "event")):
            if getattr(self, key) != usual and not self.risk_column:
                raise WrongKey((key,), "is for a model with a risk_column.")
        if self.version_column and not self.column:
            raise WrongKey(("version_column",), "is for a model that is scored elsewhere.")
        for pair in self.interactions:
            if pair[0] == pair[1] or not set(pair) <= set(self.predictors):
                raise WrongKey(("interactions",), f"[{', '.join(pair)}] must be two of the predictors.")
        return self


class Query(PlanSection):
    """Where a database is, and what to ask of it."""

    url_env: VariableName
    """The name of an environment variable that holds an SQLAlchemy URL. The URL itself is a secret."""
    query: str = Field(min_length=1)
    """One SELECT. It may use `:since`, the earliest date that is still needed."""


class Sources(PlanSection):
    """The queries that the nightly run pulls."""

    rows: Query | None = None
    outcomes: Query | None = None


class SplitSection(PlanSection):
    """Which rows of the first extract are held out from fitting."""

    holdout: float = Field(default=0.3, ge=0, lt=1)
    """The share held out. With 0, performance is estimated by resampling."""
    seed: int = Field(default=1, ge=0)
    by: Literal["random", "time", "site", "patient"] = "random"
    resamples: int = Field(default=200, ge=0, le=10_000)
    """Bootstrap resamples for internal validation."""


class ToleranceSection(PlanSection):
    """How far the calibration intercept may be from 0, and the slope from 1."""

    intercept: float = Field(default=0.2, gt=0)
    slope: float = Field(default=0.2, gt=0, lt=1)


class DecisionSection(PlanSection):
    """Where patients are treated: state the cost ratio or the threshold."""

    cost_ratio: float | None = Field(default=None, gt=0)
    """How many needless treatments are as bad as one missed event."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """The risk from which a patient is treated."""
    affects_outcome: bool = True
    """Whether treatment may prevent the event. Set false for a diagnosis, or if nobody acts on the model."""

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.cost_ratio is None and self.threshold is None:
            raise WrongKey(
                ("cost_ratio",),
                "fill in how many needless treatments are as bad as one missed event, such as 20.",
            )
        if self.cost_ratio is not None and self.threshold is not None:
            raise ValueError("state cost_ratio or threshold, not both: each follows from the other.")
        return self


class Wording(PlanSection):
    """What pages and messages call the outcome, and the patients on each side of the threshold."""

    event: Name = NEUTRAL.event
    """Such as `death in hospital`. It follows "cases of" and "rate of"."""
    treated: Name = NEUTRAL.treated
    """Such as `referred`. It follows "patients are"."""
    untreated: Name | None = None
    """Such as `sent home`. By default, `not` and the word for treated."""


class RowRule(PlanSection):
    """What each row must meet: a column, and one of the other keys."""

    column: Name
    above: Name | None = None
    """Another column, whose value this one's must exceed."""
    at_least: Name | None = None
    equals: Name | None = None
    one_of: tuple[float, ...] = ()
    """The only numbers that it may hold."""

    @property
    def other(self) -> str | None:
        return self.above or self.at_least or self.equals

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.above, self.at_least, self.equals, self.one_of))) != 1:
            raise ValueError("needs exactly one of above, at_least, equals and one_of.")
        return self


class Gate(PlanSection):
    """The levels at which checks on an extract warn and refuse. Chance is allowed for on top."""

    min_rows: int = Field(default=1, ge=1)
    """The fewest rows that a site's extract may have."""
    bad_values: Limits = Limits(warn=0.01, refuse=0.2)
    """The share of a column's values that are unreadable, unknown or out of range."""
    excluded_rows: Limits = Limits(warn=0.1, refuse=0.5)
    """The share of rows that cleaning sets aside."""
    missing_rise: Limits = Limits(warn=0.1, refuse=1)
    """The share of a column's usually recorded values that have gone missing. At 1, all have."""
    missing_outcomes: Limits = Limits(warn=0.05, refuse=0.1)
    """The share of rows that are due and lack an outcome, as censored ones do."""
    shift: Limits = Limits(warn=0.8, refuse=0.95)
    """The chance that a new value is above a usual one, or below it. Without a shift it is 0.5."""
    scale: Limits = Limits(warn=3, refuse=6)
    """How many times larger or smaller than usual a column's positive values are."""
    lost_events: Limits = Limits(warn=0.8, refuse=0.9)
    """The share of a site's usual events that have stopped arriving."""
    expectations: dict[Name, RowRule] = Field(default_factory=dict)
    """Rules of your own, by name. A row that breaks one is excluded, and counts as a bad value."""


class MonitoringSection(PlanSection):
    """How readily the nightly monitor speaks."""

    false_alarm: float = Field(default=0.05, gt=0, lt=1)
    """The chance of a false signal, per site and year."""
    silent_days: int = Field(default=7, ge=1)
    """A site that has sent nothing for this long is stalled."""


class Updates(PlanSection):
    """What happens to a corrected model."""

    release: Literal["manual", "automatic"] = "manual"
    """Whether a person puts a cleared proposal into use."""
    approvals: int = Field(default=1, ge=1, le=20)
    """How many different people a release takes, and the adoption of a plan."""

    @model_validator(mode="after")
    def _by_people(self) -> Self:
        if self.approvals > 1 and self.release == "automatic":
            raise WrongKey(("approvals",), "is for releases by people, and these are automatic.")
        return self


class Retention(PlanSection):
    """How long patients' data is kept."""

    extract_days: int | None = Field(default=None, ge=0)
    """After so many days, a run deletes the raw copy of an extract. Its cleaned rows stay."""


class Schedule(PlanSection):
    """When the nightly run starts."""

    time: str = "02:00"
    zone: str = "UTC"
    """An IANA time zone, such as Europe/London."""

    @field_validator("time")
    @classmethod
    def _a_time(cls, value: str) -> str:
        if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", value):
            raise ValueError("must be hours and minutes on the 24-hour clock, such as 02:00.")
        return value.zfill(5)

    @field_validator("zone")
    @classmethod
    def _a_zone(cls, value: str) -> str:
        try:
            zoneinfo.ZoneInfo(value)
        except KeyError, ValueError, OSError:
            raise ValueError("must be an IANA time zone, such as Europe/London.") from None
        return value


class Notify(PlanSection):
    """Where notifications go. By default, nowhere."""

    block: str | None = Field(default=None, pattern=r"^[^/\s]+/[^/\s]+$")
    """A Prefect notification block, as slug/name."""
    webhook_env: VariableName | None = None
    """The name of an environment variable that holds a webhook's URL."""


class Parallel(PlanSection):
    """How sites are worked on side by side."""

    runner: Literal["threads", "dask"] = "threads"
    workers: int | None = Field(default=None, ge=1, le=256)
