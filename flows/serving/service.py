"""`calwatch serve` once its server answers: deploy, then work and watch until told to stop."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectAlreadyExists
from prefect.logging import get_logger
from prefect.settings import PREFECT_WORKER_QUERY_SECONDS, get_current_settings, temporary_settings
from prefect.states import Cancelled, Crashed
from prefect.workers.process import ProcessWorker

from calcore.errors import ServerError
from flows.notify import notify_crash
from flows.server import Session
from flows.serving import runs
from flows.serving.deployments import Deployments
from flows.serving.watcher import watch


@dataclass(frozen=True)
class Service:
    session: Session
    deployments: Deployments
    plan_file: Path
    workspace: Path

    def run(self, ready: Callable[[], None]) -> None:
        """Return on SIGINT or SIGTERM. A run that is under way is ended, and its files stay in the inbox."""
        try:
            asyncio.run(self._serve(ready))
        except* ServerError as errors:
            raise errors.exceptions[0] from None
        except* httpx.HTTPError:
            raise ServerError("Prefect's server stopped answering, or refused a request.") from None

    async def _serve(self, ready: Callable[[], None]) -> None:
        async with get_client() as client:
            async with anyio.create_task_group() as group:
                group.start_soon(_stop_on_signal, group.cancel_scope)
                group.start_soon(self._stop_with_server)
                await self._resume(client)
                group.start_soon(self._work)
                group.start_soon(watch, self.workspace, partial(runs.announce, client, self.deployments))
                ready()
            stopped: State = Cancelled(message="The service was stopped.")
            await runs.end_unfinished(client, self.deployments.names, stopped)

    async def _resume(self, client: PrefectClient) -> None:
        """Settle what was left when the last service ended, and deploy."""
        died: State = Crashed(message="The process ended before the run did.")
        for run in await runs.end_unfinished(client, self.deployments.names, died):
            await anyio.to_thread.run_sync(notify_crash, self.plan_file, self.workspace, run.name)
        if self.session.local:  # it is new, so whatever began before it was a command that got killed
            await runs.end_unfinished(client, None, died, before=self.session.started)
        nightly = self.deployments.nightly["name"]
        await runs.cancel_overdue(client, self.deployments.on_arrival["name"])  # the watcher finds the files
        missed_a_night = await runs.cancel_overdue(client, nightly)
        await _deploy(client, self.deployments)
        if missed_a_night:
            await runs.start_now(client, nightly)

    async def _work(self) -> None:
        with temporary_settings({PREFECT_WORKER_QUERY_SECONDS: 1}):
            # One run at a time: a second would only wait for the workspace's lock.
            worker = ProcessWorker(self.deployments.pool, name="calwatch", limit=1, prefetch_seconds=1)
            try:
                await worker.start(printer=get_logger("calwatch").debug)
            except* RuntimeError:
                raise ServerError("The worker gave up, after trying Prefect's server many times.") from None

    async def _stop_with_server(self) -> None:
        while local := self.session.local:
            if not local.alive:
                raise ServerError(f"Prefect's server stopped. {local.log} may say why.")
            await anyio.sleep(1)


async def _stop_on_signal(scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
        scope.cancel()


async def _deploy(client: PrefectClient, deployments: Deployments) -> None:
    """By Prefect's own command, as on a team's server. Its `work-pool create` would call GitHub."""
    job_template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        await client.create_work_pool(
            WorkPoolCreate(name=deployments.pool, type=ProcessWorker.type, base_job_template=job_template)
        )
    async with anyio.TemporaryDirectory() as folder:
        Path(folder, "prefect.yaml").write_text(deployments.to_yaml(), encoding="utf-8")
        done = await anyio.run_process(
            [sys.executable, "-Pm", "prefect", "--no-prompt", "deploy", "--all"],
            cwd=folder,
            env=os.environ | get_current_settings().to_environment_variables(exclude_unset=True),
            stderr=subprocess.STDOUT,
            check=False,
        )
    if done.returncode:
        raise ServerError(f"`prefect deploy` failed:\n{done.stdout.decode(errors='replace')}")
