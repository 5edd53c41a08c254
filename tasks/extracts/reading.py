"""Read each of the plan's columns as the rows' own site writes it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from expectations.columns import Column, SiteColumn, SiteSection
from expectations.fields import header_key, plain
from expectations.plan import Model, Plan
from expectations.sections import Points
from tasks.extracts.cells import Cells, Fault, Parsed
from tasks.extracts.codes import parse_flags, parse_levels
from tasks.extracts.dates import parse_dates
from tasks.extracts.numbers import as_proportions, parse_numbers, risk_of_event
from tasks.extracts.selection import in_the_study, with_values
from tasks.extracts.table import RawTable, read_table

AS_IN_THE_PLAN, A_FLAG = SiteColumn(), Column(type="flag")


def headers_of(plan: Plan, names: Collection[str] | None = None) -> set[str]:
    """The plan's columns, or some of them, under the names that any of its sites gives them."""
    names = plan.inputs if names is None else names
    sites = [Reader.header_in(plan, site, name) for site in plan.sites.values() for name in names]
    return {*sites, *(Reader.header_in(plan, SiteSection(), name) for name in names)}


def read_extract(
    path: Path | str, plan: Plan, *, to_score: bool = False, may_be_empty: bool = False
) -> RawTable:
    """The rows that belong to the study. Those that are only `to_score` need not have what tells that."""
    it, keep = plan.extract, _kept_codes(plan)
    table = read_table(
        path, headers_of(plan) | set(keep), sheet=it.sheet, encoding=it.encoding, may_be_empty=may_be_empty
    )
    if not table.columns:
        return table
    table = in_the_study(
        table, {name: codes for name, codes in keep.items() if not to_score or table.find(name)}
    )
    if it.id:
        naming = headers_of(plan, [name for name in (it.id, it.patient, it.site) if name]) | set(keep)
        table = with_values(table, [cells for name in naming if (cells := table.find(name))])
    return table


def _kept_codes(plan: Plan) -> dict[str, list[str]]:
    """By header. A level of one of the plan's categories stands for its codes."""
    found = {}
    for name, values in plan.extract.keep.items():
        levels = {plain(level): it for level, it in plan.columns.get(name, A_FLAG).levels.items()}
        codes = [code for value in values for code in (value, *levels.get(plain(value), ()))]
        found[Reader.header_in(plan, SiteSection(), name)] = codes
    return found


@dataclass(frozen=True)
class Reader:
    """The rows of a table that share one site's settings."""

    table: RawTable
    plan: Plan
    site: SiteSection
    rows: Whole | None = None
    """None for every row."""

    @property
    def missing(self) -> tuple[str, ...]:
        return self.plan.extract.missing_values + self.site.missing_values

    def own(self, name: str) -> SiteColumn:
        return self.site.columns.get(name, AS_IN_THE_PLAN)

    @staticmethod
    def header_in(plan: Plan, site: SiteSection, name: str) -> str:
        return site.columns.get(name, AS_IN_THE_PLAN).source or plan.columns.get(name, A_FLAG).source or name

    def header(self, name: str) -> str:
        return self.header_in(self.plan, self.site, name)

    def find(self, name: str) -> Cells | None:
        return self.table.find(self.header(name), beside=self._alike.get(header_key(self.header(name)), ()))

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for header in map(self.header, self.plan.inputs):
            alike.setdefault(header_key(header), []).append(header)
        return alike

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def cells(self, name: str) -> Cells:
        if (cells := self.find(name)) is None:
            raise DataRefused(f"The file has no column {self.table.absent(self.header(name))}.")
        return cells if self.rows is None else cells.take(self.rows)

    def column(self, name: str) -> Parsed:
        column, own, cells = self.plan.columns.get(name, A_FLAG), self.own(name), self.cells(name)
        if column.type == "number":
            return self._in_plan_units(name, column, cells).take(cells.index)
        sentinels = own.sentinels or column.sentinels
        if column.type == "category":
            # Where a site has codes of its own, the plan's codes may mean something else there.
            levels = {level: own.levels.get(level, ()) for level in column.levels} if own.levels else None
            parsed = parse_levels(cells, levels or column.levels, missing=self.missing, sentinels=sentinels)
        else:
            coded = own if own.true_values or own.false_values else column
            codes = coded.true_values, coded.false_values
            parsed = parse_flags(cells, *codes, missing=self.missing, sentinels=sentinels)
        return parsed.take(cells.index)

    def outcome(self, name: str) -> Parsed:
        outcome, own, cells = self.plan.outcome, self.own(name), self.cells(name)
        codes = own.true_values, own.false_values
        codes = codes if any(codes) else (outcome.event, outcome.no_event)
        # Where a site has codes of its own, the plan's may mean something else there.
        competing = own.competing or (() if own.true_values or own.false_values else outcome.competing)
        return parse_flags(
            cells,
            *codes,
            competing=competing if outcome.time else None,
            missing=self.missing,
            sentinels=own.sentinels,
        ).take(cells.index)

    def amount(self, name: str) -> Parsed:
        cells = self.cells(name)
        return self._in_plan_units(name, Column(type="number"), cells).take(cells.index)

    def day(self, name: str) -> Parsed:
        cells, date_format = self.cells(name), self.site.date_format or self.plan.extract.date_format
        missing = self.missing + self.own(name).sentinels
        origin = self.site.date_origin or self.plan.extract.date_origin
        return parse_dates(cells, name, date_format=date_format, origin=origin, missing=missing)[0].take(
            cells.index
        )

    def risk(self, name: str, model: Model) -> Parsed:
        cells, percent = self.cells(name), model.risk_scale == "percent"
        if model.points:
            return self._of_points(name, model.points, cells).take(cells.index)
        parsed = self._in_plan_units(name, Column(type="number", unit="%"), cells)
        if percent or self.own(name).multiply == 1:
            parsed = as_proportions(parsed, cells, percent=percent)
        return replace(parsed, values=risk_of_event(parsed.values, model.risk_of)).take(cells.index)

    def _of_points(self, name: str, points: Points, cells: Cells) -> Parsed:
        column = self.plan.columns.get(name, Column(type="number"))
        parsed = self._in_plan_units(name, column, cells)
        low, high = np.array(column.range or (None, None), float)
        beyond = (parsed.values < np.fmax(low, points.floor)) | (
            parsed.values > np.fmin(high, points.tops[-1])
        )
        parsed.reject(beyond, Fault.OUT_OF_RANGE)
        risks = np.array([*(band.risk for band in points.bands), np.nan])
        return replace(parsed, values=risks[np.searchsorted(points.tops, parsed.values)])

    def _in_plan_units(self, name: str, column: Column, cells: Cells) -> Parsed:
        own = self.own(name)
        parsed = parse_numbers(
            cells,
            self.table,
            name,
            missing=self.missing,
            sentinels=own.sentinels or column.sentinels,
            decimal=self.site.decimal or self.plan.extract.decimal,
            unit=own.unit or column.unit,
            censored=column.censored,
        )
        if own.multiply == 1 and not own.add:
            return parsed
        # Unrounded, 0.07 times 100 is just over 7, and outside a range that ends there.
        return replace(parsed, values=np.round(parsed.values * own.multiply + own.add, 10))
