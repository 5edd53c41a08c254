"""The Prefect tasks: one for each step of a run, named after it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger
from prefect.task_runners import TaskRunner
from threadpoolctl import threadpool_limits

from tasks.failures import guarded
from tasks.workspace.layout import Workspace

P = ParamSpec("P")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Sealed:
    """Holds a call or its result. Prefect searches dataclasses and collections, but not this."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _work(workspace: Sealed, call: Sealed, title: str) -> Sealed:
    return Sealed(guarded(workspace.content, call.content))


@functools.cache
def _task(name: str) -> Task[..., Sealed]:
    # No retries: each step is a pure function of local files, and would fail again.
    return Task(_work, name=name, task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)


@dataclass(frozen=True)
class PrefectSteps:
    """Runs each step as a task, and the sites' steps side by side."""

    workspace: Workspace
    runner: TaskRunner[Any]

    def one(self, step: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result:
        call = functools.partial(step, *args, **kwargs)
        result: Result = _task(step.__name__)(Sealed(self.workspace), Sealed(call), step.__name__).content
        return result

    def each(
        self, step: Callable[[Item], Result], items: Sequence[Item], names: Sequence[str]
    ) -> list[Result]:
        calls = (
            {
                "workspace": Sealed(self.workspace),
                "call": Sealed(functools.partial(step, item)),
                "title": f"{step.__name__} {name}",
            }
            for item, name in zip(items, names, strict=True)
        )
        with threadpool_limits(1):  # BLAS's own threads would only fight the sites'
            futures = [self.runner.submit(_task(step.__name__), call) for call in calls]
            return [future.result().content for future in futures]

    def say(self, message: str) -> None:
        get_run_logger().info("%s", message, extra={"progress": True})
