"""Give a record effect: its files, tables, plan and page go through the one commit point."""

from pathlib import Path

import pandas as pd

from tasks.inbox import remove_kept
from tasks.reports import REPORT
from tasks.reports.backtest import backtest_page
from tasks.reports.current import drawn, write_current_pages
from tasks.reports.record import Run
from tasks.reports.run import run_page
from tasks.results.store import Tables, column_types, write_tables
from tasks.run.job import Job
from tasks.run.pruning import with_pruned
from tasks.run.record import PendingRecord
from tasks.workspace.chain import commit, finish_deleting
from tasks.workspace.effects import CACHE, apply, cached_form
from tasks.workspace.files import digest
from tasks.workspace.ledgers import cache_ledgers
from tasks.workspace.manifest import Manifest
from tasks.workspace.plans import PLAN_FILE

SUITES = "suites.json"


def _empty(types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(types)).astype(types)


# Every run has these two, even a refused one, so that a query over all runs never lacks a file.
ALWAYS: Tables = {
    "metrics": _empty(column_types("site model cohort subgroup metric", "estimate low high", "n events")),
    "coefficients": _empty(column_types("model term", "estimate")),
}


def publish(job: Job, pending: PendingRecord) -> Manifest:
    workspace = job.workspace
    manifest = with_pruned(job, pending.manifest).but(ledger_caches=cache_ledgers(workspace, pending.ledgers))
    cached = cached_form(apply(job.state, manifest))

    def write_outputs(folder: Path, manifest: Manifest) -> Manifest:
        (folder / PLAN_FILE).write_bytes(job.plan_text.encode())
        if pending.suites:
            (folder / SUITES).write_bytes(pending.suites)
        write_tables(folder, ALWAYS | pending.tables, manifest.run_id)
        page = backtest_page if manifest.kind == "backtest" else run_page
        content, fault = drawn(workspace, lambda: page(Run.of(workspace, folder, manifest, job.state)).html())
        (folder / REPORT).write_bytes(content)
        return manifest.but(page_fault=fault)

    return commit(workspace, manifest.but(state_cache=digest(cached)), pending.files, write_outputs)


def refresh(job: Job, manifest: Manifest) -> dict[str, str]:
    """Bring the caches and today's pages up to a record. Returns why any page could not be drawn."""
    finish_deleting(job.workspace)
    state = apply(job.state, manifest)
    job.workspace.write(CACHE, cached_form(state))
    faults = write_current_pages(job.workspace, manifest.today)
    job.workspace.prune_cache(state.ledger_caches.values())
    return faults


def clear_inbox(job: Job, manifest: Manifest) -> dict[str, str]:
    """With no model yet, files wait for more to make the sample large enough. Two feeds wait as copies."""
    arrived = [it for it in job.sources if it.arrived and (job.plan.outcome.apart or not manifest.failure)]
    return remove_kept(job.workspace, arrived, manifest)
