"""How long a file that lands in the inbox of `calwatch serve` takes to become a published result."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import Cost, Figure
from tasks.demo.patients import as_exported, presentations

TARGET_SECONDS = 30
GIVE_UP_SECONDS = 300


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "plan.yaml").write_text(files("tasks.demo").joinpath("plan.yaml").read_text())
        command = [Path(sys.executable).with_name("calwatch"), "serve", "plan.yaml", "--port", "0"]
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as serve:
            try:
                serve.stdout.readline()
                service = psutil.Process(serve.pid)
                yield Figure("`serve` is ready", Cost(time.perf_counter() - started, _megabytes(service)))
                for site, what in (("Central", "fits the model"), ("Riverside", "is a new site")):
                    cost = _drop(service, folder / "workspace", site)
                    name = f"A dropped file of 9,000 rows that {what}, until it is published"
                    yield Figure(name, cost, target=f"{TARGET_SECONDS} s", met=cost.seconds <= TARGET_SECONDS)
            finally:
                serve.terminate()
                serve.communicate()


def _drop(service: psutil.Process, workspace: Path, site: str) -> Cost:
    """From the file's last byte to the run's commit, with the memory of the whole service."""
    before, peak = len(list(workspace.glob("runs/*"))), 0.0
    (workspace / "inbox" / site).mkdir()
    _extract(site).to_csv(workspace / "inbox" / site / "extract.csv", index=False)
    dropped = time.perf_counter()
    while len(list(workspace.glob("runs/*"))) == before:
        if time.perf_counter() - dropped > GIVE_UP_SECONDS:
            raise TimeoutError("The dropped file gave no run.")
        peak = max(peak, _megabytes(service))
        time.sleep(0.1)
    return Cost(time.perf_counter() - dropped, peak)


def _extract(site: str) -> pd.DataFrame:
    rng = np.random.default_rng(list(site.encode()))
    rows = as_exported(presentations(9_000, rng=rng, site=site), rng=rng)
    return rows.rename(columns={"usual_risk": "inflated_risk"})


def _megabytes(service: psutil.Process) -> float:
    total = 0
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6
