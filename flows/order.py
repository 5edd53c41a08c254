"""The order of a run's steps. The flow runs them as Prefect tasks, and `reproduce` as plain calls."""

from calcore.errors import DataRefused, FitError
from flows.judging import judge
from flows.steps import Steps
from tasks.run.draft import PendingRecord, failed_draft
from tasks.run.first_model import FirstModel, adopt, fit, split
from tasks.run.intake import clean, enter, gate, read, turn_away
from tasks.run.job import Job
from tasks.run.received import Intake
from tasks.run.replay import afresh, backtest, backtest_draft, split_by_date


def work(job: Job, steps: Steps) -> PendingRecord:
    """All of a run but publishing it: read, clean, gate, split, fit, and then judge."""
    intake, first = take_in(job, steps), None
    if job.state.first_model is None and intake.ledgers:
        try:
            first = _first_model(intake, steps)
        except (DataRefused, FitError) as error:
            return failed_draft(intake, error)
    return judge(intake, first, steps)


def replay(job: Job, steps: Steps) -> PendingRecord:
    """A backtest: the same intake and model, and then every night in turn."""
    intake = take_in(afresh(job), steps)
    if not intake.ledgers:
        return backtest_draft(intake, None, {})
    parts = steps.one(split_by_date, intake)
    first = (
        steps.one(fit, job, intake.shelf, parts)
        if job.plan.model.predictors
        else steps.one(adopt, job, intake.shelf)
    )
    steps.say("Replaying the nights")
    return backtest_draft(intake, first, steps.one(backtest, job, parts, first))


def take_in(job: Job, steps: Steps) -> Intake:
    intake = Intake.empty(job)
    for extract in job.record.extracts:
        steps.say(f"Reading, cleaning and gating {extract.name}")
        try:
            raw = steps.one(read, job, extract)
            cleaned = steps.one(clean, intake, extract, raw)
        except DataRefused as error:
            turn_away(intake, extract, error)
        else:
            steps.one(enter, intake, extract, cleaned, steps.one(gate, intake, raw, cleaned))
    return intake


def _first_model(intake: Intake, steps: Steps) -> FirstModel:
    job = intake.job
    if not job.plan.model.predictors:
        return steps.one(adopt, job, intake.shelf)
    steps.say("Splitting the rows and fitting the model")
    return steps.one(fit, job, intake.shelf, steps.one(split, job, intake.ledgers))
