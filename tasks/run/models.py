"""Model versions with their patients' files: those that are stored, and those that a run will add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from calcore.inputs import Floats
from calcore.modelling import Equation
from tasks.workspace.layout import Workspace
from tasks.workspace.ledgers import under_present_names
from tasks.workspace.manifest import VersionRows
from tasks.workspace.rows import by_site, read_rows, rows_file
from tasks.workspace.state import State
from tasks.workspace.versions import Version, VersionFile, read_version, version_file

NO_ROWS = pd.DataFrame({"_id": pd.Series(dtype="str"), "_fitted": pd.Series(dtype=bool)})


@dataclass(frozen=True)
class StoredModel:
    id: str
    version: Version
    content: bytes
    equation: Equation
    rows: VersionRows
    files: dict[str, bytes]  # those that it adds to the workspace, if it is new


def _model(file: VersionFile, rows: VersionRows, files: dict[str, bytes]) -> StoredModel:
    equation = Equation.from_dict(file.version.equation)
    return StoredModel(file.id, file.version, file.content, equation, rows, files)


def new_model(version: Version, **rows: pd.DataFrame) -> StoredModel:
    """`rows` are those that it has `seen`, and its `reference`."""
    file, parts = version_file(version), {role: rows_file(it) for role, it in rows.items()}
    names = VersionRows(**{role: name for role, (name, _) in parts.items()})
    return _model(file, names, {file.name: file.content, **dict(parts.values())})


class ModelStore:
    """Reads each file once. They never change, so every step may share one store."""

    def __init__(
        self,
        workspace: Workspace,
        state: State,
        new: Sequence[StoredModel] = (),
        unwritten: Mapping[str, bytes] | None = None,
    ) -> None:
        files = {
            **(unwritten or {}),
            **{name: content for model in new for name, content in model.files.items()},
        }

        def model(version_id: str) -> StoredModel:
            if made := [it for it in new if it.id == version_id]:
                return made[0]
            file = read_version(workspace, version_id)
            return _model(file, state.version_rows.get(version_id, file.rows), {})

        self.model = cache(model)
        self.rows = cache(lambda name: read_rows(workspace, name, files.get(name)))
        self._by_site = cache(lambda name: by_site(under_present_names(self.rows(name), state)))
        self._state = state

    def site_rows(self, name: str | None, site: str) -> pd.DataFrame:
        """One site's part of a list of presentations, such as those that a version has seen."""
        return self._by_site(name).get(site, NO_ROWS) if name else NO_ROWS

    def scores(self, site: str, rows: pd.DataFrame) -> tuple[Floats, np.ndarray]:
        """Each row's risk today, and the version that gives it.

        A correction is for one of a vendor's versions. Rows of any other keep the vendor's own risk."""
        first, record = str(self._state.first_model), self._state.sites.get(site)
        version = record.in_use if record else first
        risk, in_use = self.model(version).equation.risk(rows), np.ones(len(rows), bool)
        if record and "_version" in rows:
            in_use = (rows["_version"] == record.feed.vendor_version).to_numpy()
            risk = np.where(in_use, risk, self.model(first).equation.risk(rows))
        return risk, np.array([first, version], object)[in_use.astype(int)]
