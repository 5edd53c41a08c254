"""The order of a run's steps. The flow runs them as Prefect tasks, and `reproduce` as plain calls."""

from collections.abc import Callable, Sequence
from typing import ParamSpec, Protocol, TypeVar

from calcore.errors import DataRefused, FitError
from tasks.run.decision import decide
from tasks.run.draft import Draft, failed_draft, finished_draft
from tasks.run.evaluation import evaluate, evaluate_whole
from tasks.run.first_model import FirstModel, adopt, fit, split
from tasks.run.intake import Intake, clean, enter, gate, read, turn_away
from tasks.run.job import Job
from tasks.run.judged import Judged
from tasks.run.replay import afresh, backtest, backtest_draft, split_by_date
from tasks.run.shelf import Shelf
from tasks.run.standings import cases_to_judge, standings_after_intake
from tasks.run.update import update

P = ParamSpec("P")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Steps(Protocol):
    def one(self, step: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result: ...
    def each(
        self, step: Callable[[Item], Result], items: Sequence[Item], names: Sequence[str]
    ) -> list[Result]: ...
    def say(self, message: str) -> None: ...


class PlainSteps:
    def one(self, step: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result:
        return step(*args, **kwargs)

    def each(
        self, step: Callable[[Item], Result], items: Sequence[Item], names: Sequence[str]
    ) -> list[Result]:
        return [step(item) for item in items]

    def say(self, message: str) -> None:
        pass


def work(job: Job, steps: Steps) -> Draft:
    """All of a run but publishing it: read, clean, gate, split, fit, evaluate, decide, update."""
    intake = take_in(job, steps)
    shelf, first = intake.shelf, None
    if job.record.state.first_model is None and intake.ledgers:
        try:
            first = _first_model(intake, steps)
        except (DataRefused, FitError) as error:
            return failed_draft(intake, error)
    standings = standings_after_intake(intake, first)
    cases = cases_to_judge(intake, standings, first)
    sites = [case.site for case in cases]
    if cases:
        steps.say(f"Judging {len(cases)} {'site' if len(cases) == 1 else 'sites'}")
    measured = steps.each(evaluate, cases, sites)
    whole, overall = steps.one(evaluate_whole, cases, measured) if cases else ({}, None)
    judged = []
    for case, tables, decided in zip(cases, measured, steps.each(decide, cases, sites), strict=True):
        change = decided.decision.update
        updated = steps.one(update, job, shelf, case, change) if change else None
        judged.append(Judged(case, tables, decided, updated))
    return finished_draft(intake, first, standings, judged, whole, overall)


def replay(job: Job, steps: Steps) -> Draft:
    """A backtest: the same intake and model, and then every night in turn."""
    intake = take_in(afresh(job), steps)
    if not intake.ledgers:
        return backtest_draft(job, intake, None, {})
    parts = steps.one(split_by_date, intake)
    first = (
        steps.one(fit, job, intake.shelf, parts)
        if job.plan.model.predictors
        else steps.one(adopt, job, intake.shelf)
    )
    steps.say("Replaying the nights")
    return backtest_draft(job, intake, first, steps.one(backtest, job, parts, first))


def take_in(job: Job, steps: Steps) -> Intake:
    intake = Intake(job, Shelf(job.workspace))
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
