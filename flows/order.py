"""The order of a run's steps, up to judging."""

from calcore.errors import CalwatchError
from flows.judging import judge
from flows.steps import Steps, local
from tasks.run.extracts import clean, enter, gate, in_hand, read, turned_away
from tasks.run.first_model import adopt, fit, split
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.keeping import described, keep
from tasks.run.record import PendingRecord, without_effect
from tasks.run.replay import afresh, backtest, split_by_date


def work(job: Job, steps: Steps) -> PendingRecord:
    """All of a run but publishing it: keep, read, clean, gate, split, fit, and then judge."""
    intake, first = take_in(job, steps), None
    if job.state.first_model is None and intake.ledgers:
        steps.say("Making the first model")
        try:
            fitted = job.plan.model.predictors
            first = steps.one(fit, job, steps.one(split, intake)) if fitted else steps.one(adopt, intake)
        except CalwatchError as error:
            return without_effect(intake, None, {}, local(error))
    return judge(intake, first, steps)


def replay(job: Job, steps: Steps) -> PendingRecord:
    """A backtest: the same intake and model, and then every night in turn."""
    intake = take_in(afresh(job), steps)
    if not intake.ledgers:
        return without_effect(intake, None, {})
    parts = steps.one(split_by_date, intake)
    first = steps.one(fit, job, parts) if job.plan.model.predictors else steps.one(adopt, intake)
    steps.say("Replaying the nights")
    return without_effect(intake, first, steps.one(backtest, job, parts, first))


def take_in(job: Job, steps: Steps) -> Intake:
    """An error in any of a file's steps is recorded against that file, and the others go on."""
    extracts = [it for it in job.record.extracts if it.sha256]
    intake = Intake(job, tuple(it for it in job.record.extracts if not it.sha256))
    for place, source in enumerate(job.sources):
        try:
            extracts.append(steps.one(keep, job, source, place))
        except CalwatchError as error:
            intake = turned_away(intake, described(job, source, place), local(error))
    for extract in sorted(extracts, key=lambda it: it.rank):
        steps.say(f"Reading, cleaning and gating {extract.name}")
        try:
            with in_hand(job, extract):
                cleaned = steps.one(clean, job, extract, steps.one(read, job, extract), intake.known_sites)
                intake = steps.one(enter, intake, extract, steps.one(gate, intake, extract, cleaned))
        except CalwatchError as error:
            intake = turned_away(intake, extract, local(error))
    return intake
