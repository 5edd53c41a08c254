"""Give a record effect: its files, tables, plan and page go through the one commit point."""

from pathlib import Path

import pandas as pd

from tasks.reports import write_current_pages, write_report
from tasks.results.store import Tables, column_types, write_tables
from tasks.run.draft import PendingRecord
from tasks.run.job import Job
from tasks.workspace.chain import commit
from tasks.workspace.files import digest
from tasks.workspace.ledgers import cache_ledgers, prune_cache
from tasks.workspace.manifest import Manifest
from tasks.workspace.plans import PLAN_FILE
from tasks.workspace.state import CACHE, apply, cached_form


def _empty(types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(types)).astype(types)


# Every run has these two, even a refused one, so that a query over all runs never lacks a file.
ALWAYS: Tables = {
    "metrics": _empty(column_types("site model cohort subgroup metric", "estimate low high", "n events")),
    "coefficients": _empty(column_types("model term", "estimate")),
}


def publish(job: Job, draft: PendingRecord) -> Manifest:
    workspace = job.workspace
    manifest = draft.manifest.but(ledger_caches=cache_ledgers(workspace, draft.ledgers))
    state = apply(job.state, manifest)
    cached = cached_form(state)

    def write_outputs(folder: Path, manifest: Manifest) -> None:
        (folder / PLAN_FILE).write_bytes(job.plan_text.encode())
        write_tables(folder, ALWAYS | draft.tables, manifest.run_id)
        write_report(workspace, folder, manifest, job.state)

    manifest = commit(workspace, manifest.but(state_cache=digest(cached)), draft.files, write_outputs)
    workspace.write(CACHE, cached)
    prune_cache(workspace, state)
    write_current_pages(workspace, manifest.today)
    return manifest
