"""Put a record's results together: its manifest, its tables, and the files that it adds."""

from dataclasses import dataclass

import pandas as pd

from calcore.errors import CalwatchError, FitError
from tasks.results.evidence import sites_table
from tasks.results.store import Tables, stacked
from tasks.run.first_model import FirstModel
from tasks.run.notes import intake_tables
from tasks.run.proposals import Judged, coefficients_table
from tasks.run.received import Intake
from tasks.status import Status, status_of
from tasks.workspace.facts import SiteResult
from tasks.workspace.files import digest
from tasks.workspace.manifest import Failure, Manifest
from tasks.workspace.state import State, apply


@dataclass(frozen=True)
class PendingRecord:
    """A record that has not yet taken effect."""

    manifest: Manifest
    tables: Tables
    files: dict[str, bytes]
    ledgers: dict[str, pd.DataFrame]  # those that changed


def without_effect(intake: Intake) -> Manifest:
    """The record of extracts that were read and accounted for, and of which no row is taken in."""
    extracts = [extract.but(rows_file=None) for extract in intake.extracts]
    return intake.job.record.but(extracts=extracts, rows=intake.account.counts())


def failed_draft(intake: Intake, error: CalwatchError) -> PendingRecord:
    """No model could be made, so no row is taken in: the same extracts can be run again."""
    failure = Failure(kind="fit" if isinstance(error, FitError) else "data", message=str(error))
    return PendingRecord(
        without_effect(intake).but(failure=failure), stacked(intake_tables(intake, None, [])), {}, {}
    )


def finished_draft(
    intake: Intake, first: FirstModel | None, record: Manifest, judged: list[Judged], whole: Tables
) -> PendingRecord:
    job, shelf = intake.job, intake.shelf
    state = apply(job.state, record)
    status = status_of(state, job.plan, record.today)
    models = {version_id: shelf.model(version_id) for version_id in sorted(shelf.versions)}
    manifest = record.but(
        sites=_results(record, status),
        models={version_id: digest(shelf.versions[version_id].content) for version_id in models},
    )
    own = [
        *intake_tables(intake, first, [it.case for it in judged]),
        {"sites": _sites(state, status, list(record.judgements))} if judged else {},
        first.tables if first else {},
        *(
            {"coefficients": coefficients_table(it.id, it.equation)}
            for it in models.values()
            if not first or it.id != first.model.id
        ),
    ]
    tables = stacked([*own, *(part for it in judged for part in it.tables), whole])
    return PendingRecord(
        manifest, tables, shelf.new_files, {site: intake.ledgers[site] for site in intake.changes}
    )


def _sites(state: State, status: Status, names: list[str]) -> pd.DataFrame:
    sites = {name: state.sites[name] for name in names}
    return sites_table(
        [(name, status.sites[name].verdict, it.evidence, it.waiting_for) for name, it in sites.items()]
    )


def _results(record: Manifest, status: Status) -> list[SiteResult]:
    """The sites that sent something, were judged or have stalled. A run with no extract lists all."""
    idle = record.kind == "run" and not record.extracts
    listed = {
        *record.passed,
        *record.refusals,
        *record.judgements,
        *(status.stalls if record.kind == "run" else ()),
    }
    return [
        SiteResult(
            **vars(site),
            model=site.proposal.version if site.proposal else site.in_use,
            judged=found.evidence.model if (found := record.judgements.get(name)) else None,
            update=found.update if found else None,
        )
        for name, site in sorted(status.sites.items())
        if idle or name in listed
    ]
