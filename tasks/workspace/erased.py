"""Know an erased patient again without holding their id, and take them out of a file."""

import io
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calcore.errors import DataRefused
from expectations.fields import header_key, plain
from expectations.plan import Plan
from tasks.extracts import limits
from tasks.extracts.cells import Cells, Mask
from tasks.extracts.formats.archives import from_gzip
from tasks.extracts.formats.kinds import GZIP
from tasks.extracts.reading import headers_of
from tasks.extracts.table import RawTable, read_table
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Holds
from tasks.workspace.rows import read_rows
from tasks.workspace.state import State

ERASED = "erased"
Role = Literal["id", "patient"]
DISTINCTIVE = 5  # a shorter id could be any number, so it is looked for only in the columns of ids
KEYS = ["_site", "role", "salt", "key"]
# Text that no cell of the table holds: a title, a ragged row, another sheet.
WORD = re.compile(rb"[^\s,;|\"'<>]+")


@dataclass(frozen=True)
class Subject:
    """Who is to be erased. `role` says what the id is of, where it could be either."""

    site: str
    id: str = field(repr=False)
    role: Role | None = None


def loosely(ids: pa.Array) -> pa.Array:
    """An id however a spreadsheet has treated it: in any case, without leading zeros or a final .0."""
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"^0+(.)|\.0$", r"\1")


def _keyed(ids: Iterable[str | None], salt: str) -> list[str]:
    return [blake2b(it.encode(), key=salt.encode(), digest_size=16).hexdigest() if it else "" for it in ids]


def redacted_name(sha256: str, content: bytes) -> str:
    return f"private/extracts/{sha256}/{digest(content)}.parquet" if content else ""


@dataclass(frozen=True)
class Erased:
    """Keyed hashes of ids. The key stays in private/, so the hashes in a manifest cannot be guessed at."""

    keys: pd.DataFrame
    state: State

    @classmethod
    def of(cls, workspace: Workspace, state: State) -> Erased:
        parts = [read_rows(workspace, name) for name in state.erased]
        return cls(pd.concat(parts) if parts else pd.DataFrame(columns=KEYS), state)

    def only(self, sites: Collection[str], ids: dict[Role, list[str]]) -> Erased:
        """Others, at these sites, under the same key."""
        salt = next(iter(self.keys["salt"]), token_hex(16))
        hashed = {
            role: _keyed(loosely(pa.array(it, pa.string())).to_pylist(), salt) for role, it in ids.items()
        }
        lines = [
            (site, role, salt, key)
            for site in sites
            for role, keys in hashed.items()
            for key in sorted(set(keys))
        ]
        return Erased(pd.DataFrame(lines, columns=KEYS, dtype="str"), self.state)

    def _hashes(self, ids: pa.Array) -> pd.Series[str]:
        return pd.Series(_keyed(loosely(ids).to_pylist(), self.keys["salt"].iloc[0]), dtype="str")

    def rows(self, ids: pa.Array, role: Role, sites: pa.Array | Sequence[str | None]) -> Mask:
        """Which rows are theirs. `sites` has each row's, or else all that the rows were sent for.

        Sites may number their rows alike. So a row is spared if it is known to be another site's.
        """
        keys, found = self.keys[self.keys["role"] == role], np.zeros(len(ids), bool)
        if keys.empty:
            return found
        hashes, known = self._hashes(ids), {plain(it): it for it in (*self.state.sites, *self.state.renamed)}
        for at in np.flatnonzero(hashes.isin(keys["key"])):
            theirs = set(map(self.state.name_now, keys["_site"][keys["key"] == hashes[at]]))
            named = (
                known.get(plain(it or ""))
                for it in ([sites[at].as_py()] if isinstance(sites, pa.Array) else sites)
            )
            found[at] = any(it is None or self.state.name_now(it) in theirs for it in named)
        return found

    def among(self, table: RawTable, plan: Plan, *given: str | None) -> Mask:
        """The same for a file's rows. `given` is the site of those that name none."""
        found = np.zeros(len(table), bool)
        if self.keys.empty:
            return found
        roles: dict[Role, str | None] = {"id": plan.extract.id, "patient": plan.extract.patient}
        sites = next(_columns(table, plan, plan.extract.site), None)
        for role, name in roles.items():
            for cells in _columns(table, plan, name):
                found |= self.rows(_text(cells), role, given if sites is None else _text(sites))
        return found

    def mentioned_in(self, content: bytes) -> bool:
        """Whether an id stands anywhere in a file, once that is unpacked. It may be another site's."""
        words = {word for part in _unpacked(content) for word in WORD.findall(part.replace(b"\0", b""))}
        texts = pa.array([it.decode(errors="replace") for it in words], pa.string())
        return bool(self._hashes(texts).isin(self.keys["key"]).any())

    def copy_without(self, path: Path, plan: Plan, given: Sequence[str | None], holds: Holds) -> bytes | None:
        """A file's table without them, as Parquet: None if it needs no change, empty if it is no table."""
        if self.keys.empty:
            return None
        how = {"sheet": plan.extract.sheet if holds == "rows" else None, "encoding": plan.extract.encoding}
        naming = []
        with suppress(DataRefused):
            names = read_table(path, headers_of(plan), **how, may_be_empty=True).names
            table = read_table(path, {*names, *headers_of(plan)}, **how, may_be_empty=True)
            naming = [
                it for name in (plan.extract.id, plan.extract.patient) for it in _columns(table, plan, name)
            ]
        if not naming:  # what it has for a header may be a patient's row
            return b"" if self.mentioned_in(path.read_bytes()) else None
        theirs = self.among(table, plan, *given)
        read = set(map(header_key, headers_of(plan)))
        others = {
            at: self._named(it) for at, (name, it) in enumerate(table.columns) if header_key(name) not in read
        }
        if not (theirs.any() or any(it.any() for it in others.values())):
            unread = (
                table.ragged.any() or table.skipped.get("lines above the header") or zipfile.is_zipfile(path)
            )
            if not (unread and self.mentioned_in(path.read_bytes())):
                return None
        return _as_parquet(table, theirs, others)

    def _named(self, cells: Cells) -> Mask:
        """The rows in which an unread column gives such an id, as that of an earlier visit."""
        if pa.types.is_floating(cells.values.type) or pa.types.is_temporal(cells.values.type):
            return np.zeros(len(cells.index), bool)
        long = np.flatnonzero(pc.match_substring_regex(cells.text, rf"^[^.]{{{DISTINCTIVE},}}$"))
        found = np.zeros(len(cells.text), bool)
        found[long] = self._hashes(cells.text.take(long)).isin(self.keys["key"])
        return np.asarray(found[cells.index])


def _columns(table: RawTable, plan: Plan, name: str | None) -> Iterator[Cells]:
    headers: Collection[str] = {header_key(it) for it in headers_of(plan, [name])} if name else ()
    return (cells for header, cells in table.columns if header_key(header) in headers)


def _text(cells: Cells) -> pa.Array:
    return cells.text.take(cells.index)


def _as_parquet(table: RawTable, dropped: Mask, blanked: dict[int, Mask]) -> bytes:
    """Empty rows keep each of the others on its line, by which a plan with no id knows it."""
    rows = np.full(int(table.lines.max(initial=0)), -1)
    rows[table.lines[~dropped] - 1] = np.flatnonzero(~dropped)
    columns = []
    for at, (_, cells) in enumerate(table.columns):
        empty = (rows < 0) | blanked.get(at, dropped)[rows]
        columns.append(cells.values.take(pa.array(cells.index[rows], mask=empty)))
    sink = io.BytesIO()
    pq.write_table(pa.table(columns, [name for name, _ in table.columns]), sink, compression="zstd")
    return sink.getvalue()


def _unpacked(content: bytes) -> Iterator[bytes]:
    yield content
    file, most = io.BytesIO(content), limits.most_unpacked(len(content))
    with suppress(Exception):  # a damaged or huge archive may raise anything, and no one can read it either
        if content.startswith(GZIP):
            yield from_gzip(file, most).read()
        else:
            with zipfile.ZipFile(file) as archive:
                limits.check_limit(sum(it.file_size for it in archive.infolist()), most, "bytes")
                yield from map(archive.read, archive.namelist())
