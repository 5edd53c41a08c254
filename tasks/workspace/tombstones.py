"""Files that a record has deleted, and what stands in their place."""

from functools import cached_property
from pathlib import Path

from tasks.workspace.chain import manifests
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Extract, Tombstone


class Tombstones:
    """The records are read only once a file is found to be missing."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @cached_property
    def by_name(self) -> dict[str, tuple[str, Tombstone]]:
        """Each with the record that holds it."""
        return {
            it.name: (record.run_id, it) for record in manifests(self.workspace) for it in record.tombstones
        }

    def in_place_of(self, name: str) -> str | None:
        """The file itself, or its copy without the erased. None if it was deleted and has no such copy."""
        found: str | None = name
        while found and not (self.workspace.root / found).exists() and found in self.by_name:
            found = self.by_name[found][1].successor
        return found

    def kept(self, extract: Extract) -> Path | None:
        name = self.in_place_of(extract.kept_as)
        return self.workspace.root / name if name else None
