"""Draft a plan from an extract. A draft holds no patient's values: only levels and codes that many share."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow.compute as pc

from calcore.errors import DataRefused
from expectations.fields import header_key
from tasks.extracts.draft.profiles import Profile, profile
from tasks.extracts.draft.queries import is_query, query_for, sample_of
from tasks.extracts.draft.roles import Roles, assign
from tasks.extracts.draft.text import Stated, plan_text, unstated
from tasks.extracts.formats.grid import NUMERIC
from tasks.extracts.table import RawTable, read_table


@dataclass(frozen=True)
class DraftPlan:
    text: str
    roles: Roles
    rows: int
    unstated: list[str]


def draft_plan(
    rows: str, outcomes: str | None, stated: Stated, *, today: date, folder: Path = Path()
) -> DraftPlan:
    """A plan that runs once people have stated what only they can. The two feeds are files, or with a
    `url_env` tables or queries. `folder` is the plan's."""
    tables = {
        holds: _table(it, stated, folder) for holds, it in {"rows": rows, "outcomes": outcomes}.items() if it
    }
    profiles = {holds: _profiles(table) for holds, table in tables.items()}
    roles = assign(
        profiles["rows"], today, outcome=stated.outcome, risk=stated.risk, feed=profiles.get("outcomes")
    )
    name, queries = Path(rows).name.split(".")[0] or "plan", {}
    if stated.url_env:
        dates = {"rows": roles.extract.get("date"), "outcomes": roles.outcome.date}
        queries = {
            holds: query_for(it, dates[holds])
            for holds, it in zip(tables, (rows, outcomes or ""), strict=False)
        }
        name = "plan" if is_query(rows) else rows.rpartition(".")[2]
    return DraftPlan(
        plan_text(roles, name, stated, queries), roles, len(tables["rows"]), unstated(roles, stated)
    )


def _table(given: str, stated: Stated, folder: Path) -> RawTable:
    if stated.url_env:
        return sample_of(given, stated.url_env, folder)
    _check_header(table := read_table(given, sheet=stated.sheet, encoding=stated.encoding))
    return table


def _profiles(table: RawTable) -> list[Profile]:
    uses = Counter(header_key(name) for name, _ in table.columns)
    profiles = [profile(name, cells, table) for name, cells in table.columns]
    for it in profiles:
        if uses[header_key(it.name)] > 1:
            it.doubt = "two columns have this name"
    return profiles


def _check_header(table: RawTable) -> None:
    """Without a header, the first patient's values would be written into the plan as names."""
    like_cells = sum(
        bool(NUMERIC.fullmatch(name)) or pc.equal(cells.text, name).true_count > 0
        for name, cells in table.columns
    )
    if like_cells >= len(table.columns) / 3:
        raise DataRefused("The file seems to have no header. Add a first row that names the columns.")
