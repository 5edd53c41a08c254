"""Read each of the plan's columns as the rows' own site writes it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from expectations.columns import Column, SiteColumn, SiteSection
from expectations.plan import Model, Plan
from tasks.extracts.cells import Cells, Parsed
from tasks.extracts.codes import parse_flags, parse_levels
from tasks.extracts.dates import parse_dates
from tasks.extracts.numbers import as_proportions, parse_numbers
from tasks.extracts.table import RawTable, read_table

AS_IN_THE_PLAN, A_FLAG = SiteColumn(), Column(type="flag")


def read_extract(path: Path | str, plan: Plan) -> RawTable:
    """Read the plan's columns, under the names that any of its sites gives them."""
    codings = [*plan.columns.values(), *(it for site in plan.sites.values() for it in site.columns.values())]
    renamed = {name for name, column in plan.columns.items() if column.source}
    headers = (set(plan.inputs) - renamed) | {coding.source for coding in codings if coding.source}
    return read_table(path, headers, sheet=plan.extract.sheet, encoding=plan.extract.encoding)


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

    def header(self, name: str) -> str:
        column = self.plan.columns.get(name)
        return self.own(name).source or (column and column.source) or name

    def has(self, name: str) -> bool:
        return self.table.find(self.header(name)) is not None

    def cells(self, name: str) -> Cells:
        cells = self.table.find(self.header(name))
        if cells is None:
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
        return parse_dates(cells, name, date_format=date_format, missing=missing)[0].take(cells.index)

    def risk(self, name: str, model: Model) -> Parsed:
        cells, percent = self.cells(name), model.risk_scale == "percent"
        parsed = self._in_plan_units(name, Column(type="number", unit="%"), cells)
        scaled = percent or self.own(name).multiply == 1
        return (as_proportions(parsed, cells, percent=percent) if scaled else parsed).take(cells.index)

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
