"""A served run's process: Prefect's engine, which ends if its worker does.

An orphan would hold the workspace's lock while it tried, for many minutes, to reach a server that has gone.
"""

import os
import runpy
import signal
import threading
import time

from flows.server.internals import importing


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    signal.raise_signal(signal.SIGKILL)  # on SIGTERM, Prefect would first try to tell that server


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    with importing():
        import flows.serving.deployed  # noqa: F401
    runpy.run_module("prefect.engine", run_name="__main__")
