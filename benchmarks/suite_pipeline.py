"""Whole commands, each as a new process: a run at three sizes, a network's night, and the rest."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Cost, Figure, command_cost, faster
from benchmarks.suite_reports import pad
from tasks.demo.patients import as_exported, known_on, presentations
from tasks.workspace.layout import Workspace

CALWATCH = Path(sys.executable).with_name("calwatch")
PLAN = files("tasks.demo").joinpath("plan.yaml").read_text().partition("challengers:")[0]
EMPTY_FLOW = """
import pandas, great_expectations
from prefect import flow, task
@task
def step(): pass
@flow
def empty():
    for _ in range(6): step()
empty()
"""
TONIGHT = date(2026, 1, 1)


def figures() -> Iterator[Figure]:
    for part in (_runs, _commands, _network):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "plan.yaml").write_text(PLAN)
            yield from part(folder)


def _saved(path: Path, parts: Iterator[pd.DataFrame]) -> Path:
    with path.open("wb") as file:
        for number, rows in enumerate(parts):
            table = pa.Table.from_pandas(
                rows.assign(arrived_on=rows["arrived_on"].dt.date), preserve_index=False
            )
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))
    return path


def _extract(folder: Path, n: int, site: str = "Central", shift: float = 0.0) -> Path:
    rng, size = np.random.default_rng(n), min(n, 1_000_000)
    parts = (
        as_exported(
            presentations(size, rng=rng, site=site, shift=shift, start=date(2024, 1, 1 + part)), rng=rng
        )
        for part in range(n // size)
    )
    return _saved(folder / f"{site}-{n}.csv", parts)


def _run(folder: Path, workspace: str, *words: object) -> Cost:
    return command_cost([CALWATCH, "run", folder / "plan.yaml", *words, "--workspace", folder / workspace])


def _best(costs: Iterator[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def _runs(folder: Path) -> Iterator[Figure]:
    quiet = {
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_LOGGING_LEVEL": "ERROR",
    }
    own_home = os.environ | quiet | {"PREFECT_HOME": str(folder / "prefect-home")}
    empty = command_cost([sys.executable, "-c", EMPTY_FLOW], repeats=4, env=own_home)
    extract = _extract(folder, 9_000)
    small = _best(_run(folder, f"small-{attempt}", extract) for attempt in range(3))
    yield faster("`run`, 9,000 rows, new workspace; peer: an empty flow", small, empty, 1)
    yield faster(
        "The same with `serve` up", _best(_served(folder, extract, attempt) for attempt in range(3)), empty, 2
    )
    extract = _extract(folder, 1_000_000)
    million = _best(_run(folder, f"million-{attempt}", extract) for attempt in range(3))
    yield faster("`run`, a million rows; peer: our 9,000", million, small, 1 / 2)
    largest = _run(folder, "largest", _extract(folder, 10_000_000))
    met = largest.seconds <= 12 * million.seconds and largest.peak_mb <= 6_000
    yield Figure(
        "`run`, ten million rows; peer: our million", largest, million, "12 times as long, 6 GB", met
    )


def _served(folder: Path, extract: Path, attempt: int) -> Cost:
    with _serving(folder / "plan.yaml", folder / f"served-{attempt}"):
        return _run(folder, f"served-{attempt}", extract)


@contextmanager
def _serving(plan: Path, workspace: Path) -> Iterator[None]:
    words = [CALWATCH, "serve", plan, "--workspace", workspace, "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as service:
        try:
            service.stdout.readline()  # its address, once it is ready
            yield
        finally:
            service.send_signal(signal.SIGINT)
            service.communicate()


def _commands(folder: Path) -> Iterator[Figure]:
    cost = command_cost([CALWATCH, "--help"], repeats=5)
    yield Figure("`--help`", cost, target="0.3 s", met=cost.seconds < 0.3)
    yield Figure(
        "`sample-size`",
        command_cost([CALWATCH, "sample-size", "--event-rate=0.04", "--terms=10", "--auc=0.8"], repeats=3),
    )
    yield Figure("`demo`", command_cost([CALWATCH, "demo", folder / "demo"]))
    for n in (9_000, 1_000_000):
        plan, home = folder / "plan.yaml", ["--workspace", folder / f"rows-{n}"]
        extract, second = _extract(folder, n), _extract(folder, n, "Other", shift=-0.7)
        _run(folder, f"rows-{n}", extract)
        for words in (
            ["init", extract, "--output", folder / f"draft-{n}.yaml"],
            ["check", plan, second, *home],
            ["run", plan, second, *home],
            ["score", second, *home],
            ["reproduce", 2, *home],
            ["release", "Other", "--reason", "timing", *home],
            ["rollback", "Other", "--reason", "timing", *home],
            ["verify", *home],
            ["backtest", plan, second, *home],
        ):
            update = ", a second site and its update" if words[0] == "run" else ""
            yield Figure(f"`{words[0]}`, {n:,} rows{update}", command_cost([CALWATCH, *words]))
    for command in ("status", "models", "export"):
        yield Figure(f"`{command}`", command_cost([CALWATCH, command, *home], repeats=3))
    pad(Workspace(folder / "demo"), 1_000)
    cost = command_cost([CALWATCH, "history", "--limit", "0", "--workspace", folder / "demo"], repeats=3)
    yield Figure("`history`, all of 1,000 runs", cost, target="1 s", met=cost.seconds < 1)


def _network(folder: Path) -> Iterator[Figure]:
    """200 sites of 25 patients a night. Tonight's rolling window brings one more night that is due."""
    costs = {}
    for days in (30, 5 * 365):
        start, rng = TONIGHT - timedelta(days=days + 44), np.random.default_rng(days)
        sites = [
            presentations(25 * (days + 45), rng=rng, site=f"Site {at}", start=start, days=days + 45)
            for at in range(200)
        ]
        before = _saved(
            folder / "before.csv", (known_on(rows, TONIGHT - timedelta(days=1)) for rows in sites)
        )
        tonight = _saved(folder / "tonight.csv", (known_on(rows[-25 * 46 :], TONIGHT) for rows in sites))
        del sites
        _run(folder, f"days-{days}", _extract(folder, 100_000), "--as-of", TONIGHT - timedelta(days=2))
        _run(folder, f"days-{days}", before, "--as-of", TONIGHT - timedelta(days=1))
        costs[days] = _run(folder, f"days-{days}", tonight, "--as-of", TONIGHT)
    month, years = costs.values()
    yield Figure(
        "A night for 200 sites, with a month of history", month, target="120 s", met=month.seconds < 120
    )
    met = years.seconds < min(120, 1.5 * month.seconds)
    yield Figure("With five years; peer: our month", years, month, "120 s, 1.5 times as long", met)
