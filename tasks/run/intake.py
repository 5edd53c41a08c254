"""Take extracts in, one after another: read, clean, gate, and enter in the sites' ledgers."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused
from tasks import extracts
from tasks.extracts import DEFAULT_SITE, Cleaned, RawExtract
from tasks.extracts.cleaning import DUPLICATE, KEPT
from tasks.extracts.gate import GateReport
from tasks.extracts.gate import gate as gate_extract
from tasks.extracts.problems import write_problems
from tasks.results.store import labelled
from tasks.run.job import Job
from tasks.run.received import Intake
from tasks.workspace.ledger import merge, stamp
from tasks.workspace.manifest import Extract
from tasks.workspace.rows import by_site
from tasks.workspace.stored import WHOLE_FILE

HISTORY_ROWS = 5_000


def read(job: Job, extract: Extract) -> RawExtract:
    return extracts.read_extract(job.unkept or job.workspace.root / extract.kept_as, job.plan)


def clean(intake: Intake, extract: Extract, raw: RawExtract) -> Cleaned:
    job = intake.job
    known = [*job.state.sites, *intake.ledgers]
    site = extract.site or DEFAULT_SITE
    return extracts.clean(raw, job.plan, site=site, as_of=extract.as_of, known_sites=known)


def gate(intake: Intake, raw: RawExtract, cleaned: Cleaned, *, to_score: bool = False) -> GateReport:
    """Compare an extract with the plan, the rows that the model was made on, and its sites' own past."""
    sites = [str(site) for site in cleaned.rows["_site"].unique()]
    intake.load(sites)
    first_id = intake.job.state.first_model
    first = intake.shelf.model(first_id) if first_id else None
    reference = first.rows.reference if first else None
    return gate_extract(
        raw,
        cleaned,
        intake.job.plan,
        reference=intake.shelf.rows(reference) if reference else None,
        history={site: _latest_rows(intake.ledgers[site]) for site in sites if site in intake.ledgers},
        risk=first.equation.risk if first else None,
        to_score=to_score,
    )


def enter(intake: Intake, extract: Extract, cleaned: Cleaned, report: GateReport) -> None:
    """Account for every row, and add those of the sites that passed to their ledgers."""
    job, rows = intake.job, cleaned.rows
    refused = {site: reasons for site, reasons in report.refused.items() if site not in extract.accepted}
    intake.account.add_cleaned(extract.name, rows, refused)
    intake.tables.append(labelled({"gate": report.table, "cleaning": cleaned.notes}, extract=extract.name))
    intake.notes += [(site, "gate", text) for site, texts in report.warnings.items() for text in texts]
    intake.stopped_feeds |= dict.fromkeys(report.stopped_feeds & set(refused), extract.as_of)
    entries = _entries(rows[~rows["_site"].isin(refused)] if refused else rows, extract, job)
    for site, part in by_site(entries).items():
        merged = merge(intake.ledgers.get(site), part, dated=job.plan.extract.date is not None)
        intake.ledgers[site] = merged.ledger
        intake.account.add_merged(extract.name, site, merged)
        intake.changes.setdefault(site, Counter()).update(
            new=merged.new,
            corrected=merged.corrected,
            late_outcomes=merged.late_outcomes,
            counted=merged.counted_changed,
        )
        if merged.new:
            intake.newest_with_new_rows[site] = extract.as_of
    outcome = {
        "refused": refused,
        "rows_file": intake.shelf.add_rows(entries, remember=False) if len(entries) else None,
        "problems_file": _write_problems(intake, cleaned, report),
    }
    intake.extracts.append(extract.but(**outcome))


def turn_away(intake: Intake, extract: Extract, error: DataRefused) -> None:
    """Record a file that could not be read as an extract at all."""
    site = extract.site or (WHOLE_FILE if intake.job.plan.extract.site else DEFAULT_SITE)
    intake.extracts.append(extract.but(refused={site: [str(error)]}, unreadable=True))


def _entries(rows: pd.DataFrame, extract: Extract, job: Job) -> pd.DataFrame:
    """The rows as the ledger takes them. Excluded ones stay, to overrule older values that were usable."""
    if job.plan.extract.id is None:
        # The same line of the same file is the only thing that can be known to be the same patient.
        lines = pa.array(rows["_line"]).cast(pa.string())
        rows = rows.assign(
            _id=pd.array(pc.binary_join_element_wise(extract.sha256[:16], lines, ":"), dtype="str")
        )
    rows = rows[rows["_id"].notna() & (rows["_status"] != DUPLICATE)]
    order = stamp(extract.as_of, job.plan_revision, extract.arrival)
    return rows.assign(_kept=rows["_status"] == KEPT, _stamp=order).drop(columns=["_status", "_line"])


def _latest_rows(ledger: pd.DataFrame) -> pd.DataFrame:
    nights = np.sort(ledger["_night"].to_numpy()[ledger["_kept"]])[-HISTORY_ROWS:]
    kept: pd.DataFrame = ledger[
        ledger["_kept"] & (ledger["_night"] >= nights.min(initial=np.iinfo(np.int32).max))
    ]
    keys = pa.table({"night": kept["_night"], "id": kept["_id"]})
    latest = pc.select_k_unstable(keys, HISTORY_ROWS, [("night", "descending"), ("id", "descending")])
    return kept.take(latest.to_numpy()[::-1]).reset_index(drop=True)


def _write_problems(intake: Intake, cleaned: Cleaned, report: GateReport) -> str | None:
    job = intake.job
    if not job.lists_problems:
        return None
    path = job.workspace.private_folder("problems") / f"{job.record.run_id}-{len(intake.extracts) + 1}.csv"
    path.unlink(missing_ok=True)  # an earlier check's
    return path.relative_to(job.workspace.root).as_posix() if write_problems(cleaned, report, path) else None
