"""The HTML pages. They draw stored tables, and compute no statistic.

Each function imports its own page, so that `calwatch evaluate` loads nothing of a workspace.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tasks.workspace.layout import Workspace
    from tasks.workspace.manifest import Manifest

REPORT, OVERVIEW = "report.html", "index.html"


def write_report(folder: Path, manifest: "Manifest") -> None:
    """Write the report of a run or a backtest beside the tables and the plan that are in `folder`."""
    from tasks.reports.backtest import backtest_page
    from tasks.reports.run import run_page

    page = backtest_page if manifest.kind == "backtest" else run_page
    (folder / REPORT).write_bytes(page(folder, manifest).html())


def write_overview(workspace: "Workspace") -> None:
    """Replace the workspace's `index.html`. Hold the workspace's lock."""
    from tasks.reports.overview import overview_page

    workspace.write(OVERVIEW, overview_page(workspace).html())


def write_evaluation_report(folder: Path, source: str = "") -> None:
    """Write the report of `calwatch evaluate` beside its tables. `source` is the evaluated file's name."""
    from tasks.reports.evaluation import evaluation_page

    (folder / REPORT).write_bytes(evaluation_page(folder, source).html())
