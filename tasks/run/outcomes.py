"""The steps for outcomes that come apart: enter a file of them, and match them to the presentations."""

from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import replace

import numpy as np
import pandas as pd

from calcore.disclosure import told_count
from calcore.words import WHOLE
from expectations.fields import plain
from tasks.extracts.cells import positions
from tasks.extracts.dates import day_number
from tasks.extracts.outcomes import ANY_SITE, shown
from tasks.run.accounting import AWAITING, DUE, Account, account_for
from tasks.run.intake import Intake
from tasks.workspace.ledger import counted, merge
from tasks.workspace.ledgers import under_present_names
from tasks.workspace.manifest import Extract
from tasks.workspace.matching import as_records, matched, spans
from tasks.workspace.rows import by_site, rows_file

REASONS = {DUE: "new or corrected", AWAITING: "not known yet"}
UNMATCHED = (
    "Outcomes that match no presentation yet: {}. If that is many, compare the two feeds' ids and sites."
)
LEFT_OPEN = (
    "Presentations that do not count, as their outcome cannot be used: {}. It is unreadable, or dated before "
    "them, or names no site where several have that id. Mend it, and send it again."
)


def earlier_outcomes(intake: Intake) -> dict[str, pd.DataFrame]:
    """For the gate, by the sites under which it shows them."""
    if (ledger := intake.ledger_of_outcomes) is None:
        return {}
    records = ledger[ledger["_kept"]]
    return by_site(records.assign(_site=shown(records["_at"], intake.known_sites)))


def enter_outcomes(
    intake: Intake,
    extract: Extract,
    rows: pd.DataFrame,
    entries: pd.DataFrame,
    order: int,
    aside: Mapping[str, Sized],
) -> Intake:
    """Add a file's entries, and its span, to the ledger of outcomes."""
    records, merged = as_records(entries), {}
    if len(covers := _span(extract, rows, records)):
        records = pd.concat([records, as_records(covers.assign(_stamp=order))], ignore_index=True)
        merged[WHOLE] = merge(
            intake.ledger_of_outcomes, under_present_names(records, intake.job.now), dated=False
        )
        name, content = rows_file(records)
        # To name every site in the file would say which of them had an event.
        mended = intake.job.now.refusals.keys() & set(entries["_site"].unique())
        extract = extract.but(rows_file=name, passed=sorted({*mended, WHOLE} - {*extract.refused}))
        intake = replace(intake, outcomes=merged[WHOLE].ledger, files={**intake.files, name: content})
    found = account_for(extract.name, rows, extract.refused, merged, aside)
    account = intake.outcome_account + Account(
        {(*key[:3], REASONS.get(key[3], key[3])): n for key, n in found.items()}
    )
    return replace(intake, extracts=(*intake.extracts, extract), outcome_account=account)


def _span(extract: Extract, rows: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """The sites and the days that a file speaks for."""
    first = records["_day"][records["_kept"]].min()
    first = day_number(extract.since or extract.as_of) if extract.since or records.empty else first
    named = sorted(rows["_at"].unique()) if len(rows) else []
    if extract.refused:
        return spans(sorted(records["_at"].unique()), first, extract.as_of)
    if extract.site:
        return spans(sorted({*named, plain(extract.site)}), first, extract.as_of)
    # A site with no event tonight is not in the network's file, which speaks for it all the same.
    return spans(
        named if len(named) == 1 and not extract.since else [ANY_SITE], first, extract.as_of, len(named)
    )


def match(intake: Intake) -> Intake:
    """Match afresh, and see at which sites that changes what counts."""
    job, plan = intake.job, intake.job.plan
    if not plan.outcome.apart:
        return intake
    stored = intake.stored_ledgers(job.now.sites)
    now = matched(stored | dict(intake.ledgers), intake.ledger_of_outcomes, plan)
    changes = dict(intake.changes)
    if intake.ledgers or intake.outcomes is not None:
        before = matched(stored, intake.stored_outcomes, plan).ledgers
        for site, ledger in now.ledgers.items():
            found = _changes(counted(before.get(site, ledger[:0])), counted(ledger))
            if site in changes or found["counted_changed"]:
                changes[site] = Counter({**changes.get(site, {}), **found})
    notes = [
        (WHOLE, "ledger", text.format(told_count(count)))
        for text, count in {UNMATCHED: now.unmatched, LEFT_OPEN: now.left_open}.items()
        if count and intake.extracts
    ]
    return replace(intake, matched=now, changes=changes, notes=(*intake.notes, *notes))


def _changes(before: pd.DataFrame, now: pd.DataFrame) -> dict[str, int]:
    at = positions(before["_id"], now["_id"])
    old, new = (
        it.drop(columns="_stamp").reset_index(drop=True) for it in (before[at >= 0], now.iloc[at[at >= 0]])
    )
    late = old["_outcome"] != new["_outcome"]
    if "_censored" in old:  # an event after the last contact is longer follow-up, and not late
        late &= ~(old["_censored"] & (new["_time"] > old["_time"]))
    return {
        "counted_changed": not (len(before) == len(now) == len(old) and old.equals(new[old.columns])),
        "late_outcomes": int(np.count_nonzero(late)),
        "first_counted": len(now) > len(before) == 0,
    }
