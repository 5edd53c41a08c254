"""Show a run's verdicts and key tables in Prefect's UI, as published: small groups are already suppressed."""

import re

import pandas as pd
from prefect.artifacts import create_markdown_artifact

from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.stored import WHOLE

KEY_METRICS = ["intercept", "slope", "oe_ratio", "auc", "brier", "net_benefit"]


def show_in_prefect(workspace: Workspace, manifest: Manifest) -> None:
    for name, text in artifacts(workspace, manifest).items():
        create_markdown_artifact(text, f"calwatch-{name}", f"The {name} of run {manifest.run_id}")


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
