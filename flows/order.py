"""The order of a run's steps, up to judging."""

from dataclasses import replace
from pathlib import Path

from calcore.errors import CalwatchError
from flows.preparing import modelled_and_judged, prepared
from flows.steps import Steps, local
from tasks.extracts.dates import BEGINNING
from tasks.extracts.gate.report import GateReport
from tasks.extracts.table import RawTable
from tasks.run.extracts import clean, enter, gate, in_hand, read, turned_away
from tasks.run.first_model import adopt, fit
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.keeping import described, keep
from tasks.run.outcomes import match
from tasks.run.pulling import pull, pulled, reach
from tasks.run.record import PendingRecord, without_effect
from tasks.run.replay import afresh, backtest, split_by_date
from tasks.workspace.manifest import Extract


def work(job: Job, steps: Steps) -> PendingRecord:
    """All of a run but publishing it: keep, read, clean, gate, split, fit, and then judge."""
    return modelled_and_judged(take_in(job, steps), steps)


def replay(job: Job, steps: Steps) -> PendingRecord:
    """A backtest: the same intake and model, and then every night in turn."""
    intake = take_in(afresh(job), steps)
    if not intake.ledgers:
        return without_effect(intake, None, {})
    parts = steps.one(split_by_date, intake)
    first = steps.one(fit, job, parts) if job.plan.model.predictors else steps.one(adopt, intake)
    steps.say("Replaying the nights")
    return without_effect(intake, first, steps.one(backtest, job, parts, first))


def take_in(job: Job, steps: Steps, pull_into: Path | None = None) -> Intake:
    """An error in any of a file's or a query's steps is recorded against it, and the others go on."""
    failed, folder = [], pull_into or job.workspace.staging
    for holds, since in steps.one(reach, job).items() if job.pulls else ():
        steps.say(f"Pulling the {holds} since {since}" if since > BEGINNING else f"Pulling all the {holds}")
        try:
            job = replace(job, sources=[*job.sources, steps.one(pull, job, holds, since, folder)])
        except CalwatchError as error:
            failed.append((described(job, pulled(holds, since, folder), 0), local(error)))
    extracts = [it for it in job.record.extracts if it.sha256]
    for place, source in enumerate(job.sources):
        try:
            extracts.append(steps.one(keep, job, source, place))
        except CalwatchError as error:
            failed.append((described(job, source, place), local(error)))
    intake = Intake(job, tuple(it for it in job.record.extracts if not it.sha256))
    intake = prepared(intake, steps)
    for extract, cause in failed:
        intake = turned_away(intake, extract, cause)
    # Rows go first, so that their sites are known to the outcomes.
    for extract in sorted(extracts, key=lambda it: (it.holds == "outcomes", it.rank)):
        steps.say(f"Reading, cleaning and gating {extract.name}")
        try:
            with in_hand(job, extract):
                intake = steps.one(enter, intake, extract, _gated(intake, extract, steps))
        except CalwatchError as error:
            intake = turned_away(intake, extract, local(error))
    return steps.one(match, intake) if job.plan.outcome.apart else intake


def _gated(intake: Intake, extract: Extract, steps: Steps) -> GateReport | RawTable:
    if not len(table := steps.one(read, intake.job, extract)):
        return table
    return steps.one(gate, intake, extract, steps.one(clean, intake.job, extract, table, intake.spellings))
