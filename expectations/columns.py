"""The sections of a plan that say how an extract is read."""

import codecs
from datetime import date as Date
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from expectations.fields import Bound, Codes, Name, PlanSection, Scalar, WrongKey, plain

MOST_LEVELS = 1_000


def _by_level(levels: Any) -> Any:
    if not isinstance(levels, list | tuple):
        return levels
    if any(isinstance(level, dict | list) for level in levels):
        raise ValueError("must be a list, as [F, M], or give each level its codes, as {Female: [F]}.")
    if len(set(levels)) < len(levels):
        raise ValueError("lists a level twice.")
    return {str(level): () for level in levels}


def _check_distinct(*groups: tuple[str, ...]) -> None:
    seen: set[str] = set()
    for group in groups:
        if twice := seen & set(group):
            raise ValueError(f"the code {min(twice)} has two meanings.")
        seen |= set(group)


Levels = Annotated[
    dict[Name, Codes],
    Field(max_length=MOST_LEVELS),
    BeforeValidator(_by_level, json_schema_input_type=list[Scalar] | dict[str, Codes]),
]


class Dialect(PlanSection):
    """How values are written. A site may differ from the plan in any of these."""

    missing_values: Codes = ()
    """Further texts that mean "not recorded", in any column."""
    date_format: str | None = None
    """day_first, month_first, or a pattern such as %d.%m.%Y. Needed only where dates are ambiguous."""
    date_origin: Date | None = None
    """The day that is numbered 0, where dates are day numbers. SAS and Stata count from 1960-01-01."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where numbers are ambiguous."""

    @field_validator("date_format")
    @classmethod
    def _a_format(cls, value: str | None) -> str | None:
        if value not in (None, "day_first", "month_first") and "%" not in str(value):
            raise ValueError('must be day_first, month_first, or a pattern such as "%d.%m.%Y".')
        return value


class ExtractSection(Dialect):
    """Which columns identify a row, and how the file is written."""

    id: Name | None = None
    """The column that is different for each presentation at a site."""
    patient: Name | None = None
    """The column that identifies a patient, who may present several times."""
    site: Name | None = None
    """The column that names the site."""
    date: Name | None = None
    """The column with the day of the presentation."""
    treated: Name | None = None
    """The column that says who was in fact treated. Without it, those at or above the threshold were."""
    weight: Name | None = None
    """The column of sampling weights: how many presentations each row stands for."""
    keep: dict[Name, Annotated[Codes, Field(min_length=1)]] = Field(default_factory=dict)
    """Columns, each with its values that belong to the study. The other rows are counted."""
    sheet: Name | None = None
    """The sheet of a workbook. By default, the one that holds the plan's columns."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252."""

    @field_validator("encoding")
    @classmethod
    def _an_encoding(cls, value: str | None) -> str | None:
        try:
            return value and codecs.lookup(value).name.removesuffix("-sig")
        except LookupError:
            raise ValueError("must be the name of an encoding, such as cp1251 or shift_jis.") from None


class Outcome(PlanSection):
    """The event that the model predicts."""

    column: Name | None = None
    """The column that holds the outcome."""
    date: Name | None = None
    """The column with the event's date. It is an event if it falls within `follow_up_days`."""
    feed: Literal["with_rows", "separate", "events"] = "with_rows"
    """Whether outcomes come with the rows, or apart: one for each presentation, or for each event only."""
    match: Literal["id", "patient"] | None = None
    """How such an outcome finds its presentation. By default by id, if its file has that column."""
    event: Codes = ()
    """The codes for an event. By default 1, yes, true and their like."""
    no_event: Codes = ()
    """The codes for no event. By default 0, no, false and their like."""
    time: Name | None = None
    """The column with the time to the event or to last contact. No event then means censored."""
    horizon: float | None = Field(default=None, gt=0)
    """The time that the risk is for, in the unit of `time`."""
    competing: Codes = ()
    """The codes of competing events, after which the event cannot happen."""
    follow_up_days: int = Field(default=0, ge=0, le=36_500)
    """How long after the presentation an event still counts."""
    reporting_lag_days: int = Field(default=0, ge=0, le=36_500)
    """How much longer it takes until every outcome is recorded."""

    @property
    def days_until_due(self) -> int:
        return self.follow_up_days + self.reporting_lag_days

    @property
    def name(self) -> str:
        """What messages and tables call it."""
        return self.column or self.date or "outcome"

    @property
    def apart(self) -> bool:
        return self.feed != "with_rows"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.column or self.date or self.feed == "events"):
            raise WrongKey(("column",), "fill in the column that says whether the event happened.")
        if not self.column and (self.event or self.no_event or self.time):
            raise WrongKey(("column",), "fill in the column that holds the outcome's codes.")
        if self.date and "follow_up_days" not in self.model_fields_set:
            raise WrongKey(
                ("follow_up_days",), "fill in for how many days an event still counts, such as 30."
            )
        if self.time and (self.date or self.feed == "events"):
            raise WrongKey(("time",), "goes with neither outcome.date nor a feed of events only.")
        if self.match and not self.apart:
            raise WrongKey(("match",), "is for outcomes that come apart. Set outcome.feed too.")
        return self

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        _check_distinct(*(tuple(map(plain, it)) for it in (self.event, self.no_event, self.competing)))
        if self.time and not self.horizon:
            raise WrongKey(
                ("horizon",), f"fill in the time that the risk is for, in the unit of {self.time}."
            )
        for key in ("horizon", "competing") if not self.time else ():
            if getattr(self, key):
                raise WrongKey((key,), "needs outcome.time, the time to the event or to last contact.")
        return self


class Coding(PlanSection):
    """How one column is named and coded. A site may differ from the plan in any of these."""

    source: Name | None = None
    """The column's header in the extract, where that is not its name in the plan."""
    sentinels: Codes = ()
    """Values that stand for "not recorded", such as 999."""
    levels: Levels = Field(default_factory=dict)
    """A category's levels, the reference first: a list, or each level with its codes."""
    true_values: Codes = ()
    """A flag's codes for yes. By default 1, yes, true and their like."""
    false_values: Codes = ()
    """A flag's codes for no. By default 0, no, false and their like."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        _check_distinct(self.sentinels, self.true_values, self.false_values, *self.levels.values())
        return self


class Column(Coding):
    """One column of the cohort."""

    type: Literal["number", "category", "flag"]
    range: tuple[Bound, Bound] | None = None
    """The lowest and highest believable value. Others count as missing."""
    unit: str | None = None
    """The unit, which may then stand after each number, as in 12 ng/L."""
    if_missing: Literal["exclude", "impute", "indicator"] = "exclude"
    """Leave the row out, fill the value in, or fill it in and add a was-missing term."""
    censored: Literal["limit", "half_limit", "missing"] = "limit"
    """How <5 is read: as 5, as 2.5, or as missing. Under the first two, >9 is read as 9."""
    transform: Literal["log", "log1p", "sqrt"] | None = None
    """Applied by the model, after the cap."""
    cap: tuple[Bound, Bound] | None = None
    """The model takes values beyond these as equal to them."""
    spline: Annotated[int, Field(ge=3, le=7)] | tuple[float, ...] | None = None
    """A restricted cubic spline: its number of knots, or the knots."""
    bands: Annotated[tuple[float, ...], Field(max_length=50)] = ()
    """Cuts that make a number a subgroup. A value at a cut is in the band above it."""

    @property
    def band_names(self) -> list[str]:
        cuts = [f"{cut:.12g}" for cut in self.bands]
        return [f"under {cuts[0]}", *(f"{a} to under {b}" for a, b in pairwise(cuts)), f"{cuts[-1]} and over"]

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        belongs = {"levels": "category", "true_values": "flag", "false_values": "flag"}
        belongs |= dict.fromkeys(("range", "unit", "transform", "cap", "spline", "bands"), "number")
        for key, kind in belongs.items():
            if getattr(self, key) and self.type != kind:
                raise WrongKey((key,), f"is for a {kind}, and this column is a {self.type}.")
        if self.type == "category" and len(self.levels) < 2:
            raise WrongKey(("levels",), "must list at least two levels, the reference first.")
        for key in ("range", "cap"):
            low, high = getattr(self, key) or (None, None)
            if low is not None and high is not None and low >= high:
                raise WrongKey((key,), "must be [low, high], the lower first.")
        if list(self.bands) != sorted(set(self.bands)):
            raise WrongKey(("bands",), "must list its cuts in rising order.")
        knots = self.spline
        if isinstance(knots, tuple) and (len(knots) < 3 or list(knots) != sorted(set(knots))):
            raise WrongKey(("spline",), "must list at least three knots, in rising order.")
        return self


class SiteColumn(Coding):
    """How one site's column differs from the plan's."""

    unit: str | None = None
    """The site's unit, which may then stand after each number."""
    multiply: float = Field(default=1, gt=0)
    """The plan's unit is the site's value times `multiply`, plus `add`."""
    add: float = 0
    competing: Codes = ()
    """For the outcome, the site's codes of competing events."""


class SiteSection(Dialect):
    """How one site's extracts differ from the plan."""

    columns: dict[Name, SiteColumn] = Field(default_factory=dict)
    """By the plan's name for the column, which may also be the id, date, outcome or risk."""
