"""Model versions in `models/`: readable JSON, named by its content."""

import json
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from calcore.errors import WorkspaceError
from tasks.workspace import format_1
from tasks.workspace.chain import RESTORE
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import VersionRows
from tasks.workspace.stored import Stored

FORMAT = 2
KINDS = {
    "fitted": "fitted here",
    "published": "published coefficients",
    "risk_column": "scored elsewhere",
    "intercept": "new intercept",
    "intercept_and_slope": "new intercept and slope",
    "refit": "all coefficients refitted",
}


class Version(Stored):
    format: int = FORMAT
    number: int = 1  # no two of a workspace's versions have the same
    kind: str
    site: str | None = None  # the first version serves every site
    parent: str | None = None  # the version in use when it was made
    run_id: str
    n: int = 0  # of the rows that fitted it
    events: int = 0
    since: date | None = None  # the first date of those rows, for an update
    provisional_base: list[float] | None = (
        None  # the coefficients that a provisional update starts again from
    )
    network_events: int | None = None  # those that it rests on, if it is borrowed from the network
    vendor_version: str | None = None  # the only one that it corrects, where the plan has a version column
    equation: dict[str, Any]
    challengers: dict[str, dict[str, Any]] = {}

    @property
    def description(self) -> str:
        return (
            KINDS[self.kind]
            + ", provisional" * bool(self.provisional_base)
            + ", with the network" * bool(self.network_events)
        )


@dataclass(frozen=True)
class VersionFile:
    id: str
    version: Version
    content: bytes
    rows: VersionRows = field(default_factory=VersionRows)  # only a file of format 1 names them itself

    @property
    def name(self) -> str:
        return f"models/{self.id}.json"


def version_file(version: Version) -> VersionFile:
    content = json.dumps(version.model_dump(mode="json"), indent=1, ensure_ascii=False).encode()
    return VersionFile(f"v{version.number}-{digest(content)[:10]}", version, content)


def read_version(workspace: Workspace, version_id: str) -> VersionFile:
    path = workspace.root / "models" / f"{version_id}.json"
    content = path.read_bytes() if path.exists() else b""
    if not version_id.endswith(f"-{digest(content)[:10]}"):
        raise WorkspaceError(f"models/{path.name} is missing or was changed. {RESTORE}")
    fields, rows = format_1.migrated_version(json.loads(content))
    return VersionFile(version_id, Version.model_validate(fields), content, rows)


def version_number(version_id: str) -> int:
    return int(version_id.partition("-")[0].removeprefix("v"))


def is_called(version_id: str, name: str) -> bool:
    """A version is named by its id, or by its number, as `v3` or `3`."""
    return name == version_id or name.lower().removeprefix("v") == str(version_number(version_id))
