"""Build the ledgers again, after a decision on the data or under a plan that reads it otherwise."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from calcore.disclosure import too_few
from calcore.errors import UsageError
from calcore.words import WHOLE, plural
from tasks.extracts.cells import positions
from tasks.extracts.dates import day_number
from tasks.run.fingerprints import changed_patients, fingerprint, row_hashes
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.outcomes import match
from tasks.workspace.chain import manifests, number_of
from tasks.workspace.decisions import Exclude, OnData, Rename, Withdraw
from tasks.workspace.facts import Feed
from tasks.workspace.ledger import TRACES, counted
from tasks.workspace.ledgers import (
    Delivery,
    deliveries,
    folded_outcomes,
    folded_sites,
    standing,
    stored_rows,
    withdrawals,
)
from tasks.workspace.manifest import Revision
from tasks.workspace.rows import read_rows, rows_file
from tasks.workspace.tombstones import Tombstones

Ledgers = Mapping[str, pd.DataFrame]


def revise(intake: Intake) -> Intake:
    job, found = intake.job, deliveries(intake.workspace, intake.job.record.run_id)
    files: dict[str, str] = {}
    reread: dict[str, str] = {}
    traced = folded_sites(_entries(job, found, files, reread), job.now.sites, job.plan)
    ledgers = {site: it.drop(columns=list(TRACES)) for site, it in traced.items()}
    outcomes = folded_outcomes(stored_rows(job.workspace, job.now, job.record.run_id, "outcomes"))
    job = job.recording(files=files, reread=reread if job.rereads else None)
    intake = replace(intake, job=job, rebuilt=ledgers | ({} if outcomes is None else {WHOLE: outcomes}))
    if job.starts_a_generation:
        feeds = {site: it.feed for site, it in job.now.sites.items()}
        fresh = {"one_look": True, "among": len(job.now.watched), "vendor_version": None}
        return replace(intake, job=job.recording(feeds={site: it.but(**fresh) for site, it in feeds.items()}))
    if not isinstance(job.record.decision, OnData):
        return intake
    sent = [
        at for at, it in enumerate(found) if it.extract.holds == "outcomes" and not withdrawals(it, job.now)
    ]
    return _replayed(intake, traced, found, sent)


def _entries(
    job: Job, found: list[Delivery], files: dict[str, str], reread: dict[str, str]
) -> Iterator[pd.DataFrame]:
    """Each delivery's rows, one at a time. Those that are read again are stored and noted on the way."""
    kept = Tombstones(job.workspace)
    for at, it in enumerate(found):
        if it.extract.holds == "rows" and (name := it.original if job.rereads else it.current):
            rows = stored = read_rows(job.workspace, name)
            if job.rereads:
                from tasks.run.rereading import read_again  # Great Expectations is slow to load

                rows = read_again(job, it, stored, kept)
            if rows is not stored:
                name, content = rows_file(rows)
                files |= job.stored(name, content)
                reread[str(it.extract.rows_file)] = name
            rows = standing(rows, it, job.now)
            yield rows.assign(_came=float(at), _fell=np.where(rows["_kept"] & rows["_due"], at, np.inf))


def _replayed(intake: Intake, traced: Ledgers, found: list[Delivery], outcomes: list[int]) -> Intake:
    """Find what the decision changes, and each site's feed as it would have been all along."""
    job, decision = intake.job, intake.job.record.decision
    earlier = match(Intake(job.recording(decision=None))).with_outcomes(job.state.sites)
    if isinstance(decision, Rename) and decision.how == "merge":
        _check_merger(earlier, decision, job)
    elif isinstance(decision, Rename) and decision.old in earlier:
        earlier[decision.new] = earlier.pop(decision.old)
    known = {site: it.feed for site, it in job.now.sites.items()}
    blank = Feed(last_extract=job.record.today, last_arrival=job.record.today)
    sites = {site: known.get(site, blank) for site, it in traced.items() if site in known or len(it)}
    now = match(replace(intake, job=job.recording(feeds=sites))).with_outcomes(sites)
    before = {site: earlier.get(site, it[:0]) for site, it in now.items()}
    hashes = {site: [row_hashes(it[site], job.plan) for it in (before, now)] for site in now}
    changed = [site for site, (old, new) in hashes.items() if not np.array_equal(np.sort(old), np.sort(new))]
    gone = {site: before[site][~np.isin(hashes[site][0], hashes[site][1])] for site in changed}
    counted_in = {site: _counted_in(job, it, traced[site], found, outcomes) for site, it in now.items()}
    firsts = {site: it.min() for site, it in counted_in.items() if len(it)}
    together = Counter(firsts.values())
    feeds = {
        site: _feed(
            job, sites[site], traced[site].loc[now[site].index], counted_in[site], found, site in changed
        ).but(among=together[firsts[site]])
        for site in firsts
    }
    replay = Revision(
        changed=changed,
        emptied=[site for site in sites if traced[site].empty],
        rested=_rested(job, gone),
        published=_nearest_publications(job, {site: counted(now[site]) for site in changed}),
    )
    text = "Presentations that count: {:,} until now, and {:,} from now on."
    notes = [(it, "effect", text.format(len(counted(before[it])), len(counted(now[it])))) for it in changed]
    feeds |= {site: it for site, it in sites.items() if site not in feeds and site not in known}
    job = job.recording(replay=replay, feeds=feeds)
    return replace(intake, job=job, counted_in=counted_in, notes=(*intake.notes, *notes))


def _check_merger(ledgers: Ledgers, it: Rename, job: Job) -> None:
    if it.old not in ledgers:
        return
    old, new = ledgers[it.old], ledgers[it.new]
    at = positions(old["_id"], new["_id"])
    pair = old[at >= 0], new.iloc[at[at >= 0]]
    if job.plan.extract.date:
        first, second = (rows["_night"].to_numpy() for rows in pair)
    else:
        first, second = (row_hashes(rows.assign(_night=0), job.plan) for rows in pair)
    if 2 * (first != second).sum() > len(first):
        raise UsageError(
            f"{it.old} and {it.new} use {plural(len(first), 'id')} for different presentations, so one's "
            "would overwrite the other's. Close one site instead, and send its new patients under the other."
        )


def _counted_in(
    job: Job, ledger: pd.DataFrame, traced: pd.DataFrame, found: list[Delivery], outcomes: list[int]
) -> pd.Series[float]:
    """For each row, the number of the run from which it counted. The least is the site's first look."""
    runs = np.array([*(number_of(it.run_id) for it in found), np.inf], float)
    came, fell = (traced.loc[ledger.index, name].clip(upper=len(found)).to_numpy(int) for name in TRACES)
    counts = (ledger["_kept"] & ledger["_due"]).to_numpy()
    if job.plan.outcome.apart:
        reach = np.maximum.accumulate([day_number(found[at].extract.as_of) for at in outcomes])
        covering = reach.searchsorted(ledger["_night"].to_numpy() + job.plan.outcome.days_until_due)
        fell = np.where(counts, np.maximum(came, np.array([*outcomes, 0])[covering]), len(found))
    else:  # the first extract is the first look, even if none of its rows was due
        fell = np.where(counts, fell, np.where(came == came.min(initial=len(found)), came, len(found)))
    made = number_of(job.models.model(str(job.state.first_model)).version.run_id)
    return pd.Series(np.maximum(runs[fell], made), index=ledger.index)


def _feed(
    job: Job,
    feed: Feed,
    traced: pd.DataFrame,
    counted_in: pd.Series[float],
    found: list[Delivery],
    changed: bool,
) -> Feed:
    if isinstance(it := job.record.decision, Withdraw) and not it.undoes:
        days = {identity.split()[1] for identity in it.extracts}
        feed = feed.but(suspect=[period for period in feed.suspect if period.sent_by.isoformat() not in days])
    if not changed:
        return feed
    brought = [found[int(at)] for at in traced["_came"].unique()]
    return feed.but(
        last_extract=max(it.extract.as_of for it in brought),
        last_arrival=max(it.today for it in brought),
        repeats=len({it.run_id for it in brought}) > 1,
        one_look=counted_in[np.isfinite(counted_in)].nunique() <= 1,
    )


def _rested(job: Job, gone: Ledgers) -> list[str]:
    """The versions that still matter, and were fitted on rows that are gone or without rows that are back."""
    state, nights = job.now, [it["_night"].max() for it in gone.values() if len(it)]
    records = state.sites.values()
    live = {it for site in records for it in (*site.earlier_in_use, site.in_use)}
    proposals = {site.proposal.version for site in records if site.proposal}
    live |= proposals | {site.set_aside_after for site in records if site.set_aside_after}
    undone = it.undoes if isinstance(it := job.record.decision, Withdraw | Exclude) else []
    live |= {it for site in records for stack in site.by_vendor_version.values() for it in stack}

    def rests(version_id: str) -> bool:
        model = job.models.model(version_id)
        if undone and version_id in proposals and model.version.run_id >= min(undone):
            return True
        if model.version.network_events and model.version.since:  # any site's rows may have gone into it
            return max(nights, default=-np.inf) >= day_number(model.version.since)
        seen = ((job.models.site_rows(model.rows.seen, site), rows) for site, rows in gone.items())
        return any((positions(rows["_id"], it["_id"][it["_fitted"]]) >= 0).any() for it, rows in seen)

    return sorted(filter(rests, live))


def _nearest_publications(job: Job, counted_rows: Ledgers) -> dict[str, str]:
    """Taking rows out can bring a site back to within a patient of figures that it had long ago."""
    prints = {site: fingerprint(rows, job.plan) for site, rows in counted_rows.items()}
    found = {}
    for record in takewhile(lambda it: prints and it.run_id != job.record.run_id, manifests(job.workspace)):
        for site, own in prints.items() if record.fingerprints else ():
            changed = changed_patients(own, job.models.site_rows(record.fingerprints, site))
            if changed and too_few(changed):
                found[site] = str(record.fingerprints)
    return found
