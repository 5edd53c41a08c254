"""The suite that judges each parsed row: its types, ranges, codes, nulls, id and the plan's own rules.

The batch has a number for every cell: NaN where nothing was recorded, and infinity where the text could
not be read. A category is its level's position, and a number stands for each name, such as a site or an id.
"""

from collections.abc import Iterator
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import ColumnMapExpectation, Expectation
from great_expectations.expectations.metrics import ColumnMapMetricProvider, column_condition_partial
from great_expectations.expectations.row_conditions import Column as Where

from calcore.inputs import LARGEST_AMOUNT, ROUNDING
from expectations.plan import Column, Plan

EITHER_MISSING = "either_value_is_missing"
RISK: dict[str, Any] = {"min_value": -ROUNDING, "max_value": 1 + ROUNDING}
LOWEST = {"log": (0, True), "log1p": (-1, True), "sqrt": (0, False)}  # and whether that itself is too low


class ColumnValuesReadable(ColumnMapMetricProvider):
    condition_metric_name = "column_values.readable"

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column: pd.Series[float], **_: Any) -> pd.Series[bool]:
        return column != float("inf")


class ExpectColumnValuesToBeReadable(ColumnMapExpectation):
    """Expect each cell that holds something to hold a value of the column's type."""

    map_metric = "column_values.readable"
    success_keys = ("mostly",)


def rows_suite(plan: Plan, *, to_score: bool = False) -> gx.ExpectationSuite:
    """Each expectation's `meta` has what it is `about`, and whether a row that fails it is `excluded`.

    Rows that are only `to_score` need nothing but what the model reads.
    """
    read = {"_site", "_risk", "_version", *plan.model_columns}
    optional = {name for name, column in plan.columns.items() if column.if_missing != "exclude"}
    optional |= {"_treated", "_day", *plan.risk_models} - {"_risk"} | (
        {"_patient"} if plan.split.by != "patient" else set()
    )
    expectations = []
    for name, label in plan.labels.items():
        required = name not in optional
        for kind, it in _of_column(plan, name, required) if name in read or not to_score else ():
            # The value that is filled in may be the reference level, which an unknown code must not become.
            # Nor must a value that is far out become a typical one: it may be real.
            excluded = required or name == "_day" or (kind in ("codes", "fences") and name in read)
            it.meta = {"about": label, "kind": kind, "excluded": excluded}
            expectations.append(it)
    for name, rule in plan.gate.expectations.items():
        pair: Any = {"column_A": rule.column, "column_B": rule.other, "ignore_row_if": EITHER_MISSING}
        if rule.one_of:
            it = gxe.ExpectColumnValuesToBeInSet(column=rule.column, value_set=list(rule.one_of))
        elif rule.equals:
            it = gxe.ExpectColumnPairValuesToBeEqual(**pair)
        else:
            it = gxe.ExpectColumnPairValuesAToBeGreaterThanB(**pair, or_equal=bool(rule.at_least))
        it.meta = {"about": name, "kind": "own", "excluded": True}
        expectations += [it] if not to_score or read & {rule.column, rule.other} else []
    return gx.ExpectationSuite(name="rows", expectations=expectations)


def fenced(plan: Plan) -> list[str]:
    """The numbers that a model reads and that the plan leaves unbounded. Their bounds come from the data."""
    numbers = (
        (name, it) for name, it in plan.columns.items() if it.type == "number" and name in plan.modelled
    )
    return [name for name, it in numbers if None in (it.range or (None,))]


def _of_column(plan: Plan, name: str, required: bool) -> Iterator[tuple[str, Expectation]]:
    column = plan.columns.get(name)
    if name in ("_outcome", "_treated") or (column and column.type != "number"):
        codes = range(
            len(column.levels)
            if column and column.levels
            else 2 + (name == "_outcome" and bool(plan.outcome.time))
        )
        yield "codes", gxe.ExpectColumnValuesToBeInSet(column=name, value_set=list(codes))
    else:
        yield "type", ExpectColumnValuesToBeReadable(column=name)
    if name in ("_night", "_day"):
        yield from _of_date(plan, name)
    elif bounds := RISK if name in plan.risk_models else column and _bounds(column):
        yield "range", gxe.ExpectColumnValuesToBeBetween(column=name, **bounds)
    elif name in ("_time", "_weight"):
        yield (
            "range",
            gxe.ExpectColumnValuesToBeBetween(
                column=name, min_value=0, max_value=LARGEST_AMOUNT, strict_min=name == "_weight"
            ),
        )
    elif name == "_id":
        yield "unique", gxe.ExpectColumnValuesToBeUnique(column=name)
    if name in fenced(plan):
        low, high = ({"$PARAMETER": f"{side}_{fenced(plan).index(name)}"} for side in ("low", "high"))
        yield "fences", gxe.ExpectColumnValuesToBeBetween(column=name, min_value=low, max_value=high)
    if required:
        when = Where("_due") == True if name in ("_outcome", "_time") else None  # noqa: E712
        yield "nulls", gxe.ExpectColumnValuesToNotBeNull(column=name, row_condition=when)


def _of_date(plan: Plan, name: str) -> Iterator[tuple[str, Expectation]]:
    yield "date", gxe.ExpectColumnValuesToBeBetween(column=name, max_value={"$PARAMETER": "as_of"})
    yield "stray", gxe.ExpectColumnValuesToBeBetween(column=name, min_value={"$PARAMETER": "first_day"})
    if name == "_day" and plan.extract.date:
        pair: Any = {"column_A": name, "column_B": "_night", "ignore_row_if": EITHER_MISSING}
        yield "order", gxe.ExpectColumnPairValuesAToBeGreaterThanB(**pair, or_equal=True)
    if name == "_day" and plan.outcome.column:
        yield "nulls", gxe.ExpectColumnValuesToNotBeNull(column=name, row_condition=Where("_outcome") == 1)


def _bounds(column: Column) -> dict[str, Any]:
    """The column's range, within the values that its transform can take once they are capped."""
    (low, high), floor = column.range or (None, None), column.cap and column.cap[0]
    lows = [] if low is None else [(low, False)]
    if column.transform and (floor is None or (floor, False) < LOWEST[column.transform]):
        lows.append(LOWEST[column.transform])
    bounds = dict(zip(("min_value", "strict_min"), max(lows), strict=True)) if lows else {}
    return bounds | ({} if high is None else {"max_value": high})
