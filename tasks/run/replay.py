"""A backtest's own steps. It starts from an empty state, whatever the workspace holds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calcore.errors import DataRefused
from expectations.plan import PlanError
from tasks.extracts.dates import day_number
from tasks.results.backtest import backtest_tables
from tasks.results.store import Tables
from tasks.run.first_model import FirstModel, Split, counted_rows
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.workspace.state import State

DEFAULT_REPLAYED_SHARE = 0.5


def afresh(job: Job) -> Job:
    if job.plan.extract.date is None:
        raise PlanError("A backtest needs each row's date. Name its column as extract.date in the plan.")
    if job.plan.outcome.time and not job.plan.outcome.follow_up_days:
        raise PlanError(
            "A backtest must know when outcomes were in. Give the horizon in days as outcome.follow_up_days."
        )
    return replace(job, state=State(erased=job.state.erased))


def split_by_date(intake: Intake) -> Split:
    """Where the model is fitted here, it is fitted on the earliest rows, and meets the rest."""
    job = intake.job
    rows = counted_rows(intake)
    night = rows["_night"].to_numpy()
    if rows.empty:
        raise DataRefused("No row's outcome was due by the extract's date, so there is nothing to replay.")
    if not job.plan.model.predictors:
        return Split(rows, np.ones(len(rows), dtype=bool))
    share = job.plan.split.holdout or DEFAULT_REPLAYED_SHARE
    last = (
        day_number(job.record.fit_until)
        if job.record.fit_until
        else np.quantile(night, 1 - share, method="lower")
    )
    made = last + job.plan.outcome.days_until_due  # the model could not exist until those outcomes were in
    if last < night.min() or made >= night.max():
        raise DataRefused(
            "No rows are left to fit on, or none to replay. Give a --fit-until within the extract's dates."
        )
    used = (night <= last) | (night > made)
    return Split(rows[used].reset_index(drop=True), night[used] > made)


def backtest(job: Job, parts: Split, first: FirstModel) -> Tables:
    rows: pd.DataFrame = parts.rows[parts.held_out].reset_index(drop=True)
    return backtest_tables(rows, first.model.equation, job.plan)
