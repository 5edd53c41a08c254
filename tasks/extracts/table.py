"""The one reader: a file of any supported kind, as columns of cells with their line numbers."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused, Unavailable
from calcore.screening.series import Whole
from expectations.fields import header_key, plain, visible
from tasks.extracts import limits
from tasks.extracts.cells import Cells, Mask, mask
from tasks.extracts.codes import NOT_RECORDED
from tasks.extracts.formats.archives import opened, size_of
from tasks.extracts.formats.grid import HEADER_WITHIN, NUMERIC, Grid, Request
from tasks.extracts.formats.kinds import read_grid
from tasks.extracts.numerals import decimal_marks

NO_ROWS = "The file has a header and no rows. The export may have failed."
TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass(frozen=True)
class RawTable:
    """A file's data rows."""

    names: tuple[str, ...]
    """Every header in the file. In a file without a header these are a patient's values: never show them."""
    columns: tuple[tuple[str, Cells], ...]
    """The columns that were asked for."""
    lines: Whole
    """Each row's line in a text file, its row in a sheet, or else its number from 1."""
    ragged: Mask
    """The rows with too few or too many fields. Their cells are empty."""
    skipped: dict[str, int]
    """How many lines were not data rows, by kind."""
    separator: str | None
    aside: Mapping[str, RawTable] = field(default_factory=dict)
    """Further rows, which are no part of the study, by the reason."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Whole) -> RawTable:
        columns = tuple((name, cells.take(rows)) for name, cells in self.columns)
        return replace(self, columns=columns, lines=self.lines[rows], ragged=self.ragged[rows])

    def setting_aside(self, reason: str, rows: Mask) -> RawTable:
        if not rows.any():
            return self
        others = replace(self.take(np.flatnonzero(rows)), aside={})
        return replace(self.take(np.flatnonzero(~rows)), aside={**self.aside, reason: others})

    def find(self, name: str, beside: Collection[str] = ()) -> Cells | None:
        """The column of this name, or else of this name but for case and spacing.

        One header never serves two columns. So it is not taken if it is as like a name `beside` this one.
        """
        found: list[Cells] = []
        for spelling in (str, plain, header_key):
            if found or any(it != name and spelling(it) == spelling(name) for it in beside):
                break
            alike = self._by_key.get(header_key(name), [])
            found = [cells for header, cells in alike if spelling(header) == spelling(name)]
        written = (cells.text.take(cells.index) for cells in found)
        if len(found) > 1 and not all(map(next(written).equals, written)):
            raise DataRefused(f"The file has {len(found)} columns named {name}, which differ. Rename one.")
        return found[0] if found else None

    def absent(self, name: str) -> str:
        """The name of a column that is not there, with the header that comes nearest to it."""
        others = set(self.names) - {header for header, _ in self.columns}
        by_key = {header_key(header): header for header in sorted(others)}
        close = difflib.get_close_matches(header_key(name), by_key, n=1, cutoff=0.7)
        return f"{name} (is it {by_key[close[0]]}?)" if close else name

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that the file's numbers leave no doubt about."""
        return set().union(*(decimal_marks(cells) for _, cells in self.columns))

    @cached_property
    def _by_key(self) -> dict[str, list[tuple[str, Cells]]]:
        by_key: dict[str, list[tuple[str, Cells]]] = {}
        for header, cells in self.columns:
            by_key.setdefault(header_key(header), []).append((header, cells))
        return by_key


def read_table(
    path: Path | str,
    columns: Collection[str] | None = None,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    may_be_empty: bool = False,
) -> RawTable:
    """Read those of `columns` that a file or a folder of parts has, or all of its columns."""
    table = table_of(_read_grid(Path(path), Request(columns, sheet, encoding)))
    if not len(table) and not may_be_empty:
        raise DataRefused(NO_ROWS)
    return table


def table_of(grid: Grid) -> RawTable:
    pa.default_memory_pool().release_unused()  # or NumPy's work would come on top of the parser's
    ragged = np.zeros(len(grid.lines), bool)
    ragged[np.searchsorted(grid.lines, grid.ragged)] = True
    not_data = _not_data(grid, ragged) if grid.columns else {}
    skipped = {"lines above the header": grid.above} | {kind: len(rows) for kind, rows in not_data.items()}
    names = tuple(" ".join(visible(name).split()) for name in grid.names)
    read = tuple((names[at], it) for at, it in grid.columns.items())
    table = RawTable(
        names, read, grid.lines, ragged, {kind: n for kind, n in skipped.items() if n}, grid.separator
    )
    if any(map(len, not_data.values())):
        table = table.take(np.delete(np.arange(len(table)), np.concatenate(list(not_data.values()))))
    if len(table) and table.ragged.all() and read:
        raise DataRefused(
            f"No row has as many fields as the header, which has {len(grid.names)}. If the first column "
            "holds row names, give it a header. If numbers have decimal commas, separate by semicolons."
        )
    return table


def cannot_open(error: OSError) -> DataRefused:
    """Any cause but these may pass, as when a share drops out for a moment."""
    lasting = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
    return (DataRefused if lasting else Unavailable)(f"The file cannot be opened: {error.strerror}.")


def _read_grid(path: Path, request: Request) -> Grid:
    try:
        with opened(path) as file:
            return read_grid(file, replace(request, most_unpacked=limits.most_unpacked(size_of(path))))
    except DataRefused, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise cannot_open(error) from None
        # A damaged file can make a library raise anything, and must not stop other sites' files.
        # The libraries' own messages quote cells.
        raise DataRefused("The file is damaged or cut short. Export or copy it again.") from None


def _not_data(grid: Grid, ragged: Mask) -> dict[str, Whole]:
    """The rows that are empty, that repeat the header, or that hold totals or units."""
    empty = _rows_of(grid, [""] * len(grid.names))
    empty = empty[~ragged[empty]]
    headers = _rows_of(grid, grid.names)
    units = np.setdiff1d(_units(grid), headers)
    filled = np.delete(np.arange(len(ragged)), empty)
    last = filled[-1:] if len(filled) > 1 else filled[:0]
    words = {
        plain(text).rstrip(":")
        for cells in grid.columns.values()
        for text in cells.take(last).text.to_pylist()
    }
    totals = last if "" in words and words & TOTALS else last[:0]
    return {
        "empty rows": empty,
        "repeated headers": headers,
        "rows of totals": totals,
        "rows of units": units,
    }


def _units(grid: Grid) -> Whole:
    """The first row, if it has no number where the next has several, and nothing that comes again."""
    tops = [cells.take(slice(HEADER_WITHIN)) for cells in grid.columns.values()]
    columns = [top.text.take(top.index).to_pylist() for top in tops]
    first = [(column[0], column[1:]) for column in columns if len(column) > 10]
    first = [(cell, rest) for cell, rest in first if plain(cell) not in NOT_RECORDED]
    over_numbers = sum(bool(NUMERIC.fullmatch(rest[0])) for _, rest in first)
    unlike = all(not re.search(r"^[-+<>.]?\d", cell) and cell not in rest for cell, rest in first)
    return np.arange(int(over_numbers > 1 and unlike))


def _rows_of(grid: Grid, texts: list[str]) -> Whole:
    """The rows whose cells are these texts."""
    # The column with the fewest values is quick to search, and leaves hardly a row to look at in the others.
    rows = None
    for at, cells in sorted(grid.columns.items(), key=lambda item: len(item[1].values)):
        part = cells if rows is None else cells.take(rows)
        same = np.flatnonzero(mask(pc.equal(part.text, texts[at].strip()))[part.index])
        rows = same if rows is None else rows[same]
        if not len(rows):
            break
    return np.empty(0, int) if rows is None else rows
