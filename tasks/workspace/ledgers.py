"""Load sites' ledgers: from the cache where it is whole, else from the rows that the manifests name."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, takewhile

import pandas as pd
import pyarrow as pa

from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.workspace.chain import manifests
from tasks.workspace.files import PRIVATE_FILE, digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import fold
from tasks.workspace.manifest import Holds
from tasks.workspace.rows import as_arrow, by_site, read_rows
from tasks.workspace.state import State


def load_ledgers(
    workspace: Workspace, state: State, sites: Collection[str], plan: Plan, *, before: str | None = None
) -> dict[str, pd.DataFrame]:
    """These sites' ledgers in a state: the newest, or the one `before` a run. A new site has none."""
    names = {site: state.ledger_caches.get(site) for site in sites if site in state.sites}
    with ThreadPoolExecutor() as threads:  # reading and hashing leave the interpreter free
        ledgers = dict(zip(names, threads.map(partial(_cached, workspace), names.values()), strict=True))
    lost = [site for site, ledger in ledgers.items() if ledger is None]
    found = {site: _conformed(ledger, plan) for site, ledger in ledgers.items() if ledger is not None}
    return found | (_rebuilt(workspace, before, lost, plan) if lost else {})


def load_outcomes(workspace: Workspace, state: State, *, before: str | None = None) -> pd.DataFrame | None:
    """The ledger of the outcomes that came apart. It is the network's, so it is cached under that name."""
    if WHOLE not in state.ledger_caches:
        return None
    if (ledger := _cached(workspace, state.ledger_caches[WHOLE])) is None:
        for name in _files(workspace, before, "outcomes"):
            ledger = fold(pd.concat([ledger, read_rows(workspace, name)], ignore_index=True), dated=False)
    return ledger


def cache_ledgers(workspace: Workspace, ledgers: Mapping[str, pd.DataFrame]) -> dict[str, str]:
    """Store ledgers for the next run. Each is checked by its name when read, so it needs no care here."""
    with ThreadPoolExecutor() as threads:
        return dict(
            zip(ledgers, threads.map(partial(_cache, workspace), count(), ledgers.values()), strict=True)
        )


def _cache(workspace: Workspace, number: int, ledger: pd.DataFrame) -> str:
    table, path = as_arrow(ledger), workspace.staging / f"ledger-{number}"
    path.touch(mode=PRIVATE_FILE)
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table.combine_chunks())  # or each night would add a batch
    return path.replace(workspace.cache / file_digest(path)).name


def prune_cache(workspace: Workspace, state: State) -> None:
    current = set(state.ledger_caches.values())
    for path in workspace.cache.iterdir():
        if path.name not in current:
            path.unlink()


def _cached(workspace: Workspace, name: str | None) -> pd.DataFrame | None:
    try:
        content = pa.memory_map(str(workspace.cache / str(name))).read_buffer()
    except FileNotFoundError:
        return None
    return pa.ipc.open_file(content).read_pandas(split_blocks=True) if digest(content) == name else None


def _files(workspace: Workspace, before: str | None, holds: Holds) -> Iterator[str]:
    for manifest in takewhile(lambda it: it.run_id != before, manifests(workspace)):
        yield from (it.rows_file for it in manifest.extracts if it.rows_file and it.holds == holds)


def _rebuilt(
    workspace: Workspace, before: str | None, sites: list[str], plan: Plan
) -> dict[str, pd.DataFrame]:
    dated = plan.extract.date is not None
    parts: list[pd.DataFrame] = []
    for name in _files(workspace, before, "rows"):
        rows = _conformed(read_rows(workspace, name), plan)
        parts.append(rows[rows["_site"].isin(sites)].astype({"_site": pd.CategoricalDtype(sites)}))
        # Years of full re-exports would not fit in memory unfolded.
        if len(parts) > 1 and sum(map(len, parts[1:])) > max(len(parts[0]), 1_000_000):
            parts = [_folded(parts, dated)]
    return by_site(_folded(parts, dated))


def _folded(parts: list[pd.DataFrame], dated: bool) -> pd.DataFrame:
    sites = pd.concat(parts, ignore_index=True).groupby("_site", observed=True)
    return pd.concat([fold(rows, dated=dated) for _, rows in sites], ignore_index=True)


def _conformed(rows: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Give stored rows the columns and levels that the plan has gained since they were cleaned."""
    for name in ("_treated", "_weight"):
        if name in plan.labels and name not in rows:
            rows[name] = float("nan")
    for name, column in plan.columns.items():
        dtype = pd.CategoricalDtype(list(column.levels)) if column.type == "category" else "float64"
        if name not in rows:
            rows[name] = pd.Series(index=rows.index, dtype=dtype)
        elif column.type == "category":
            rows[name] = rows[name].astype("category").cat.set_categories(list(column.levels))
    return rows
