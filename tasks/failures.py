"""Errors that are safe to show. Libraries quote cells in theirs, and Prefect would store them."""

import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from calcore.errors import CalwatchError
from tasks.workspace.files import PRIVATE_FILE
from tasks.workspace.layout import Workspace, unwritable


class InternalError(CalwatchError):
    """A fault in calwatch itself."""


def attempt[Result](workspace: Workspace | None, call: Callable[[], Result]) -> Result | CalwatchError:
    """The call's result, or a safe error with nothing chained to it."""
    try:
        return call()
    except CalwatchError as error:
        safe = error
    except OSError as error:
        safe = unwritable(error)
    except Exception as error:
        safe = _withheld(workspace, error)
    safe.__cause__ = safe.__context__ = None
    return safe.with_traceback(None)


def or_raise[Result](result: Result | CalwatchError) -> Result:
    if isinstance(result, CalwatchError):
        raise result
    return result


def _withheld(workspace: Workspace | None, error: Exception) -> InternalError:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = f"calwatch failed with {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}."
    if workspace:
        with suppress(OSError):
            path = workspace.private_folder("errors") / f"{uuid.uuid4().hex[:12]}.txt"
            path.touch(mode=PRIVATE_FILE)
            path.write_text("".join(traceback.format_exception(error)))
            return InternalError(f"{message} The details may hold patient values, so they are in {path}.")
    frames = "".join(traceback.format_tb(error.__traceback__))
    return InternalError(f"{message} Its message may hold patient values, and is withheld.\n{frames}")
