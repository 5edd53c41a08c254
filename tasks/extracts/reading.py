"""Read each of the plan's columns as the rows' own site writes it."""

from dataclasses import dataclass, replace

import numpy as np

from calcore.errors import DataRefused
from calcore.inputs import ROUNDING
from expectations.columns import Column, SiteColumn, SiteSection
from expectations.plan import Model, Plan
from tasks.extracts.cells import Cells, Fault, Floats, Mask, Parsed, Whole, matches
from tasks.extracts.codes import parse_flags, parse_levels
from tasks.extracts.dates import parse_dates
from tasks.extracts.numbers import parse_numbers
from tasks.extracts.table import RawTable

AS_IN_THE_PLAN = SiteColumn()
LOWEST = {"log": np.nextafter(0, 1), "log1p": np.nextafter(-1, 0), "sqrt": 0}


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
        column, own, cells = self.plan.columns[name], self.own(name), self.cells(name)
        if column.type == "number":
            return self._number(name, column, cells).take(cells.index)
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
        return parse_flags(cells, *codes, missing=self.missing, sentinels=own.sentinels).take(cells.index)

    def day(self, name: str) -> Parsed:
        cells, date_format = self.cells(name), self.site.date_format or self.plan.extract.date_format
        missing = self.missing + self.own(name).sentinels
        return parse_dates(cells, name, date_format=date_format, missing=missing)[0].take(cells.index)

    def risk(self, name: str, model: Model) -> Parsed:
        cells = self.cells(name)
        parsed = self._in_plan_units(name, Column(type="number", unit="%"), cells)
        if model.risk_scale == "percent":
            parsed = replace(parsed, values=parsed.values / 100)
        elif not cells.is_numeric and self.own(name).multiply == 1:
            parsed.values[ends_in_percent(cells)] /= 100
        parsed.reject((parsed.values < -ROUNDING) | (parsed.values > 1 + ROUNDING), Fault.OUT_OF_RANGE)
        return replace(parsed, values=parsed.values.clip(0, 1)).take(cells.index)

    def _number(self, name: str, column: Column, cells: Cells) -> Parsed:
        parsed = self._in_plan_units(name, column, cells)
        parsed.reject(_outside(parsed.values, column), Fault.OUT_OF_RANGE)
        return parsed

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


def ends_in_percent(cells: Cells) -> Mask:
    return matches(cells.text, ".*%")


def _outside(values: Floats, column: Column) -> Mask:
    """Which values are outside the column's range, or are ones that its transform cannot take."""
    low, high = column.range or (None, None)
    outside = (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))
    if column.transform:
        floor = column.cap and column.cap[0]
        outside |= (values if floor is None else np.maximum(values, floor)) < LOWEST[column.transform]
    return outside
