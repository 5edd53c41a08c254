"""What a person can decide. Each kind is a type, and `state.apply` gives it its effect."""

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


class Reject(Signed):
    kind: Literal["reject"] = "reject"
    versions: dict[str, str]  # by site: the proposal that is turned down


class Rollback(Signed):
    kind: Literal["rollback"] = "rollback"
    versions: dict[str, str]  # by site: the version that returns to use


class Accept(Signed):
    kind: Literal["accept"] = "accept"
    refused_run: str  # whose extract is let through the gate


OnVersions = Release | Reject | Rollback
PersonsDecision = Annotated[OnVersions | Accept, Field(discriminator="kind")]
