"""Connect this process to a Prefect server: the user's where PREFECT_API_URL is set, else the workspace's."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from calcore.errors import ServerError, UsageError
from flows.server.internals import flush_history, importing, reread_settings
from flows.server.local import LocalServer
from flows.server.settings import interferes, run_settings

START_SECONDS = 180


@dataclass(frozen=True)
class Session:
    api_url: str
    local: LocalServer | None
    started: datetime
    _imports: ExitStack

    def wait(self) -> None:
        """Return once the API answers and accepts our credentials."""
        import httpx
        from prefect.client.orchestration import get_client

        self._imports.close()
        try:
            with get_client(sync_client=True, httpx_settings={"timeout": START_SECONDS}) as client:
                client.hello()
        except httpx.HTTPError as error:
            if self.local:
                raise ServerError(
                    f"Prefect's server did not start. {self.local.log} says why. If its database is damaged, "
                    f"move {self.local.home} away: runs, models and the audit record are kept elsewhere."
                ) from None
            cause = http_cause(error)
            raise UsageError(
                f"The Prefect server named by PREFECT_API_URL cannot be used ({cause}). Check that address "
                "and PREFECT_API_AUTH_STRING or PREFECT_API_KEY, or unset it to use the workspace's own."
            ) from None


@contextmanager
def prefect_session(workspace: Path, *, serve_port: int | None = None) -> Iterator[Session]:
    """Call flows inside this block, after `session.wait()`; import heavy libraries before that.

    The server starts in the background. On leaving, every log line and task run has reached it.
    `serve_port` asks for the full server, with its scheduler and UI, on that port.
    """
    workspace = workspace.resolve()
    with ExitStack() as stack:
        stack.callback(_set_environment, dict(os.environ))
        local = None if os.environ.get("PREFECT_API_URL") else LocalServer(workspace)
        kept = {name: value for name, value in os.environ.items() if not (local and interferes(name, value))}
        _set_environment(kept | run_settings(workspace))
        if local:
            os.environ.update(stack.enter_context(local.use(serve_port)))
        started, imports = datetime.now(UTC), stack.enter_context(ExitStack())
        imports.enter_context(importing())
        # Prefect reads .env, prefect.toml and pyproject.toml from the working directory.
        with chdir(local.home if local else Path.cwd()):
            reread_settings()
        stack.callback(flush_history)
        yield Session(os.environ["PREFECT_API_URL"], local, started, imports)


def http_cause(error: Exception) -> str:
    """Why a request failed, without the library's text, which quotes the URL and any secret in it."""
    response = getattr(error, "response", None)
    return type(error).__name__ if response is None else f"status {response.status_code}"


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
