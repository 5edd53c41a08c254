"""The one reader: a file of any supported kind, as columns of cells with their line numbers."""

import difflib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused, Unavailable
from calcore.screening.series import Whole
from expectations.fields import header_key, plain
from tasks.extracts import limits
from tasks.extracts.cells import Cells, Mask, mask
from tasks.extracts.codes import NOT_RECORDED
from tasks.extracts.formats.delimited import read_delimited, read_gzip
from tasks.extracts.formats.grid import HEADER_WITHIN, NUMERIC, Grid, Request
from tasks.extracts.formats.typed import read_parquet, read_statistical
from tasks.extracts.formats.workbook import read_workbook
from tasks.extracts.numerals import decimal_marks

# A file is known by its first bytes, because its name is often wrong: many an .xls is tab-separated text.
READERS: dict[bytes, Callable[[Path, Request], Grid]] = {
    b"PAR1": read_parquet,
    b"\x1f\x8b": read_gzip,
    b"PK\x03\x04": read_workbook,
    b"\xd0\xcf\x11\xe0": read_workbook,
    bytes(12) + b"\xc2\xea\x81\x60": read_statistical("sas7bdat"),
    b"HEADER RECORD*******LIB": read_statistical("xport"),
    b"<stata_dta>": read_statistical("dta"),
    **{
        bytes([version, order, 1]): read_statistical("dta") for version in range(104, 116) for order in (1, 2)
    },
    b"$FL2": read_statistical("sav"),
    b"$FL3": read_statistical("sav"),
}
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

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> Cells | None:
        """The column of this name, or else of this name but for case and spacing."""
        found = [cells for header, cells in self.columns if header == name]
        found = found or self._by_key.get(header_key(name), [])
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
    def _by_key(self) -> dict[str, list[Cells]]:
        by_key: dict[str, list[Cells]] = {}
        for header, cells in self.columns:
            by_key.setdefault(header_key(header), []).append(cells)
        return by_key


def read_table(
    path: Path | str,
    columns: Collection[str] | None = None,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> RawTable:
    """Read those of `columns` that the file has, or all of its columns. A file with no rows is refused."""
    grid = _read_grid(Path(path), Request(columns, sheet, encoding))
    pa.default_memory_pool().release_unused()  # or NumPy's work would come on top of the parser's
    ragged = np.zeros(len(grid.lines), bool)
    ragged[np.searchsorted(grid.lines, grid.ragged)] = True
    not_data = _not_data(grid, ragged) if grid.columns else {}
    skipped = {"lines above the header": grid.above} | {kind: len(rows) for kind, rows in not_data.items()}
    cells, lines = grid.columns, grid.lines
    if any(map(len, not_data.values())):
        rows = np.delete(np.arange(len(lines)), np.concatenate(list(not_data.values())))
        cells, lines, ragged = {at: it.take(rows) for at, it in cells.items()}, lines[rows], ragged[rows]
    if not len(lines):
        raise DataRefused("The file has a header and no rows. The export may have failed.")
    if ragged.all() and cells:
        raise DataRefused(
            f"No row has as many fields as the header, which has {len(grid.names)}. If the first column "
            "holds row names, give it a header. If numbers have decimal commas, separate by semicolons."
        )
    names = tuple(" ".join(name.split()) for name in grid.names)
    read = tuple((names[at], it) for at, it in cells.items())
    return RawTable(names, read, lines, ragged, {kind: n for kind, n in skipped.items() if n}, grid.separator)


def cannot_open(error: OSError) -> DataRefused:
    """Any cause but these may pass, as when a share drops out for a moment."""
    lasting = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
    return (DataRefused if lasting else Unavailable)(f"The file cannot be opened: {error.strerror}.")


def _read_grid(path: Path, request: Request) -> Grid:
    try:
        limits.check_limit(path.stat().st_size, limits.MOST_BYTES, "bytes")
        with path.open("rb") as file:
            start = file.read(32)
        reader = next((reader for mark, reader in READERS.items() if start.startswith(mark)), read_delimited)
        return reader(path, request)
    except (DataRefused, MemoryError):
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
