"""The Prefect flows. Their parameters are stored by Prefect, so they take paths and never rows."""

import os
from collections.abc import Callable
from datetime import date
from pathlib import Path

from prefect import flow
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from expectations.plan import read_plan_text
from flows.artifacts import show_in_prefect
from flows.notify import notify
from flows.order import replay, work
from flows.runner import task_runner
from flows.steps import Steps
from tasks.failures import guarded
from tasks.inbox import waiting_files
from tasks.run.acceptance import accepting
from tasks.run.draft import PendingRecord
from tasks.run.job import Job, Source, begin, clear_inbox
from tasks.run.publish import publish
from tasks.status import sentences, status_of
from tasks.status.conditions import conditions
from tasks.steps import PrefectSteps
from tasks.workspace.chain import next_record
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Kind, Manifest
from tasks.workspace.state import apply


@flow(name="calwatch", persist_result=False)
def calibration_run(
    plan: str,
    workspace: str,
    extracts: list[str] | None = None,
    site: str | None = None,
    as_of: date | None = None,
    trigger: str = "manual",
) -> Manifest | None:
    """Take extracts in (by default, all that wait in the inbox), judge their sites, and publish.

    Returns the run's manifest, or None where an arrival had already been taken by another run.
    """
    home = Workspace(Path(workspace))

    def run() -> Manifest | None:
        with home.locked():
            sources = _waiting(home) if extracts is None else _named(extracts, site, as_of)
            if trigger == "inbox" and not sources:
                return None
            manifest = _carry_out(
                begin(home, _record(home, "run", trigger), read_plan_text(plan), sources), work
            )
            # With no model yet, the files wait for those that will make the sample large enough.
            if extracts is None and not manifest.failure:
                clear_inbox(sources, manifest)
            return manifest

    return guarded(home, run)


@flow(name="calwatch-accept", persist_result=False)
def accept_run(workspace: str, run: str, sites: list[str], by: str, reason: str) -> Manifest:
    """Run a refused extract again, past the gate, on a person's word."""
    home = Workspace.existing(Path(workspace))

    def accept() -> Manifest:
        with home.locked():
            return _carry_out(accepting(home, _record(home, "run", "accept"), run, sites, by, reason), work)

    return guarded(home, accept)


@flow(name="calwatch-backtest", persist_result=False)
def backtest_run(
    plan: str, workspace: str, extract: str, site: str | None, as_of: date | None, fit_until: date | None
) -> Manifest:
    """Replay a dated extract night by night. It is recorded, and changes no site's model or ledger."""
    home = Workspace(Path(workspace))

    def backtest() -> Manifest:
        with home.locked():
            record = _record(home, "backtest", "manual").but(fit_until=fit_until)
            return _carry_out(
                begin(home, record, read_plan_text(plan), _named([extract], site, as_of)), replay
            )

    return guarded(home, backtest)


def _record(home: Workspace, kind: Kind, trigger: str) -> Manifest:
    return next_record(home, kind, trigger).but(prefect_run=flow_run.get_id())


def _named(paths: list[str], site: str | None, as_of: date | None) -> list[Source]:
    return [Source(Path(path), site, as_of) for path in paths]


def _waiting(home: Workspace) -> list[Source]:
    sources = []
    for arrival in waiting_files(home.root):
        if os.access(arrival.path, os.R_OK):
            sources.append(Source(arrival.path, arrival.site, arrived=arrival.arrived))
        else:
            get_run_logger().warning("%s is left waiting: this user may not read it.", arrival.path)
    return sources


def _carry_out(job: Job, order: Callable[[Job, Steps], PendingRecord]) -> Manifest:
    with task_runner(job.plan, job.workspace.root) as runner:
        steps = PrefectSteps(job.workspace, runner)
        draft = order(job, steps)
    steps.say("Publishing")
    manifest = steps.one(publish, job, draft)
    for site in manifest.sites:
        get_run_logger().info("%s %s", sentences.one_line(site.site, site.verdict), site.action)
    if manifest.kind == "run":
        failed = (
            {"no-model": f"No model could be made. {manifest.failure.message}"} if manifest.failure else {}
        )
        state = apply(job.state, manifest)
        notify(
            job.plan,
            job.workspace.root,
            conditions(state, status_of(state, job.plan, manifest.today)) | failed,
        )
    show_in_prefect(job.workspace, manifest)
    return manifest
