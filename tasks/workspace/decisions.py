"""What a person can decide. Each kind is a type, and `state.apply` gives it its effect."""

from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from tasks.workspace.stored import Stored


class Signed(Stored):
    by: str
    reason: str
    sites: list[str]


class Release(Signed):
    kind: Literal["release"] = "release"
    versions: dict[str, str]  # by site: the proposal that goes into use
    overridden: list[str] = []  # the sites where it had not passed its checks
    awaited: list[str] = []  # the sites where this is one approval, and more people must give theirs


class Reject(Signed):
    kind: Literal["reject"] = "reject"
    versions: dict[str, str]  # by site: the proposal that is turned down


class Rollback(Signed):
    kind: Literal["rollback"] = "rollback"
    versions: dict[str, str]  # by site: the version that returns to use


class Accept(Signed):
    kind: Literal["accept"] = "accept"
    refused_run: str  # whose extract is let through the gate


class Withdraw(Signed):
    kind: Literal["withdraw"] = "withdraw"
    run: str
    extracts: dict[str, str]  # each one's name, by its `identity`
    only: list[str] = []  # the sites whose rows go, as the files name them. Without any, all go
    pulled_since: dict[str, date] = {}  # by feed: the next pull must fetch this stretch again
    undoes: list[str] = []  # the records of the withdrawals that it reverses, if that is what it does


class Exclude(Signed):
    kind: Literal["exclude"] = "exclude"
    first: date
    last: date
    undoes: list[str] = []


class Rename(Signed):
    kind: Literal["rename"] = "rename"
    old: str
    new: str
    how: Literal["rename", "merge", "part"]  # the last reverses a merger
    keeps_old: bool = False  # only the old site had a correction, so the merged one goes on with its record


class SetState(Signed):
    kind: Literal["suspend", "resume", "close"]


class Acknowledge(Signed):
    kind: Literal["acknowledge"] = "acknowledge"
    until: date | None  # None takes an acknowledgement back


class Adopt(Signed):
    kind: Literal["adopt"] = "adopt"
    plan: str  # its SHA-256
    changes: list[str]
    new_model: bool  # it starts a new generation
    awaited: bool = False  # this is one approval, and more people must give theirs


class Erase(Signed):
    """Who is erased is on no record."""

    kind: Literal["erase"] = "erase"


class Prune(Signed):
    kind: Literal["prune"] = "prune"
    days: int


OnVersions = Release | Reject | Rollback
OnData = Withdraw | Exclude | Rename
PersonsDecision = Annotated[
    OnVersions | OnData | Accept | SetState | Acknowledge | Adopt | Erase | Prune, Field(discriminator="kind")
]
