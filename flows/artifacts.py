"""What Prefect's UI keeps of a run: its verdicts and key tables, as published, and for how long."""

import re
from datetime import UTC, datetime, timedelta

import pandas as pd
from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.settings import get_current_settings

from calcore.words import WHOLE
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest

KEY_METRICS = ["intercept", "slope", "oe_ratio", "auc", "brier", "net_benefit"]
RETENTION, MOST_FORGOTTEN = timedelta(days=90), 20  # so that a backlog holds up no one run


def show_in_prefect(workspace: Workspace, manifest: Manifest) -> None:
    for name, text in artifacts(workspace, manifest).items():
        create_markdown_artifact(text, f"calwatch-{name}", f"The {name} of run {manifest.run_id}")
    forget_old_runs(workspace)


def forget_old_runs(workspace: Workspace) -> None:
    """Prefect's own vacuum does not run on a command's short-lived server. A team's server is left alone."""
    if get_current_settings().home != workspace.root.resolve() / "prefect":
        return
    old = FlowRunFilter.model_validate({"expected_start_time": {"before_": datetime.now(UTC) - RETENTION}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=old, limit=MOST_FORGOTTEN):
            own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
            for artifact in client.read_artifacts(artifact_filter=own):
                client.delete_artifact(artifact.id)
            client.delete_flow_run(run.id)


def artifacts(workspace: Workspace, manifest: Manifest) -> dict[str, str]:
    folder = workspace.runs / manifest.run_id
    verdicts = pd.DataFrame(
        [
            (it.site, it.verdict, it.in_use, it.proposal and it.proposal.version, it.action)
            for it in manifest.sites
        ],
        columns=["site", "verdict", "in use", "proposal", "action"],
    )
    metrics = pd.read_parquet(folder / "metrics.parquet")
    metrics = metrics[(metrics["subgroup"] == WHOLE) & metrics["metric"].isin(KEY_METRICS)]
    tables = {
        "verdicts": verdicts,
        "metrics": metrics[["site", "model", "cohort", "metric", "estimate", "low", "high", "n", "events"]],
        "rows": pd.read_parquet(folder / "rows.parquet").drop(columns="run_id"),
    }
    return {name: _markdown(table) for name, table in tables.items() if len(table)}


def _markdown(table: pd.DataFrame) -> str:
    lines = [list(table), *table.astype(object).to_numpy()]
    head, *body = (f"| {' | '.join(map(_cell, line))} |" for line in lines)
    return "\n".join([head, "|" + " --- |" * table.shape[1], *body])


def _cell(value: object) -> str:
    """As entities, a site's punctuation can make no link, image or markup."""
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    return re.sub(r"[^\w ,.;-]|_|(?<=www)\.", lambda found: f"&#{ord(found[0])};", str(value))
