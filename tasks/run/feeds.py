"""What a run's extracts say about how each site's rows are arriving."""

from collections import Counter

import pandas as pd

from tasks.extracts.dates import day_of
from tasks.run.intake import Intake
from tasks.run.vendor import of_version, risks_jump, vendor_version
from tasks.workspace.facts import Feed, SuspectPeriod
from tasks.workspace.ledger import counted, mostly_uncounted, outcomes_late, trusted


def feeds_after(intake: Intake) -> dict[str, Feed]:
    """The feeds of the sites that sent something, and of all sites when the rules have changed."""
    job = intake.job
    known = job.now.sites if job.judges_all else intake.stopped_feeds.keys() & job.now.sites
    ledgers = intake.with_outcomes({*intake.changes, *known})
    return job.record.feeds | {site: _feed(intake, site, ledgers[site]) for site in sorted(ledgers)}


def _feed(intake: Intake, site: str, ledger: pd.DataFrame) -> Feed:
    job, sent = intake.job, intake.newest_with_new_rows.get(site)
    today = job.record.today
    if known := job.now.sites.get(site):
        feed = known.feed.but(suspect=_suspect(intake, site, ledger, known.feed.suspect))
        changes = intake.changes.get(site, Counter())
        if changes["first_counted"] and feed.one_look:  # its rows came first, and its outcomes only now
            feed = feed.but(among=sum(bool(it["first_counted"]) for it in intake.changes.values()))
        elif changes["counted_changed"]:
            feed = feed.but(one_look=False)
        if sent:
            feed = feed.but(last_extract=max(feed.last_extract, sent), last_arrival=today, repeats=True)
    else:
        feed = Feed(
            last_extract=sent or today, last_arrival=today, among=len(intake.changes.keys() - job.now.sites)
        )
    version = vendor_version(ledger, job.plan, feed.vendor_version)
    standing = bool(feed.jump) and not job.record.replay
    feed = feed.but(
        vendor_version=version, jump=risks_jump(of_version(ledger, version), job.plan, standing=standing)
    )
    ledger = trusted(ledger, feed.suspect)
    wait, silent_days = job.plan.outcome.days_until_due, job.plan.monitoring.silent_days
    late = job.plan.outcome.apart and outcomes_late(ledger, wait, silent_days)
    return feed.but(uncounted=mostly_uncounted(ledger, wait), outcomes_late=late)


def _suspect(
    intake: Intake, site: str, ledger: pd.DataFrame, before: list[SuspectPeriod]
) -> list[SuspectPeriod]:
    """The gate needs many nights to see that events have stopped, and those nights' zeros may be false."""
    if any(site in extract.accepted for extract in intake.extracts):
        return []
    if site not in intake.stopped_feeds:
        return before
    rows, sent_by = counted(ledger), intake.stopped_feeds[site]
    last_event = day_of(int(rows["_night"].to_numpy()[rows["_outcome"] == 1].max(initial=0)))
    return [
        *(it for it in before if it.after != last_event),
        SuspectPeriod(after=last_event, sent_by=sent_by),
    ]
