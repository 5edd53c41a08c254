"""What every suite shares: timing, peak memory, and the shape of a figure."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

# A child starts with its parent's peak memory, so commands are started by a process that has none.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


@dataclass(frozen=True)
class Figure:
    """One line of results: our cost, a peer's in the same run, and the target that applies."""

    name: str
    ours: Cost
    peer: Cost | None = None
    target: str = ""
    met: bool | None = None


def call_cost(call: Callable[[], object], repeats: int = 3, memory: bool = True) -> Cost:
    """The best of several calls; memory is traced in a call of its own, since tracing slows it."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    if not memory:
        return Cost(min(times), float("nan"))
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Cost(min(times), peak / 1e6)


def command_cost(command: Sequence[object], repeats: int = 1, env: dict[str, str] | None = None) -> Cost:
    """The best wall time of a command that must succeed, and its largest process's peak memory."""
    costs = []
    for _ in range(repeats):
        words = [sys.executable, "-Sc", _MEASURE, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, env=env, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs, key=lambda cost: cost.seconds)


def cost_in_r(rows: pd.DataFrame, call: str, prepare: str, repeats: int = 3) -> Cost:
    """R times its own call on the rows `d`, so that its start and reading the file do not count."""
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "rows.csv"), Path(folder, "peer.R")
        rows.to_csv(data, index=False)
        script.write_text(
            f"d <- read.csv(commandArgs(TRUE))\nsuppressMessages({{{prepare}}})\n"
            f'cat(min(replicate({repeats}, system.time({call})[["elapsed"]])))'
        )
        return Cost(float(subprocess.check_output(["Rscript", script, data], text=True)), float("nan"))


def faster(name: str, ours: Cost, peer: Cost, times: float) -> Figure:
    """A figure whose target is to be so many times faster than the peer."""
    return Figure(name, ours, peer, f"{times:g}x", peer.seconds / ours.seconds >= times)
