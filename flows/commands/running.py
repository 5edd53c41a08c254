"""What the commands that start a flow share: a Prefect server, and progress."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flows.commands.terminal import say

NEARLY_FULL_BYTES = 8_000_000


class _Progress(logging.Handler):
    """Shows the flow's own progress lines and warnings. Prefect's lines are in its history."""

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress") or record.levelno == logging.WARNING:
            say(record.getMessage(), "dim", stderr=True)


@contextmanager
def connected(workspace: Path, *, progress: bool = True) -> Iterator[None]:
    """Have a Prefect server ready for flows. The slow imports happen while it starts."""
    from calcore.errors import ServerError
    from flows.server import http_cause, prefect_session

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    say("Starting", "dim", stderr=True)
    with prefect_session(workspace) as session:
        import httpx

        import flows.pipeline  # noqa: F401
        from tasks.workspace.layout import unwritable

        if progress:
            logging.getLogger("prefect.flow_runs").addHandler(_Progress())
        try:
            session.wait()
            yield
        except (ServerError, httpx.HTTPError) as error:
            # Prefect's database is in the workspace, and is the first thing to find the disk full.
            if session.local and shutil.disk_usage(workspace).free < NEARLY_FULL_BYTES:
                raise unwritable(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), workspace)) from None
            if isinstance(error, ServerError):
                raise
            raise ServerError(
                f"Prefect's server failed ({http_cause(error)}). `calwatch history` shows whether the run "
                "was recorded, and it is safe to run again."
            ) from None


def announce(workspace: Path) -> None:
    """Notify what a command other than a run has just recorded. What fails here goes with the next run."""
    from flows.commands.options import today
    from tasks.failures import attempt
    from tasks.status import status_of
    from tasks.status.conditions import conditions
    from tasks.workspace.effects import current_state
    from tasks.workspace.layout import Workspace
    from tasks.workspace.plans import plan_in_force

    state = current_state(home := Workspace(workspace))
    if not ((plan := plan_in_force(home, state)) and (plan.notify.block or plan.notify.webhook_env)):
        return

    def send() -> None:
        with connected(workspace, progress=False):
            from flows.notify import notify

            logging.getLogger("prefect.calwatch").addHandler(_Progress())
            notify(plan, workspace, conditions(state, status_of(state, plan, today())), complete=False)

    if error := attempt(home, send):
        say(f"It is recorded, and will be notified with the next run. {error}", "yellow", stderr=True)
