"""Load sites' ledgers: from the cache where it is whole, else from the rows that the manifests name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import count, takewhile

import pandas as pd
import pyarrow as pa

from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.workspace.chain import manifests
from tasks.workspace.decisions import Withdraw
from tasks.workspace.files import PRIVATE_FILE, digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import fold
from tasks.workspace.manifest import Extract, Holds
from tasks.workspace.rows import as_arrow, by_site, read_rows
from tasks.workspace.state import State
from tasks.workspace.tombstones import Tombstones


def load_ledgers(
    workspace: Workspace, state: State, sites: Collection[str], plan: Plan, *, before: str | None = None
) -> dict[str, pd.DataFrame]:
    """These sites' ledgers in a state: the newest, or the one `before` a run. A new site has none."""
    names = {site: state.ledger_caches.get(site) for site in sites if site in state.sites}
    with ThreadPoolExecutor() as threads:  # reading and hashing leave the interpreter free
        ledgers = dict(zip(names, threads.map(partial(_cached, workspace), names.values()), strict=True))
    lost = [site for site, ledger in ledgers.items() if ledger is None]
    found = {site: conformed(ledger, plan) for site, ledger in ledgers.items() if ledger is not None}
    if lost:
        parts = (it[it["_site"].isin(lost)] for it in stored_rows(workspace, state, before, "rows"))
        found |= folded_sites(parts, lost, plan)
    return found


def load_outcomes(workspace: Workspace, state: State, *, before: str | None = None) -> pd.DataFrame | None:
    """The ledger of the outcomes that came apart. It is the network's, so it is cached under that name."""
    if WHOLE not in state.ledger_caches:
        return None
    if (ledger := _cached(workspace, state.ledger_caches[WHOLE])) is None:
        return folded_outcomes(stored_rows(workspace, state, before, "outcomes"))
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


def _cached(workspace: Workspace, name: str | None) -> pd.DataFrame | None:
    try:
        content = pa.memory_map(str(workspace.cache / str(name))).read_buffer()
    except FileNotFoundError:
        return None
    return pa.ipc.open_file(content).read_pandas(split_blocks=True) if digest(content) == name else None


@dataclass(frozen=True)
class Delivery:
    """An extract whose rows were taken in."""

    extract: Extract
    run_id: str
    today: date
    original: str | None  # its cleaned rows, as that run left them
    current: str | None  # and as the plan in force reads them


def deliveries(workspace: Workspace, before: str | None) -> list[Delivery]:
    """Oldest first, the withdrawn ones too."""
    found: list[tuple[Extract, str, date]] = []
    reread: dict[str, str] = {}
    for record in takewhile(lambda it: it.run_id != before, manifests(workspace)):
        found += [(it, record.run_id, record.today) for it in record.extracts if it.rows_file]
        reread = reread if record.reread is None else record.reread
    now = Tombstones(workspace).in_place_of
    return [
        Delivery(it, run_id, today, now(name := str(it.rows_file)), now(reread.get(name, name)))
        for it, run_id, today in found
    ]


def withdrawals(delivery: Delivery, state: State) -> list[Withdraw]:
    """A file that is sent again after its withdrawal is another delivery."""
    later = (it.decision for run_id, it in state.removals.items() if run_id > delivery.run_id)
    return [it for it in later if isinstance(it, Withdraw) and delivery.extract.identity in it.extracts]


def standing(rows: pd.DataFrame, delivery: Delivery, state: State) -> pd.DataFrame:
    """A delivery's rows that have not been withdrawn, under their sites' present names."""
    for it in withdrawals(delivery, state):
        rows = rows[~rows["_site"].isin(it.only)] if it.only and "_site" in rows else rows[:0]
    return under_present_names(rows, state)


def under_present_names(rows: pd.DataFrame, state: State) -> pd.DataFrame:
    """Stored rows keep the names that they were sent under, so that a merger can be undone."""
    if state.renamed and "_site" in rows:
        sent = pd.Categorical(rows["_site"])
        rows = rows.assign(_site=pd.Categorical([*map(state.name_now, sent.categories)]).take(sent.codes))
    if state.renamed and "_at" in rows:
        rows = rows.assign(_at=rows["_at"].replace(state.plain_names_now))
    return rows


def stored_rows(
    workspace: Workspace, state: State, before: str | None, holds: Holds
) -> Iterator[pd.DataFrame]:
    for it in deliveries(workspace, before):
        if it.extract.holds == holds and it.current:
            yield standing(read_rows(workspace, it.current), it, state)


def folded_outcomes(parts: Iterable[pd.DataFrame]) -> pd.DataFrame | None:
    return _in_batches(parts, partial(fold, dated=False))


def folded_sites(
    parts: Iterable[pd.DataFrame], sites: Collection[str], plan: Plan
) -> dict[str, pd.DataFrame]:
    """The ledgers that these rows make. Each of `sites` has one, even if it is empty."""

    def by_sites(rows: pd.DataFrame) -> pd.DataFrame:
        each = (fold(it, dated=bool(plan.extract.date)) for _, it in rows.groupby("_site", observed=True))
        return pd.concat([rows[:0], *each], ignore_index=True)

    rows = _in_batches((conformed(it, plan).astype({"_site": "str"}) for it in parts), by_sites)
    if rows is None:
        return {}
    return dict.fromkeys(sites, rows[:0].drop(columns="_site")) | by_site(rows)


def _in_batches(
    parts: Iterable[pd.DataFrame], folded: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame | None:
    """Years of full re-exports would not fit in memory unfolded."""
    batch: list[pd.DataFrame] = []
    for part in parts:
        batch.append(part)
        if sum(map(len, batch[1:])) > max(len(batch[0]), 1_000_000):
            batch = [folded(pd.concat(batch, ignore_index=True))]
    return folded(pd.concat(batch, ignore_index=True)) if batch else None


def conformed(rows: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Give stored rows the columns and levels that the plan has gained since they were cleaned."""
    for name in ("_treated", "_weight", "_version", *plan.risk_models):
        if name in plan.labels and name not in rows:
            rows[name] = pd.Series(index=rows.index, dtype="str" if name == "_version" else "float64")
    for name, column in plan.columns.items():
        dtype = pd.CategoricalDtype(list(column.levels)) if column.type == "category" else "float64"
        if name not in rows:
            rows[name] = pd.Series(index=rows.index, dtype=dtype)
        elif column.type == "category":
            rows[name] = rows[name].astype("category").cat.set_categories(list(column.levels))
    return rows
