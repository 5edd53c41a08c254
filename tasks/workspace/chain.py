"""The chain of records in `runs/`: reading it, and the one commit point."""

import getpass
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, pairwise
from pathlib import Path

from pydantic import ValidationError

from calcore.errors import UsageError, WorkspaceError
from tasks.workspace import format_1
from tasks.workspace.files import digest, file_digest, move_into_place, sync
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Kind, Manifest

MANIFEST, SEAL = "manifest.json", "manifest.sha256"
RUN_ID = re.compile(r"\d{6,}-\d{8}T\d{6}Z")
RESTORE = "Run `calwatch verify`, and restore what it names from a backup."


def number_of(run_id: str) -> int:
    return int(run_id.partition("-")[0])


def run_ids(workspace: Workspace) -> list[str]:
    """Every record's id, oldest first."""
    names = (path.name for path in workspace.runs.glob("*"))
    return sorted(filter(RUN_ID.fullmatch, names), key=number_of)


def numbered_twice(known: list[str]) -> str | None:
    twins = next((pair for pair in pairwise(known) if number_of(pair[0]) == number_of(pair[1])), None)
    return twins and f"Runs {' and '.join(twins)} have one number, as when a backup is copied over another."


def login() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return f"user {os.getuid()}"


def find_run(workspace: Workspace, wanted: str) -> str:
    """A run's id, from the id itself, its number, or `last`."""
    known = run_ids(workspace)
    for run_id in reversed(known):
        if wanted in (run_id, "last") or (wanted.isdecimal() and int(wanted) == number_of(run_id)):
            return run_id
    raise UsageError(f"There is no run {wanted} among the {len(known)} here. `calwatch history` lists them.")


def read_manifest(workspace: Workspace, run_id: str) -> Manifest:
    """Read a record, and refuse one that no longer matches its seal."""
    folder = workspace.runs / run_id
    try:
        content, seal = (folder / MANIFEST).read_bytes(), (folder / SEAL).read_bytes()
    except FileNotFoundError:
        raise WorkspaceError(f"Run {run_id} has lost its manifest or its seal. {RESTORE}") from None
    if seal != _seal(digest(content)):
        raise WorkspaceError(f"The manifest of run {run_id} was changed after it was sealed. {RESTORE}")
    with suppress(ValidationError):
        return Manifest.model_validate_json(content)
    with suppress(ValueError, KeyError, TypeError):
        return format_1.migrated(json.loads(content), workspace.runs)
    raise WorkspaceError(
        f"The manifest of run {run_id} is in none of the formats up to {FORMAT}, which this version reads. "
        "Upgrade calwatch."
    )


def manifests(workspace: Workspace, *, newest_first: bool = False) -> Iterator[Manifest]:
    known = run_ids(workspace)
    return (read_manifest(workspace, run_id) for run_id in (reversed(known) if newest_first else known))


def head_fault(workspace: Workspace) -> str | None:
    """What is wrong with the chain's end, if anything. A crash may leave the head behind, never ahead."""
    head = workspace.head.read_text(errors="replace").strip() if workspace.head.exists() else None
    if not head:
        return (
            f"{workspace.head.name} was removed or emptied."
            if len(run_ids(workspace)) > (head == "")
            else None
        )
    run_id, _, sha256 = head.partition(" ")
    path = workspace.runs / run_id / MANIFEST
    if not path.exists():
        return f"Run {run_id} was recorded, and is missing."
    return None if file_digest(path) == sha256 else f"The manifest of run {run_id} is not the one recorded."


def next_record(workspace: Workspace, kind: Kind, trigger: str) -> Manifest:
    """Begin the record that follows the newest. Hold the lock until `commit`."""
    known = run_ids(workspace)
    if fault := head_fault(workspace):
        raise WorkspaceError(f"{fault} Nothing can be added to a broken record. {RESTORE}")
    previous = file_digest(workspace.runs / known[-1] / MANIFEST) if known else None
    _write_head(workspace, f"{known[-1]} {previous}\n" if known else "")
    finish_deleting(workspace)
    return blank_record(number_of(known[-1]) + 1 if known else 1, kind, trigger, previous)


def finish_deleting(workspace: Workspace) -> None:
    """A record takes effect before its files are deleted, so a crash can leave the newest one's behind."""
    for record in islice(manifests(workspace, newest_first=True), 1):
        for it in record.tombstones:
            (workspace.root / it.name).unlink(missing_ok=True)
        if record.erased:
            workspace.prune_cache(record.ledger_caches.values())


def blank_record(number: int, kind: Kind, trigger: str, previous: str | None) -> Manifest:
    now = datetime.now(UTC).replace(microsecond=0)
    return Manifest(
        run_id=f"{number:06}-{now:%Y%m%dT%H%M%SZ}",
        kind=kind,
        at=now,
        today=now.astimezone().date(),
        user=login(),
        trigger=trigger,
        previous=previous,
    )


def commit(
    workspace: Workspace,
    manifest: Manifest,
    files: Mapping[str, bytes],
    write_outputs: Callable[[Path, Manifest], Manifest],
) -> Manifest:
    """Store immutable files, stage the record's folder, and give both effect by one rename."""
    for name, content in files.items():
        workspace.write(name, content)
    manifest = manifest.but(files=manifest.files | {name: digest(content) for name, content in files.items()})
    folder = Path(tempfile.mkdtemp(dir=workspace.staging))
    folder.chmod(0o755)
    manifest = write_outputs(folder, manifest)
    outputs = {path.name: file_digest(path) for path in sorted(folder.iterdir())}
    manifest = manifest.but(outputs=outputs)
    content = json.dumps(manifest.model_dump(mode="json"), indent=1, ensure_ascii=False).encode()
    (folder / MANIFEST).write_bytes(content)
    (folder / SEAL).write_bytes(_seal(digest(content)))
    for path in folder.iterdir():
        sync(path)
    move_into_place(folder, workspace.runs / manifest.run_id)
    with suppress(OSError):  # the record stands, and the next one brings the head up to date
        _write_head(workspace, f"{manifest.run_id} {digest(content)}\n")
    return manifest


def _seal(sha256: str) -> bytes:
    return f"{sha256}  {MANIFEST}\n".encode()  # as `sha256sum --check` reads it


def _write_head(workspace: Workspace, text: str) -> None:
    workspace.write(workspace.head.name, text.encode())
