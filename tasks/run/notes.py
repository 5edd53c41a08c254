"""What a run has to say beside its verdicts: warnings on the data, and the state of the ledgers."""

import pandas as pd

from calcore.disclosure import told_count
from calcore.words import WHOLE
from tasks.results.store import Tables
from tasks.run.accounting import CLASH, rows_table
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.workspace.ledger import overdue, trusted

LEDGER_COUNTS = ("known", "counted", "awaiting", "overdue", "new", "corrected", "late_outcomes")
CLOSED = "The site is closed, so its rows are kept and not judged. `calwatch resume` opens it again."
WAIT_FOR = {
    "separate": "Each needs an outcome that was sent once it was due, in a stretch where few are missing.",
    "events": "No event is concluded only where the feed's dates and events show that it was running.",
}


def intake_tables(intake: Intake, first: FirstModel | None) -> list[Tables]:
    ledgers = _ledger_table(intake)
    own = {"rows": rows_table(intake.account), "notes": notes_table(_notes(intake, first, ledgers))}
    own |= {"outcome_rows": rows_table(intake.outcome_account)} if intake.outcome_account else {}
    return [*intake.tables, own, {"ledger": ledgers}, first.tables if first else {}]


def notes_table(notes: list[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(list(dict.fromkeys(notes)), columns=["site", "kind", "text"], dtype="str")


def _ledger_table(intake: Intake) -> pd.DataFrame:
    lines, ledgers = [], intake.with_outcomes(intake.changes)
    for site, changes in sorted(intake.changes.items()):
        known = intake.job.now.sites.get(site)
        ledger = trusted(ledgers[site], known.feed.suspect if known else ())
        kept, due = ledger["_kept"].to_numpy(), ledger["_due"].to_numpy()
        late = overdue(ledger, intake.job.plan.outcome.days_until_due).sum()
        counts = (len(ledger), (kept & due).sum(), (kept & ~due).sum() - late, late)
        lines.append((site, *counts, changes["new"], changes["corrected"], changes["late_outcomes"]))
    table = pd.DataFrame(lines, columns=["site", *LEDGER_COUNTS])
    return table.astype({"site": "str"} | dict.fromkeys(LEDGER_COUNTS, "int64"))


def _notes(intake: Intake, first: FirstModel | None, ledgers: pd.DataFrame) -> list[tuple[str, str, str]]:
    notes = [*intake.notes, *((WHOLE, "model", text) for text in (first.notes if first else ()))]
    for site, late, unsent in ledgers[["site", "late_outcomes", "overdue"]].itertuples(index=False):
        if unsent and intake.job.plan.outcome.apart:
            text = f"Presentations that are due, and wait for the outcome feed: {unsent:,}."
            notes.append((site, "ledger", f"{text} {WAIT_FOR[intake.job.plan.outcome.feed]}"))
        elif unsent:
            text = f"Presentations that fell due and were never re-sent, and so do not count: {unsent:,}."
            notes.append((site, "ledger", f"{text} Make each extract reach back past follow-up and lag."))
        if late:
            text = f"Outcomes that changed after they were due: {told_count(late)}."
            text += " If that is usual, outcome.reporting_lag_days is too short."
            notes.append((site, "ledger", text))
    closed = intake.ledgers.keys() & intake.job.now.sites.keys() - intake.job.now.watched.keys()
    notes += [(site, "ledger", CLOSED) for site in sorted(closed)]
    for (_, site, _, reason), count in intake.account.items():
        if reason == CLASH:
            text = f"Rows set aside because two extracts of one date disagree on them: {count:,}."
            notes.append((site, "ledger", f"{text} Run the right one again with a later --as-of."))
    return notes
