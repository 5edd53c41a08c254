"""Put a run's results together: its manifest, its tables, and the state that it leaves."""

from dataclasses import dataclass

import pandas as pd

from calcore.errors import CalwatchError, FitError
from tasks.results.store import Tables, stacked
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.run.judged import Judged, standing_after
from tasks.run.notes import intake_tables
from tasks.run.update import coefficients_table
from tasks.workspace.files import digest
from tasks.workspace.headlines import REFUSED, full_action
from tasks.workspace.manifest import WHOLE_FILE, Failure, Manifest, Refusal, SiteResult, Standing, State


@dataclass(frozen=True)
class Draft:
    """A run that has not yet taken effect."""

    manifest: Manifest
    tables: Tables
    files: dict[str, bytes]
    ledgers: dict[str, pd.DataFrame]  # those that changed


def failed_draft(intake: Intake, error: CalwatchError) -> Draft:
    """No model could be made, so no row is taken in: the same extracts can be run again."""
    manifest = intake.job.record.model_copy(
        update={
            "extracts": [extract.model_copy(update={"rows_file": None}) for extract in intake.extracts],
            "rows": intake.account.counts(),
            "failure": Failure(kind="fit" if isinstance(error, FitError) else "data", message=str(error)),
        }
    )
    tables = stacked(intake_tables(intake, None, []))
    return Draft(manifest, tables, {}, {})


def finished_draft(
    intake: Intake,
    first: FirstModel | None,
    standings: dict[str, Standing],
    judged: list[Judged],
    whole: Tables,
    overall: str | None,
) -> Draft:
    job, shelf, by_site = intake.job, intake.shelf, {it.case.site: it for it in judged}
    standings = standings | {
        site: standing_after(standings[site], it, job.record.run_id) for site, it in by_site.items()
    }
    state = _state(intake, first, standings)
    models = {version_id: shelf.model(version_id) for version_id in sorted(shelf.versions)}
    manifest = job.record.model_copy(
        update={
            "extracts": intake.extracts,
            "rows": intake.account.counts(),
            "sites": _results(intake, standings, by_site),
            "overall": overall,
            "models": {version_id: digest(shelf.versions[version_id].content) for version_id in models},
            "state": state,
        }
    )
    own = [
        *intake_tables(intake, first, [it.case for it in judged]),
        first.tables if first else {},
        *(
            {"coefficients": coefficients_table(it.id, it.equation)}
            for it in models.values()
            if not first or it.id != first.model.id
        ),
    ]
    tables = stacked([*own, *(part for it in judged for part in it.tables), whole])
    return Draft(manifest, tables, shelf.new_files, {site: intake.ledgers[site] for site in intake.changes})


def _state(intake: Intake, first: FirstModel | None, standings: dict[str, Standing]) -> State:
    job, before = intake.job, intake.job.record.state
    passed = {*intake.changes, WHOLE_FILE} if intake.changes else set()
    refusals = {site: it for site, it in before.refusals.items() if site not in passed}
    refusals |= {site: Refusal(run_id=job.record.run_id, reasons=it) for site, it in intake.refused.items()}
    first_model = first.model.id if first else before.first_model
    return State(
        plan_run=job.record.run_id if first_model else None,  # until there is a model, any plan will do
        plan_revision=job.plan_revision,
        first_model=first_model,
        sites=standings,
        refusals=refusals,
    )


def _results(intake: Intake, standings: dict[str, Standing], judged: dict[str, Judged]) -> list[SiteResult]:
    """The sites that sent rows or were judged, and those that are silent. A run with no extract lists all."""
    refused = intake.refused
    quiet = [site for site, it in standings.items() if it.silent or not intake.extracts]
    results = []
    for site in sorted({*intake.changes, *refused, *judged, *quiet} - {WHOLE_FILE}):
        standing, now = standings.get(site), judged.get(site)
        action: str | None
        if standing is None or (site in refused and now is None):
            verdict, action = REFUSED, "Nothing was changed. Mend the extract and run it again."
        else:
            stands = f"Nothing new to judge; the last verdict, on {standing.judged}, stands."
            verdict, action = standing.verdict, None if now else stands
        results.append(
            SiteResult(
                site=site,
                verdict=verdict,
                action=full_action(standing, action) if standing else str(action),
                model=standing.latest if standing else None,
                in_use=standing.in_use if standing else None,
                judged=now.case.latest.id if now else None,
                update=now.updated.model.version.kind if now and now.updated else None,
                findings=list(standing.findings.values()) if standing else [],
                refused=refused.get(site, []),
            )
        )
    return results
