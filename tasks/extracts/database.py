"""Run a plan's query, read-only, and stream its result to a Parquet file. No message holds the URL."""

import gc
import os
import re
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError

from calcore.errors import DataRefused, Unavailable
from expectations.sections import Query
from tasks.extracts import limits
from tasks.extracts.formats.parquet import common_type

BATCH = 50_000
CONNECT_SECONDS, QUERY_SECONDS = 30, 3_600
READ_ONLY = {
    "postgresql": ["SET TRANSACTION READ ONLY", f"SET LOCAL statement_timeout = {QUERY_SECONDS * 1000}"],
    "sqlite": ["PRAGMA query_only = ON"],
    **{name: ["SET TRANSACTION READ ONLY"] for name in ("mysql", "mariadb", "oracle")},
}
# A driver's own words may quote the URL or a cell. These quote only the query.
ABOUT_THE_QUERY = (
    r"no such (table|column|function)|ambiguous column|near .*syntax error|permission denied for"
)
ONE_SELECT = "The query must be one SELECT that changes nothing."
CAUSES = {
    r"authenticat|password|pg_hba|access denied|login failed|role .* does not exist": (
        DataRefused,
        "The database refused the login. Check the user and the password in {}.",
    ),
    r"database .* does not exist|unknown database": (DataRefused, "There is no such database. Check {}."),
    r"not a database": (DataRefused, "The file that {} names is not an SQLite database."),
    r"unable to open database": (
        Unavailable,
        "The file that {} names cannot be opened. A relative path starts at the plan's folder.",
    ),
    r"read-?only|data-modifying|multiple commands|one statement": (DataRefused, ONE_SELECT),
    r"could not decode": (DataRefused, "A column holds text that is not UTF-8. Leave it out of the query."),
    r"statement timeout": (DataRefused, "The query ran for over an hour. Narrow it with :since."),
}


def write_result(query: Query, since: date | int, folder: Path, target: Path) -> None:
    """A column's type is known only at its end, since SQLite lets each cell have its own."""
    with tempfile.TemporaryDirectory(dir=target.parent) as spool, ExitStack() as stack:
        stack.callback(gc.enable)
        gc.disable()  # rows make no cycles, and searching them for some would take most of the time
        parts: list[Path] = []
        for batch in batches(query, since, folder):
            parts.append(Path(spool, str(len(parts))))
            with pa.ipc.new_file(str(parts[-1]), batch.schema) as writer:
                writer.write_table(batch)
        fields = zip(*(pa.ipc.open_file(str(it)).schema for it in parts), strict=True)
        schema = pa.schema([(it[0].name, common_type({field.type for field in it})) for it in fields])
        with pq.ParquetWriter(target, schema, compression="zstd") as file:
            for part in parts:
                file.write_table(pa.ipc.open_file(str(part)).read_all().cast(schema, safe=False))


def batches(query: Query, since: date | int, folder: Path) -> Generator[pa.Table]:
    """The result in parts, of which there is at least one. `folder` is where a relative path starts."""
    # SQLAlchemy takes :since::date for another name.
    statement = sa.text(query.query.strip().rstrip(";").replace(":since::", "(:since)::"))
    if unknown := set(names := statement.compile().params) - {"since"}:
        raise DataRefused(
            f"The query has :{min(unknown)}, and only :since is bound. Write any other colon as \\:"
        )
    statement = statement.bindparams(*(sa.bindparam(name, since) for name in names))
    statement = statement.execution_options(stream_results=True, max_row_buffer=BATCH)
    with _connected(query.url_env, folder) as connection, connection.execute(statement) as result:
        if not result.returns_rows:
            raise DataRefused(ONE_SELECT)
        headers, rows, size = list(result.keys()), 0, 0
        if twice := {name for name in headers if headers.count(name) > 1}:
            raise DataRefused(f"The query gives two columns named {min(twice)}. Rename one, with AS.")
        for part in result.partitions(BATCH):
            yield (table := pa.table(list(map(_column, zip(*part, strict=True))), headers))
            limits.check_limit(rows := rows + len(part), limits.MOST_ROWS, "rows")
            limits.check_limit(size := size + table.nbytes, limits.MOST_BYTES, "bytes")
        if not rows:
            yield pa.table([pa.nulls(0)] * len(headers), headers)


def _column(values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}, {date}):
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values)
    if kinds == {datetime}:  # the day is the one on the database's clock
        return pa.array([it.replace(tzinfo=None) if it and it.tzinfo else it for it in values])
    text = pa.array(
        [it.hex() if isinstance(it, bytes | memoryview) else None if it is None else str(it) for it in values]
    )
    # A long id would lose its last digits.
    return (
        text.cast(pa.float64())
        if kinds == {Decimal} and any(it and it != it.to_integral() for it in values)
        else text
    )


@contextmanager
def _connected(variable: str, folder: Path) -> Iterator[sa.Connection]:
    """In a transaction that is read-only where the database can make it so, and is never committed."""
    engine, reached = _engine(variable, folder), False
    try:
        with engine.connect() as connection:
            for setting in READ_ONLY.get(engine.dialect.name, ()):
                connection.exec_driver_sql(setting)
            reached = True
            yield connection
    except DBAPIError as error:
        raise _safe(error, variable, reached) from None
    finally:
        engine.dispose()


def _engine(variable: str, folder: Path) -> sa.Engine:
    if not (text := os.environ.get(variable, "").strip()):
        raise DataRefused(f"The environment variable {variable} is not set. Give it the database's URL.")
    try:
        url = sa.make_url(re.sub("^postgres:", "postgresql:", text))
        if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
            path = quote(str(folder / Path(url.database).expanduser()))
            url = url.set(database=f"file:{path}", query={**url.query, "mode": "ro", "uri": "true"})
        if url.get_driver_name().startswith("psycopg"):
            url = url.set(query={"connect_timeout": str(CONNECT_SECONDS), **url.query})
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    except ImportError, NoSuchModuleError:
        raise DataRefused(
            f"There is no driver here for the database in {variable}. Install one beside calwatch: for "
            "PostgreSQL, `pip install 'psycopg[binary]'`."
        ) from None
    except ArgumentError, ValueError:
        raise DataRefused(
            f"{variable} does not hold an SQLAlchemy URL, such as postgresql://USER:PASSWORD@HOST/NAME or "
            "sqlite:///FILE. In a password, write @ as %40."
        ) from None


def _safe(error: DBAPIError, variable: str, reached: bool) -> DataRefused:
    said = str(error.orig).partition("\n")[0]
    points_at = getattr(getattr(error.orig, "diag", None), "statement_position", None)
    if reached and (points_at or re.match(ABOUT_THE_QUERY, said)):
        return DataRefused(f"The database refused the query: {said}.")
    for pattern, (refusal, cause) in CAUSES.items():
        if re.search(pattern, said, re.IGNORECASE):
            return refusal(cause.format(variable))
    kind = type(error.orig).__name__
    if not reached or error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
        return Unavailable(f"The database in {variable} could not be reached, or stopped answering ({kind}).")
    return DataRefused(
        f"The query failed with {kind}. The database's words may quote a patient: run it there to see them."
    )
