"""What became of every row that a run read."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import pandas as pd

from tasks.extracts.cleaning import DUPLICATE, KEPT
from tasks.workspace.ledger import Merged
from tasks.workspace.manifest import RowCounts

REFUSED = "extract refused by the gate"
KNOWN = "already known from another extract"
AWAITING = "awaiting follow-up"
CLASH = "differs from another extract of the same date"


@dataclass
class Account:
    """Rows by extract, site, fate and reason. `read` is counted apart, so that a lost row shows."""

    read: int = 0
    rows: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)

    def add_cleaned(self, extract: str, rows: pd.DataFrame, refused: Collection[str]) -> None:
        """Count all but the usable rows of sites that passed, whose fate the ledger decides."""
        self.read += len(rows)
        sizes = rows.groupby(["_site", "_status"], observed=True).size().reset_index()
        for site, status, count in sizes.itertuples(index=False):
            if status == DUPLICATE:
                self.rows[extract, site, "duplicate", "repeated in this extract"] += count
            elif status != KEPT or site in refused:
                self.rows[extract, site, "excluded", REFUSED if status == KEPT else status] += count

    def add_merged(self, extract: str, site: str, merged: Merged) -> None:
        for fate, reason, count in (
            ("duplicate", KNOWN, merged.already_known),
            ("excluded", CLASH, merged.clashing),
            ("kept", AWAITING, merged.awaiting),
            ("kept", "outcome due", merged.new + merged.corrected - merged.awaiting),
        ):
            self.rows[extract, site, fate, reason] += count

    def table(self) -> pd.DataFrame:
        lines = [(*key, count) for key, count in sorted(self.rows.items()) if count]
        table = pd.DataFrame(lines, columns=["extract", "site", "fate", "reason", "rows"])
        return table.astype(dict.fromkeys(table, "str") | {"rows": "int64"})

    def counts(self) -> RowCounts:
        total: Counter[str] = Counter()
        for (_, _, fate, reason), count in self.rows.items():
            total.update({fate: count, reason: count})
        if self.read != total["duplicate"] + total["excluded"] + total["kept"]:
            raise AssertionError("rows were read that are not accounted for")
        return RowCounts(
            read=self.read,
            duplicates=total["duplicate"],
            excluded=total["excluded"],
            kept=total["kept"],
            already_known=total[KNOWN],
            refused=total[REFUSED],
            awaiting_follow_up=total[AWAITING],
        )
