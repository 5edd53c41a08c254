"""A plan's models, with the notes and tables that say how far they can be trusted."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from calcore.errors import DataRefused, FitError
from calcore.modelling import Equation, Fit, fit_model
from calcore.modelling.fitting import coefficient_table
from calcore.modelling.validation import performance
from expectations.plan import Model, Plan, PlanError
from tasks.development.declared import design_of, given_equation
from tasks.development.internal import internal_validation
from tasks.development.sizes import development_size_table, shortfall_notes
from tasks.development.split import contents, patient_numbers, settled_order, site_numbers
from tasks.results.store import Tables
from tasks.rules import cohort_columns, cohort_of

MAIN = "main"


@dataclass(frozen=True)
class Development:
    equation: Equation
    challengers: dict[str, Equation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tables: Tables = field(default_factory=dict)


def given_models(plan: Plan) -> Development:
    """The models of a plan that brings `coefficients`, a `risk_column` or `points`."""
    for name, challenger in plan.challengers.items():
        if challenger.predictors:
            raise PlanError(
                f"challengers.{name}: has predictors to fit, but a plan that brings its own model has no "
                "training rows. Make this the plan's model, and the other one its challenger."
            )
    equation, notes = given_equation(plan), []
    idle = [name for name in plan.columns if name not in plan.modelled and name not in plan.subgroups]
    if idle and plan.model.coefficients:
        notes.append(
            f"The published model has no coefficient for {', '.join(idle)}, and nothing else in the plan "
            "uses that. Check that no term was left out of model.coefficients."
        )
    challengers = {name: given_equation(plan, name) for name in plan.challengers}
    return Development(equation, challengers, notes, {"coefficients": coefficient_table(equation)})


def develop_model(training_rows: pd.DataFrame, plan: Plan) -> Development:
    """Fit the plan's model and its challengers on the training rows, and validate it within them."""
    given = {name: given_equation(plan, name) for name, it in plan.challengers.items() if not it.predictors}
    fit, sites = fitted(training_rows, plan, plan.model)
    size = development_size_table(fit)
    notes = [*_fit_notes(fit), *shortfall_notes(size)]
    fits = [(MAIN, fit)]
    for name, model in plan.challengers.items():
        if name not in given:
            try:
                fits.append((name, fitted(training_rows, plan, model)[0]))
            except (DataRefused, FitError) as error:
                notes.append(f"The challenger {name} could not be fitted, and is left out. {error}")
    tables, findings = internal_validation(fit, sites, plan)
    tables |= {"coefficients": fit.to_frame(), "sample_size": size}
    tables["training_fit"] = pd.DataFrame([_training_fit(*named) for named in fits])
    challengers = given | {name: it.equation for name, it in fits[1:]}
    in_order = {name: challengers[name] for name in plan.challengers if name in challengers}
    return Development(fit.equation, in_order, notes + findings, tables)


def fitted(rows: pd.DataFrame, plan: Plan, model: Model) -> tuple[Fit, pd.Series]:
    """A model fitted on the rows that it can read, in an order that is not the file's; and their sites."""
    design = design_of(plan, model)
    rows = rows[list(dict.fromkeys([*cohort_columns(rows), *contents(plan, design.columns)]))]
    if not (complete := design.complete(rows)).all():
        rows = rows[complete]
    order = settled_order(rows, site_numbers(rows), contents(plan, design.columns))
    fit = fit_model(
        design,
        rows[list(design.columns)].take(order),
        cohort_of(rows, plan).take(order),
        penalty=model.penalty,
        patients=patient_numbers(rows, order, plan),
        rng=plan.split.seed,
    )
    return fit, rows["_site"].take(order)


def _fit_notes(fit: Fit) -> list[str]:
    notes = [
        f"No training row lacks {learned.column}, so its was-missing term is left out. Later gaps are "
        "imputed and counted."
        for declared, learned in zip(fit.declared.variables, fit.equation.layout.variables, strict=True)
        if declared.indicator and not learned.indicator
    ]
    if fit.strength is not None:
        notes.append(f"Cross-validation chose a {fit.penalty} penalty (lambda) of {fit.strength:.3g}.")
    if dropped := np.array(fit.equation.terms[1:])[fit.equation.coefficients[1:] == 0].tolist():
        notes.append(f"The {fit.penalty} set these terms to 0: {', '.join(dropped)}.")
    return notes


def _training_fit(name: str, fit: Fit) -> dict[str, object]:
    """How well a model fits the rows that made it, which flatters the one with more terms."""
    outcome = fit.training.outcome
    found = performance(fit.training.cohort, fit.training_risk)
    return {
        "candidate": name,
        "penalty": fit.penalty,
        "strength": fit.strength or np.nan,
        "terms": len(fit.equation.terms) - 1,
        "n": outcome.size,
        "events": int(outcome.sum()),
        "deviance": 2 * outcome.size * (found["log_loss"].value or 0.0),
        "auc": found["auc"].value,
        "brier": found["brier"].value,
    }
