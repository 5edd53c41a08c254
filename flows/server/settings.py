"""Prefect's settings. Its defaults call home, lose history, and leave the server open to every local user."""

import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

HOST = "127.0.0.1"
DATABASE = "prefect.db"


def read_prefect_yaml() -> dict[str, Any]:
    """A wheel holds the file inside this package; a checkout, beside it."""
    package = Path(__file__).parents[1]
    path = next(path for path in (package / "prefect.yaml", package.parent / "prefect.yaml") if path.exists())
    return dict(YAML(typ="safe").load(path))


def run_settings(workspace: Path) -> dict[str, str]:
    """What every run needs, whoever starts it and whichever server records it: the deployments' variables."""
    variables = dict(read_prefect_yaml()["deployments"][0]["work_pool"]["job_variables"]["env"])
    return variables | {"PREFECT_RESULTS_LOCAL_STORAGE_PATH": str(workspace / "private" / "prefect-results")}


def interferes(name: str, value: str) -> bool:
    """Whether a variable of the user's would redirect or break us. How the console looks is theirs."""
    if name.lower().endswith("_proxy"):  # httpx fails on a SOCKS proxy, even one that it is told to go round
        return value.startswith("socks")
    return name.upper().startswith("PREFECT_") and not name.startswith("PREFECT_LOGGING_HANDLERS_CONSOLE_")


def client_settings(home: Path, port: int, password: str) -> dict[str, str]:
    """What points this process and its children at the workspace's own server."""
    no_proxy = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), HOST]))
    return {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://{HOST}:{port}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "true",
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }


def server_settings(home: Path, port: int, password: str, *, serving: bool) -> dict[str, str]:
    """A server that only records runs leaves out the UI and the block types, which are slow to set up."""
    return {
        # Relative to the server's working directory, since a URL cannot hold every path.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DATABASE}",
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
        "PREFECT_SERVER_UI_ENABLED": str(serving),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(serving),
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": str(serving),
        # Written one at a time, task runs queue up, and the queue is dropped when the server stops.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "1000",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    }
