"""Put a record's results together: its manifest, its tables, and the files that it adds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from calcore.errors import CalwatchError, DataRefused
from calcore.words import WHOLE
from tasks.results.bands import bands_table
from tasks.results.disclosure import guarded_record
from tasks.results.evidence import sites_table
from tasks.results.store import Tables, labelled, stacked
from tasks.run.decision import Judged
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.run.models import StoredModel
from tasks.run.network import Together, with_judgements
from tasks.run.notes import intake_tables
from tasks.run.sites import Network
from tasks.status import Status, status_of
from tasks.workspace import rows
from tasks.workspace.effects import apply
from tasks.workspace.facts import SiteResult
from tasks.workspace.files import digest
from tasks.workspace.manifest import Failure, Manifest

KEPT = "The files so far are kept, and the next run takes them again along with any new ones."
AWAITED = f"There is no model yet, as no presentation has its outcome. {KEPT}"


@dataclass(frozen=True)
class PendingRecord:
    """A record that has not yet taken effect."""

    manifest: Manifest
    tables: Tables
    suites: bytes | None
    files: Mapping[str, bytes]
    ledgers: Mapping[str, pd.DataFrame]  # those that changed


def without_effect(
    intake: Intake, first: FirstModel | None, tables: Tables, error: CalwatchError | None = None
) -> PendingRecord:
    """The extracts are accounted for and no row is taken in: a backtest, or a run that made no model."""
    failure = error and Failure(kind="data" if isinstance(error, DataRefused) else "fit", message=str(error))
    manifest = intake.record.but(extracts=[it.but(rows_file=None) for it in intake.extracts], failure=failure)
    if intake.job.plan.outcome.apart and manifest.kind == "run":  # until then, a pull takes everything anyway
        before = {it.kept_as for it in intake.job.state.waiting}  # a slip in the plan must not lose these
        kept = [it for it in intake.extracts if (it.rows_file or it.kept_as in before) and not it.since]
        once = {(it.kept_as, it.site, it.holds): it for it in kept}
        manifest = manifest.but(waiting=[it.as_asked for it in once.values()])
        intake = replace(intake, notes=(*intake.notes, (WHOLE, "model", AWAITED if not error else KEPT)))
    tables = stacked([*intake_tables(intake, first), tables])
    return PendingRecord(
        *guarded_record(manifest, tables, intake.job.state, intake.job.plan), intake.suites, {}, {}
    )


def assemble(
    network: Network, judged: dict[str, Judged], together: Together, faults: dict[str, str]
) -> PendingRecord:
    intake, first, job = network.intake, network.first, network.intake.job
    record, new = with_judgements(network, judged)
    record = record.but(overall=together.overall, network=together.evidence, faults=faults)
    prints = {
        name: pd.DataFrame({"_sum": it.fingerprint})
        for name, it in judged.items()
        if it.fingerprint is not None
    }
    files = dict([rows.rows_file(rows.together(prints))] if prints else [])
    record = record.but(fingerprints=next(iter(files), None))
    state = apply(job.state, record)
    status = status_of(state, job.plan, record.today)
    applied = {str(state.first_model)} if state.first_model and (judged or record.extracts) else set()
    for name, site in network.state.sites.items():
        applied |= {site.in_use} if name in judged or together.evidence else set()
        applied |= {site.proposal.version} if name in judged and site.proposal else set()
    models = {it.id: it for it in sorted([*map(network.models.model, applied), *new], key=lambda it: it.id)}
    tables = intake_tables(intake, first)
    tables += [{"coefficients": _coefficients(it)} for it in models.values() if it.id != record.first_model]
    if points := job.plan.model.points:
        tables += [
            labelled({"bands": bands_table(points, it.equation, job.plan.threshold)}, model=it.id)
            for it in models.values()
        ]
    lines = [(name, status.sites[name].verdict, state.sites[name]) for name in judged]
    tables += [{"sites": sites_table(lines)}] if judged else []
    files |= dict(intake.files) | {name: content for model in new for name, content in model.files.items()}
    for name, it in judged.items():
        proposal, files = it.judgement.proposal, files | it.files
        tables += [*it.tables, labelled(it.compared, site=name, model=proposal.version) if proposal else {}]
    hashes = {name: digest(it.content) for name, it in models.items()}
    manifest = record.but(sites=_results(record, status), models=hashes)
    ledgers = {
        **intake.rebuilt,
        **intake.ledgers,
        **({} if intake.outcomes is None else {WHOLE: intake.outcomes}),
    }
    guarded = guarded_record(manifest, stacked([*tables, together.tables]), state, job.plan)
    return PendingRecord(*guarded, intake.suites, files, ledgers)


def _coefficients(model: StoredModel) -> pd.DataFrame:
    equation = model.equation
    return pd.DataFrame({"model": model.id, "term": equation.terms, "estimate": equation.coefficients})


def _results(record: Manifest, status: Status) -> list[SiteResult]:
    """The sites that sent something, were judged or have stalled. A run with no extract lists all."""
    idle = record.kind == "run" and not record.extracts
    listed = {*record.passed, *record.refusals, *record.judgements, *record.faults}
    listed |= set(record.decision.sites if record.decision else ())
    listed |= set(status.stalls if record.kind == "run" else ())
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
