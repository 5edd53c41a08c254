"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, PasswordError

from calcore.errors import DataRefused
from expectations.fields import nearest, plain
from tasks.extracts import limits
from tasks.extracts.cells import Cells
from tasks.extracts.formats.grid import HEADER_WITHIN, Grid, Request


def read_workbook(file: IO[bytes], request: Request) -> Grid:
    if zipfile.is_zipfile(file):
        _check_size(file, request.most_unpacked)
    file.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            sheet, top = _chosen_sheet(book, request)
    except PasswordError:
        raise DataRefused("The workbook has a password. Save a copy without one.") from None
    except CalamineError:
        raise DataRefused("The file is not a workbook, or is damaged. Export or copy it again.") from None
    header = request.header_row(top)
    columns: dict[int, list[object]] = {at: [] for at in request.positions(top[header])}
    rows: Iterator[Sequence[object]] = islice(sheet.iter_rows(preserve_errors=True), header + 1, None)
    count = 0
    while batch := list(islice(rows, 10_000)):
        count += len(batch)
        for at, column in columns.items():
            column.extend([row[at] for row in batch])
    cells = {at: _cells(column) for at, column in columns.items()}
    return Grid(top[header], cells, np.arange(count) + header + 2, above=header)


def _check_size(file: IO[bytes], most: int) -> None:
    """A sheet is laid out in full in memory, so one stray cell in its far corner would exhaust that."""
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_limit(unpacked, most, "bytes once unpacked")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                letters = set(re.findall(rb' r="([A-Z]{2,3})\d[^>]*><[vif]', xml)) or {b"Z"}
                width = max(sum((c - 64) * 26**at for at, c in enumerate(it[::-1])) for it in letters)
                # Cells that are only formatted take no room, so the height is that of the last value.
                last_value = max(xml.rfind(b"</v>"), xml.rfind(b"</is>"), 0)
                row = re.compile(rb'<row [^>]*?\br="(\d+)').match(xml, xml.rfind(b"<row ", 0, last_value))
                cells = width * int(row[1]) if row else 0
                limits.check_limit(cells, limits.MOST_SHEET_CELLS, "cells between a sheet's corners")
                if cells > max(limits.MOST_SPARSE_CELLS, 20 * xml.count(b"<c ")):
                    raise DataRefused("Delete the stray cell far from a sheet's table: Ctrl+End finds it.")


def _chosen_sheet(book: CalamineWorkbook, request: Request) -> tuple[CalamineSheet, list[list[str]]]:
    """The sheet that holds the most wanted columns, or else the largest, and its first rows."""
    names = book.sheet_names
    if request.sheet:
        names = [name for name in names if plain(name) == plain(request.sheet)]
        if not names:
            hint = nearest(request.sheet, book.sheet_names)
            raise DataRefused(f"The workbook has no sheet {request.sheet}. {hint}")
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if not sheets:
        raise DataRefused("The workbook is empty. The export may have failed.")
    tops = {
        name: [list(map(_text, row)) for row in islice(sheet.iter_rows(), HEADER_WITHIN)]
        for name, sheet in sheets.items()
    }
    found = {name: max(map(request.found_in, top)) for name, top in tops.items()}
    best = [name for name in sheets if found[name] == max(found.values())]
    if len(best) > 1 and max(found.values()):
        raise DataRefused(
            f"The sheets {', '.join(best)} all hold the columns that are needed. "
            "Name one as extract.sheet in the plan, or save each as a file of its own."
        )
    name = max(best, key=lambda name: sheets[name].height * sheets[name].width)
    return sheets[name], tops[name]


def _cells(column: list[object]) -> Cells:
    codes: dict[object, int] = {}
    # As keys, TRUE would be the number 1, and an error cannot be one.
    keys = (_text(cell) if type(cell) in (bool, CellError) else cell for cell in column)
    index = np.array([codes.setdefault(key, len(codes)) for key in keys], np.int32)
    typed = np.array([isinstance(cell, int | float) for cell in codes], bool)
    return Cells(pa.array(map(_text, codes), pa.large_string()), index, typed)


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, CellError):
        return cell.value
    return cell.isoformat() if isinstance(cell, date) else str(cell)
