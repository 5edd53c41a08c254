"""Give a run effect: its files, tables, plan and report go through the one commit point."""

from pathlib import Path

import pandas as pd

from tasks.reports import write_overview, write_report
from tasks.results.store import Tables, column_types, write_tables
from tasks.run.draft import Draft
from tasks.run.job import Job
from tasks.run.plan_changes import PLAN_FILE
from tasks.workspace.chain import commit
from tasks.workspace.ledgers import cache_ledgers, prune_cache
from tasks.workspace.manifest import Manifest


def _empty(types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(types)).astype(types)


# Every run has these two, even a refused one, so that a query over all runs never lacks a file.
ALWAYS: Tables = {
    "metrics": _empty(column_types("site model cohort subgroup metric", "estimate low high", "n events")),
    "coefficients": _empty(column_types("model term", "estimate")),
}


def publish(job: Job, draft: Draft) -> Manifest:
    workspace, state = job.workspace, draft.manifest.state
    cached = {
        site: state.sites[site].model_copy(update={"ledger": name})
        for site, name in cache_ledgers(workspace, draft.ledgers).items()
    }
    state = state.model_copy(update={"sites": state.sites | cached})

    def write_outputs(folder: Path, manifest: Manifest) -> None:
        (folder / PLAN_FILE).write_bytes(job.plan_text.encode())
        write_tables(folder, ALWAYS | draft.tables, manifest.run_id)
        write_report(folder, manifest)

    manifest = commit(
        workspace, draft.manifest.model_copy(update={"state": state}), draft.files, write_outputs
    )
    prune_cache(workspace, state)
    write_overview(workspace)
    return manifest
