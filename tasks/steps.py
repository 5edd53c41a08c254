"""The Prefect tasks: one for each step, which ends in a state that is named for its outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from prefect import Task, task
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from calcore.errors import CalwatchError, DataRefused, Unavailable
from tasks.extracts.gate.report import GateReport
from tasks.failures import attempt
from tasks.run import (
    adoption,
    decision,
    evaluation,
    extracts,
    first_model,
    keeping,
    network,
    outcomes,
    proposals,
    pulling,
    record,
    revising,
    sites,
)
from tasks.run.publish import clear_inbox, publish, refresh
from tasks.run.replay import backtest, split_by_date
from tasks.status.sentences import VERDICTS
from tasks.workspace.facts import Evidence

# These are of the type Failed, which is what stands out in a run's graph.
ALARMING = ("Refused", "Breach", "Fault")
RETRIED: dict[str, Any] = {
    "retries": 2,
    "retry_delay_seconds": [2, 10],
    "retry_condition_fn": lambda _task, _run, state: isinstance(state.data.value, Unavailable),
}


@dataclass(frozen=True, repr=False)
class StepResult:
    """A step's result or error. Prefect logs the repr of a failed task's result, and this shows no row."""

    value: Any


def _task[Result](
    step: Callable[..., Result], title: str, ends: Callable[[Result], Any] = lambda _: None, **options: Any
) -> Task[..., State]:
    @task(task_run_name=title, persist_result=False, **options)
    @wraps(step)
    def declared(*args: Any) -> State:
        result = attempt(args[0].workspace, lambda: step(*args))
        if isinstance(result, CalwatchError):
            name = "Refused" if isinstance(result, DataRefused) else "Fault"
            return Failed(name=name, message=str(result), data=StepResult(result))
        name, _, why = (ends(result) or "Completed").partition(": ")
        return (Failed if name in ALARMING else Completed)(name=name, message=why, data=StepResult(result))

    return declared


def _verdict(evidence: Evidence | None) -> str | None:
    return "{0.label}: {0.meaning}".format(VERDICTS[evidence.verdict]) if evidence else None


def _gated(report: GateReport) -> str:
    return f"Refused: at {', '.join(report.refused)}" if report.refused else "Passed"


TASKS = [
    _task(pulling.reach, "work out how far back to pull"),
    _task(pulling.pull, "pull {holds}", **RETRIED),
    _task(keeping.keep, "keep {source.name}", **RETRIED),
    _task(extracts.read, "read {extract.name}", **RETRIED),
    _task(extracts.clean, "clean {extract.name}"),
    _task(extracts.gate, "gate {extract.name}", _gated),
    _task(extracts.enter, "enter {extract.name}"),
    _task(revising.revise, "read the kept extracts again"),
    _task(adoption.add_challengers, "add the challengers"),
    _task(outcomes.match, "match the outcomes"),
    _task(first_model.split, "split"),
    _task(first_model.fit, "fit"),
    _task(first_model.adopt, "adopt the plan's model"),
    _task(split_by_date, "split by date"),
    _task(backtest, "backtest"),
    _task(sites.gather, "gather the sites"),
    _task(network.pool, "pool the sites"),
    _task(sites.select, "select {name}"),
    _task(evaluation.evaluate, "evaluate {site.name}"),
    _task(decision.decide, "decide {site.name}", lambda judged: _verdict(judged.judgement.evidence)),
    _task(proposals.update, "update {site.name}", lambda _: "Proposed"),
    _task(network.judge_network, "judge the network", lambda together: _verdict(together.evidence)),
    _task(record.assemble, "assemble the record"),
    _task(publish, "publish", lambda _: "Recorded"),
    _task(refresh, "refresh the pages", lambda faults: faults and f"Fault: {', '.join(faults)}"),
    _task(clear_inbox, "clear the inbox", lambda faults: faults and f"Fault: {', '.join(faults)}"),
]
