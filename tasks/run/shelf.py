"""The model versions that a run works with, and the files that it will add if it commits."""

from dataclasses import dataclass, field

import pandas as pd

from calcore.modelling import Equation
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import VersionRows
from tasks.workspace.rows import by_site, read_rows, rows_file
from tasks.workspace.versions import Version, VersionFile, read_version, version_file

NO_ROWS = pd.DataFrame({"_id": pd.Series(dtype="str"), "_fitted": pd.Series(dtype=bool)})


@dataclass(frozen=True)
class StoredModel:
    id: str
    version: Version
    equation: Equation
    rows: VersionRows


@dataclass
class ModelStore:
    workspace: Workspace
    known_rows: dict[str, VersionRows]  # by version
    new_rows: dict[str, VersionRows] = field(default_factory=dict)
    versions: dict[str, VersionFile] = field(default_factory=dict)
    new_files: dict[str, bytes] = field(default_factory=dict)
    _models: dict[str, StoredModel] = field(default_factory=dict)
    _rows: dict[str, pd.DataFrame] = field(default_factory=dict)
    _site_rows: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)

    def model(self, version_id: str) -> StoredModel:
        if version_id not in self._models:
            if version_id not in self.versions:
                self.versions[version_id] = read_version(self.workspace, version_id)
            file = self.versions[version_id]
            rows = self.known_rows.get(version_id, file.rows)
            self._models[version_id] = StoredModel(
                version_id, file.version, Equation.from_dict(file.version.equation), rows
            )
        return self._models[version_id]

    def add_version(self, version: Version, rows: VersionRows) -> StoredModel:
        file = version_file(version)
        self.known_rows, self.new_rows[file.id] = self.known_rows | {file.id: rows}, rows
        self.versions[file.id], self.new_files[file.name] = file, file.content
        return self.model(file.id)

    def rows(self, name: str) -> pd.DataFrame:
        if name not in self._rows:
            self._rows[name] = read_rows(self.workspace, name)
        return self._rows[name]

    def add_rows(self, rows: pd.DataFrame, *, remember: bool = True) -> str:
        name, content = rows_file(rows)
        self.new_files[name] = content
        if remember:
            self._rows[name] = rows
        return name

    def site_rows(self, name: str | None, site: str) -> pd.DataFrame:
        """One site's part of a list of presentations, such as those that a version has seen."""
        if name is None:
            return NO_ROWS
        if name not in self._site_rows:
            self._site_rows[name] = by_site(self.rows(name))
        return self._site_rows[name].get(site, NO_ROWS)
