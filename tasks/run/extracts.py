"""The steps that take one extract in: read, clean, gate, and enter in the sites' ledgers."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import CalwatchError, DataRefused
from calcore.words import WHOLE
from tasks.extracts import cleaning
from tasks.extracts.cells import positions
from tasks.extracts.cleaning import DUPLICATE, KEPT, Cleaned, reader_for
from tasks.extracts.draft.names import like_a_patient, like_a_patients_id
from tasks.extracts.gate import gate as gate_extract, stored_suites
from tasks.extracts.gate.problems import write_problems
from tasks.extracts.gate.report import GateReport
from tasks.extracts.gate.sites import Usual
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.outcomes import check_header, clean_outcomes, read_outcomes
from tasks.extracts.reading import read_extract
from tasks.extracts.selection import ONLY_AN_ID, none_left
from tasks.extracts.sites import given_site
from tasks.extracts.table import RawTable
from tasks.failures import InternalError
from tasks.inbox import IN_HAND
from tasks.results.store import labelled
from tasks.run.accounting import account_for
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.outcomes import earlier_outcomes, enter_outcomes
from tasks.run.pulling import check_comparable
from tasks.run.study import no_longer_in_the_study
from tasks.workspace.erased import ERASED
from tasks.workspace.ledger import merge, outside, stamp, within
from tasks.workspace.ledgers import under_present_names
from tasks.workspace.manifest import Extract
from tasks.workspace.rows import by_site, rows_file
from tasks.workspace.state import State
from tasks.workspace.stored import WHOLE_FILE
from tasks.workspace.tombstones import Tombstones

HISTORY_ROWS = 5_000
NO_ROWS = pd.DataFrame(columns=["_site", "_id", "_line", "_status"], dtype="str")


def read(job: Job, extract: Extract) -> RawTable:
    """A table without rows goes no further: it is a quiet night, or it is refused."""
    path, plan = _path(job, extract), job.reading
    if extract.holds == "outcomes":
        table = read_outcomes(path, plan)
        if not len(table):
            check_header(table, plan, extract.site)
    else:
        table = read_extract(path, plan, may_be_empty=bool(extract.since))
        if not len(table) and (not job.state.first_model or set(table.aside) == {ONLY_AN_ID}):
            raise none_left(table) if table.aside else DataRefused("The query gave no rows.")
    if extract.since:
        check_comparable(table, job.plan, extract.holds)
    return table.setting_aside(ERASED, job.erased.among(table, plan, extract.site))


def _path(job: Job, extract: Extract) -> Path:
    if not job.keeps:
        return next(it.path for it in job.sources if (it.name, it.holds) == (extract.name, extract.holds))
    if extract.redacted is not None:  # the file as it came lasts only as long as this run
        return job.workspace.staging / extract.sha256
    if (path := Tombstones(job.workspace).kept(extract)) is None:
        raise DataRefused("The file's copy has been deleted. Send it again.")
    return path


def clean(job: Job, extract: Extract, table: RawTable, known_sites: list[str]) -> Cleaned:
    cleaned = clean_outcomes if extract.holds == "outcomes" else cleaning.clean
    found = cleaned(table, job.reading, site=extract.site, as_of=extract.as_of, known_sites=known_sites)
    return with_present_names(found, job.now)


def with_present_names(cleaned: Cleaned, state: State) -> Cleaned:
    """Rows go to the site that their site has become, and `_sent_as` keeps the name that they came under."""
    rows = cleaned.rows
    if state.renamed.keys().isdisjoint(rows["_site"].cat.categories):
        return cleaned
    return replace(
        cleaned, rows=rows.assign(_site=under_present_names(rows, state)["_site"], _sent_as=rows["_site"])
    )


def gate(intake: Intake, extract: Extract | None, cleaned: Cleaned) -> GateReport:
    """Compare an extract with the plan, the rows that the model was made on, and its sites' own past."""
    job, of_outcomes = intake.job, extract and extract.holds == "outcomes"
    sites = list(cleaned.rows["_site"].cat.categories)
    ledgers = earlier_outcomes(intake) if of_outcomes else intake.ledgers_of(sites)
    first = job.models.model(job.state.first_model) if job.state.first_model else None
    periods = {site: [] if of_outcomes else job.now.excluded(site) for site in sites}
    rows = cleaned.rows
    excluded = [(rows["_site"] == site).to_numpy() & within(rows, it) for site, it in periods.items() if it]
    usual = Usual(
        history={it: _latest_rows(outside(ledgers.pop(it), periods[it])) for it in sites if it in ledgers},
        excluded=np.logical_or.reduce(excluded) if excluded else None,
        reference=job.models.rows(first.rows.reference) if first and first.rows.reference else None,
        risk=first.equation.risk if first and not (cleaned.to_score or of_outcomes) else None,
        sites=intake.known_sites,
        ledgers=intake.ledgers_of if extract and not of_outcomes else lambda _: {},
        file_id=extract.sha256[:16] if extract else "",
    )
    return replace(gate_extract(cleaned, cleaned.plan, usual), accepted=extract.accepted if extract else ())


def enter(intake: Intake, extract: Extract, found: GateReport | RawTable) -> Intake:
    """Account for every row, and add those of the sites that passed to their ledgers."""
    job, rows = intake.job, NO_ROWS
    if isinstance(found, GateReport):
        extract = extract.but(refused=found.refused, problems_file=_list_problems(intake, found))
        intake, rows, found = _with_results(intake, extract, found), found.cleaned.rows, found.cleaned.table
    order, refused = stamp(extract.rank[0], job.plan_revision, extract.arrival), extract.refused
    entries = entries_of(rows[~rows["_site"].isin(refused)] if refused else rows, extract, job, order)
    if extract.holds == "outcomes":
        return enter_outcomes(intake, extract, rows, entries, order, found.aside)
    if len(left := no_longer_in_the_study(intake, extract, found, entries)):
        both = [*[entries] * bool(len(entries)), left.assign(_stamp=order)]
        entries = pd.concat(both).astype({"_site": "category"})
    sent = entries
    if "_sent_as" in entries:
        names, entries = entries["_sent_as"].astype("str"), entries.drop(columns="_sent_as")
        sent = entries.assign(_site=pd.Categorical(np.where(names.notna(), names, entries["_site"])))
    parts, dated = by_site(entries), job.plan.extract.date is not None
    before = intake.ledgers_of(parts)
    merged = {site: merge(before.pop(site, None), part, dated=dated) for site, part in parts.items()}
    changes = {site: intake.changes.get(site, Counter()) + it.changes for site, it in merged.items()}
    files = dict([rows_file(sent)] if len(entries) else [])
    growing = (
        site for site, it in merged.items() if it.new and len(outside(parts[site], job.now.excluded(site)))
    )
    newest = dict.fromkeys(growing, extract.as_of)
    return replace(
        intake,
        extracts=(*intake.extracts, extract.but(rows_file=next(iter(files), None))),
        account=intake.account + account_for(extract.name, rows, refused, merged, found.aside),
        files={**intake.files, **files},
        ledgers={**intake.ledgers, **{site: it.ledger for site, it in merged.items()}},
        changes={**intake.changes, **changes},
        newest_with_new_rows={**intake.newest_with_new_rows, **newest},
    )


def _with_results(intake: Intake, extract: Extract, report: GateReport) -> Intake:
    job = intake.job
    tables = {"gate": report.table, "expectations": report.counts, "cleaning": report.notes}
    notes = [(site, "gate", text) for site, texts in report.warnings.items() for text in texts]
    new_sites = {*report.cleaned.rows["_site"].cat.categories} - {*job.state.sites, *extract.refused}
    if new_sites and extract.holds == "rows" and not job.plan.extract.patient:
        notes += [(WHOLE, "gate", text) for text in _unnamed_patients(report.cleaned.table)]
    notes += [(WHOLE, "gate", text) for text in _ids_alone(report.cleaned, extract)]
    return replace(
        intake,
        tables=(*intake.tables, labelled(tables, extract=extract.name)),
        notes=(*intake.notes, *notes),
        suites=intake.suites or stored_suites(job.plan),
        stopped_feeds={**intake.stopped_feeds, **dict.fromkeys(report.stopped_feeds, extract.as_of)},
    )


@contextmanager
def in_hand(job: Job, extract: Extract) -> Iterator[None]:
    """A file in the inbox that ends the process raises nothing, but leaves a mark. Two turn it away."""
    with ExitStack() as stack:
        if any(it.arrived for it in job.sources):
            marks = job.workspace.private_folder(IN_HAND, extract.sha256)
            if (deaths := len(list(marks.iterdir()))) >= 2:
                raise InternalError("Two runs died on this file, as for lack of memory. Send it in parts.")
            (marks / str(deaths)).touch()
            stack.callback(shutil.rmtree, marks)
        yield


def turned_away(intake: Intake, extract: Extract, error: CalwatchError) -> Intake:
    """Record an error against the file that it came from, of which no row is taken in."""
    site, reason = WHOLE_FILE, str(error)
    with suppress(DataRefused):
        if extract.site or not (intake.job.plan.extract.site or extract.since):
            site = intake.job.now.name_now(given_site(extract.site, intake.spellings))
    if extract.since:
        reason = f"Nothing was taken from sources.{extract.holds}. {reason}"
    if isinstance(error, InternalError) and extract.sha256 and extract.redacted is None:
        reason += f" The file is kept as {extract.kept_as}, to be run again."
    refused = extract.but(refused={site: [reason]}, unreadable=True)
    return replace(intake, extracts=(*intake.extracts, refused))


def _unnamed_patients(table: RawTable) -> list[str]:
    """The plan's columns are the only ones that are read, so this goes by the header alone."""
    unread = set(table.names) - {name for name, _ in table.columns}
    return [
        f"The column {name} looks like a patient's id, and the plan does not name it. Each row is taken for "
        "a patient. If some patients have several, give it as extract.patient and run the extracts again."
        for name in sorted(unread)
        if like_a_patient(name) and like_a_patients_id(name)
    ]


def _ids_alone(cleaned: Cleaned, extract: Extract) -> list[str]:
    """A failed join leaves rows that look just like REDCap's extra ones, but have no real row beside them."""
    bare, name = cleaned.table.aside.get(ONLY_AN_ID), str(cleaned.plan.extract.id)
    if bare is None or not (reader := reader_for(bare, cleaned.plan, extract.site)).has(name):
        return []
    ids = pd.Series(pd.array(parse_ids(reader.cells(name))[0], dtype="str"))
    alone = int((positions(ids, cleaned.rows["_id"]) < 0).sum())
    text = f"{alone:,} rows of {extract.name} hold only an id that no other row has. Check the export."
    return [text] * (alone >= cleaned.plan.gate.excluded_rows.warn * (alone + len(cleaned.rows)) > 0)


def entries_of(rows: pd.DataFrame, extract: Extract, job: Job, order: int) -> pd.DataFrame:
    """The rows as the ledger takes them. Excluded ones stay, to overrule older values that were usable."""
    if job.plan.extract.id is None and extract.holds == "rows":
        # The same line of the same file is the only thing that can be known to be the same patient.
        ids = pc.binary_join_element_wise(extract.sha256[:16], pa.array(rows["_line"]).cast(pa.string()), ":")
        rows = rows.assign(_id=pd.array(ids, dtype="str"))
    rows = rows[rows["_id"].notna() & (rows["_status"] != DUPLICATE)]
    return rows.assign(_kept=rows["_status"] == KEPT, _stamp=order).drop(columns=["_status", "_line"])


def _latest_rows(ledger: pd.DataFrame) -> pd.DataFrame:
    first = ledger["_night"][ledger["_kept"]].nlargest(HISTORY_ROWS).min()
    kept: pd.DataFrame = ledger[ledger["_kept"] & (ledger["_night"] >= first)]
    keys = pa.table({"night": kept["_night"], "id": kept["_id"]})
    latest = pc.select_k_unstable(keys, HISTORY_ROWS, [("night", "descending"), ("id", "descending")])
    return kept.take(latest.to_numpy()[::-1]).reset_index(drop=True)


def _list_problems(intake: Intake, report: GateReport) -> str | None:
    job = intake.job
    if not job.writes:
        return None
    name = f"{job.record.run_id if job.keeps else 'check'}-{len(intake.extracts) + 1}.csv"
    path = job.workspace.private_folder("problems") / name
    path.unlink(missing_ok=True)  # an earlier check's
    return path.relative_to(job.workspace.root).as_posix() if write_problems(report, path) else None
