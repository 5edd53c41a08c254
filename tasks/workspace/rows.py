"""Patient rows in `private/`, as immutable files named by their content."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calcore.errors import WorkspaceError
from tasks.workspace.chain import RESTORE
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace

FORMAT = 1


def as_arrow(rows: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(rows, preserve_index=False, nthreads=1)
    return table.replace_schema_metadata({"calwatch_format": str(FORMAT)})


def rows_file(rows: pd.DataFrame) -> tuple[str, bytes]:
    """The path within the workspace, and the content, that store these rows."""
    sink = pa.BufferOutputStream()
    coded = [name for name, column in rows.items() if isinstance(column.dtype, pd.CategoricalDtype)]
    pq.write_table(
        as_arrow(rows),
        sink,
        compression="zstd",
        compression_level=1,
        use_dictionary=coded,
        write_statistics=False,
    )
    content = sink.getvalue().to_pybytes()
    return f"private/rows/{digest(content)}.parquet", content


def read_rows(workspace: Workspace, name: str, content: bytes | None = None) -> pd.DataFrame:
    """`content` is that of a file that is not yet written."""
    path = workspace.root / name
    content = content or (path.read_bytes() if path.exists() else b"")
    if digest(content) != path.stem:
        raise WorkspaceError(f"{name} is missing or was changed. {RESTORE}")
    rows: pd.DataFrame = pq.read_table(pa.BufferReader(content)).to_pandas()
    return rows


def by_site(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each site's rows, without the site's column."""
    if len(sites := rows["_site"].unique()) == 1:  # spares a copy
        return {str(sites[0]): rows.drop(columns="_site").reset_index(drop=True)}
    groups = rows.drop(columns="_site").groupby(rows["_site"], observed=True)
    return {str(site): part.reset_index(drop=True) for site, part in groups}


def together(by_name: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The reverse of `by_site`."""
    names = sorted(by_name)
    sites = pd.Categorical(names).repeat([len(by_name[name]) for name in names])
    return pd.concat([by_name[name] for name in names], ignore_index=True).assign(_site=sites)
