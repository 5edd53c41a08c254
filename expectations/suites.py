"""The Great Expectations suites that a plan stands for."""

from collections.abc import Collection, Mapping

import great_expectations as gx
from great_expectations.expectations.core.expect_column_max_to_be_between import ExpectColumnMaxToBeBetween
from great_expectations.expectations.core.expect_column_values_to_be_between import (
    ExpectColumnValuesToBeBetween,
)
from great_expectations.expectations.core.expect_column_values_to_not_be_null import (
    ExpectColumnValuesToNotBeNull,
)
from great_expectations.expectations.core.expect_table_columns_to_match_set import (
    ExpectTableColumnsToMatchSet,
)

from expectations.fields import FOUND_OR_NOT, Limits
from expectations.plan import Plan

# A limit of 0 means that any amount fails, not that none does too.
ANY = 1e-12


def limits_of(plan: Plan) -> dict[str, Limits]:
    """Each check's limits."""
    stated = {name: limits for name, limits in plan.gate if isinstance(limits, Limits)}
    found_or_not = ("too_few_rows", "constant", "swapped", "reversed")
    reused_ids = Limits(warn=0, refuse=plan.gate.bad_values.refuse)
    return stated | {"reused_ids": reused_ids} | dict.fromkeys(found_or_not, FOUND_OR_NOT)


def header_suite(plan: Plan) -> gx.ExpectationSuite:
    """The raw extract has every column that the plan reads. The site may be given some other way."""
    needed = [name for name in plan.inputs if name != plan.extract.site]
    expectation = ExpectTableColumnsToMatchSet(column_set=needed, exact_match=False)
    return gx.ExpectationSuite(name="header", expectations=[expectation])


def screening_suite(limits: Mapping[str, Limits]) -> gx.ExpectationSuite:
    """No measure of any site reaches its warning level. A maximum costs a fifth of a check on each row."""
    expectations = [
        ExpectColumnMaxToBeBetween(column=f"{check} warn", max_value=max(it.warn, ANY), strict_max=True)
        for check, it in limits.items()
    ]
    return gx.ExpectationSuite(name="screening", expectations=expectations)


def limits_suite(limits: Mapping[str, Limits], checks: Collection[str]) -> gx.ExpectationSuite:
    """Each measure, of one column at one site, is below its warning and refusal levels."""
    expectations = [
        ExpectColumnValuesToBeBetween(column=f"{check} {level}", max_value=max(limit, ANY), strict_max=True)
        for check in checks
        for level, limit in limits[check]
    ]
    return gx.ExpectationSuite(name="limits", expectations=expectations)


def cohort_suite(plan: Plan) -> gx.ExpectationSuite:
    """The kept rows are what the plan promises to a model. A category is given as its level's position."""
    bounds: dict[str, tuple[float | None, float | None]] = dict.fromkeys(
        ("_outcome", *plan.risk_models), (0, 1)
    )
    for name, column in plan.columns.items():
        highest = len(column.levels) - 1 if column.type == "category" else 1
        bounds[name] = (column.range or (None, None)) if column.type == "number" else (0, highest)
    complete = [name for name, column in plan.columns.items() if column.if_missing == "exclude"]
    complete += ["_risk"] if plan.model.risk_column else []
    expectations = [
        ExpectColumnValuesToBeBetween(column=name, min_value=low, max_value=high)
        for name, (low, high) in bounds.items()
        if (low, high) != (None, None)
    ]
    not_null = [ExpectColumnValuesToNotBeNull(column=name) for name in complete]
    return gx.ExpectationSuite(name="cohort", expectations=[*expectations, *not_null])
