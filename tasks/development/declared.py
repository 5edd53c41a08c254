"""Turn a plan's model into a design, or into a finished equation where the plan brings one."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from calcore.errors import DataRefused, UsageError
from calcore.modelling import Category, Design, Equation, Flag, Number
from calcore.modelling.variables import Variable
from expectations.fields import nearest
from expectations.plan import Column, Model, Plan, PlanError


def variable_of(name: str, column: Column) -> Variable:
    variable: Variable = Flag(column=name)
    if column.type == "category":
        variable = Category(column=name, levels=tuple(column.levels))
    elif column.type == "number":
        variable = Number(column=name, cap=column.cap, transform=column.transform, spline=column.spline)
    return replace(
        variable, impute=column.if_missing != "exclude", indicator=column.if_missing == "indicator"
    )


def design_of(plan: Plan, model: Model) -> Design:
    """The terms of a model with `predictors`, before anything is learned."""
    return Design(
        tuple(variable_of(name, plan.columns[name]) for name in model.predictors), model.interactions
    )


def given_equation(plan: Plan, challenger: str | None = None) -> Equation:
    """The main model or a challenger, from its `coefficients`, `risk_column` or `points`."""
    model = plan.model if challenger is None else plan.challengers[challenger]
    if model.column:
        return Equation.of_risk_column("_risk" if challenger is None else f"_risk:{challenger}")
    try:
        return _published(plan, model)
    except (UsageError, DataRefused) as error:
        key = "model" if challenger is None else f"challengers.{challenger}"
        raise PlanError(f"{key}.coefficients: {error}") from None


def _published(plan: Plan, model: Model) -> Equation:
    variables = {name: variable_of(name, column) for name, column in plan.columns.items()}
    typed, used = dict(model.coefficients), plan.columns_of(model)
    for name in used:
        variables[name] = _with_fill(variables[name], typed.pop(f"{name} fill value", None))
    terms = _term_names(variables, used if any(":" in term for term in typed) else ())
    given: dict[str, float] = {}
    for spelling, value in typed.items():
        if spelling not in terms:
            raise UsageError(_unknown_term(spelling, variables, terms))
        if terms[spelling][0] in given:
            raise UsageError(f"'{terms[spelling][0]}' is given twice, under two spellings.")
        given[terms[spelling][0]] = value
    pairs = tuple(dict.fromkeys(pair for spelling in typed if (pair := terms[spelling][1])))
    design = Design(tuple(variables[name] for name in used), pairs)
    needed = design.terms[1:] if model.baseline_survival else design.terms
    if absent := [term for term in needed if term not in given]:
        raise UsageError(
            f"lacks {_quoted(absent)}. Add what the model's authors give, or 0 where that is meant."
        )
    coefficients = [given[term] for term in needed]
    if model.baseline_survival:
        return Equation.of_cox(design, coefficients, model.baseline_survival, model.centre)
    return Equation(design, coefficients)


def _with_fill(variable: Variable, fill: float | None) -> Variable:
    """Nothing is learned for a published model, so the plan must state its knots and fill values."""
    name = variable.column
    if isinstance(variable, Number) and isinstance(variable.spline, int):
        raise UsageError(f"a published spline needs its own knots. List them under columns.{name}.spline.")
    if isinstance(variable, Category):
        if fill is not None or (variable.impute and not variable.indicator):
            raise UsageError(
                f"{name} is a category, which takes no fill value here. Set if_missing: indicator, and give "
                f"'{name} missing' the coefficient of the level that stands in for a gap."
            )
        return replace(variable, fill=0.0) if variable.indicator else variable
    if variable.impute and fill is None:
        raise UsageError(
            f"{name} is imputed, so the model needs the value that stands in for a gap. Add "
            f"'{name} fill value: NUMBER', or set if_missing: exclude."
        )
    if fill is not None and not variable.impute:
        raise UsageError(f"'{name} fill value' needs if_missing: impute or indicator under columns.{name}.")
    if isinstance(variable, Flag) and fill not in (None, 0, 1):
        raise UsageError(f"'{name} fill value' must be 0 or 1.")
    # A fill value or knot that the transform cannot take is the plan's fault, not a later extract's.
    variable.encode(np.array([] if fill is None else [fill]))
    return replace(variable, fill=fill)


def _spellings(variable: Variable) -> dict[str, str]:
    """Each way to write a term. A number's or flag's first term may go by the column's bare name."""
    bare = {} if isinstance(variable, Category) else {variable.column: variable.terms[0]}
    return bare | {term: term for term in variable.terms}


def _term_names(
    variables: Mapping[str, Variable], interacting: tuple[str, ...]
) -> dict[str, tuple[str, tuple[str, str] | None]]:
    """From each accepted spelling to its term, and to the pair of columns if it is an interaction."""
    names: dict[str, tuple[str, tuple[str, str] | None]] = {"intercept": ("intercept", None)}
    for variable in variables.values():
        own = {term: term for term in Design((variable,)).terms} | _spellings(variable)
        names |= {spelling: (term, None) for spelling, term in own.items()}
    for pair in combinations(interacting, 2):
        for left, left_term in _spellings(variables[pair[0]]).items():
            for right, right_term in _spellings(variables[pair[1]]).items():
                found = (f"{left_term}:{right_term}", pair)
                names |= {f"{left}:{right}": found, f"{right}:{left}": found}
    return names


def _unknown_term(spelling: str, variables: Mapping[str, Variable], terms: Mapping[str, object]) -> str:
    for name, variable in variables.items():
        if isinstance(variable, Category) and spelling == f"{name} {variable.levels[0]}":
            return (
                f"'{spelling}' is the reference level, with no coefficient. Under columns.{name}.levels, "
                "list the model's own reference level first."
            )
    plain = Design(tuple(variables.values())).terms
    advice = nearest(spelling, terms if ":" in spelling else plain)
    listed = f" The plan's columns give {_quoted(plain)}." if advice.startswith("Did") else ""
    return f"'{spelling}' is not a term. {advice}{listed}"


def _quoted(terms: list[str] | tuple[str, ...]) -> str:
    return ", ".join(f"'{term}'" for term in terms)
