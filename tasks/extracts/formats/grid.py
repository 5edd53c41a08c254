"""What every format is asked and what it answers, and how a header is found and matched."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from expectations.fields import header_key
from tasks.extracts.cells import Cells
from tasks.extracts.limits import MOST_BYTES, MOST_COLUMNS, check_limit

HEADER_WITHIN = 100
NUMERIC = re.compile(r"[-+<>]?[\d.,:/ -]+|[-+]?[\d.]+e[-+]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    columns: Collection[str] | None
    """None asks for every column."""
    sheet: str | None = None
    encoding: str | None = None
    most_unpacked: int = MOST_BYTES

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the columns that were asked for stand among a file's headers."""
        check_limit(len(names), MOST_COLUMNS, "columns")
        keys = {header_key(name) for name in (names if self.columns is None else self.columns)}
        return [at for at, name in enumerate(names) if name.strip() and header_key(name) in keys]

    def found_in(self, row: Sequence[str]) -> int:
        """How many of the columns that were asked for a row names."""
        return len({header_key(name) for name in self.columns or ()} & set(map(header_key, row)))

    def header_row(self, rows: Sequence[Sequence[str]]) -> int:
        """The first row that names the most wanted columns, or else that has the most different words."""
        if not any(cell.strip() for row in rows for cell in row):
            raise DataRefused("The file is empty. The export may have failed.")
        check_limit(max(map(len, rows)), MOST_COLUMNS, "columns")
        if self.columns and self.found_in(rows[0]) == len(self.columns):
            return 0

        def likeness(at: int) -> tuple[int, int]:
            words = {cell for cell in map(str.strip, rows[at]) if cell and not NUMERIC.fullmatch(cell)}
            return self.found_in(rows[at]), len(words)

        return max(range(len(rows)), key=likeness)


@dataclass(frozen=True)
class Grid:
    """The rows below a file's header."""

    names: list[str]
    """Every header."""
    columns: dict[int, Cells]
    """The columns that were asked for, by their position in `names`."""
    lines: Whole
    ragged: Whole = field(default_factory=lambda: np.empty(0, np.int64))
    """The lines with too few or too many fields. Their cells are empty."""
    above: int = 0
    """How many lines stand above the header."""
    separator: str | None = None
