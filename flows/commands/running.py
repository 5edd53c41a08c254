"""What the commands that start a flow share: a Prefect server, and progress."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flows.commands.terminal import say


class _Progress(logging.Handler):
    """Shows the flow's own progress lines and warnings. Prefect's lines are in its history."""

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress") or record.levelno == logging.WARNING:
            say(record.getMessage(), "dim", stderr=True)


@contextmanager
def connected(workspace: Path, *, progress: bool = True) -> Iterator[None]:
    """Have a Prefect server ready for flows. The slow imports happen while it starts."""
    from flows.server import prefect_session

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    say("Starting", "dim", stderr=True)
    with prefect_session(workspace) as session:
        import flows.pipeline  # noqa: F401

        session.wait()
        if progress:
            logging.getLogger("prefect.flow_runs").addHandler(_Progress())
        yield
