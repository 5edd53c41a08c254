"""Pull the plan's queries, each from far enough back."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from calcore.errors import DataRefused
from expectations.plan import Plan
from tasks.extracts.dates import BEGINNING, day_of, mostly_iso
from tasks.extracts.table import RawTable
from tasks.inbox import Source
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.outcomes import match
from tasks.workspace.files import PRIVATE_FILE
from tasks.workspace.ledger import trusted
from tasks.workspace.manifest import Holds

MARGIN_DAYS = 30  # for rows that are loaded late, and outcomes that change late
PATIENCE_DAYS = 365  # or a site that has closed would keep every pull reaching back to its end


def reach(job: Job) -> dict[Holds, date]:
    """Each query's `:since`. It follows from the rows in hand, so a warehouse that is behind loses none."""
    plan, outcome = job.plan, job.plan.outcome
    ledgers = match(Intake(job)).with_outcomes(job.state.sites)
    parts = [
        trusted(it, job.state.sites[site].feed.suspect) for site, it in ledgers.items() if it["_kept"].any()
    ]
    first: dict[Holds, int] = {}
    if parts and plan.extract.date and not job.record.plan_reads_otherwise:
        first["rows"] = _for_rows(parts, outcome.days_until_due)
        bringing: Holds = "outcomes" if outcome.apart else "rows"
        first[bringing] = _for_outcomes(parts, outcome.days_until_due)
        if outcome.time and not outcome.follow_up_days:  # every row's follow-up is still growing
            del first[bringing]
    since = {}
    for holds in job.pulls:
        # It goes on the record, where it must not be one patient's date.
        needed = day_of(first[holds] - MARGIN_DAYS).replace(day=1) if holds in first else BEGINNING
        since[holds] = min(filter(None, (needed, job.state.still_to_pull.get(holds, BEGINNING), job.since)))
    return since


def _for_rows(ledgers: list[pd.DataFrame], wait_days: int) -> int:
    newest = np.array([it["_night"][it["_kept"]].max() for it in ledgers])
    return int(newest[newest >= newest.max() - PATIENCE_DAYS].min()) - wait_days


def _for_outcomes(ledgers: list[pd.DataFrame], wait_days: int) -> int:
    """Back to the newest row that counts too, however long ago the outcomes stopped."""
    first = _for_rows(ledgers, wait_days)
    rows = pd.concat([it[["_night", "_kept", "_due", "_outcome"]] for it in ledgers])
    night, known = rows["_night"], rows["_due"] & rows["_outcome"].notna()
    awaited = night[
        ~known
        & (rows["_kept"] | rows["_due"])
        & (night >= night[rows["_kept"]].max() - wait_days - PATIENCE_DAYS)
    ]
    settled = night[known].max() if known.any() else night[rows["_kept"]].min()
    return int(awaited.to_numpy().min(initial=min(first, settled)))


def pull(job: Job, holds: Holds, since: date, folder: Path) -> Source:
    from tasks.extracts.database import write_result  # SQLAlchemy is slow to load

    source = pulled(holds, since, folder)
    source.path.touch(mode=PRIVATE_FILE)
    write_result(getattr(job.plan.sources, holds), _as_written(since, job.plan), job.plan_folder, source.path)
    return source


def pulled(holds: Holds, since: date, folder: Path) -> Source:
    return Source(folder / f"pulled-{holds}.parquet", holds=holds, since=since)


def check_comparable(table: RawTable, plan: Plan, holds: Holds) -> None:
    """A database compares dates that are held as text letter by letter, and would lose rows in silence."""
    query = getattr(plan.sources, holds)
    if query and ":since" in query.query and not plan.extract.date_origin:
        for name in filter(None, (plan.extract.date, plan.outcome.date)):
            if (cells := table.find(name)) and not mostly_iso(cells):
                raise DataRefused(
                    f"{name} is not written as YYYY-MM-DD, so it cannot be compared with :since. "
                    "Select it as a date, or take :since out of the query."
                )


def _as_written(since: date, plan: Plan) -> date | int:
    origin = plan.extract.date_origin
    return (since - origin) // timedelta(days=1) if origin else since
