"""Set aside the rows that are no part of the study, before any cell of theirs is judged."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from calcore.errors import DataRefused
from tasks.extracts.cells import Cells, Mask
from tasks.extracts.codes import is_among, is_blank
from tasks.extracts.table import RawTable

ONLY_AN_ID = "holds only an id"


def outside(column: str) -> str:
    return f"{column}: not in the study"


def with_values(table: RawTable, naming: Collection[Cells]) -> RawTable:
    """Without the rows that only have cells in the columns `naming` them, such as REDCap's repeat rows."""
    bare: Mask = ~table.ragged
    others = [cells for _, cells in table.columns if not any(cells is it for it in naming)]
    for cells in sorted(others, key=lambda it: len(it.values)):
        if len(rows := np.flatnonzero(bare)):
            part = cells if len(rows) == len(bare) else cells.take(rows)
            bare[rows] = is_blank(part)[part.index]
    return table.setting_aside(ONLY_AN_ID, bare) if others else table


def in_the_study(table: RawTable, keep: Mapping[str, Sequence[str]]) -> RawTable:
    """Only the rows that have one of the values that `keep` lists, in each of its columns."""
    for name, values in keep.items():
        if (cells := table.find(name)) is None:
            raise DataRefused(f"The file has no column {table.absent(name)}, for extract.keep in the plan.")
        table = table.setting_aside(outside(name), ~is_among(cells, values)[cells.index] & ~table.ragged)
    return table


def none_left(table: RawTable) -> DataRefused:
    counts = "; ".join(f'{len(rows):,} for "{reason}"' for reason, rows in table.aside.items())
    mend = "the export" if set(table.aside) == {ONLY_AN_ID} else "the values of extract.keep in the plan"
    return DataRefused(f"Every row was set aside: {counts}. Check {mend}.")
