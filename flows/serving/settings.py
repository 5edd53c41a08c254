"""Prefect's settings. Its defaults call home, lose history, and leave the server open to every local user."""

import os
from pathlib import Path

HOST = "127.0.0.1"

EVERYWHERE = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    # Results, prints and other libraries' logs can all hold patient values.
    "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "false",
    "PREFECT_TASKS_DEFAULT_PERSIST_RESULT": "false",
    "PREFECT_LOGGING_LOG_PRINTS": "false",
    "PREFECT_LOGGING_EXTRA_LOGGERS": "",
}


def run_settings(workspace: Path) -> dict[str, str]:
    """What every run needs, whoever starts it and whichever server records it."""
    # A failed flow pickles its exception, even with persistence off.
    return EVERYWHERE | {"PREFECT_RESULTS_LOCAL_STORAGE_PATH": str(workspace / "private" / "prefect-results")}


def is_foreign(name: str) -> bool:
    """Whether a variable of the user's is meant for some other Prefect. How the console looks is theirs."""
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
