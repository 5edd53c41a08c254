"""All that reaches past Prefect's documented API. `tests/serving/test_internals.py` fails if Prefect moves.

Prefect reads its settings when it is first imported, so each function here does its own importing.
"""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so spare the collector, then and at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def server_app(*, serving: bool) -> Any:
    """Prefect's API, to run on a socket that is already open, which `prefect server start` cannot."""
    from prefect.server.api.collections import KNOWN_VIEWS
    from prefect.server.api.server import create_app

    # With no address to fetch from, the UI's lists of worker types come from the installed copy, not GitHub.
    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))
    return create_app(ephemeral=not serving)


def reread_settings() -> None:
    from prefect.context import refresh_global_settings_context

    refresh_global_settings_context()


def flush_history() -> None:
    """Send the logs and task runs that this process still holds."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # it warns whenever it has work left
    APILogWorker.drain_all(timeout=60)
    EventsWorker.drain_all(timeout=60)
