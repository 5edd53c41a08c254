"""Apply each site's version in use to new rows."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from calcore.errors import UsageError
from calcore.tally import lowest_treated
from tasks.extracts.cells import spreadsheet_safe
from tasks.extracts.cleaning import KEPT, Cleaned, clean, reader_for
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.reading import read_extract
from tasks.extracts.sites import DEFAULT_SITE
from tasks.run.accounting import REFUSED
from tasks.run.extracts import gate
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.workspace.chain import blank_record
from tasks.workspace.files import PRIVATE_FILE
from tasks.workspace.layout import Workspace
from tasks.workspace.plans import current_plan
from tasks.workspace.state import State, current_state


@dataclass(frozen=True)
class Scored:
    path: Path
    read: int
    scored: int
    admitted: int
    unscored: dict[str, int]
    models: dict[str, str]
    warnings: list[str]
    refused: dict[str, list[str]]


def score_extract(workspace: Workspace, path: Path, *, site: str | None, out: Path | None) -> Scored:
    """Write one line for every row read: its risk and decision, or the reason that it has none."""
    state, now = current_state(workspace), datetime.now().astimezone()
    plan = current_plan(workspace, state)
    if out and (out.exists() or out.suffix not in (".csv", ".parquet")):
        raise UsageError(f"--out must be a .csv or .parquet file that does not exist yet, and {out} is not.")
    if out and not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent} for --out. Make it, or name another.")
    cleaned = clean(
        read_extract(path, plan, to_score=True),
        plan,
        site=site,
        as_of=now.date(),
        known_sites=state.sites,
        to_score=True,
    )
    job = Job(workspace, blank_record(0, "run", "score", None), state, plan, "")
    report = gate(Intake(job), None, cleaned)
    rows = report.cleaned.rows
    rows["_status"] = rows["_status"].astype("str").mask(rows["_site"].isin(report.refused), REFUSED)
    usable, risk = (rows["_status"] == KEPT).to_numpy(), np.full(len(rows), np.nan)
    models = {name: _in_use(state, name, bool(site)) for name in rows["_site"][usable].unique()}
    for name, version_id in models.items():
        own = usable & (rows["_site"] == name).to_numpy()
        risk[own] = job.models.model(version_id).equation.risk(rows[own])
    admitted = pd.Series(risk >= lowest_treated(plan.threshold), dtype="boolean").mask(~usable)
    table = pd.DataFrame(
        {
            "line": rows["_line"],
            "site": rows["_site"].astype("str"),
            "id": rows["_id"],
            "model": rows["_site"].astype("str").map(models).mask(~usable).astype("str"),
            "risk": risk,
            "at_or_above_threshold": admitted,
            "not_scored": rows["_status"].mask(usable),
        }
    )
    table = (
        pd.concat([table, *_set_aside(cleaned, site)]).astype(table.dtypes).sort_values("line", kind="stable")
    )
    out = out or workspace.private_folder("scores") / f"{now:%Y%m%dT%H%M%S%f}.csv"
    _write(table, out)
    unscored = {str(reason): int(count) for reason, count in table["not_scored"].value_counts().items()}
    warnings = [
        f"{name} has sent no outcomes yet, so the model is untested there."
        for name in models
        if name not in state.sites
    ]
    warnings += [f"{name}: {text}" for name, texts in report.warnings.items() for text in texts]
    return Scored(
        out, len(table), int(usable.sum()), int(admitted.sum()), unscored, models, warnings, report.refused
    )


def _set_aside(cleaned: Cleaned, site: str | None) -> Iterator[pd.DataFrame]:
    for reason, part in cleaned.table.aside.items():
        reader, name = reader_for(part, cleaned.plan, site), cleaned.plan.extract.id
        ids = pd.array(parse_ids(reader.cells(name))[0], dtype="str") if name and reader.has(name) else None
        yield pd.DataFrame({"line": part.lines, "id": ids, "not_scored": reason})


def _in_use(state: State, site: str, named: bool) -> str:
    if site in state.sites:
        return state.sites[site].in_use
    # Rows that name no site must not miss their site's correction by falling back on the first model.
    if (
        site == DEFAULT_SITE
        and not named
        and any(it.in_use != state.first_model for it in state.sites.values())
    ):
        raise UsageError("These rows name no site, and the sites use different versions. Add --site.")
    return str(state.first_model)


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
