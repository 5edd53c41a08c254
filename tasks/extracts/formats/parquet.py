"""Parquet, in one file or in parts, and Arrow's types as the few that the rest of the reader knows."""

from collections.abc import Mapping
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calcore.errors import DataRefused
from tasks.extracts import limits
from tasks.extracts.cells import Cells
from tasks.extracts.formats.grid import Grid, Request

NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(parts: Mapping[str, IO[bytes]], request: Request) -> Grid:
    """`parts` are by their paths, where a folder named `site=North` stands for a column."""
    described = {path: pq.read_metadata(file) for path, file in parts.items()}
    limits.check_limit(rows := sum(it.num_rows for it in described.values()), limits.MOST_ROWS, "rows")
    keys = {path: _partition(path) for path in parts}
    headers = {path: [*it.schema.to_arrow_schema().names, *keys[path]] for path, it in described.items()}
    if len(set(map(frozenset, headers.values()))) > 1:
        raise DataRefused("The Parquet parts do not all have the same columns. Give each table on its own.")
    first = next(iter(parts))
    nested = {it.name for it in described[first].schema.to_arrow_schema() if pa.types.is_nested(it.type)}
    names = list(dict.fromkeys(headers[first]))
    wanted = {names[at]: at for at in request.positions(names) if names[at] not in nested}
    groups = [it.row_group(at) for it in described.values() for at in range(it.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted)
    limits.check_limit(unpacked, request.most_unpacked, "bytes once unpacked")
    # Arrow cannot read text in a delta encoding as a dictionary.
    coded = wanted.keys() - {it.path_in_schema for it in chunks if "DELTA" in " ".join(it.encodings)}
    files = {
        path: pq.ParquetFile(it, read_dictionary=[*coded - keys[path].keys()]) for path, it in parts.items()
    }

    def part(path: str, name: str) -> pa.ChunkedArray:
        if name in files[path].schema_arrow.names:
            return files[path].read([name]).column(0)
        return pa.chunked_array(
            [pa.repeat(pa.scalar(keys[path][name], pa.string()), described[path].num_rows)]
        )

    columns = {at: cells_of([part(path, name) for path in parts], name) for name, at in wanted.items()}
    return Grid(names, columns, np.arange(rows) + 1)


def _partition(path: str) -> dict[str, str | None]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder)
    return {name: None if value == NO_PARTITION else value for name, value in pairs}


def cells_of(parts: list[pa.ChunkedArray], name: str) -> Cells:
    """Arrow checks text and time zones only when they are used, which would be long after reading."""
    try:
        parts = list(map(simple, parts))
        kind = common_type({it.type for it in parts})
        cells = Cells.of(pa.chunked_array([chunk for it in parts for chunk in it.cast(kind).chunks], kind))
        cells.values.validate(full=True)
        if pa.types.is_timestamp(cells.values.type):
            pc.local_timestamp(cells.values.drop_null()[:1])
    except pa.ArrowInvalid:
        fault = "holds bytes that are not UTF-8 text. Export it as UTF-8 text, in hexadecimal if it is an id"
        if zone := getattr(parts[0].type, "tz", None):
            fault = f"has the unknown time zone {zone}. Export it in local time, with no zone"
        raise DataRefused(f"The column {name} {fault}.") from None
    return cells


def common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """The type that holds each part of a column."""
    kinds = kinds - {pa.null()}
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds and all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    numbers = kinds and all(pa.types.is_integer(it) or pa.types.is_floating(it) for it in kinds)
    return pa.float64() if numbers else pa.large_string()


def simple(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # By way of text, a stored 0.1 stays 0.1 and falls on the same side of a threshold as in a CSV.
    if pa.types.is_float16(column.type):
        halves, index = np.unique(column.to_numpy(), return_inverse=True)
        return pa.chunked_array([halves.astype(str).astype(float)[index]])
    if pa.types.is_float32(column.type) or pa.types.is_decimal(column.type):
        text = column.cast(pa.string())
        return text if getattr(column.type, "scale", 1) == 0 else text.cast(pa.float64())
    kind = getattr(column.type, "value_type", column.type)
    if pa.types.is_string_view(kind) or "binary" in str(kind):
        return column.cast(pa.large_string())
    return column
