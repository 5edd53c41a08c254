"""Mark the rows that may be another site's, or that came before, and say what makes them seem so."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.screening.origins import misspelt, sent_before
from calcore.screening.series import Arrays, Whole, spread
from calcore.screening.survey import grouped
from expectations.fields import plain
from expectations.plan import Plan
from tasks.extracts.cells import positions
from tasks.extracts.cleaning import KEPT, Cleaned

Ledgers = Callable[[Collection[str]], Mapping[str, pd.DataFrame]]
SAMPLE, FEWEST = 500, 10
HELD = "If it is a site of its own, list it under sites in the plan."


@dataclass(frozen=True)
class Origins:
    marks: Arrays
    messages: dict[tuple[str, str], str]  # by site and check


def origins(
    cleaned: Cleaned, plan: Plan, known: Collection[str], ledgers: Ledgers, same_file: str
) -> Origins:
    """Without an id in the plan, rows whose stored ids start with `same_file` are this very file's."""
    rows, sites, listed = cleaned.rows, cleaned.rows["_site"].cat, set(map(plain, plan.sites))
    found = Origins({check: np.zeros(len(rows), bool) for check in ("new_site", "sent_again")}, {})
    kept, codes = (rows["_status"] == KEPT).to_numpy(), sites.codes.to_numpy()
    parts = {sites.categories[codes[it[0]]]: it for it in grouped(np.arange(len(rows)), codes)}
    new = [site for site in parts if site not in known and plain(site) not in listed]
    stored = ledgers(known if new else [] if plan.extract.id else list(parts))
    for site, part in parts.items():
        usable = part[kept[part]]
        if (
            stored
            and site in new
            and (why := _elsewhere(site, rows.iloc[spread(usable, SAMPLE)], stored, plan))
        ):
            found.marks["new_site"][part], found.messages[site, "new_site"] = True, f"{why} {HELD}"
        if not plan.extract.id and site in stored and len(usable):
            old = stored[site][stored[site]["_kept"]]
            old = old[~old["_id"].str.startswith(same_file)]
            again = usable[_repeats(rows.iloc[usable], _hashes(rows, plan, usable), old, plan)]
            found.marks["sent_again"][again] = True
            found.messages[site, "sent_again"] = (
                f"{len(again):,} of the {len(part):,} rows repeat those of an earlier extract. The plan "
                "has no extract.id, so they would count twice. Send only new rows, or name an id in the "
                "plan and start a new workspace."
            )
    return found


def _hashes(rows: pd.DataFrame, plan: Plan, chosen: Whole | slice = slice(None)) -> Whole:
    """Of all that describes a presentation but its outcome, which may have come since."""
    total = np.zeros(len(rows), np.uint64)[chosen]
    for name in (*["_night"] * bool(plan.extract.date), *plan.risk_models, *plan.columns):
        column = rows[name].array  # pandas would take ten times as long, for each pair of sites
        values = np.asarray(column.codes if isinstance(column, pd.Categorical) else column)[chosen]
        bits = np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float64).view(np.uint64)
        total = (total ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        total ^= total >> np.uint64(32)
    return total


def _repeats(rows: pd.DataFrame, hashes: Whole, old: pd.DataFrame, plan: Plan) -> np.ndarray:
    nights = rows["_night"].to_numpy() if plan.extract.date else None
    return sent_before(hashes, nights, _hashes(old, plan), old["_night"].to_numpy())


def _elsewhere(site: str, sample: pd.DataFrame, stored: Mapping[str, pd.DataFrame], plan: Plan) -> str:
    """Sites may number their rows alike, so a row must have the other's values as well as its id."""
    mine, ids = _hashes(sample, plan), sample["_id"]
    for other, ledger in stored.items() if len(sample) else ():
        if not plan.extract.id:
            same = _repeats(sample, mine, ledger, plan).sum()
        elif len(shared := np.flatnonzero((at := positions(ledger["_id"], ids)) >= 0)):
            equal = mine[at[shared]] == _hashes(ledger, plan, shared)
            same = equal.sum() * (equal.mean() > 0.9 and len(set(mine)) > 1)
        else:
            continue
        if same >= min(max(FEWEST, len(sample) / 5), max(len(sample), 3)):
            return (
                f"{site} is a new site, and its rows are already known at {other}. If that site was renamed, "
                "say so with `calwatch site rename`. "
                f"If the file is in the wrong folder, move it to {other}'s."
            )
    if like := misspelt(site, stored):
        return (
            f"{site} is a new site, and is spelt almost like {like}. If it is that, correct the name, "
            "or join the two with `calwatch site rename`."
        )
    return ""
