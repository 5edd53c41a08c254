"""Take one presentation, or one patient, out of every file under private/."""

import csv
import io
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import UsageError
from calcore.words import WHOLE, plural
from expectations.fields import plain
from expectations.plan import parse_plan
from tasks.extracts.cells import Mask
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.workspace.chain import manifests
from tasks.workspace.erased import Erased, Role, Subject, loosely, redacted_name
from tasks.workspace.files import file_digest
from tasks.workspace.manifest import Extract, Tombstone, VersionRows
from tasks.workspace.plans import stored_plan_text
from tasks.workspace.rows import read_rows, rows_file

Changed = Iterator[tuple[Path, str, bytes]]  # a file, and the name and content of what takes its place


def erase(intake: Intake) -> Intake:
    """It goes by what is on the disk, so that files which an interrupted run left are covered too."""
    job, subject = intake.job, intake.job.subject
    assert subject is not None
    ledgers, outcomes = intake.ledgers_of(job.now.sites), intake.ledger_of_outcomes
    ids = _ids(job, subject)
    elsewhere = [name for name, it in ledgers.items() if name != subject.site and _holds(it, ids).any()]
    own = _names(job, [subject.site])
    searched = _names(job, [subject.site, *_sent_a_wrong_file(job).difference(elsewhere)])
    erased, keys = job.erased.only(searched, ids), rows_file(job.erased.only(own, ids).keys)
    files, tombstones = job.stored(*keys), []
    for path, name, content in chain(_rows_files(job, searched, ids), _extracts(job, erased)):
        files |= job.stored(name, content) if name else {}
        old = path.relative_to(job.workspace.root).as_posix()
        tombstones.append(Tombstone(name=old, why="erased", successor=name or None))
    lists = _clear_lists(job, erased)
    if not (tombstones or lists):
        again = job.erased.keys["key"].isin(erased.keys["key"]).any()
        why = "It has been erased already." if again else "Check it, and the site."
        raise UsageError(f"No file here holds that id for {subject.site}. {why}")
    moved = {it.name: it.successor for it in tombstones}
    versions = {it: job.models.model(it).rows for it in job.state.versions}
    version_rows = {
        version: VersionRows(**{role: moved.get(name, name) for role, name in it})
        for version, it in versions.items()
        if moved.keys() & {it.seen, it.reference}
    }
    # Every ledger is cached afresh, so that any other cache can be deleted.
    ledgers |= {} if outcomes is None else {WHOLE: outcomes}
    for name in ledgers.keys() & {subject.site, WHOLE}:
        it = ledgers[name]
        ledgers[name] = it[~(_holds(it, ids) & _at(it, job, searched))].reset_index(drop=True)
    notes = [(WHOLE, "effect", text) for text in _effect(job, len(tombstones) + lists, elsewhere)]
    job = job.recording(erased=keys[0], files=files, tombstones=tombstones, version_rows=version_rows)
    return replace(intake, job=job, rebuilt=ledgers, notes=(*intake.notes, *notes))


def _names(job: Job, sites: Collection[str]) -> list[str]:
    return sorted({name for site in sites for name in job.now.names_of(site)})


def _sent_a_wrong_file(job: Job) -> set[str]:
    """A file that was refused or withdrawn may hold another site's patients."""
    refused = (name for record in manifests(job.workspace) for name in record.refusals)
    removals = (it.decision for it in job.now.removals.values())
    withdrawn = (name for it in removals if it.kind == "withdraw" for name in it.sites)
    return set(map(job.now.name_now, chain(refused, withdrawn)))


def _is_among(column: pd.Series[str], ids: list[str]) -> Mask:
    own, wanted = (loosely(pa.array(it, pa.large_string())) for it in (column, ids))
    return np.asarray(pc.is_in(own, wanted))


def _ids(job: Job, subject: Subject) -> dict[Role, list[str]]:
    """A patient's id stands for each of their presentations too, even one that was withdrawn."""
    wanted, plan = [subject.id], job.plan
    if not (plan.extract.id or plan.extract.patient):
        raise UsageError(
            "The plan names no extract.id and no extract.patient, so no row can be found by an id."
        )
    as_id, of_patient = False, set[str]()
    names = _names(job, [subject.site])
    for _, rows in _stored(job):
        if {"_site", "_id", "_patient"} <= set(rows):
            rows = rows[_at(rows, job, names)]
            named, patient = _is_among(rows["_id"], wanted), _is_among(rows["_patient"], wanted)
            as_id |= bool((named & ~patient).any())
            of_patient |= set(rows["_id"][patient].dropna())
    if as_id and of_patient and not subject.role:
        raise UsageError(
            "That id is a presentation's, and also a patient's. Add --of presentation or --of patient."
        )
    if subject.role == "id" or (as_id and not subject.role) or not plan.extract.patient:
        return {"id": wanted}
    return {"patient": wanted, "id": sorted(of_patient) or ([] if subject.role else wanted)}


def _stored(job: Job) -> Iterator[tuple[Path, pd.DataFrame]]:
    for path in sorted(job.workspace.private.glob("rows/*.parquet")):
        yield path, read_rows(job.workspace, f"private/rows/{path.name}")


def _at(rows: pd.DataFrame, job: Job, sites: list[str]) -> Mask:
    """The rows that are not known to be another site's."""
    others = [it for it in (*job.now.sites, *job.now.renamed) if it not in sites]
    if "_at" in rows:
        return ~rows["_at"].isin(list(map(plain, others))).to_numpy()
    return ~rows["_site"].isin(others).to_numpy() if "_site" in rows else np.ones(len(rows), bool)


def _holds(rows: pd.DataFrame, ids: dict[Role, list[str]]) -> Mask:
    found = np.zeros(len(rows), bool)
    columns: dict[Role, str] = {"id": "_of" if "_of" in rows else "_id", "patient": "_patient"}
    for role, wanted in ids.items():
        if columns[role] in rows:
            found |= _is_among(rows[columns[role]], wanted)
    return found


def _rows_files(job: Job, sites: list[str], ids: dict[Role, list[str]]) -> Changed:
    for path, rows in _stored(job):
        if (theirs := _holds(rows, ids) & _at(rows, job, sites)).any():
            yield path, *rows_file(rows[~theirs])


def _extracts(job: Job, erased: Erased) -> Changed:
    """Each is searched under the plan that read it, since its columns may have had other names then."""
    workspace, read_by = job.workspace, dict[str, list[tuple[str, Extract]]]()
    for record in manifests(workspace):
        for it in record.extracts:
            read_by.setdefault(it.sha256, []).append((record.run_id, it))
    for path in sorted(workspace.private.glob("extracts/*/*")):
        plan, uses = job.reading, read_by.get(path.parent.name, [])
        sites = [it.site for _, it in uses] or [None]
        if uses:
            plan = parse_plan(stored_plan_text(workspace, uses[-1][0]))
            named = {
                key: getattr(plan.extract, key) or getattr(job.plan.extract, key) for key in ("id", "patient")
            }
            plan = plan.model_copy(update={"extract": plan.extract.model_copy(update=named)})
        holds = uses[-1][1].holds if uses else "rows"
        if (copy := erased.copy_without(path, plan, sites, holds)) is not None:
            name = redacted_name(path.parent.name, copy)
            if Path(name).stem != file_digest(path):
                yield path, name, copy


def _clear_lists(job: Job, erased: Erased) -> int:
    """No record holds the hashes of these, so they are changed where they are. Returns how many."""
    workspace, changed = job.workspace, 0
    for path in [*workspace.private.glob("problems/*.csv"), *workspace.private.glob("scores/*.csv")]:
        header, *lines = [*csv.reader(io.StringIO(path.read_text("utf-8-sig"), newline=""))] or [[]]
        table = pd.DataFrame([it for it in lines if len(it) == len(header)], columns=header, dtype="str")
        cells = {name: pa.array(table[name].str.removeprefix("'")) for name in table}
        theirs = np.zeros(len(table), bool)
        for role in ("id", "patient"):
            for name in cells.keys() & {"id", "value"}:
                theirs |= erased.rows(cells[name], role, cells["site"])
        changed += bool(theirs.any())
        if theirs.any() and job.writes:
            content = table[~theirs].to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode("utf-8-sig")
            workspace.write(path.relative_to(workspace.root).as_posix(), content)
    if job.writes:  # an error may quote any cell; the others are what a killed run or check leaves
        for path in [
            workspace.private / "errors",
            workspace.private / "dask",
            *workspace.private.glob("tmp*"),
        ]:
            shutil.rmtree(path, ignore_errors=True)
    return changed


def _effect(job: Job, files: int, elsewhere: list[str]) -> Iterator[str]:
    yield f"Their rows go from {plural(files, 'file')} under private/, and are kept out of later extracts."
    yield "This cannot be undone. Runs that rested on those files can no longer be repeated."
    if elsewhere:
        yield f"The same id stays at {', '.join(elsewhere)}. If that is the same person, erase it there too."
    if any(it.is_file() for it in (job.workspace.root / "inbox").rglob("*")):
        yield "Files in the inbox stay as they are until a run takes them."
