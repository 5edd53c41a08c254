"""Draft from a database: a sample of a table or a query, and the query that a plan pulls."""

import re
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from calcore.errors import DataRefused, UsageError
from expectations.sections import Query
from tasks.extracts.dates import BEGINNING, mostly_iso
from tasks.extracts.draft.profiles import Profile
from tasks.extracts.formats.grid import Grid
from tasks.extracts.formats.parquet import cells_of
from tasks.extracts.table import RawTable, table_of

SAMPLED_BATCHES = 4


def is_query(given: str) -> bool:
    return bool(re.match(r"\s*(select|with)\s", given, re.IGNORECASE))


def query_for(given: str, date: Profile | None = None) -> str:
    """A database would compare other dates than those written year first as text, and lose rows."""
    if is_query(given):
        return given.strip()
    query = f"SELECT * FROM {'.'.join(map(_identifier, given.split('.')))}"
    if date and mostly_iso(date.cells):
        return f"{query}\nWHERE {_identifier(date.name)} >= :since"
    return query


def _identifier(name: str) -> str:
    return (
        name
        if re.fullmatch(r"[a-z_][a-z\d_]*", name)
        else '"' + name.replace('"', '""').replace(":", "\\:") + '"'
    )


def sample_of(given: str, variable: str, folder: Path) -> RawTable:
    """Its first rows, which stay in memory."""
    from tasks.extracts.database import batches  # SQLAlchemy is slow to load

    if not variable.isidentifier():
        raise UsageError(
            "--url-env takes the name of an environment variable that holds the URL, not the URL."
        )
    with closing(batches(Query(url_env=variable, query=query_for(given)), BEGINNING, folder)) as every:
        parts = list(islice(every, SAMPLED_BATCHES))
    if not (rows := sum(map(len, parts))):
        raise DataRefused(f"{'The query' if is_query(given) else given} has no rows to draft from.")
    names = parts[0].column_names
    columns = {at: cells_of([it.column(at) for it in parts], name) for at, name in enumerate(names)}
    return table_of(Grid(names, columns, np.arange(rows) + 1))
