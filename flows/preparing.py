"""The steps that a run and a person's decision share, on either side of taking extracts in."""

from calcore.errors import CalwatchError
from flows.judging import judge
from flows.steps import Steps, local
from tasks.run.adoption import add_challengers, note_treatment
from tasks.run.erasing import erase
from tasks.run.first_model import FirstModel, adopt, awaits_a_feed, fit, split
from tasks.run.intake import Intake
from tasks.run.plan_changes import has_other_challengers
from tasks.run.record import PendingRecord, without_effect
from tasks.run.revising import revise


def prepared(intake: Intake, steps: Steps) -> Intake:
    """The stored rows, as the record's decision or its plan leaves them."""
    intake = steps.one(revise, intake) if intake.job.revises else intake
    return steps.one(erase, intake) if intake.job.subject else intake


def modelled_and_judged(intake: Intake, steps: Steps) -> PendingRecord:
    """Make any model that is due, and then judge."""
    job, first = intake.job, None
    if job.state.first_model is None and job.record.kind == "run" and awaits_a_feed(intake):
        return without_effect(intake, None, {})
    if job.state.first_model is None and intake.ledgers:
        steps.say("Making the first model")
        try:
            first = _first_model(intake, steps)
        except CalwatchError as error:
            return without_effect(intake, None, {}, local(error))
    if job.starts_a_generation:
        first = _first_model(intake, steps)
    elif has_other_challengers(job.old_plan, job.plan):
        intake = steps.one(add_challengers, intake)
    if job.starts_a_generation or job.plan.threshold != job.old_plan.threshold:
        intake = steps.one(note_treatment, intake, first)
    return judge(intake, first, steps)


def _first_model(intake: Intake, steps: Steps) -> FirstModel:
    job = intake.job
    return (
        steps.one(fit, job, steps.one(split, intake))
        if job.plan.model.predictors
        else steps.one(adopt, intake)
    )
