"""What became of every row that a run read."""

from collections import Counter
from collections.abc import Collection, Mapping, Sized

import pandas as pd

from calcore.words import WHOLE
from tasks.extracts.cleaning import DUPLICATE, KEPT
from tasks.workspace.ledger import Merged
from tasks.workspace.manifest import RowCounts

REFUSED = "extract refused by the gate"
KNOWN = "already known from another extract"
DUE, AWAITING = "outcome due", "awaiting follow-up"
CLASH = "differs from another extract of the same date"


Account = Counter[tuple[str, str, str, str]]  # rows by extract, site, fate and reason


def account_for(
    extract: str,
    rows: pd.DataFrame,
    refused: Collection[str],
    merged: Mapping[str, Merged],
    aside: Mapping[str, Sized],
) -> Account:
    """The ledger has decided the fate of the usable rows at the sites that passed."""
    account = Account()
    sizes = rows.groupby(["_site", "_status"], observed=True).size().reset_index()
    for site, status, count in sizes.itertuples(index=False):
        if status == DUPLICATE:
            account[extract, site, "duplicate", "repeated in this extract"] += count
        elif status != KEPT or site in refused:
            account[extract, site, "excluded", REFUSED if status == KEPT else status] += count
    for site, it in merged.items():
        account[extract, site, "duplicate", KNOWN] += it.already_known
        account[extract, site, "excluded", CLASH] += it.clashing
        account[extract, site, "kept", AWAITING] += it.awaiting
        account[extract, site, "kept", DUE] += it.new + it.corrected - it.awaiting
    if account.total() != len(rows):
        raise AssertionError("rows were read that are not accounted for")
    whose = str(rows["_site"].iloc[0]) if rows["_site"].nunique() == 1 else WHOLE
    return account + Account({(extract, whose, "excluded", why): len(it) for why, it in aside.items()})


def rows_table(account: Account) -> pd.DataFrame:
    lines = [(*key, count) for key, count in sorted(account.items())]
    table = pd.DataFrame(lines, columns=["extract", "site", "fate", "reason", "rows"])
    return table.astype(dict.fromkeys(table, "str") | {"rows": "int64"})


def row_counts(account: Account) -> RowCounts:
    total: Counter[str] = Counter()
    for (_, _, fate, reason), count in account.items():
        total.update({fate: count, reason: count})
    return RowCounts(
        read=account.total(),
        duplicates=total["duplicate"],
        excluded=total["excluded"],
        kept=total["kept"],
        already_known=total[KNOWN],
        refused=total[REFUSED],
        awaiting_follow_up=total[AWAITING],
    )
