"""Turn files that arrive in the inbox into Prefect events."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio

from tasks.inbox import waiting_files

# Polling, because change notifications do not cross a network share.
POLL_SECONDS = 1.0
GATHER_SECONDS = 10.0

Stamp = tuple[Path, int]


class Batcher:
    """Decides when a run is due: once new files stop coming, or have kept coming for a while."""

    def __init__(self) -> None:
        self._announced: set[Stamp] = set()
        self._last: set[Stamp] = set()
        self._since = 0.0

    def is_due(self, files: set[Stamp], now: float) -> bool:
        self._announced &= files
        new, before = files - self._announced, self._last
        self._last = new
        if not before:
            self._since = now
        return bool(new) and (new == before or now - self._since >= GATHER_SECONDS)

    def announced(self) -> None:
        """A file that its run leaves behind waits for the next arrival or the night, and starts no loop."""
        self._announced |= self._last
        self._last = set()


async def watch(workspace: Path, announce: Callable[[int], Awaitable[bool]]) -> None:
    """Call `announce` with the number of waiting files, until it says that a run will take them."""
    batcher = Batcher()
    while True:
        files = await anyio.to_thread.run_sync(_stamps, workspace)
        if batcher.is_due(files, time.monotonic()) and await announce(len(files)):
            batcher.announced()
        await anyio.sleep(POLL_SECONDS)


def _stamps(workspace: Path) -> set[Stamp]:
    stamps = set()
    # A share that is away for a while, or a file that a run has just taken, must not stop the service.
    with suppress(OSError):
        for arrival in waiting_files(workspace):
            with suppress(FileNotFoundError):
                stamps.add((arrival.path, arrival.path.stat().st_ctime_ns))
    return stamps
