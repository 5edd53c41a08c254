"""The workspace's own Prefect server, shared by every process that needs it.

The kernel does the bookkeeping, through three file locks that it frees when their holder dies:

- `users.lock` is shared by all who use the server. The server stops as soon as it can have it alone.
- `server.lock` is held by the server, so it says whether one is alive.
- `start.lock` lets one process at a time look for a server and start one.
"""

import fcntl
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from calcore.errors import UsageError
from flows.server.settings import HOST, client_settings, server_settings
from tasks.workspace.layout import Workspace


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[IO[str]]:
    """Hold a lock that can be shared, or handed to a child. filelock offers neither."""
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield file


def is_free(path: Path, mode: int = fcntl.LOCK_SH) -> bool:
    try:
        with locked(path, mode | fcntl.LOCK_NB):
            return True
    except BlockingIOError:
        return False


class LocalServer:
    def __init__(self, workspace: Path) -> None:
        self.home = workspace / "prefect"
        self.log = self.home / "server.log"
        self.password_file = Workspace(workspace).private_folder() / "prefect-password"
        self._users, self._alive = self.home / "users.lock", self.home / "server.lock"
        self._port_file = self.home / "port"
        self._process: subprocess.Popen[bytes] | None = None
        self.home.mkdir(mode=0o700, exist_ok=True)

    @property
    def alive(self) -> bool:
        return not is_free(self._alive)

    @contextmanager
    def use(self, serve_port: int | None = None) -> Iterator[dict[str, str]]:
        """Join the server or start it, and give a client's settings without waiting for it to answer.

        With `serve_port` it must be a full server on that port, so any other has to end first.
        """
        while True:
            with locked(self._users, fcntl.LOCK_SH) as users:
                settings = self._join(serve_port)
                if settings:
                    try:
                        yield settings
                    finally:
                        users.close()
                        self._await_stop()
                    return
            print("Waiting for the runs that are under way in this workspace to end.", file=sys.stderr)
            with locked(self._alive, fcntl.LOCK_SH):
                pass

    def _join(self, serve_port: int | None) -> dict[str, str] | None:
        with locked(self.home / "start.lock"):
            password = self._password()
            if not self.alive:
                self._start(serve_port, password)
            elif serve_port is not None:
                return None
            return client_settings(self.home, int(self._port_file.read_text()), password)

    def _password(self) -> str:
        self.password_file.touch(mode=0o600)
        if not self.password_file.read_text().strip():
            self.password_file.write_text(f"calwatch:{secrets.token_urlsafe(24)}\n")
        return self.password_file.read_text().strip()

    def _start(self, serve_port: int | None, password: str) -> None:
        # The socket is opened here, so nobody can take the port, and early requests simply queue on it.
        with _listen(serve_port or 0) as listener, locked(self._alive) as alive, self.log.open("w") as log:
            port, serving = listener.getsockname()[1], serve_port is not None
            self._port_file.write_text(str(port))
            own = server_settings(self.home, port, password, serving=serving)
            arguments = map(str, (listener.fileno(), alive.fileno(), self._users, serving))
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", "flows.server.api", *arguments],
                env={**os.environ, **client_settings(self.home, port, password), **own},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(listener.fileno(), alive.fileno()),
                start_new_session=True,  # Ctrl-C is for the run, whose last words the server must record
            )

    def _await_stop(self) -> None:
        """The last user waits until the server has written everything down and gone."""
        deadline = time.monotonic() + 60
        while (self.alive or not is_free(self._users)) and not self._in_use() and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._process:
            threading.Thread(target=self._process.wait, daemon=True).start()

    def _in_use(self) -> bool:
        return not is_free(self._users, fcntl.LOCK_EX) and is_free(self._users, fcntl.LOCK_SH)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on port {port} ({reason}). Choose another with --port.") from None
    # Connections inherit this. Without it, each reply waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
