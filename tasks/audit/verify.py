"""Check every record against its seal, the record before it, and the files that it names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from calcore.errors import WorkspaceError
from tasks.workspace.chain import (
    MANIFEST,
    RESTORE,
    RUN_ID,
    SEAL,
    head_fault,
    number_of,
    numbered_twice,
    read_manifest,
    run_ids,
)
from tasks.workspace.files import file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest


@dataclass(frozen=True)
class Verification:
    records: int
    files: int
    head: str | None  # the newest manifest's SHA-256, which vouches for all before it
    faults: list[str]
    unused_models: list[str]  # left by a run that never committed; they have no effect
    tombstones: list[dict[str, str]]  # the files that records have deleted: `name`, `why` and `run_id`
    undeleted: list[str]  # of those, the ones that an interrupted command has left, and the next deletes


def verify(workspace: Workspace, *, private: bool = True, expect: str | None = None) -> Verification:
    """Find any changed, missing or reordered record. `expect` is a head noted at an earlier audit."""
    known = run_ids(workspace)
    found = cache(lambda path: file_digest(path) if path.is_file() else None)
    faults = [f"runs/{path.name} is not a record." for path in workspace.runs.iterdir() if _stray(path)]
    heads: list[str | None] = [None]
    models: set[str] = set()
    named: dict[str, str] = {}
    deleted: dict[str, dict[str, str]] = {}
    for before, run_id in zip([None, *known], known, strict=False):
        expected = number_of(before) + 1 if before else 1
        if number_of(run_id) > expected:
            faults.append(f"Run number {expected} is missing: {run_id} comes next.")
        try:
            manifest = read_manifest(workspace, run_id)
        except WorkspaceError as error:
            faults.append(str(error).removesuffix(RESTORE).strip())
        else:
            if manifest.run_id != run_id:
                faults.append(f"runs/{run_id} holds the record of run {manifest.run_id}.")
            if manifest.previous != heads[-1]:
                faults.append(f"Run {run_id} does not follow the record that stands before it.")
            models |= set(manifest.models)
            for name, sha256 in _named_files(manifest, run_id, private):
                if named.setdefault(name, sha256) != sha256:
                    faults.append(f"{name} was changed.")
                deleted.pop(name, None)  # it was sent again
            deleted |= {
                it.name: {"name": it.name, "why": it.why, "run_id": run_id} for it in manifest.tombstones
            }
            added = {path.name for path in (workspace.runs / run_id).iterdir()} - {
                *manifest.outputs,
                MANIFEST,
                SEAL,
            }
            faults += [
                f"runs/{run_id}/{name} was added." for name in sorted(added) if not name.startswith(".")
            ]
        heads.append(found(workspace.runs / run_id / MANIFEST))
    for name in (it for it in named if it not in deleted):
        if (actual := found(workspace.root / name)) != named[name]:
            faults.append(f"{name} {'was changed' if actual else 'is missing'}.")
    left = [it for name, it in deleted.items() if (workspace.root / name).exists()]
    undeleted = [it["name"] for it in left if it["run_id"] == known[-1]]
    faults += [
        f"{it['name']} was erased in {it['run_id']}, and is here again. Delete it."
        for it in left
        if it["why"] == "erased" and it["name"] not in undeleted
    ]
    faults += filter(None, (numbered_twice(known), head_fault(workspace)))
    if expect and expect.lower() not in heads:
        faults.append("No record has the expected head: the record was rewritten or cut short since then.")
    unused = sorted({path.stem for path in workspace.root.glob("models/*.json")} - models)
    return Verification(
        len(known),
        found.cache_info().currsize,
        heads[-1],
        list(dict.fromkeys(faults)),
        unused,
        [*deleted.values()],
        undeleted,
    )


def _stray(path: Path) -> bool:
    return not path.name.startswith(".") and not RUN_ID.fullmatch(path.name)


def _named_files(manifest: Manifest, run_id: str, private: bool) -> Iterator[tuple[str, str]]:
    for name, sha256 in manifest.outputs.items():
        yield f"runs/{run_id}/{name}", sha256
    for version_id, sha256 in manifest.models.items():
        yield f"models/{version_id}.json", sha256
    for name, sha256 in manifest.files.items():
        if private or not name.startswith("private/"):
            yield name, sha256
