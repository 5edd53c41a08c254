"""The HTML pages. They draw the status and stored tables, and compute no statistic.

Each function imports its own pages, so that `calwatch evaluate` loads nothing of a workspace.
"""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tasks.workspace.layout import Workspace
    from tasks.workspace.manifest import Manifest
    from tasks.workspace.state import State

REPORT, OVERVIEW = "report.html", "index.html"


def write_report(workspace: "Workspace", folder: Path, manifest: "Manifest", before: "State") -> None:
    """Write a record's page beside the tables and the plan that are in `folder`."""
    from tasks.reports.backtest import backtest_page
    from tasks.reports.record import Run
    from tasks.reports.run import run_page

    page = backtest_page if manifest.kind == "backtest" else run_page
    (folder / REPORT).write_bytes(page(Run.of(workspace, folder, manifest, before)).html())


def write_current_pages(workspace: "Workspace", today: date) -> None:
    """Replace the overview and each site's page where it is out of date. Hold the workspace's lock."""
    from tasks.reports.current import outdated_pages

    for name, page in outdated_pages(workspace, today):
        workspace.write(name, page.html())


def write_evaluation_report(folder: Path, source: str = "") -> None:
    """Write the report of `calwatch evaluate` beside its tables. `source` is the evaluated file's name."""
    from tasks.reports.evaluation import evaluation_page

    (folder / REPORT).write_bytes(evaluation_page(folder, source).html())
