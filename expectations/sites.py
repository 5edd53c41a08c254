"""The suite that judges each site: custom expectations over the statistics in `calcore.screening`.

The batch is the table that `survey` describes. Each result is split by site and column.
"""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import great_expectations as gx
import numpy as np
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider

from calcore.screening.completeness import check_events, check_ids, check_missing, check_share
from calcore.screening.distributions import (
    check_constant,
    check_reversed,
    check_scale,
    check_shift,
    check_swaps,
)
from calcore.screening.measures import Levels, Measure, SiteSeries
from calcore.screening.survey import survey
from expectations.plan import Plan

PASSED, WARNING, REFUSED = "passed", "warning", "refused"
ANY = 1e-12  # a level of 0 means that any amount fails, not that none does too


class SiteCheck(NamedTuple):
    site: int
    check: str
    column: str
    status: str
    measure: Measure | None


class TableSites(TableMetricProvider):
    metric_name = "table.sites"

    @metric_value(engine=PandasExecutionEngine)
    def _pandas(cls, execution_engine: Any, metric_domain_kwargs: Any, **_: Any) -> dict[int, SiteSeries]:
        table = execution_engine.get_domain_records(metric_domain_kwargs)
        return survey({name: column.to_numpy() for name, column in table.items()})


class SitesExpectation(BatchExpectation):
    """Succeeds unless a site is refused. A fault that a person has let in before only warns."""

    metric_dependencies = ("table.sites",)
    check: ClassVar[str]
    can_be_let_in: ClassVar[bool] = True
    columns: list[str]
    warn: float = 1
    refuse: float = 1
    only_warn: list[str] = []

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        raise NotImplementedError

    def measures(self, site: SiteSeries) -> dict[str, Measure | None]:
        return {column: self.measure(site, column, Levels(self.warn, self.refuse)) for column in self.columns}

    def _status(self, column: str, it: Measure | None) -> str:
        if it and column not in self.only_warn and it.certain >= max(self.refuse, ANY):
            return REFUSED
        return WARNING if it and it.suspected >= max(self.warn, ANY) else PASSED

    def _checks(self, number: int, site: SiteSeries) -> list[SiteCheck]:
        found = {column: (self._status(column, it), it) for column, it in self.measures(site).items()}
        if self.can_be_let_in and any(it[0] == REFUSED for it in found.values()) and site.last_accepted:
            for column, earlier in self.measures(site.last_accepted).items():
                status, it = found[column]
                if it and status == self._status(column, earlier) == REFUSED:
                    found[column] = WARNING, replace(it, let_in=True)
        return [SiteCheck(number, self.check, column, *it) for column, it in found.items()]

    def _validate(self, metrics: Any, runtime_configuration: Any = None, execution_engine: Any = None) -> Any:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # a stretch may hold no values
            checks = [it for pair in metrics["table.sites"].items() for it in self._checks(*pair)]
        return {"success": all(it.status != REFUSED for it in checks), "result": {"details": checks}}


class ExpectSitesToHaveEnoughRows(SitesExpectation):
    check, can_be_let_in = "too_few_rows", False
    least: int

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        rows = site.series.rows
        message = (
            f"The extract has {len(rows):,} rows for this site, and gate.min_rows asks for {self.least:,}."
        )
        return Measure(1, 1, rows[:0], message) if len(rows) < self.least else None


class ExpectSitesToHaveFewBadValues(SitesExpectation):
    """The results of the rows' suite, split by site: `_bad:NAME` marks the rows that it found wrong."""

    check, can_be_let_in = "bad_values", False
    outcome: str

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        return check_share(site, f"_bad:{name}", levels, name if name == self.outcome else None)


class ExpectSitesToHaveFewExcludedRows(SitesExpectation):
    check, can_be_let_in = "excluded_rows", False

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        return check_share(site, "_excluded", levels)


class ExpectSitesToGiveEachPresentationItsOwnId(SitesExpectation):
    check, can_be_let_in = "reused_ids", False
    numbers: list[str]
    dated: bool

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        return check_ids(site, name, levels, self.numbers, self.dated)


class ExpectColumnsToStayRecorded(SitesExpectation):
    check = "missing_rise"
    outcome: str
    required: list[str]

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        is_outcome, excludes = name == self.outcome, name in self.required
        if is_outcome and site.margin:  # no outcome is ever let in empty
            return None
        return check_missing(site, name, levels, is_outcome=is_outcome, excludes=excludes)


class ExpectColumnsToVary(SitesExpectation):
    check = "constant"
    measured: list[str]

    def measure(self, site: SiteSeries, name: str, levels: Levels) -> Measure | None:
        return check_constant(site, name, levels, measured=name in self.measured)


class ExpectColumnsToKeepTheirPlaces(SitesExpectation):
    check = "swapped"
    unread: list[str]

    def measures(self, site: SiteSeries) -> dict[str, Measure | None]:
        return {**dict.fromkeys(self.columns), **check_swaps(site, self.columns, self.unread)}


class ExpectColumnsToKeepTheirLevel(SitesExpectation):
    check, measure = "shift", staticmethod(check_shift)


class ExpectColumnsToKeepTheirUnit(SitesExpectation):
    check, measure = "scale", staticmethod(check_scale)


class ExpectColumnsToKeepTheirTwoCodes(SitesExpectation):
    check, measure = "reversed", staticmethod(check_reversed)


class ExpectEventsToKeepArriving(SitesExpectation):
    check, measure = "lost_events", staticmethod(check_events)


def sites_suite(plan: Plan, *, to_score: bool = False) -> gx.ExpectationSuite:
    """Rows that are only `to_score` are judged only on how their values are distributed."""
    gate, outcome, main = plan.gate, plan.outcome.column, plan.labels.get("_risk")
    risks = list(dict.fromkeys(plan.labels[name] for name in plan.risk_models))
    kinds = {name: "flag" if len(it.levels) == 2 else it.type for name, it in plan.columns.items()}
    numbers, flags, categories = (
        [name for name in kinds if kinds[name] == kind] for kind in ("number", "flag", "category")
    )
    values, flags = [*risks, *plan.columns], [outcome] * (not to_score) + flags
    # A fault in a column that the main model does not read could not pass for its miscalibration.
    unread = [name for name in values if name not in (main, *plan.model_columns)]
    rivals = [name for name in risks if name != main]
    required = [name for name, it in plan.columns.items() if it.if_missing == "exclude"]
    expectations = [
        ExpectColumnsToVary(columns=values, measured=numbers, only_warn=unread),
        ExpectColumnsToKeepTheirLevel(columns=[*risks, *numbers], only_warn=unread, **dict(gate.shift)),
        # A risk that is several times too high is the very thing that the monitor is for.
        ExpectColumnsToKeepTheirUnit(columns=numbers, only_warn=unread, **dict(gate.scale)),
        ExpectColumnsToKeepTheirTwoCodes(columns=flags, only_warn=unread),
        *(
            ExpectColumnsToKeepTheirPlaces(columns=alike, unread=unread)
            for alike in ([*risks, *numbers], flags, categories)
            if len(alike) > 1
        ),
    ]
    of_a_run = [
        ExpectSitesToHaveEnoughRows(columns=[""], least=gate.min_rows),
        ExpectSitesToHaveFewBadValues(
            columns=[*plan.inputs, *gate.expectations],
            outcome=outcome,
            only_warn=rivals,
            **dict(gate.bad_values),
        ),
        ExpectColumnsToStayRecorded(
            columns=[outcome, *values],
            outcome=outcome,
            required=[outcome, main or outcome, *required],
            only_warn=rivals,
            **dict(gate.missing_rise),
        ),
        ExpectEventsToKeepArriving(columns=[outcome], **dict(gate.lost_events)),
        ExpectSitesToGiveEachPresentationItsOwnId(
            columns=[plan.extract.id] if plan.extract.id else [],
            numbers=[*numbers, *risks],
            dated=bool(plan.extract.date),
            warn=0,
            refuse=gate.bad_values.refuse,
        ),
        ExpectSitesToHaveFewExcludedRows(columns=[""], **dict(gate.excluded_rows)),
    ]
    chosen = [it for it in [*expectations, *of_a_run * (not to_score)] if it.columns]
    return gx.ExpectationSuite(name="sites", expectations=chosen)
