"""The plan: all that was agreed before any modelling. It is data, and nothing in it is evaluated."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from calcore.words import Words
from expectations.columns import Column, ExtractSection, Outcome, SiteColumn, SiteSection
from expectations.encoding import as_utf8
from expectations.fields import Name, Names, Null, PlanSection, WrongKey, header_key, nearest
from expectations.plan_text import MOST_CHARACTERS, PlanError, PlanText
from expectations.sections import (
    DecisionSection,
    Gate,
    Model,
    MonitoringSection,
    Notify,
    Parallel,
    Retention,
    Schedule,
    Sources,
    SplitSection,
    ToleranceSection,
    Updates,
    Wording,
)

__all__ = ["Column", "Model", "Plan", "PlanError", "load_plan", "parse_plan"]


class Plan(PlanSection):
    """A calwatch analysis plan."""

    name: Name
    """What reports call the model."""
    extract: ExtractSection = ExtractSection()
    sites: dict[Name, SiteSection] = Field(default_factory=dict)
    """The sites whose extracts differ from the plan."""
    outcome: Outcome
    sources: Sources = Sources()
    columns: dict[Name, Column] = Field(default_factory=dict)
    model: Model
    challengers: dict[Name, Model] = Field(default_factory=dict)
    """Other models, compared with the main one on the same unseen rows."""
    split: SplitSection = SplitSection()
    tolerance: ToleranceSection = ToleranceSection()
    decision: DecisionSection
    words: Wording = Wording()
    subgroups: Names = ()
    """Categories, flags or banded numbers whose levels are also judged one by one."""
    gate: Gate = Gate()
    monitoring: MonitoringSection = MonitoringSection()
    updates: Updates = Updates()
    retention: Retention = Retention()
    schedule: Schedule = Schedule()
    notify: Notify = Notify()
    parallel: Parallel = Parallel()

    @property
    def threshold(self) -> float:
        return self.decision.threshold or 1 / (1 + self.cost_ratio)

    @property
    def cost_ratio(self) -> float:
        return self.decision.cost_ratio or 1 / self.threshold - 1

    @property
    def said(self) -> Words:
        """The plan's words, as sentences take them."""
        unit = "row" if self.extract.patient else "patient"
        return Words(self.words.event, self.words.treated, self.words.untreated or "", unit)

    @property
    def model_columns(self) -> tuple[str, ...]:
        """The plan's columns that the main model reads."""
        return self.columns_of(self.model)

    @property
    def modelled(self) -> set[str]:
        """Those that any model reads."""
        return {name for model in (self.model, *self.challengers.values()) for name in self.columns_of(model)}

    def columns_of(self, model: Model) -> tuple[str, ...]:
        """The plan's columns that a model reads, in the model's order."""
        named = (self._column_in(side) for term in model.coefficients for side in (term, *term.split(":")))
        return model.predictors or tuple(dict.fromkeys(name for name in named if name))

    def _column_in(self, term: str) -> str | None:
        term = term.strip()
        matches = (name for name in self.columns if term == name or term.startswith(f"{name} "))
        return max(matches, key=len, default=None)

    @property
    def risk_models(self) -> dict[str, Model]:
        """The models that bring a column of risks, by that column's name among the cleaned rows."""
        models = {"_risk": self.model} | {f"_risk:{name}": model for name, model in self.challengers.items()}
        return {name: model for name, model in models.items() if model.column}

    @property
    def reads_outcomes(self) -> bool:
        """Whether the files that this plan reads hold the outcome."""
        return not self.outcome.apart

    @property
    def labels(self) -> dict[str, str]:
        """The plan's name for every column that is read, by its name among the cleaned rows."""
        it = self.extract
        roles = {"_site": it.site, "_id": it.id, "_patient": it.patient, "_night": it.date}
        if self.reads_outcomes:
            outcome = self.outcome
            roles |= {"_outcome": outcome.column or outcome.date, "_day": outcome.date, "_time": outcome.time}
        roles |= {"_treated": it.treated, "_weight": it.weight, "_version": self.model.version_column}
        roles |= {key: it.column for key, it in self.risk_models.items()}
        return {key: name for key, name in roles.items() if name} | {name: name for name in self.columns}

    @property
    def values(self) -> tuple[str, ...]:
        """The cleaned rows' columns that describe a presentation, and do not name or date it."""
        roles = (name for name in ("_outcome", "_day", "_treated", "_time", "_weight") if name in self.labels)
        return *roles, *self.risk_models, *self.columns

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.labels.values()))

    @model_validator(mode="before")
    @classmethod
    def _ask_for_what_is_missing(cls, given: Any) -> Any:
        """An absent outcome or decision gets the same advice as an empty one."""
        if not isinstance(given, dict):
            return given
        return given | {
            key: {} for key in ("outcome", "decision") if isinstance(given.get(key, Null()), Null)
        }

    @model_validator(mode="before")
    @classmethod
    def _spell_out_all(cls, given: Any) -> Any:
        """`predictors: all` is every column but the outcome, so that naming the outcome is a single edit."""
        match given:
            case {"model": {"predictors": "all"} as model, "outcome": dict() as outcome}:
                extract = given.get("extract")
                roles = (
                    *(outcome.get(key) for key in ("column", "time", "date")),
                    isinstance(extract, dict) and extract.get("weight"),
                )
                taken = {header_key(it) for it in roles if isinstance(it, str)}
                listed = given.get("columns")
                columns = listed if isinstance(listed, dict) else {}
                columns = {name: it for name, it in columns.items() if header_key(name) not in taken}
                if not columns:
                    raise WrongKey(("columns",), "must list the columns that the model is to be fitted on.")
                return given | {"columns": columns, "model": {**model, "predictors": list(columns)}}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_columns()
        self._check_needs()
        self._check_feeds()
        for name in (name for name, it in self.challengers.items() if it.version_column):
            raise WrongKey(("challengers", name, "version_column"), "is for the main model only.")
        for name, site in self.sites.items():
            for column, own in site.columns.items():
                self._check_site_column(("sites", name, "columns", column), own)
        return self

    def _check_columns(self) -> None:
        for name in self.columns:
            if name.startswith("_") or name == "intercept":
                raise WrongKey(("columns", name), "is a reserved name. Use another, and give this as source.")
        uses: dict[tuple[str, ...], tuple[str, ...]] = {("model", "predictors"): self.model.predictors}
        uses |= {("challengers", name, "predictors"): it.predictors for name, it in self.challengers.items()}
        for key, names in (uses | {("subgroups",): self.subgroups}).items():
            for name in names:
                if header_key(name) == header_key(self.outcome.name):
                    raise WrongKey(key, f"{name} is the outcome. Take it out of this list.")
                if header_key(name) == header_key(self.outcome.time or ""):
                    raise WrongKey(key, f"{name} is the outcome's time. Take it out of this list.")
                if name not in self.columns:
                    raise WrongKey(key, f"{name} is not under columns. {nearest(name, self.columns)}")
        for name in self.subgroups:
            if self.columns[name].type == "number" and not self.columns[name].bands:
                raise WrongKey(("subgroups",), f"{name} is a number. Give it bands, such as [50, 65].")
        numbers = [name for name, column in self.columns.items() if column.type != "category"]
        for name, rule in self.gate.expectations.items():
            key = ("gate", "expectations", name)
            if name in self.inputs:
                raise WrongKey(key, "is the name of a column. Name the rule, as in systolic above diastolic.")
            for column in {rule.column, rule.other or rule.column}.difference(numbers):
                raise WrongKey(
                    key, f"{column} is not a number or a flag under columns. {nearest(column, numbers)}"
                )

    def _check_needs(self) -> None:
        if (treated := self.columns.get(self.extract.treated or "")) and treated.type != "flag":
            raise WrongKey(("extract", "treated"), f"must be a flag, and this column is a {treated.type}.")
        waits = [
            key for key in ("follow_up_days", "reporting_lag_days", "date") if getattr(self.outcome, key)
        ]
        if waits and not self.extract.date:
            raise WrongKey(("outcome", waits[0]), "needs extract.date, to tell when an outcome is due.")
        needed = {"time": "date", "site": "site", "patient": "patient"}.get(self.split.by)
        if needed and not getattr(self.extract, needed):
            raise WrongKey(("split", "by"), f"{self.split.by} needs extract.{needed}.")

    @property
    def matches(self) -> list[str]:
        """The ways in which an outcome that comes apart can find its presentation, the surer first."""
        dated = self.outcome.date if self.outcome.feed == "events" else self.extract.date
        ways = {"id": self.extract.id, "patient": self.extract.patient and dated}
        return [way for way, possible in ways.items() if possible and self.outcome.match in (None, way)]

    def _check_feeds(self) -> None:
        if self.outcome.apart and not self.matches:
            dated = "outcome.date" if self.outcome.feed == "events" else "extract.date"
            needs = {"id": "extract.id", "patient": f"extract.patient and {dated}"}
            way = self.outcome.match
            raise WrongKey(
                ("outcome", "match" if way else "feed"),
                f"needs {needs[way] if way else ', or else '.join(needs.values())}, to find its row.",
            )
        if self.sources.outcomes and not self.outcome.apart:
            raise WrongKey(("sources", "outcomes"), "needs outcome.feed: separate, or events.")
        if self.sources.rows and not self.extract.id:
            raise WrongKey(("sources", "rows"), "needs extract.id, since each pull brings some rows again.")

    def _check_site_column(self, key: tuple[str, ...], own: SiteColumn) -> None:
        name, outcome = key[-1], self.outcome
        known = [*self.inputs, *filter(None, (outcome.column, outcome.date, outcome.time))]
        if name in self.extract.keep and (own.source or own.levels or own.true_values or own.false_values):
            raise WrongKey(key, "is under extract.keep, which reads it the same way at every site.")
        if name not in known:
            raise WrongKey(key, f"is not a column of the plan. {nearest(name, known)}")
        kinds = {str(model.column): "number" for model in self.risk_models.values()}
        kinds |= dict.fromkeys((str(self.outcome.column), str(self.extract.treated)), "flag")
        kinds |= dict.fromkeys((str(self.outcome.time), str(self.extract.weight)), "number")
        kinds |= {name: it.type for name, it in self.columns.items()}
        stated = {
            "number": own.multiply != 1 or own.add or own.unit,
            "category": own.levels,
            "flag": own.true_values or own.false_values,
        }
        for kind, given in stated.items():
            if given and kinds.get(name) != kind:
                raise WrongKey(key, f"has settings for a {kind}, which this column is not.")
        if own.competing and (name != self.outcome.column or not self.outcome.time):
            raise WrongKey((*key, "competing"), "is for the outcome's column, in a plan with outcome.time.")
        for level in own.levels:
            if level not in (levels := self.columns[name].levels):
                raise WrongKey((*key, "levels", level), f"is not a level of {name}. {nearest(level, levels)}")


@lru_cache(maxsize=8)  # a run asks for the plan in force several times
def parse_plan(text: str) -> Plan:
    """Read a plan from YAML text. Every fault is named by its key and line."""
    parsed = PlanText.parse(text)
    try:
        return Plan.model_validate(parsed.values)
    except ValidationError as error:
        faults = dict(reversed([_fault(details, parsed.lines) for details in error.errors()]))
        listed = "".join(f"\n  {key}: {message}" for key, message in reversed(faults.items()))
        raise PlanError(f"The plan needs mending:{listed}") from None


def load_plan(path: Path | str) -> Plan:
    """Read a plan from a YAML file."""
    return parse_plan(read_plan_text(path))


def read_plan_text(path: Path | str) -> str:
    """A plan file's text, however the editor encoded it."""
    try:
        with Path(path).open("rb") as file:
            text = as_utf8(file.read(4 * MOST_CHARACTERS + 4))
    except OSError as error:
        raise PlanError(f"The plan {path} cannot be read: {error.strerror}.") from None
    if text is None:
        raise PlanError(f"The plan {path} is not text. Save it as UTF-8.")
    return text.decode()


def _fault(details: ErrorDetails, lines: dict[tuple[str, ...], int]) -> tuple[str, str]:
    cause = details.get("ctx", {}).get("error")
    # pydantic also lists positions in a list and the branches of a union, which are not keys.
    path = tuple(str(part) for part in details["loc"]) + (cause.key if isinstance(cause, WrongKey) else ())
    written = max((path[:end] for end in range(len(path) + 1) if path[:end] in lines), key=len, default=())
    absent = details["type"] == "missing" and isinstance(details["loc"][-1], str)
    key = path if absent or isinstance(cause, WrongKey) else written
    if details["type"].startswith("date"):
        message = "must be a date, as 1960-01-01."
    elif cause:
        message = str(cause)
    elif absent:
        message = "is required."
    else:
        message = _WORDING.get(details["type"], details["msg"].replace("Input should", "must") + ".")
    return ".".join(key) + (f" (line {lines[written]})" if written else ""), message


_WORDING = {
    "float_parsing": "must be a number, written like 0.25.",
    "int_parsing": "must be a whole number.",
    "string_type": "must be a single value.",
    "string_pattern_mismatch": "is not in the form that docs/plan.md gives.",
    "missing": "has too few items.",
    "tuple_type": "must be a list, written like [a, b].",
    **dict.fromkeys(("dict_type", "model_type"), "must hold keys and values, written like {key: value}."),
}
