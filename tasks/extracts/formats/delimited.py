"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from expectations.encoding import as_utf8
from tasks.extracts import limits
from tasks.extracts.cells import Cells
from tasks.extracts.formats.grid import HEADER_WITHIN, Grid, Request

SEPARATORS = ",;\t|"
BLOCK = 1 << 23
SAMPLE = 1 << 21
# What database clients and editors leave among the rows.
REMARK = re.compile(
    r"[\s,;|\0\x1a]*|(\(\d+ rows?( affected)?\)|\d+ rows? (selected|in set).*"
    r"|(Completion time|Elapsed|Time): \d.*|#[^,;\t|]*|```|[-+= ]{3,})\s*"
)
NOT_A_TABLE = {
    rb"\s*<(\?xml|!doctype|html|head|meta|style|table|div)|MIME-Version:": (
        "a web page or XML, whatever its name. Open it in a spreadsheet, and save it as xlsx or CSV."
    ),
    rb'\s*\[?\s*\{\s*"': "JSON. Export its table as CSV or Parquet.",
}

csv.field_size_limit(BLOCK)


@dataclass(frozen=True)
class TextLayout:
    separator: str
    names: list[str]
    header_line: int
    sample: list[list[str]]
    """The first rows below the header."""


def read_delimited(file: IO[bytes], request: Request) -> Grid:
    data = as_utf8(file.read(), request.encoding)
    if data is None or data.count(b"\0", 0, 64) > 8:
        raise DataRefused(
            "The file is not text in a known encoding, nor Parquet, a workbook, or a SAS, Stata or SPSS "
            "file. If it is text, save it as UTF-8 or name its encoding as extract.encoding in the plan."
        )
    for start_of, what in NOT_A_TABLE.items():
        if re.match(start_of, data[:1000], re.IGNORECASE):
            raise DataRefused(f"The file is {what}")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    limits.check_limit(lines - HEADER_WITHIN, limits.MOST_ROWS, "rows")
    if lines > limits.MOST_EMPTY_LINES:  # an empty line costs the reader as much as a row does
        filled = len(data) - sum(map(data.count, f'{SEPARATORS} "\n'.encode()))
        limits.check_limit(lines - filled, limits.MOST_EMPTY_LINES, "empty lines")
    layout = _layout(data[:SAMPLE].decode(errors="ignore"), request)
    if len(layout.names) > 1 and layout.names[1].startswith(" "):
        # Arrow takes a quote for a quote only straight after the separator.
        data = re.sub(f'{re.escape(layout.separator)} +"'.encode(), f'{layout.separator}"'.encode(), data)
        layout = _layout(data[:SAMPLE].decode(errors="ignore"), request)

    start = 0
    for _ in range(layout.header_line):
        start = data.find(b"\n", start) + 1 or len(data)
    positions = request.positions(layout.names)
    try:
        columns, records, ragged = _columns(pa.py_buffer(data)[start:], layout, positions)
    except pa.ArrowInvalid:
        _starting_lines(data, start, layout)  # an open quote makes a row longer than a block
        raise
    if records == lines - layout.header_line and not _may_end_in_open_quote(data):
        numbers: Whole = np.arange(layout.header_line + 1, lines + 1)
    else:
        numbers = _starting_lines(data, start, layout)
        if len(numbers) != records:
            raise csv.Error
    above = layout.header_line - 1 - sum(name.count("\n") for name in layout.names)
    return Grid(layout.names, columns, numbers, numbers[ragged], above, layout.separator)


def _layout(head: str, request: Request) -> TextLayout:
    """Find the separator and the header: the reading under which the plan's columns appear."""

    def rows_by(separator: str) -> list[tuple[list[str], int]]:
        reader = csv.reader(io.StringIO(head), delimiter=separator)
        return [(row, reader.line_num) for row in islice(reader, 2 * HEADER_WITHIN)]

    def fit(separator: str) -> tuple[int, int, int]:
        rows = [row for row, _ in readings[separator]]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        named = rows[request.header_row(rows[:HEADER_WITHIN])]
        return request.found_in(named), count if len(named) > 1 else 0, width

    readings = {it: rows_by(it) for it in [it for it in SEPARATORS if it in head] or ","}
    separator = max(readings, key=fit) if len(readings) > 1 else next(iter(readings))
    # Spaces stand inside cells too, so they separate only where nothing else does as well.
    found, split, _ = fit(separator)
    if " " in head and (not request.columns or found < len(request.columns)):
        readings[" "] = rows_by(" ")
        if fit(" ")[0] > max(found, 1) or (not request.columns and not split and fit(" ")[1] > 1):
            separator = " "
    rows = [row for row, _ in readings[separator]]
    at = request.header_row(rows[:HEADER_WITHIN])
    names = _fitted_to(rows[at], rows[at + 1 :])
    if separator == " " and _lined_up(names, rows[at + 1 :]):
        raise DataRefused(
            "The file is fixed-width text, with columns lined up by spaces, so an empty cell cannot be "
            "placed. Export it with commas or tabs between the columns."
        )
    return TextLayout(separator, names, readings[separator][at][1], rows[at + 1 :])


def _lined_up(names: list[str], rows: Sequence[list[str]]) -> bool:
    padded = sum("" in row and len(row) != len(names) for row in rows)
    return "" in names[:-1] or padded > len(rows) / 10


def _fitted_to(names: list[str], rows: Sequence[list[str]]) -> list[str]:
    """The header at the rows' width, where only the header or only the rows end in a separator."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = widths.most_common(1)[0][0] if widths else len(names)
    spare = names[width:] + [cell for row in rows if len(row) == width for cell in row[len(names) :]]
    return names if "".join(spare).strip() else (names + [""] * width)[:width]


def _columns(
    body: pa.Buffer, layout: TextLayout, positions: list[int]
) -> tuple[dict[int, Cells], int, Whole]:
    """The columns, the number of records, and which records have the wrong number of fields."""
    skipped: dict[int, bool] = {}

    def skip(row: arrow_csv.InvalidRow) -> str:
        skipped[row.number - 1] = not REMARK.fullmatch(row.text)
        return "skip"

    def kind(at: int) -> pa.DataType:
        sample = [row[at] for row in layout.sample if len(row) > at]
        varied = len(set(sample)) > 0.8 * len(sample) > 100
        return pa.large_string() if varied else pa.dictionary(pa.int32(), pa.string())

    kinds = {str(at): kind(at) for at in positions or [0]}
    if not body.size:
        return dict.fromkeys(positions, Cells.of(pa.chunked_array([], pa.string()))), 0, np.empty(0, int)
    table = arrow_csv.read_csv(
        body,
        # With threads, Arrow does not say which row it skips.
        arrow_csv.ReadOptions(
            column_names=[str(at) for at in range(len(layout.names))], use_threads=False, block_size=BLOCK
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        arrow_csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
    )
    records = table.num_rows + len(skipped)
    absent = np.zeros(records, bool)
    absent[list(skipped)] = True
    with_gaps = pa.array(np.cumsum(~absent) - 1, mask=absent) if skipped else None
    columns = {}
    for at in positions:
        column, table = table[str(at)], table.drop_columns(str(at))  # frees each column once it is done
        columns[at] = Cells.of(column.take(with_gaps) if skipped else column)
    return columns, records, np.array([at for at, ragged in skipped.items() if ragged], int)


def _may_end_in_open_quote(data: bytes) -> bool:
    return data.count(b'"', data.rfind(b"\n", 0, -1) + 1) % 2 == 1


def _starting_lines(data: bytes, start: int, layout: TextLayout) -> Whole:
    """Each record's first line, where cells hold line breaks. A stray quote would swallow rows unseen."""
    file = io.BytesIO(data)
    file.seek(start)
    reader = csv.reader(io.TextIOWrapper(file, "utf-8"), delimiter=layout.separator, strict=True)
    ends = [0]
    try:
        for row in reader:
            if reader.line_num > ends[-1] + 1 and _holds_a_row(row, layout):
                raise csv.Error
            ends.append(reader.line_num)
    except csv.Error:
        raise DataRefused(
            f'Line {layout.header_line + ends[-1] + 1:,} has a stray quotation mark ("), or a cell of over '
            "8 MB, so it is unclear where its row ends. Mend the line, or export the file again."
        ) from None
    return np.array(ends[:-1], np.int64) + layout.header_line + 1


def _holds_a_row(row: list[str], layout: TextLayout) -> bool:
    """Whether a cell has a line of bare separators and values that is as wide as the table."""
    width, separator = len(layout.names), layout.separator
    lines = (line for cell in row for line in cell.split("\n")[1:])
    return width > 3 and any(
        line.count(separator) == width - 1 and f"{separator} " not in line for line in lines
    )
