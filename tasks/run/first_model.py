"""A workspace's first model: split and fitted here, or given by the plan."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.errors import DataRefused, Unfollowed
from calcore.inputs import StandIns
from calcore.modelling import Equation
from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.development import Development, develop_model, given_models, holdout_mask
from tasks.results.store import Tables, labelled
from tasks.rules import cohort_of
from tasks.run.intake import Intake
from tasks.run.job import Job, site_rng
from tasks.run.models import StoredModel, new_model
from tasks.workspace.ledger import counted
from tasks.workspace.rows import together
from tasks.workspace.versions import Version

REFERENCE_ROWS = 20_000
NO_ROWS_YET = "No extract that is kept has this model's columns, so only new ones can test it."


@dataclass(frozen=True)
class Split:
    rows: pd.DataFrame
    held_out: NDArray[np.bool_]


@dataclass(frozen=True)
class FirstModel:
    model: StoredModel
    notes: list[str]
    tables: Tables


def counted_rows(intake: Intake) -> pd.DataFrame:
    return together(
        {site: counted(ledger) for site, ledger in intake.with_outcomes(intake.known_sites).items()}
    )


def awaits_a_feed(intake: Intake) -> bool:
    """Whether only one of two feeds has come, where the first model needs both."""
    plan = intake.job.plan
    if not (plan.outcome.apart and (intake.job.state.waiting or any(it.rows_file for it in intake.extracts))):
        return False
    return not intake.ledgers or (
        bool(plan.model.predictors or plan.outcome.time) and counted_rows(intake).empty
    )


def _check_horizon(rows: pd.DataFrame, plan: Plan) -> None:
    """The horizon is fixed with the first model, so this is the time to refuse it."""
    if plan.outcome.time and (why := (it := cohort_of(rows, plan)).unfollowed or it.before_any_event):
        waits = " Or, to wait for these patients, give the horizon in days as outcome.follow_up_days."
        raise Unfollowed(
            why + waits * bool(it.unfollowed and plan.extract.date and not plan.outcome.follow_up_days)
        )


def split(intake: Intake) -> Split:
    """Set aside the rows that the fit must not see."""
    rows = counted_rows(intake)
    if rows.empty and (new := set(intake.job.plan.model_columns) - set(intake.job.old_plan.model_columns)):
        raise DataRefused(
            f"No extract that is kept has {', '.join(sorted(new))}, so there is nothing to fit on. "
            "Add the column to the plan without using it, send the rows again with it, and then adopt."
        )
    return Split(rows, holdout_mask(rows, intake.job.plan))


def fit(job: Job, parts: Split) -> FirstModel:
    """Fit on the training rows, and record which they were."""
    _check_horizon(parts.rows, job.plan)
    training = parts.rows[~parts.held_out].reset_index(drop=True)
    development = develop_model(training, job.plan)
    sample = site_rng(job.plan, WHOLE).choice(
        len(training), min(len(training), REFERENCE_ROWS), replace=False
    )
    seen = parts.rows[["_site", "_id"]].assign(_fitted=~parts.held_out)
    version = _version(job, development, "fitted").but(
        n=len(training), events=cohort_of(training, job.plan).events
    )
    return _first(new_model(version, seen=seen, reference=training.iloc[np.sort(sample)]), development)


def adopt(intake: Intake) -> FirstModel:
    """Take the plan's published coefficients, or its column of risks, as the first version."""
    job, development = intake.job, given_models(intake.job.plan)
    if job.plan.outcome.time:
        _check_horizon(counted_rows(intake), job.plan)
    ledgers = intake.ledgers_of(intake.known_sites).values()
    if job.starts_a_generation and not any(map(len, ledgers)):
        development = replace(development, notes=[*development.notes, NO_ROWS_YET])
    if job.plan.model.column:
        risks = np.concatenate([ledger["_risk"].to_numpy() for ledger in ledgers])
        development = replace(
            development, equation=Equation.of_risk_column(stand_ins=StandIns.of(risks).rounded())
        )
    version = _version(job, development, "risk_column" if job.plan.model.column else "published")
    return _first(new_model(version), development)


def _version(job: Job, development: Development, kind: str) -> Version:
    return Version(
        number=job.state.highest_version_number + 1,
        kind=kind,
        run_id=job.record.run_id,
        equation=development.equation.to_dict(),
        challengers={name: equation.to_dict() for name, equation in development.challengers.items()},
    )


def _first(model: StoredModel, development: Development) -> FirstModel:
    return FirstModel(model, development.notes, labelled(development.tables, model=model.id))
