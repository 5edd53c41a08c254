"""How steps are carried out: as Prefect tasks in a flow, or as plain calls."""

from collections.abc import Callable, Sequence
from typing import ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Steps(Protocol):
    def one(self, step: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result: ...
    def each(
        self, step: Callable[[Item], Result], items: Sequence[Item], names: Sequence[str]
    ) -> list[Result]: ...
    def say(self, message: str) -> None: ...


class PlainSteps:
    def one(self, step: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result:
        return step(*args, **kwargs)

    def each(
        self, step: Callable[[Item], Result], items: Sequence[Item], names: Sequence[str]
    ) -> list[Result]:
        return [step(item) for item in items]

    def say(self, message: str) -> None:
        pass
