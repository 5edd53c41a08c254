"""Where the sites' tasks run: on threads, or on a local Dask cluster."""

import logging
import os
from pathlib import Path
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from calcore.errors import UsageError
from expectations.plan import Plan
from flows.serving.settings import HOST


def task_runner(plan: Plan, workspace: Path) -> TaskRunner[Any]:
    """The runner that `plan.parallel` asks for.

    A deployment names a flow before its plan is read, so enter the runner inside the flow:

        with task_runner(plan, workspace) as runner:
            results = runner.map(task, {"site": sites, "plan": unmapped(plan)}).result()
    """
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
