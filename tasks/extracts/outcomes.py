"""Read and clean a file of outcomes. Each row becomes a record that names a presentation or a patient."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused
from calcore.words import WHOLE
from expectations.fields import plain
from expectations.outcomes import OutcomesPlan, for_outcomes
from expectations.plan import Plan
from tasks.extracts.cells import positions
from tasks.extracts.cleaning import Cleaned, check_columns, clean, needed_columns, reader_for
from tasks.extracts.reading import headers_of
from tasks.extracts.sites import DEFAULT_SITE
from tasks.extracts.table import RawTable, read_table

ANY_SITE = ""


def read_outcomes(path: Path, plan: Plan) -> RawTable:
    """A night without events is a file without rows."""
    headers = {header for way in plan.matches for header in headers_of(for_outcomes(plan, way))}
    if not (plan.outcome.column or plan.outcome.date):
        headers |= headers_of(plan)
    return read_table(path, headers, encoding=plan.extract.encoding, may_be_empty=True)


def plan_for(table: RawTable, plan: Plan, site: str | None) -> OutcomesPlan:
    """By id if the file has that column, and else by patient."""
    reader, keys = reader_for(table, plan, site), {"id": plan.extract.id, "patient": plan.extract.patient}
    ways = [way for way in plan.matches if reader.has(str(keys[way]))]
    if not ways:
        absent = " and no column ".join(table.absent(str(keys[way])) for way in plan.matches)
        raise DataRefused(f"The file of outcomes has no column {absent}, to find each presentation by.")
    modelled = [plan.model.column] if plan.model.column else plan.model_columns
    if not (plan.outcome.column or plan.outcome.date) and all(map(reader.has, modelled)):
        raise DataRefused(
            "The file of events has the model's columns too, so it may list every presentation. If it lists "
            "only events, name its column of dates as outcome.date in the plan."
        )
    return for_outcomes(plan, ways[0])


def check_header(table: RawTable, plan: Plan, site: str | None) -> None:
    """Or a failed export's one line of error would pass for a night without events."""
    own = plan_for(table, plan, site)
    check_columns([reader_for(table, own, site)], needed_columns(own, True))


def clean_outcomes(
    table: RawTable, plan: Plan, *, site: str | None, as_of: date, known_sites: Collection[str]
) -> Cleaned:
    """`_at` is the site that a record names. `_of` is a presentation's id, and `_on` its date."""
    own = plan_for(table, plan, site)
    cleaned = clean(table, own, site=site, as_of=as_of, known_sites=known_sites)
    rows, events = cleaned.rows, plan.outcome.feed == "events"
    named = site or list(rows["_site"].cat.categories) != [DEFAULT_SITE]
    sites = [plain(name) if named else ANY_SITE for name in rows["_site"].cat.categories]
    at = pd.Series(pd.array(sites, dtype="str").take(rows["_site"].cat.codes.to_numpy()))
    if (unnamed := cleaned.faults.pop(str(plan.extract.site), None)) is not None:
        at = at.mask(unnamed > 0, ANY_SITE)
    none = np.full(len(rows), np.nan)
    on = rows["_night"].to_numpy() if own.extract.date else none
    day = rows["_day"].to_numpy() if events and own.outcome.date else on
    days = (
        pa.array(np.where(np.isfinite(day), day, np.nan), from_pandas=True).cast(pa.int64()).cast(pa.string())
    )
    whose = pa.array(rows["_id" if own.extract.id else "_patient"].array).cast(pa.string())
    key = pc.binary_join_element_wise(whose, days.fill_null(""), pa.array(at.array).cast(pa.string()), "|")
    rows = rows.assign(
        _of=rows["_id"], _id=pd.array(key, dtype="str"), _at=at, _on=on, _site=shown(at, known_sites)
    )
    rows["_due"] = events | rows["_outcome"].notna()  # an empty cell is an outcome that is yet to come
    if events:  # a diagnosis that is no event does not contradict one that is, on the same day
        beside = positions(rows["_id"], rows["_id"][rows["_outcome"] == 1]) >= 0
        rows["_outcome"] = rows["_outcome"].mask(beside & (rows["_outcome"] == 0), 1)
    return replace(cleaned, rows=rows)


def shown(at: pd.Series[str], known_sites: Collection[str]) -> pd.Categorical[str]:
    """Only a site that has sent presentations is named in public: another name may be a shifted cell."""
    names = {plain(site): site for site in known_sites}
    names |= {ANY_SITE: next(iter(names.values()))} if len(names) == 1 else {}
    codes, found = pd.factorize(at)
    return pd.Categorical([names.get(it, WHOLE) for it in found]).take(codes)
