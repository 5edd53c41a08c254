"""The Prefect flows. Their parameters are stored by Prefect, so they take paths and never rows."""

import logging
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import cast

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.states import Completed

from expectations.plan import read_plan_text
from flows.artifacts import show_in_prefect
from flows.judging import conclude
from flows.notify import notify
from flows.order import replay, work
from flows.runner import PrefectSteps, task_runner
from flows.steps import Steps
from tasks.failures import attempt, or_raise
from tasks.inbox import named_files, waiting_files
from tasks.run.acceptance import accepting
from tasks.run.job import Job, begin
from tasks.run.record import PendingRecord
from tasks.status import sentences
from tasks.status.conditions import conditions_after
from tasks.workspace.chain import next_record
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Kind, Manifest

Order = Callable[[Job, Steps], PendingRecord]


@flow(name="calwatch", persist_result=False)
def calibration_run(
    plan: str,
    workspace: str,
    extracts: list[str] | None = None,
    site: str | None = None,
    as_of: date | None = None,
    trigger: str = "manual",
    outcomes: list[str] | None = None,
    since: date | None = None,
) -> Manifest | None:
    """Take extracts in, judge their sites, and publish. With no file named, take the inbox and the sources.

    Returns the run's manifest, or None where an arrival had already been taken by another run.
    """
    home = Workspace(Path(workspace))

    def job(record: Manifest) -> Job | None:
        named = extracts is not None or outcomes is not None
        sources = named_files(extracts, outcomes, site, as_of) if named else waiting_files(home.root)
        if trigger == "inbox" and not sources:
            return None
        begun = begin(home, record, read_plan_text(plan), sources)
        return begun if named or trigger == "inbox" else begun.pulling(Path(plan), since)

    return _carry_out(home, "run", trigger, job, work)


@flow(name="calwatch-accept", persist_result=False)
def accept_run(workspace: str, run: str, sites: list[str], by: str, reason: str) -> Manifest | None:
    """Run a refused extract again, past the gate, on a person's word."""
    home = Workspace.existing(Path(workspace))
    job = partial(accepting, home, run=run, sites=sites, by=by, reason=reason)
    return _carry_out(home, "run", "accept", job, work)


@flow(name="calwatch-backtest", persist_result=False)
def backtest_run(
    plan: str,
    workspace: str,
    extract: str,
    site: str | None,
    as_of: date | None,
    fit_until: date | None,
    outcomes: list[str] | None = None,
) -> Manifest | None:
    """Replay a dated extract night by night. It is recorded, and changes no site's model or ledger."""
    home = Workspace(Path(workspace))

    def job(record: Manifest) -> Job:
        sources = named_files([extract], outcomes, site, as_of)
        return begin(home, record.but(fit_until=fit_until), read_plan_text(plan), sources)

    return _carry_out(home, "backtest", "manual", job, replay)


def _carry_out(
    home: Workspace, kind: Kind, trigger: str, begun: Callable[[Manifest], Job | None], order: Order
) -> Manifest | None:
    """A recorded run is Completed, under the name of the worst that it found. The caller gets its data."""

    def under_lock() -> State | None:
        with home.locked():
            if (job := begun(next_record(home, kind, trigger).but(prefect_run=flow_run.get_id()))) is None:
                return None
            with task_runner(job.plan, home.root) as runner:
                steps = PrefectSteps(runner)
                pending = order(job, steps)
            steps.say("Publishing")
            manifest, faults = conclude(job, pending, steps)
            for tell in (lambda: _notify(job, manifest, faults), lambda: show_in_prefect(home, manifest)):
                if error := attempt(home, tell):
                    steps.say(f"The run is recorded, but not announced in full. {error}", logging.WARNING)
        found = {"Fault": faults or manifest.faults or manifest.failure, "Refused": manifest.refused}
        found["Breach"] = any(it.verdict == "breach" for it in manifest.sites)
        return Completed(name=next(filter(found.get, found), "Completed"), data=manifest)

    return cast("Manifest | None", or_raise(attempt(home, under_lock)))


def _notify(job: Job, manifest: Manifest, faults: dict[str, str]) -> None:
    if manifest.kind == "run":
        notify(job.plan, job.workspace.root, conditions_after(job.state, manifest, job.plan, faults))
    for site in manifest.sites:
        get_run_logger().info("%s %s", sentences.one_line(site.site, site.verdict), site.action)
