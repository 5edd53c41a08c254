"""Where each site stands once the extracts are in, and which sites have something to be judged on."""

from collections import Counter

from tasks.extracts.dates import day_of
from tasks.run.cases import Case, case_of
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.workspace.ledger import counted
from tasks.workspace.manifest import Doubt, Standing


def standings_after_intake(intake: Intake, first: FirstModel | None) -> dict[str, Standing]:
    record = intake.job.record
    standings, first_id = dict(record.state.sites), first.model.id if first else record.state.first_model
    for site, changes in intake.changes.items():
        if site not in standings:
            sent = intake.newest_with_new_rows.get(site, record.today)
            standings[site] = Standing(
                latest=str(first_id), in_use=str(first_id), last_extract=sent, last_arrival=record.today
            )
            continue
        standing = standings[site]
        if changes["counted"]:
            standing = standing.model_copy(update={"one_look": False})
        if site in intake.newest_with_new_rows:
            sent = max(standing.last_extract, intake.newest_with_new_rows[site])
            standing = standing.model_copy(update={"last_extract": sent, "last_arrival": record.today})
        standings[site] = standing
    for site in standings.keys() & {*intake.stopped_feeds, *intake.changes}:
        standings[site] = standings[site].model_copy(
            update={"doubts": _doubts(intake, site, standings[site])}
        )
    # Against the other sites' extracts too, so that silence shows when old extracts are replayed.
    newest = max((standing.last_extract for standing in standings.values()), default=record.today)
    limit = intake.job.plan.monitoring.silent_days
    return {
        site: it.model_copy(
            update={"silent": max(newest - it.last_extract, record.today - it.last_arrival).days >= limit}
        )
        for site, it in sorted(standings.items())
    }


def _doubts(intake: Intake, site: str, standing: Standing) -> list[Doubt]:
    """The gate needs many nights to see that events have stopped, and those nights' zeros may be false."""
    if any(site in extract.accepted for extract in intake.extracts):
        return []
    if site not in intake.stopped_feeds:
        return standing.doubts
    rows, sent_by = counted(intake.ledgers[site]), intake.stopped_feeds[site]
    last_event = day_of(int(rows["_night"].to_numpy()[rows["_outcome"] == 1].max(initial=0)))
    return [
        *(it for it in standing.doubts if it.after != last_event),
        Doubt(after=last_event, sent_by=sent_by),
    ]


def cases_to_judge(intake: Intake, standings: dict[str, Standing], first: FirstModel | None) -> list[Case]:
    """New sites, sites whose counted rows changed, and all sites when the plan did."""
    job, known = intake.job, intake.job.record.state.sites
    sites = [
        site
        for site in standings
        if job.plan_changed or site not in known or intake.changes.get(site, Counter())["counted"]
    ]
    if not sites:
        return []
    intake.load(sites)
    model = first.model if first else intake.shelf.model(str(job.record.state.first_model))
    just_fitted = first is not None and model.version.kind == "fitted"
    cases = (
        case_of(
            site,
            job.plan,
            intake.ledgers[site],
            standings[site],
            intake.shelf,
            model,
            just_fitted=just_fitted,
        )
        for site in sites
    )
    # With nothing unseen, a known site's last verdict still says more than a new one could.
    return [case for case in cases if case.site not in known or case.watched.any()]
