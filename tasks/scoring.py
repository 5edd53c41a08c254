"""Apply each site's version in use to new rows, and record who was scored by which."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from calcore.errors import UsageError
from calcore.screening.jumps import Jump
from calcore.screening.survey import grouped
from calcore.tally import lowest_treated
from calcore.words import WHOLE
from tasks.extracts.cells import spreadsheet_safe
from tasks.extracts.cleaning import KEPT, Cleaned, clean, reader_for
from tasks.extracts.formats.archives import source_digest
from tasks.extracts.gate.report import GateReport
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.reading import read_extract
from tasks.extracts.sites import DEFAULT_SITE
from tasks.inbox import Source
from tasks.run.accounting import REFUSED
from tasks.run.extracts import gate, with_present_names
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.vendor import of_version, risks_jump
from tasks.status.decisions import standing_findings
from tasks.workspace.chain import commit, next_record
from tasks.workspace.effects import CACHE, apply, cached_form, current_state
from tasks.workspace.files import PRIVATE_FILE, digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Scoring
from tasks.workspace.plans import current_plan
from tasks.workspace.rows import by_site, rows_file
from tasks.workspace.state import State

NOT_IN_USE = {"suspended": "the model is suspended at this site", "closed": "the site is closed"}


@dataclass(frozen=True)
class Scored:
    run_id: str
    path: Path
    read: int
    scored: int
    admitted: int
    unscored: dict[str, int]
    models: dict[str, str]
    warnings: list[str]
    refused: dict[str, list[str]]
    jumps: list[str]  # the sites where this is the first sign of one


def score_extract(workspace: Workspace, path: Path, *, site: str | None, out: Path | None) -> Scored:
    """Write one line for every row read: its risk and decision, or the reason that it has none.

    The record comes first, so that no risk is given out that an auditor could not find."""
    if out and (out.exists() or out.suffix not in (".csv", ".parquet")):
        raise UsageError(f"--out must be a .csv or .parquet file that does not exist yet, and {out} is not.")
    if out and not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent} for --out. Make it, or name another.")
    with workspace.locked():
        state = current_state(workspace)
        plan = current_plan(workspace, state)
        job = Job(workspace, next_record(workspace, "score", "manual"), state, plan, "")
        intake, raw = Intake(job), read_extract(path, job.reading, to_score=True)
        cleaned = clean(
            raw, job.reading, site=site, as_of=job.record.today, known_sites=intake.spellings, to_score=True
        )
        report = gate(intake, None, with_present_names(cleaned, state))
        table = _scores(job, report, site)
        scored = report.cleaned.rows[table["model"].notna()]
        versions = {
            str(name): sorted(it.unique())
            for name, it in table.dropna(subset="model").groupby("site")["model"]
        }
        jumps = _jumps(intake, scored)
        table = (
            pd.concat([table, *_set_aside(job, cleaned, site)])
            .astype(table.dtypes)
            .sort_values("line", kind="stable")
        )
        name, content = rows_file(table.rename(columns={"site": "_site", "id": "_id"}))
        scoring = Scoring(
            extract=Source(path).name,
            sha256=source_digest(path),
            scores=name,
            # An unknown site's name may be a shifted cell, and the record is published.
            versions={name if name in state.sites else WHOLE: it for name, it in versions.items()},
            threshold=plan.threshold,
            jumps=jumps,
        )
        record = job.record.but(scoring=scoring)
        cached = cached_form(after := apply(state, record))
        commit(workspace, record.but(state_cache=digest(cached)), {name: content}, lambda _, it: it)
        workspace.write(CACHE, cached)
        out = out or workspace.private_folder("scores") / f"{record.run_id}.csv"
        _write(table.drop(columns="_patient"), out)
    return Scored(
        run_id=record.run_id,
        path=out,
        read=len(table),
        scored=len(scored),
        admitted=int(table["at_or_above_threshold"].sum()),
        unscored={str(reason): int(count) for reason, count in table["not_scored"].value_counts().items()},
        models={it: state.sites[it].in_use if it in state.sites else versions[it][0] for it in versions},
        warnings=list(_warnings(after, versions, report)),
        refused=report.refused,
        jumps=[it for it in jumps if f"jump/{WHOLE}" not in standing_findings(state, it)],
    )


def _scores(job: Job, report: GateReport, site: str | None) -> pd.DataFrame:
    rows, state = report.cleaned.rows, job.state
    sites = rows["_site"].astype("str")
    barred = {name: NOT_IN_USE[it.state] for name, it in state.sites.items() if it.state in NOT_IN_USE}
    why = (
        sites.map(dict.fromkeys(report.refused, REFUSED) | barred)
        .astype("str")
        .fillna(rows["_status"].astype("str"))
    )
    usable, risk, model = (why == KEPT).to_numpy(), np.full(len(rows), np.nan), np.full(len(rows), None)
    for own in grouped(np.flatnonzero(usable), rows["_site"].cat.codes.to_numpy()) if usable.any() else ():
        name = sites.iloc[own[0]]
        # Rows that name no site must not miss their site's correction by falling back on the first model.
        if (
            name == DEFAULT_SITE
            and not site
            and name not in state.sites
            and (barred or _any_corrected(state))
        ):
            raise UsageError("These rows name no site, and the sites use different versions. Add --site.")
        risk[own], model[own] = job.models.scores(name, rows.iloc[own])
    # An erased patient who comes again is given a risk, and is known only by their line.
    erased = job.erased.among(report.cleaned.table, job.reading, site)
    reached = pd.Series(risk >= lowest_treated(job.plan.threshold), dtype="boolean").mask(~usable)
    return pd.DataFrame(
        {
            "line": rows["_line"],
            "site": sites,
            "id": rows["_id"].mask(erased),
            "_patient": rows["_patient"].mask(erased),
        }
        | {"model": pd.array(model, dtype="str"), "risk": risk, "at_or_above_threshold": reached}
        | {"not_scored": why.mask(usable).astype("str")}
    )


def _any_corrected(state: State) -> bool:
    return any(map(state.is_corrected, state.sites))


def _jumps(intake: Intake, rows: pd.DataFrame) -> dict[str, Jump]:
    """These rows as one more night, after each site's own."""
    job, found = intake.job, {}
    parts = by_site(rows) if job.plan.model.column else {}
    for name, ledger in intake.ledgers_of(parts).items():
        new, old = (of_version(it, job.state.sites[name].feed.vendor_version) for it in (parts[name], ledger))
        new = new.assign(_kept=True, _night=old["_night"].to_numpy().max(initial=0) + 1)
        if len(new) and (way := risks_jump(pd.concat([old[old["_kept"]], new]), job.plan)):
            found[name] = way
    return found


def _warnings(state: State, versions: dict[str, list[str]], report: GateReport) -> Iterator[str]:
    for name, used in versions.items():
        if name not in state.sites:
            yield f"{name} has sent no outcomes yet, so the model is untested there."
            continue
        if used != [state.sites[name].in_use]:
            yield f"{name}: rows of another of the vendor's versions keep their own risk, uncorrected."
        standing = standing_findings(state, name)
        yield from (
            f"{name}: {text}" for key, text in standing.items() if key.startswith(("jump/", "rested/"))
        )
    yield from (f"{name}: {text}" for name, texts in report.warnings.items() for text in texts)


def _set_aside(job: Job, cleaned: Cleaned, site: str | None) -> Iterator[pd.DataFrame]:
    for reason, part in cleaned.table.aside.items():
        reader, name = reader_for(part, cleaned.plan, site), cleaned.plan.extract.id
        ids = pd.array(parse_ids(reader.cells(name))[0], dtype="str") if name and reader.has(name) else None
        lines = pd.DataFrame({"line": part.lines, "id": ids, "not_scored": reason})
        yield lines.assign(id=lines["id"].mask(job.erased.among(part, cleaned.plan, site)))


def _write(table: pd.DataFrame, path: Path) -> None:
    path.touch(mode=PRIVATE_FILE, exist_ok=False)
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
        return
    texts = {
        name: table[name].map(spreadsheet_safe, na_action="ignore") for name in ("site", "id", "not_scored")
    }
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # or Excel would not read it as UTF-8
        pyarrow.csv.write_csv(pa.Table.from_pandas(table.assign(**texts), preserve_index=False), file)
