"""How steps are carried out, and how far an error in one reaches."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from calcore.errors import CalwatchError, WorkspaceError
from tasks.failures import attempt, or_raise


class Steps:
    """Runs each step as a plain call. A flow has `PrefectSteps`, which runs its task instead."""

    def call[Result](
        self, step: Callable[..., Result], calls: Sequence[Sequence[Any]], side_by_side: bool = False
    ) -> list[Result | CalwatchError]:
        """Every step's first argument knows its workspace, where the details of an error go."""
        return [attempt(args[0].workspace, partial(step, *args)) for args in calls]

    def say(self, message: str, level: int = logging.INFO) -> None:
        logging.getLogger("calwatch").log(level, "%s", message)

    def one[**P, Result](self, step: Callable[P, Result], *args: P.args, **_: P.kwargs) -> Result:
        return or_raise(self.call(step, [args])[0])

    def each[Result](
        self, step: Callable[..., Result], *arguments: Mapping[str, Any], side_by_side: bool = True
    ) -> dict[str, Result | CalwatchError]:
        """A step for each site. One that has met an error, here or before, keeps it and goes no further."""
        calls = {site: [it[site] for it in arguments] for site in arguments[0]}
        errors = {site: it for site, args in calls.items() for it in args if isinstance(it, CalwatchError)}
        due = [site for site in calls if site not in errors]
        results = dict(zip(due, self.call(step, [calls[site] for site in due], side_by_side), strict=True))
        return {site: local(errors[site] if site in errors else results[site]) for site in calls}


def local[Result](result: Result) -> Result:
    """An error belongs to the file or site that was in hand, unless the workspace itself is at fault."""
    if isinstance(result, WorkspaceError):
        raise result
    return result
