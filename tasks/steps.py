"""The Prefect tasks: one for each step, which ends in a state that is named for its outcome.

A refusal, a breach and a fault are of the type Failed, so that they stand out in a run's graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from prefect import task
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from calcore.errors import CalwatchError, DataRefused, Unavailable
from tasks.extracts.cleaning import Cleaned
from tasks.extracts.gate.report import GateReport
from tasks.extracts.table import RawTable
from tasks.failures import attempt
from tasks.inbox import Source
from tasks.run import (
    decision,
    evaluation,
    extracts,
    first_model,
    keeping,
    network,
    proposals,
    record,
    replay,
    sites,
)
from tasks.run import publish as publishing
from tasks.run.decision import Judged
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.sites import Network, SiteData
from tasks.status.sentences import VERDICTS
from tasks.workspace.manifest import Extract, Manifest

Result = TypeVar("Result")
RETRY_SECONDS = [2.0, 10.0]


@dataclass(frozen=True, repr=False)
class Outcome:
    """A step's result or error. Prefect logs the repr of a failed task's result, and this shows no row."""

    value: Any


def _ended(
    step: Callable[..., Result], *args: Any, name: Callable[[Result], str] = lambda _: "Completed"
) -> State:
    result = attempt(args[0].workspace, lambda: step(*args))
    if isinstance(result, CalwatchError):
        kind = "Refused" if isinstance(result, DataRefused) else "Fault"
        return Failed(name=kind, message=str(result), data=Outcome(result))
    return (Failed if name(result) in ("Refused", "Breach", "Fault") else Completed)(
        name=name(result), data=Outcome(result)
    )


def _may_pass(_task: object, _run: object, state: State) -> bool:
    return isinstance(getattr(state.data, "value", None), Unavailable)


@task(
    task_run_name="keep {source.name}",
    retries=2,
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_may_pass,
)
def keep(job: Job, source: Source, place: int) -> State:
    return _ended(keeping.keep, job, source, place)


@task(
    task_run_name="read {extract.name}",
    retries=2,
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_may_pass,
)
def read(job: Job, extract: Extract) -> State:
    return _ended(extracts.read, job, extract)


@task(task_run_name="clean {extract.name}")
def clean(job: Job, extract: Extract, table: RawTable, known_sites: list[str]) -> State:
    return _ended(extracts.clean, job, extract, table, known_sites)


@task(task_run_name="gate {extract.name}")
def gate(intake: Intake, extract: Extract, cleaned: Cleaned) -> State:
    def name(report: GateReport) -> str:
        return (
            "Refused"
            if report.refused.keys() - extract.accepted
            else "Accepted"
            if report.refused
            else "Passed"
        )

    return _ended(extracts.gate, intake, extract, cleaned, name=name)


@task(task_run_name="enter {extract.name}")
def enter(intake: Intake, extract: Extract, report: GateReport) -> State:
    return _ended(extracts.enter, intake, extract, report)


@task(task_run_name="split")
def split(intake: Intake) -> State:
    return _ended(first_model.split, intake)


@task(task_run_name="split by date")
def split_by_date(intake: Intake) -> State:
    return _ended(replay.split_by_date, intake)


@task(task_run_name="fit")
def fit(job: Job, parts: first_model.Split) -> State:
    return _ended(first_model.fit, job, parts)


@task(task_run_name="adopt the plan's model")
def adopt(job: Job) -> State:
    return _ended(first_model.adopt, job)


@task(task_run_name="backtest")
def backtest(job: Job, parts: first_model.Split, first: first_model.FirstModel) -> State:
    return _ended(replay.backtest, job, parts, first)


@task(task_run_name="gather the sites")
def gather(intake: Intake, first: first_model.FirstModel | None) -> State:
    return _ended(sites.gather, intake, first)


@task(task_run_name="select {name}")
def select(gathered: Network, name: str) -> State:
    return _ended(sites.select, gathered, name)


@task(task_run_name="evaluate {site.name}")
def evaluate(site: SiteData) -> State:
    return _ended(evaluation.evaluate, site)


@task(task_run_name="decide {site.name}")
def decide(site: SiteData, measured: evaluation.Measured) -> State:
    return _ended(
        decision.decide, site, measured, name=lambda it: VERDICTS[it.judgement.evidence.verdict].label
    )


@task(task_run_name="update {site.name}")
def update(site: SiteData, judged: Judged, number: int) -> State:
    return _ended(
        proposals.update,
        site,
        judged,
        number,
        name=lambda it: "Released" if it.judgement.released else "Proposed",
    )


@task(task_run_name="judge the network")
def judge_network(
    gathered: Network,
    judged: dict[str, Judged],
    selected: dict[str, SiteData],
    measured: dict[str, evaluation.Measured],
) -> State:
    return _ended(
        network.judge_network,
        gathered,
        judged,
        selected,
        measured,
        name=lambda it: VERDICTS[it.evidence.verdict].label if it.evidence else "Completed",
    )


@task(task_run_name="assemble the record")
def assemble(
    gathered: Network, judged: dict[str, Judged], together: network.Together, faults: dict[str, str]
) -> State:
    return _ended(record.assemble, gathered, judged, together, faults)


@task(task_run_name="publish")
def publish(job: Job, pending: record.PendingRecord) -> State:
    return _ended(publishing.publish, job, pending, name=lambda _: "Recorded")


@task(task_run_name="refresh the pages")
def refresh(job: Job, manifest: Manifest) -> State:
    return _ended(publishing.refresh, job, manifest, name=lambda faults: "Fault" if faults else "Completed")


@task(task_run_name="clear the inbox")
def clear_inbox(job: Job, manifest: Manifest) -> State:
    return _ended(
        publishing.clear_inbox, job, manifest, name=lambda faults: "Fault" if faults else "Completed"
    )
