"""`calwatch sample-size`: how many patients it takes to develop a model, or to validate one."""

from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.options import AsJson
from flows.commands.terminal import say, show_json, show_table


def sample_size(
    event_rate: Annotated[float, typer.Option(help="The share of patients with the event, such as 0.04.")],
    terms: Annotated[int | None, typer.Option(help="How many terms to fit, the intercept apart.")] = None,
    plan: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Count the terms of this plan's model.")
    ] = None,
    auc: Annotated[float | None, typer.Option(help="The AUC expected. Validation needs it.")] = None,
    r_squared: Annotated[float | None, typer.Option(help="The Cox-Snell R² expected, for fitting.")] = None,
    shrinkage: Annotated[float, typer.Option(help="The least slope to expect on new patients.")] = 0.9,
    oe_width: Annotated[float, typer.Option(help="The width wanted of O:E's 95% interval.")] = 0.2,
    slope_width: Annotated[float, typer.Option(help="The same for the slope.")] = 0.2,
    auc_width: Annotated[float, typer.Option(help="The same for the AUC.")] = 0.1,
    as_json: AsJson = False,
) -> None:
    """Say how many patients it takes to fit a model (give --terms or --plan) or validate one (give --auc)."""
    from calcore.modelling import development_sample_size, validation_sample_size

    if plan is not None:
        if terms is not None:
            raise UsageError("Give --terms or --plan, not both.")
        terms = _terms_to_fit(plan)
    sizes = {}
    if terms is not None:
        expected = {"auc": auc} if r_squared is None else {"r_squared": r_squared}
        sizes["development"] = development_sample_size(terms, event_rate, shrinkage=shrinkage, **expected)
    if auc is not None:
        widths = {"oe_width": oe_width, "slope_width": slope_width, "auc_width": auc_width}
        sizes["validation"] = validation_sample_size(event_rate, auc, **widths)
    if not sizes:
        raise UsageError(
            "Give --terms, or a --plan with predictors, to fit a model; or --auc to validate one."
        )
    if as_json:
        found = {
            name: {"rows": it.rows, "events": it.events, "criteria": it.criteria}
            for name, it in sizes.items()
        }
        show_json({"event_rate": event_rate, "terms": terms, **found})
        return
    aims = {"development": f"To fit {terms} term{'s' * (terms != 1)}", "validation": "To validate a model"}
    for purpose, size in sizes.items():
        say(f"{aims[purpose]}: {size.rows:,} patients, with {size.events:,} events.", "bold")
        lines = ((name, f"{rows:,}", f"{size.events_in(rows):,}") for name, rows in size.criteria.items())
        show_table(["criterion", "patients", "events"], lines)
    if auc is None and r_squared is None:
        say("This expects a modest model (Nagelkerke's R² of 0.15). With --auc, it also covers validation.")


def _terms_to_fit(path: Path) -> int | None:
    from expectations.plan import load_plan
    from tasks.development.declared import design_of

    plan = load_plan(path)
    return len(design_of(plan, plan.model).terms) - 1 if plan.model.predictors else None
