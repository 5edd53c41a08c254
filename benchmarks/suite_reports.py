"""What the report adds to a run, and what the overview costs as the record grows."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks.harness import Cost, Figure, call_cost
from tasks.reports import OVERVIEW, REPORT, write_overview, write_report
from tasks.reports.digest import CACHE, MOST_POINTS, Digest, current_digest
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import SCORED, STUDY, patients, run

SECONDS = {1: 2, 36: 8, 200: 20}
# In a new process that has loaded a run's steps, so that importing the pages and compiling them is counted.
COLD = """
import sys, time, pathlib, flows.order
from tasks.workspace.chain import Workspace, read_manifest
workspace = Workspace(pathlib.Path(sys.argv[1]))
manifest, started = read_manifest(workspace, sys.argv[2]), time.perf_counter()
from tasks.reports import write_report
write_report(workspace.runs / manifest.run_id, manifest)
print(time.perf_counter() - started)
"""


def _aged(workspace: Workspace, records: int) -> None:
    """Stand in for years of nights: empty earlier records, and the cache that they would have left."""
    found = current_digest(workspace)
    first = date(2022, 1, 1)
    days = [first + timedelta(days=number) for number in range(records - 1)]
    earlier = [(f"000000-{day:%Y%m%d}T020000Z", *found.records[-1][1:]) for day in days]
    for run_id, *_ in earlier:
        (workspace.runs / run_id).mkdir(exist_ok=True)
    listed = [path.name for path in workspace.runs.glob("000000-*")]
    by_id = {record[0]: record for record in earlier}
    for history in found.sites.values():
        step = max(len(days) // MOST_POINTS, 1)
        history.points = [(day.toordinal(), *history.points[-1][1:]) for day in days[::step]]
    aged = Digest(**dict(found) | {"records": [*(by_id[name] for name in listed), found.records[-1]]})
    content = aged.model_dump_json().encode()
    workspace.write(CACHE, json.dumps({"sha256": digest(content)}).encode() + b"\n" + content)


def _overview(workspace: Workspace, records: int) -> tuple[Cost, float]:
    with workspace.locked():
        _aged(workspace, records)
        cost = call_cost(lambda: write_overview(workspace))
    page = (workspace.root / OVERVIEW).read_bytes()
    assert b"calwatch verify" not in page, "the cache was not used"
    return cost, len(page) / 1e6


def _figures(root: Path, sites: int) -> Iterator[Figure]:
    rows = pd.concat(patients(1500, number, site=f"Site {number}") for number in range(sites))
    manifest, workspace = run(root, STUDY + SCORED, rows), Workspace(root)
    folder = workspace.runs / manifest.run_id
    cold = subprocess.check_output([sys.executable, "-c", COLD, str(root), manifest.run_id])
    cost = Cost(float(cold), call_cost(lambda: write_report(folder, manifest), repeats=1).peak_mb)
    size = (folder / REPORT).stat().st_size / 1e6
    met = cost.seconds < SECONDS[sites] and (sites > 1 or size < 1)
    yield Figure(f"report, sites: {sites} ({size:.2f} MB)", cost, target=f"{SECONDS[sites]} s", met=met)
    for records in (30, 1800):
        cost, size = _overview(workspace, records)
        yield Figure(f"overview, sites: {sites}, runs: {records:,} ({size:.2f} MB)", cost)


def figures() -> Iterator[Figure]:
    for sites in SECONDS:
        with tempfile.TemporaryDirectory() as folder:
            yield from _figures(Path(folder) / "workspace", sites)
