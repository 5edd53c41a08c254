"""The suite that judges each site: custom expectations over the statistics in `calcore.screening`.

The batch is the table that `survey` describes. Each result is split by site and column.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import great_expectations as gx
import numpy as np
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider

from calcore.screening import completeness, distributions, origins
from calcore.screening.measures import Levels, Measure, SiteSeries
from calcore.screening.survey import survey
from expectations.outcomes import OutcomesPlan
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
    statistic: ClassVar[Callable[..., Measure | None]]
    can_be_let_in: ClassVar[bool] = True
    columns: list[str]  # an empty name stands for the whole row
    only_warn: list[str] = []
    warn: float = 1
    refuse: float = 1
    options: dict[str, Any] = {}  # the statistic's own

    def measures(self, site: SiteSeries) -> dict[str, Measure | None]:
        levels = Levels(self.warn, self.refuse)
        return {name: type(self).statistic(site, name, levels, **self.options) for name in self.columns}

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


class ExpectEnoughRows(SitesExpectation):
    check, statistic, can_be_let_in = "too_few_rows", completeness.check_size, False


class ExpectFewBadValues(SitesExpectation):
    check, statistic, can_be_let_in = "bad_values", completeness.check_share, False


class ExpectFewExcludedRows(SitesExpectation):
    check, statistic, can_be_let_in = "excluded_rows", completeness.check_share, False


class ExpectIdsNotToBeReused(SitesExpectation):
    check, statistic, can_be_let_in = "reused_ids", completeness.check_ids, False


class ExpectSitesToBeWhatTheySay(SitesExpectation):
    check, statistic, can_be_let_in = "new_site", origins.check_marked, False


class ExpectRowsNotToBeSentAgain(SitesExpectation):
    check, statistic, can_be_let_in = "sent_again", origins.check_marked, False


class ExpectValuesToStayRecorded(SitesExpectation):
    check, statistic = "missing_rise", completeness.check_missing


class ExpectFewMissingOutcomes(SitesExpectation):
    check, statistic, can_be_let_in = "missing_outcomes", completeness.check_censored, False


class ExpectEventsToKeepArriving(SitesExpectation):
    check, statistic = "lost_events", completeness.check_events


class ExpectColumnsToVary(SitesExpectation):
    check, statistic = "constant", distributions.check_constant


class ExpectColumnsToKeepTheirLevel(SitesExpectation):
    check, statistic = "shift", distributions.check_shift


class ExpectColumnsToKeepTheirUnit(SitesExpectation):
    check, statistic = "scale", distributions.check_scale


class ExpectColumnsToHaveOneUnit(SitesExpectation):
    check, statistic = "mixed_units", distributions.check_mixed


class ExpectCodesNotToBeReversed(SitesExpectation):
    check, statistic = "reversed", distributions.check_reversed


class ExpectColumnsNotToBeSwapped(SitesExpectation):
    check = "swapped"

    def measures(self, site: SiteSeries) -> dict[str, Measure | None]:
        return dict.fromkeys(self.columns) | distributions.check_swaps(site, self.columns, **self.options)


def sites_suite(plan: Plan, *, to_score: bool = False) -> gx.ExpectationSuite:
    """Rows that are only `to_score` are judged only on how their values are distributed."""
    gate, outcome, main = plan.gate, plan.outcome.name, plan.labels.get("_risk")
    risks = list(dict.fromkeys(plan.labels[name] for name in plan.risk_models))
    numbers = [name for name, it in plan.columns.items() if it.type == "number"]
    categories = [name for name, it in plan.columns.items() if len(it.levels) > 2]
    # A feed of events only has no rate. Whether a feed that comes apart has stopped shows once it is matched.
    outcomes = [outcome] * (plan.reads_outcomes and plan.outcome.feed != "events" and not to_score)
    flags = outcomes + [it for it in plan.columns if it not in (*numbers, *categories)]
    values, measured, rivals = [*risks, *plan.columns], [*risks, *numbers], [it for it in risks if it != main]
    # A fault in a column that the main model does not read could not pass for its miscalibration.
    unread = [name for name in values if name not in (main, *plan.model_columns)]
    required = [outcome, main, *(name for name, it in plan.columns.items() if it.if_missing == "exclude")]

    found: list[Any] = []

    def expect(kind: Any, columns: Any, limits: Any = (), only_warn: Any = (), **options: Any) -> None:
        if columns:
            found.append(kind(columns=columns, only_warn=only_warn, options=options, **dict(limits)))

    expect(ExpectColumnsToVary, values, (), unread, measured=numbers)
    expect(ExpectColumnsToKeepTheirLevel, measured, gate.shift, unread)
    # A risk that is several times too high is the very thing that the monitor is for.
    expect(ExpectColumnsToKeepTheirUnit, numbers, gate.scale, unread)
    expect(ExpectColumnsToHaveOneUnit, numbers, gate.scale, unread)
    expect(ExpectCodesNotToBeReversed, flags, (), unread)
    for alike in (measured, flags, categories):
        expect(ExpectColumnsNotToBeSwapped, alike if len(alike) > 1 else [], unread=unread)
    if not to_score:
        judged, recorded = [*plan.inputs, *gate.expectations], [*outcomes, *values]
        ids, reused = [plan.extract.id] * bool(plan.extract.id), {"warn": 0, "refuse": gate.bad_values.refuse}
        needs = {"outcome": outcome, "required": required}
        expect(ExpectEnoughRows, [""], least=gate.min_rows)
        expect(ExpectFewBadValues, judged, gate.bad_values, rivals, outcome=outcome if outcomes else None)
        expect(ExpectValuesToStayRecorded, recorded, gate.missing_rise, rivals, **needs)
        expect(ExpectFewMissingOutcomes, outcomes, gate.missing_outcomes)
        expect(ExpectEventsToKeepArriving, [] if plan.outcome.apart else outcomes, gate.lost_events)
        expect(ExpectIdsNotToBeReused, ids, reused, numbers=measured, dated=bool(plan.extract.date))
        expect(ExpectFewExcludedRows, [""], gate.excluded_rows)
        if not isinstance(plan, OutcomesPlan):
            expect(ExpectSitesToBeWhatTheySay, [""], mark="_new_site")
            expect(ExpectRowsNotToBeSentAgain, [] if ids else [""], gate.bad_values, mark="_sent_again")
    return gx.ExpectationSuite(name="sites", expectations=found)
