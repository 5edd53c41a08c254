"""The server's process: Prefect's API on a socket that it inherits, for as long as anyone uses it."""

import fcntl
import gc
import os
import socket
import sys
import threading
from pathlib import Path


def main(listener: int, alive: int, users: Path, serving: bool) -> None:
    gc.disable()  # importing makes many objects and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not serving)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    gc.freeze()
    gc.enable()

    def stop_when_unused() -> None:
        # Held until this process ends, so that a newcomer waits and then starts a server of its own.
        fcntl.flock(os.open(users, os.O_RDWR), fcntl.LOCK_EX)
        server.should_exit = True

    threading.Thread(target=stop_when_unused, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=listener)])
    os.close(alive)
    os._exit(0)  # all is written, and a run is waiting: skip the interpreter's slow teardown


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), serving=sys.argv[4] == "True")
