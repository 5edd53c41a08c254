"""What every suite shares: timing, peak memory, and the shape of a figure."""

import os
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass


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
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss / 1e3))
    return min(costs, key=lambda cost: cost.seconds)


def faster(name: str, ours: Cost, peer: Cost, times: float) -> Figure:
    """A figure whose target is to be so many times faster than the peer."""
    return Figure(name, ours, peer, f"{times:g}x", peer.seconds / ours.seconds >= times)
