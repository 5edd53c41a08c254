"""A site's ledger: each presentation once, with its newest values.

A ledger is a function of the set of entries that went into it, so the order and the repeats of
extracts cannot matter. Beside a cleaned row's values, an entry has `_kept` (false where its newest
values exclude it) and `_stamp`, which orders the extracts.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasks.extracts.cells import positions
from tasks.extracts.dates import day_number
from tasks.workspace.facts import SuspectPeriod

DATE_BIT = 44
LATELY_DAYS = 60
FEWEST_DUE = 10
# What an entry keeps when its values are in dispute. Those after the second say whose an outcome is.
NAMING = ("_night", "_stamp", "_patient", "_of", "_at", "_on", "_day", "_span")
# While a ledger is rebuilt, its entries may say which delivery first brought them, and first made them due.
TRACES = ("_came", "_fell")


def stamp(as_of: date, plan_revision: int, arrival: int) -> int:
    """Order extracts by date, then by the plan that cleaned them, then (if undated) by arrival."""
    return (day_number(as_of) << DATE_BIT) + (plan_revision << 32) + arrival


def sent_on(ledger: pd.DataFrame) -> NDArray[np.int64]:
    return ledger["_stamp"].to_numpy(dtype=np.int64) >> DATE_BIT


def counted(ledger: pd.DataFrame) -> pd.DataFrame:
    """The presentations that count: usable, and with an outcome that was due when it was sent."""
    counts = _counts(ledger)
    first = int(counts.sum())
    return (ledger.iloc[:first] if counts[:first].all() else ledger[counts]).reset_index(drop=True)


def _counts(ledger: pd.DataFrame) -> NDArray[np.bool_]:
    return np.asarray(ledger["_kept"] & ledger["_due"])


def trusted(ledger: pd.DataFrame, periods: Sequence[SuspectPeriod]) -> pd.DataFrame:
    """Treat outcomes that are in doubt as not yet known, so that they are overdue and do not count."""
    for period in periods:
        suspect = (ledger["_night"] > day_number(period.after)) & (
            sent_on(ledger) <= day_number(period.sent_by)
        )
        ledger = ledger.assign(_due=ledger["_due"] & ~suspect)
    return ledger


def within(rows: pd.DataFrame, periods: Sequence[tuple[date, date]]) -> NDArray[np.bool_]:
    night, found = rows["_night"].to_numpy(), np.zeros(len(rows), bool)
    for first, last in periods:
        found |= (night >= day_number(first)) & (night <= day_number(last))
    return found


def outside(ledger: pd.DataFrame, periods: Sequence[tuple[date, date]]) -> pd.DataFrame:
    """As if the patients of those periods had never been sent. The others keep their index."""
    return ledger[~within(ledger, periods)] if periods else ledger


def fold(entries: pd.DataFrame, *, dated: bool) -> pd.DataFrame:
    """Keep each presentation's newest entry. Equally new entries that disagree exclude it.

    Where rows carry no date (`dated` is false), a presentation's night is that of its earliest extract.
    """
    codes, ids = pd.factorize(entries["_id"])
    if len(ids) == len(entries):
        return entries.reset_index(drop=True)
    earliest = [name for name in (*TRACES, *["_night"] * (not dated)) if name in entries]
    entries = entries.assign(**{name: entries[name].groupby(codes).transform("min") for name in earliest})
    newest = entries[entries["_stamp"] == entries["_stamp"].groupby(codes).transform("max")]
    tied = newest["_id"].duplicated(keep=False)
    if not tied.any():
        return newest.reset_index(drop=True)
    distinct = newest[tied].drop_duplicates()
    clash = distinct["_id"].duplicated(keep=False)
    naming = [name for name in (*NAMING, *TRACES) if name in entries]
    unusable = distinct[clash].groupby("_id", as_index=False)[naming].min()
    unusable = (
        unusable.assign(_kept=False, _due=False).reindex(columns=entries.columns).astype(entries.dtypes)
    )
    return pd.concat([newest[~tied], distinct[~clash], unusable], ignore_index=True)


@dataclass(frozen=True)
class Merged:
    """A ledger after an extract, and what became of the extract's usable rows."""

    ledger: pd.DataFrame
    new: int
    corrected: int = 0
    already_known: int = 0
    clashing: int = 0  # with another extract of the same date
    awaiting: int = 0  # of the new and corrected
    late_outcomes: int = 0  # corrections to an outcome that had been due
    counted_changed: bool = True

    @property
    def changes(self) -> Counter[str]:
        return Counter({name: it for name, it in vars(self).items() if name != "ledger"})


def merge(ledger: pd.DataFrame | None, entries: pd.DataFrame, *, dated: bool) -> Merged:
    """Add one extract's entries, of which the usable ones have distinct ids."""
    usable = entries.loc[entries["_kept"], ["_id", "_due"]]
    if ledger is None:
        # Only an excluded row's id can be there twice, and hashing the rest would be most of the work.
        shared = positions(entries["_id"], entries["_id"][~entries["_kept"]]) >= 0
        if not entries["_id"][shared].is_unique:
            entries = fold(entries, dated=dated)
        return Merged(entries, new=len(usable), awaiting=int((~usable["_due"]).sum()))
    touched = positions(ledger["_id"], entries["_id"]) >= 0
    before = ledger[touched]
    after = fold(pd.concat([before, entries], ignore_index=True), dated=dated)
    old = after.iloc[positions(before["_id"], after["_id"])]  # the known presentations, as they are now
    differs = np.zeros(len(before), dtype=bool)
    for name in entries.columns.difference(["_id", "_stamp", "_due", *([] if dated else ["_night"])]):
        first, second = before[name].reset_index(drop=True), old[name].reset_index(drop=True)
        differs |= ((first != second) & (first.notna() | second.notna())).to_numpy()
    counted_before, counts_now = _counts(before), _counts(old)
    moved = differs | (counted_before != counts_now)
    late = counted_before & counts_now & (before["_outcome"].to_numpy() != old["_outcome"].to_numpy())
    if "_censored" in before:  # an event after the last contact is longer follow-up, and not late
        late &= ~(before["_censored"].to_numpy() & (old["_time"].to_numpy() > before["_time"].to_numpy()))

    at = positions(usable["_id"], before["_id"])
    known, at = at >= 0, at[at >= 0]
    clashing = ~old["_kept"].to_numpy()[at] & (old["_stamp"].to_numpy()[at] == entries["_stamp"].iloc[0])
    corrected = moved[at] & ~clashing
    due = usable["_due"].to_numpy()
    night_moved = before["_night"].to_numpy() != old["_night"].to_numpy()
    # Those that count come first, so that years of them can be handed on without a copy.
    was, now = _counts(ledger), _counts(after)
    parts = [ledger[was & ~touched], after[now], ledger[~was & ~touched], after[~now]]
    return Merged(
        pd.concat(parts, ignore_index=True),
        new=int((~known).sum()),
        corrected=int(corrected.sum()),
        already_known=int((~corrected & ~clashing).sum()),
        clashing=int(clashing.sum()),
        awaiting=int((~due[~known]).sum() + (~due[known] & corrected).sum()),
        late_outcomes=int(late.sum()),
        counted_changed=bool(
            due[~known].any() or ((moved | night_moved) & (counted_before | counts_now)).any()
        ),
    )


def overdue(ledger: pd.DataFrame, wait_days: int) -> pd.Series[bool]:
    """Presentations that fell due by the site's newest extract, and were never re-sent."""
    newest = sent_on(ledger).max(initial=0)
    return ledger["_kept"] & ~ledger["_due"] & (ledger["_night"] + wait_days <= int(newest))


def mostly_uncounted(ledger: pd.DataFrame, wait_days: int) -> bool:
    """Whether most presentations that fell due in the days before the site's newest extract do not count."""
    ago = int(sent_on(ledger).max(initial=0)) - wait_days - ledger["_night"].to_numpy()
    counts = _counts(ledger)[(ago >= 0) & (ago < LATELY_DAYS)]
    return counts.size >= FEWEST_DUE and bool(counts.mean() < 0.5)


def outcomes_late(ledger: pd.DataFrame, wait_days: int, silent_days: int) -> bool:
    """Whether presentations after the newest that counts have been without their outcomes for so long."""
    night = ledger["_night"].to_numpy()
    later = night > night[_counts(ledger)].max(initial=night.min(initial=0) - 1)
    return int((overdue(ledger, wait_days + silent_days) & later).sum()) >= FEWEST_DUE
