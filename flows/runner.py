"""Run steps as Prefect tasks, and the sites' side by side: on threads, or on a local Dask cluster."""

import gc
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.logging import get_run_logger
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque
from threadpoolctl import threadpool_limits

from calcore.errors import CalwatchError, UsageError
from expectations.plan import Plan
from flows.server.settings import HOST
from flows.steps import Steps
from tasks.steps import TASKS


@dataclass(frozen=True)
class PrefectSteps(Steps):
    runner: TaskRunner[Any]

    def call[Result](
        self, step: Callable[..., Result], calls: Sequence[Sequence[Any]], side_by_side: bool = False
    ) -> list[Result | CalwatchError]:
        task: Any = next(it for it in TASKS if it.name == step.__name__)
        if task.name in ("read", "enter", "split", "gather"):
            gc.collect()  # finished tasks and validations hold rows in cycles, and these steps make more
        # Dask would turn the annotation into a plain tuple. A site's own arguments are quick to search.
        wrap = _opaque if not side_by_side or isinstance(self.runner, ThreadPoolTaskRunner) else lambda it: it
        named = [inspect.signature(task.fn).bind(*map(wrap, args)).arguments for args in calls]
        if not side_by_side:
            return [task(**it, return_state=True).result(raise_on_failure=False).value for it in named]
        with threadpool_limits(1):  # BLAS's own threads would only fight the sites'
            futures = [self.runner.submit(task, it) for it in named]
            return [future.result(raise_on_failure=False).value for future in futures]

    def say(self, message: str, level: int = logging.INFO) -> None:
        get_run_logger().log(level, "%s", message, extra={"progress": True})


def _opaque(argument: Any) -> Any:
    """Prefect then draws an edge from the task that made it, and does not search inside it for more."""
    return {name: opaque(it) for name, it in argument.items()} if type(argument) is dict else opaque(argument)


def task_runner(plan: Plan, workspace: Path) -> TaskRunner[Any]:
    """A deployment names a flow before its plan is read, so enter this runner inside the flow."""
    workers = plan.parallel.workers or os.cpu_count() or 1
    if plan.parallel.runner == "threads":
        return ThreadPoolTaskRunner(max_workers=workers)
    try:
        import dask.config
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise UsageError(
            "The plan sets parallel.runner to dask, which is not installed. "
            "Run `pip install 'calwatch[dask]'`, or set it to threads."
        ) from None
    logging.getLogger("distributed").setLevel(logging.WARNING)
    # Dask's status pages ask for no password, and show its logs.
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
    return DaskTaskRunner(
        cluster_kwargs={
            "n_workers": workers,
            "threads_per_worker": 1,
            "host": HOST,
            "dashboard_address": f"{HOST}:0",
            "scheduler_kwargs": {"dashboard": False},
            # Throwaway TLS keys: without them, any user of this machine could ask a worker for its rows.
            "security": True,
            "local_directory": str(workspace.resolve() / "private" / "dask"),
        }
    )
