"""The server's process: Prefect's API on a socket that it inherits, for as long as anyone uses it."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from flows.server.internals import importing, server_app
from flows.server.settings import DATABASE

# The browser then refuses whatever the UI would fetch from, or report to, any other host.
OFFLINE_UI = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def main(listener: int, alive: int, users: Path, serving: bool) -> None:
    with importing():
        import uvicorn

        _create_database()
        app = server_app(serving=serving)
    headers = [("Content-Security-Policy", OFFLINE_UI)]
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", headers=headers, timeout_graceful_shutdown=1)
    )

    def stop_when_unused() -> None:
        # Held until this process ends, so that a newcomer waits and then starts a server of its own.
        fcntl.flock(os.open(users, os.O_RDWR), fcntl.LOCK_EX)
        server.should_exit = True

    threading.Thread(target=stop_when_unused, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=listener)])
    # At exit the kernel may free `users` first, and a newcomer would join a server that is gone.
    fcntl.flock(alive, fcntl.LOCK_UN)


def _create_database() -> None:
    """Make a new database whole or not at all. Migrating takes seconds, so an empty one is kept to copy."""
    if Path(DATABASE).exists():
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "calwatch")
    empty = cache / f"prefect-{version('prefect')}.db"
    with tempfile.TemporaryDirectory(dir=".") as folder:
        staged = Path(Path(folder).name, DATABASE)
        try:
            shutil.copyfile(empty, staged)
        except OSError:
            upgrade = [sys.executable, "-Pm", "prefect", "server", "database", "upgrade", "--yes"]
            subprocess.run(upgrade, cwd=folder, check=True)
            with suppress(OSError):  # a service's account may have no home
                cache.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.copyfile(staged, empty.with_suffix(f".{os.getpid()}")).replace(empty)
        staged.replace(DATABASE)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), serving=sys.argv[4] == "True")
