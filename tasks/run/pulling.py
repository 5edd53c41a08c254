"""Pull the plan's queries, each from far enough back."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

from expectations.plan import Plan
from tasks.extracts.dates import BEGINNING, day_number, day_of
from tasks.inbox import Source
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.outcomes import match
from tasks.workspace.files import PRIVATE_FILE
from tasks.workspace.ledger import counted, overdue, trusted
from tasks.workspace.manifest import Holds

MARGIN_DAYS = 30  # for rows that are loaded late, and outcomes that change late
PATIENCE_DAYS = 365  # or a site that has closed would keep every pull reaching back to its end


def reach(job: Job) -> dict[Holds, date]:
    """Each query's `:since`. It follows from the rows in hand, so a warehouse that is behind loses none."""
    plan, ledgers = job.plan, match(Intake(job)).with_outcomes(job.state.sites)
    newest, awaited, done = [], [], []
    for site, ledger in ledgers.items():
        ledger = trusted(ledger, job.state.sites[site].feed.suspect)
        night = ledger["_night"].to_numpy()
        newest += [night[ledger["_kept"]].max()] if ledger["_kept"].any() else []
        awaited.append(night[overdue(ledger, plan.outcome.days_until_due).to_numpy()])
        done.append(
            counted(ledger)["_night"].to_numpy().max(initial=night.min(initial=day_number(job.record.today)))
        )
    since: dict[Holds, date] = dict.fromkeys(job.pulls, BEGINNING)
    if newest and plan.extract.date and not job.record.plan_reads_otherwise:
        lately, late = max(newest) - PATIENCE_DAYS, np.concatenate(awaited)
        rows = min(it for it in newest if it >= lately) - plan.outcome.days_until_due
        outcomes = min(late[late >= lately].min(initial=rows), max(done))
        for holds in since:
            first = day_of(int(rows if holds == "rows" and plan.outcome.apart else outcomes) - MARGIN_DAYS)
            # It goes on the record, where it must not be one patient's date.
            since[holds] = min(
                first.replace(day=1), job.state.still_to_pull.get(holds, BEGINNING) or date.max
            )
    return {holds: min(it, job.since or it) for holds, it in since.items()}


def pull(job: Job, holds: Holds, since: date, folder: Path) -> Source:
    from tasks.extracts.database import write_result  # SQLAlchemy is slow to load

    source = pulled(holds, since, folder)
    source.path.touch(mode=PRIVATE_FILE)
    write_result(getattr(job.plan.sources, holds), _as_written(since, job.plan), job.plan_folder, source.path)
    return source


def pulled(holds: Holds, since: date, folder: Path) -> Source:
    return Source(folder / f"pulled-{holds}.parquet", holds=holds, since=since)


def _as_written(since: date, plan: Plan) -> date | int:
    origin = plan.extract.date_origin
    return (since - origin) // timedelta(days=1) if origin else since
