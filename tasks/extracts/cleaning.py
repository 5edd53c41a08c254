"""Clean an extract's cells by its plan: every row becomes numbers, and none is dropped."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from calcore.screening.survey import grouped
from expectations.columns import SiteSection
from expectations.fields import plain
from expectations.outcomes import OutcomesPlan
from expectations.plan import Plan
from tasks.extracts.cells import Fault, Parsed
from tasks.extracts.dates import day_number
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.reading import Reader
from tasks.extracts.selection import none_left
from tasks.extracts.sites import DEFAULT_SITE, NO_SITE, from_neighbours, given_site, parse_sites, site_faults
from tasks.extracts.table import RawTable

KEPT, DUPLICATE, RAGGED, CONFLICT = "kept", "duplicate", "wrong number of fields", "rows disagree"
Faults = dict[str, NDArray[np.int8]]


@dataclass(frozen=True)
class Cleaned:
    """An extract's rows in the plan's terms, in file order. The gate gives each one its `_status`."""

    rows: pd.DataFrame
    """The plan's columns as numbers, and `_site`, `_id`, `_night`, `_outcome` and their like."""
    faults: Faults
    """Each row's `Fault`, by the plan's name for the column."""
    table: RawTable
    plan: Plan
    """The plan as it applies to this file."""
    readers: list[Reader]
    """The way back to the cells as they were written."""
    as_of: date
    to_score: bool


def sampling_weights(rows: pd.DataFrame) -> NDArray[np.float64]:
    """Rows that were stored before the plan had weights weigh 1."""
    return rows["_weight"].fillna(1).to_numpy(np.float64) if "_weight" in rows else np.ones(len(rows))


def clean(
    table: RawTable,
    plan: Plan,
    *,
    site: str | None,
    as_of: date,
    known_sites: Collection[str] = (),
    to_score: bool = False,
    may_lack: Collection[str] = (),
) -> Cleaned:
    """Read every cell by the plan, and judge none. One that cannot be read becomes infinity.

    `site` is for rows that name none, and `known_sites` keep their spelling. Rows that are only `to_score`
    need only the columns that the model reads. A column that the file `may_lack` is then empty.
    """
    extract = plan.extract
    if not len(table):
        raise none_left(table)
    # In a file of outcomes, one row for a site is usual.
    strict = not to_score and not isinstance(plan, OutcomesPlan)
    sites, faults = _sites(table, plan, given_site(site, known_sites), known_sites, strict)
    source = _Source(_readers(table, plan, sites), faults, len(table))
    check_columns(source.readers, [it for it in needed_columns(plan, not to_score) if it not in may_lack])
    ids, patients, today = source.ids(extract.id), source.ids(extract.patient), day_number(as_of)
    if extract.site in faults and not isinstance(plan, OutcomesPlan):
        # Such a row is only counted under a site, so it must not pass for one of that site's presentations.
        ids = pc.if_else(faults[extract.site] == Fault.NONE, ids, None)
    nights = source.values(extract.date, Reader.day) if extract.date else np.full(len(table), today * 1.0)
    due = np.where(np.isfinite(nights), nights, today) + plan.outcome.days_until_due <= today

    def once_due(name: str, read: Callable[[Reader, str], Parsed]) -> NDArray[np.float64]:
        """Until then, "pending" is as good as empty."""
        values = source.values(name, read)
        faults[name][~due], values[~due & np.isinf(values)] = Fault.NONE, np.nan
        return values

    rows = {"_site": sites, "_id": _strings(ids), "_patient": _strings(patients), "_line": table.lines}
    outcome, unknown = plan.outcome, np.full(len(table), np.nan)
    rows |= {"_night": nights, "_outcome": unknown, "_due": due}
    if plan.reads_outcomes:
        rows["_outcome"] = once_due(outcome.column, Reader.outcome) if outcome.column else np.ones(len(table))
    if plan.reads_outcomes and outcome.date:
        # With no event, a date is that of something else, such as the last contact.
        rows["_day"] = day = np.where(rows["_outcome"] == 1, source.values(outcome.date, Reader.day), np.nan)
        faults[outcome.date][(rows["_outcome"] != 1) | (np.isnan(day) & (not outcome.column))] = Fault.NONE
        if not outcome.column:
            rows["_outcome"] = np.where(np.isinf(day), np.inf, np.isfinite(day))
    if outcome.time:
        rows["_time"] = once_due(outcome.time, Reader.amount) if plan.reads_outcomes else unknown.copy()
    if extract.weight:
        rows["_weight"] = source.values(extract.weight, Reader.amount)
    if extract.treated:
        rows["_treated"] = source.values(extract.treated, Reader.column)
    if plan.model.version_column:  # 2 and 2.0 are one version, as are V2 and v2
        written = pc.utf8_lower(source.ids(plan.model.version_column))
        rows["_version"] = _strings(pc.replace_substring_regex(written, r"^(\d+)\.0$", r"\1"))
    for name, model in plan.risk_models.items():
        rows[name] = source.values(str(model.column), partial(Reader.risk, model=model))
    rows |= {name: source.values(name, Reader.column) for name in plan.columns}
    return Cleaned(pd.DataFrame(rows, copy=False), faults, table, plan, source.readers, as_of, to_score)


@dataclass(frozen=True)
class _Source:
    """Whole columns, put together from each reader's rows. Their faults are noted on the way."""

    readers: list[Reader]
    faults: Faults
    size: int

    def values(self, name: str, read: Callable[[Reader, str], Parsed]) -> NDArray[np.float64]:
        if len(self.readers) == 1 and self.readers[0].has(name):
            whole = read(self.readers[0], name)
        else:
            whole = Parsed(np.full(self.size, np.nan), np.full(self.size, Fault.MISSING, np.int8))
            for reader in (reader for reader in self.readers if reader.has(name)):
                part = read(reader, name)
                whole.values[reader.rows], whole.faults[reader.rows] = part.values, part.faults
        self.faults[name] = (
            np.maximum(self.faults[name], whole.faults) if name in self.faults else whole.faults
        )
        whole.values[whole.faults >= Fault.UNKNOWN_CODE] = np.inf
        return whole.values

    def ids(self, name: str | None) -> pa.Array:
        if name is None or not all(reader.has(name) for reader in self.readers):
            return pa.nulls(self.size, pa.large_string())
        ids, faults = zip(*(parse_ids(it.cells(name), it.missing) for it in self.readers), strict=True)
        if len(ids) == 1:
            self.faults[name] = faults[0]
            return ids[0]
        order = np.argsort(np.concatenate([np.asarray(reader.rows) for reader in self.readers]))
        self.faults[name] = np.concatenate(faults)[order]
        return pa.concat_arrays(ids).take(order)


def _settings(plan: Plan) -> dict[str, SiteSection]:
    return {plain(name): settings for name, settings in plan.sites.items()}


def reader_for(table: RawTable, plan: Plan, site: str | None) -> Reader:
    return Reader(table, plan, _settings(plan).get(plain(site or DEFAULT_SITE), SiteSection()))


def _sites(
    table: RawTable, plan: Plan, given: str, known: Collection[str], strict: bool
) -> tuple[pd.Categorical, Faults]:
    name = plan.extract.site
    reader = reader_for(table, plan, given)
    codes: Whole = np.zeros(len(table), np.int16)
    names, faults = [given], {}
    if name and (reader.has(name) or (given == DEFAULT_SITE and strict)):
        check_columns([reader], [name, *([] if reader.has(name) else needed_columns(plan, strict))])
        found, positions = parse_sites(
            reader.cells(name), reader.missing, name, known, plan.sites, strict=strict
        )
        unnamed = positions == NO_SITE
        if unnamed.any() and given != DEFAULT_SITE:
            positions[unnamed] = found.index(given) if given in found else len(found)
            found = found if given in found else [*found, given]
        if (strict or found) and (positions < 0).any():
            faults[name] = site_faults(positions)
        if found:
            names, codes = found, from_neighbours(positions)
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype="str")), faults


def _readers(table: RawTable, plan: Plan, sites: pd.Categorical) -> list[Reader]:
    settings = _settings(plan)
    own = {
        code: settings[plain(site)] for code, site in enumerate(sites.categories) if plain(site) in settings
    }
    if not own or len(sites.categories) == 1:
        return [Reader(table, plan, own.get(0, SiteSection()))]
    groups = np.where(np.isin(sites.codes, list(own)), sites.codes, -1)
    parts = grouped(np.arange(len(table)), groups)
    return [Reader(table, plan, own.get(int(groups[rows[0]]), SiteSection()), rows) for rows in parts]


def needed_columns(plan: Plan, need_outcome: bool) -> list[str]:
    if need_outcome:
        return [name for name in plan.inputs if name != plan.extract.site or name in plan.columns]
    return [*filter(None, (plan.model.column, plan.model.version_column))] or list(plan.model_columns)


def check_columns(readers: list[Reader], needed: list[str]) -> None:
    headers = dict.fromkeys(it.header(name) for it in readers for name in needed if not it.has(name))
    if headers:
        table = readers[0].table
        advice = (
            "Add it to the export, or give the file's name for it as `source` in the plan."
            if table.columns
            else "It has none of the plan's columns: is it the right file, and does it have a header?"
        )
        if readers[0].plan.outcome.apart and not readers[0].plan.reads_outcomes:
            advice += (
                " If it holds outcomes, give it as --outcomes, or put it in an inbox folder named outcomes."
            )
        raise DataRefused(f"The file has no column {', '.join(map(table.absent, headers))}. {advice}")


def _strings(array: pa.Array) -> Any:
    return pd.array(array, dtype="str")
