"""Files whose columns have names and types: Parquet, SAS, Stata and SPSS."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calcore.errors import DataRefused
from tasks.extracts import limits
from tasks.extracts.cells import Cells
from tasks.extracts.formats.grid import Grid, Request


def read_parquet(path: Path, request: Request) -> Grid:
    metadata = pq.read_metadata(path)
    limits.check_limit(metadata.num_rows, limits.MOST_ROWS, "rows")
    schema = metadata.schema.to_arrow_schema()
    positions = [at for at in request.positions(schema.names) if not pa.types.is_nested(schema[at].type)]
    wanted = [schema.names[at] for at in positions]
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted)
    limits.check_limit(unpacked, limits.most_unpacked(path.stat().st_size), "bytes once unpacked")
    with pq.ParquetFile(path, read_dictionary=wanted) as file:
        columns = {at: _cells(file.read([schema.names[at]])) for at in positions}
    return Grid(schema.names, columns, np.arange(metadata.num_rows) + 1)


def _cells(table: pa.Table) -> Cells:
    """Arrow checks text and time zones only when they are used, which would be long after reading."""
    try:
        cells = Cells.of(_simple(table.column(0)))
        cells.values.validate(full=True)
        if pa.types.is_timestamp(cells.values.type):
            pc.local_timestamp(cells.values.drop_null()[:1])
    except pa.ArrowInvalid:
        fault = "holds bytes that are not UTF-8 text. Export it as UTF-8 text, in hexadecimal if it is an id"
        if zone := getattr(table.schema[0].type, "tz", None):
            fault = f"has the unknown time zone {zone}. Export it in local time, with no zone"
        raise DataRefused(f"The column {table.column_names[0]} {fault}.") from None
    return cells


def _simple(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in one of the few types that the rest of the reader knows."""
    if pa.types.is_float32(column.type) or pa.types.is_decimal(column.type):
        # By way of text, a stored 0.1 stays 0.1 and falls on the same side of a threshold as in a CSV.
        text = column.cast(pa.string())
        return text if getattr(column.type, "scale", 1) == 0 else text.cast(pa.float64())
    kind = getattr(column.type, "value_type", column.type)
    if pa.types.is_null(kind) or pa.types.is_string_view(kind) or "binary" in str(kind):
        return column.cast(pa.large_string())
    return column


def read_statistical(kind: str) -> Callable[[Path, Request], Grid]:
    """A reader for one of pyreadstat's formats: sas7bdat, xport, dta or sav."""

    def read(path: Path, request: Request) -> Grid:
        import pyreadstat

        def call(**options: Any) -> Any:
            reader = getattr(pyreadstat, f"read_{kind}")
            try:
                return reader(str(path), output_format="dict", encoding=request.encoding, **options)
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
                raise DataRefused(
                    "The file is damaged or cut short, or its text is in an encoding that it does not "
                    "state. Export it again, or name the encoding as extract.encoding in the plan."
                ) from None

        _, metadata = call(metadataonly=True)
        limits.check_limit(metadata.number_rows or 0, limits.MOST_ROWS, "rows")
        names = list(metadata.column_names)
        positions = request.positions(names)
        values, _ = call(usecols=[names[at] for at in positions or [0]])
        columns = {}
        for at in positions:
            cells = Cells.of(_simple(pa.chunked_array([pa.array(values[names[at]], from_pandas=True)])))
            labels = metadata.variable_value_labels.get(names[at], {})
            columns[at] = replace(cells, labels={str(k).removesuffix(".0"): v for k, v in labels.items()})
        return Grid(names, columns, np.arange(len(next(iter(values.values())))) + 1)

    return read
