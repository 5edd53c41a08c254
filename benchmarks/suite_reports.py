"""What the report adds to a run, and what the current pages cost as the record grows."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.harness import Cost, Figure, call_cost
from tasks.reports import OVERVIEW, REPORT
from tasks.reports.current import write_current_pages
from tasks.reports.record import Run
from tasks.reports.run import run_page
from tasks.workspace.chain import commit, next_record, read_manifest, run_ids
from tasks.workspace.layout import Workspace
from tasks.workspace.state import State
from tests.pipeline.helpers import SCORED, STUDY, patients, run

SECONDS = {1: 2, 36: 8, 200: 20}
# In a new process that has loaded a run's steps, so that compiling the pages is counted.
COLD = """
import sys, time, pathlib, flows.order
from tasks.workspace.chain import Workspace, read_manifest
workspace = Workspace(pathlib.Path(sys.argv[1]))
manifest, started = read_manifest(workspace, sys.argv[2]), time.perf_counter()
from tasks.reports.record import Run
from tasks.reports.run import run_page
from tasks.workspace.state import State
run_page(Run.of(workspace, workspace.runs / manifest.run_id, manifest, State())).html()
print(time.perf_counter() - started)
"""


def pad(workspace: Workspace, records: int) -> None:
    """Lengthen the chain with records that list the last run's sites and change nothing."""
    last = read_manifest(workspace, run_ids(workspace)[-1])
    idle = {"plan": last.plan, "sites": last.sites, "state_cache": last.state_cache}
    with workspace.locked():
        for _ in range(records - len(run_ids(workspace))):
            commit(workspace, next_record(workspace, "backtest", "manual").but(**idle), {}, lambda _, it: it)


def _current_pages(workspace: Workspace, records: int) -> tuple[Cost, float]:
    """Draw the overview and every site's page again, as a night that judges them all does."""
    pad(workspace, records)
    today = read_manifest(workspace, run_ids(workspace)[-1]).today

    def draw() -> None:
        for path in workspace.root.glob("sites/*"):
            path.unlink()
        write_current_pages(workspace, today)

    with workspace.locked():
        draw()
        return call_cost(draw), (workspace.root / OVERVIEW).stat().st_size / 1e6


def _figures(root: Path, sites: int) -> Iterator[Figure]:
    rows = pd.concat(patients(1500, number, site=f"Site {number}") for number in range(sites))
    manifest, workspace = run(root, STUDY + SCORED, rows), Workspace(root)
    folder = workspace.runs / manifest.run_id
    cold = subprocess.check_output([sys.executable, "-c", COLD, str(root), manifest.run_id])
    cost = Cost(
        float(cold),
        call_cost(lambda: run_page(Run.of(workspace, folder, manifest, State())).html(), repeats=1).peak_mb,
    )
    size = (folder / REPORT).stat().st_size / 1e6
    met = cost.seconds < SECONDS[sites] and (sites > 1 or size < 1)
    yield Figure(f"report, sites: {sites} ({size:.2f} MB)", cost, target=f"{SECONDS[sites]} s", met=met)
    for records in (30, 1800):
        cost, size = _current_pages(workspace, records)
        yield Figure(f"overview ({size:.2f} MB) and site pages, sites: {sites}, records: {records:,}", cost)


def figures() -> Iterator[Figure]:
    for sites in SECONDS:
        with tempfile.TemporaryDirectory() as folder:
            yield from _figures(Path(folder) / "workspace", sites)
