"""Write and read a run's tables. Each goes through `guarded` on the way out."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tasks.results.disclosure import guarded

Tables = dict[str, pd.DataFrame]

FORMAT = 1


def column_types(text: str, numbers: str, counts: str = "") -> dict[str, str]:
    """Each column's type, from three lists of names with spaces between them."""
    kinds = {"str": text, "float64": numbers, "int64": counts}
    return {name: kind for kind, names in kinds.items() for name in names.split()}


def labelled(tables: Mapping[str, pd.DataFrame], **labels: str) -> Tables:
    """Put the same leading columns, such as site and model, on every table."""
    found = {}
    for name, table in tables.items():
        found[name] = table = (
            table.drop(columns=[*labels], errors="ignore")
            if labels.keys() & {*table}
            else table.copy(deep=False)
        )
        for at, (column, label) in enumerate(labels.items()):
            table.insert(at, column, label)
    return found


def stacked(parts: Iterable[Mapping[str, pd.DataFrame]]) -> Tables:
    """Join the tables of one name from several parts."""
    by_name: dict[str, list[pd.DataFrame]] = {}
    for part in parts:
        for name, table in part.items():
            by_name.setdefault(name, []).append(table)
    return {name: pd.concat(tables, ignore_index=True) for name, tables in by_name.items()}


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame], run_id: str) -> None:
    """Write each table as `NAME.parquet`, with the run's id as its first column."""
    for name, table in labelled(guarded(tables), run_id=run_id).items():
        arrow = pa.Table.from_pandas(table, preserve_index=False)
        # A column of text that is empty in this run must still stack with other runs' files.
        schema = pa.schema(
            [
                field.with_type(pa.large_string()) if field.type in ("null", "string") else field
                for field in arrow.schema
            ],
            metadata={"calwatch_format": str(FORMAT)},
        )
        pq.write_table(arrow.cast(schema), folder / f"{name}.parquet", compression="zstd")


def read_tables(folder: Path) -> Tables:
    """Read all of a run's tables, by name."""
    return {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))}
