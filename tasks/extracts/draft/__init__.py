"""Draft a plan from an extract. A draft holds no patient's values: only levels and codes that many share."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow.compute as pc

from calcore.errors import DataRefused
from expectations.fields import header_key
from tasks.extracts.draft.profiles import profile
from tasks.extracts.draft.roles import Roles, assign
from tasks.extracts.draft.text import plan_text
from tasks.extracts.formats.grid import NUMERIC
from tasks.extracts.table import RawTable, read_table


@dataclass(frozen=True)
class DraftPlan:
    text: str
    roles: Roles
    rows: int


def draft_plan(
    path: Path,
    *,
    today: date,
    outcome: str | None = None,
    cost_ratio: float | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> DraftPlan:
    """A plan that runs once it has its outcome and cost ratio, which are for people to state."""
    table = read_table(path, sheet=sheet, encoding=encoding)
    _check_header(table)
    uses = Counter(header_key(name) for name, _ in table.columns)
    profiles = [profile(name, cells, table) for name, cells in table.columns]
    for it in profiles:
        if uses[header_key(it.name)] > 1:
            it.doubt = "two columns have this name"
    roles = assign(profiles, today)
    reading = {key: value for key, value in {"sheet": sheet, "encoding": encoding}.items() if value}
    name = path.name.split(".")[0] or "plan"
    return DraftPlan(plan_text(roles, name, outcome, cost_ratio, reading), roles, len(table))


def _check_header(table: RawTable) -> None:
    """Without a header, the first patient's values would be written into the plan as names."""
    like_cells = sum(
        bool(NUMERIC.fullmatch(name)) or pc.equal(cells.text, name).true_count > 0
        for name, cells in table.columns
    )
    if like_cells >= len(table.columns) / 3:
        raise DataRefused("The file seems to have no header. Add a first row that names the columns.")
