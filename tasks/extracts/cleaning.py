"""Clean an extract by its plan. No row is dropped: each is kept, or set aside with its reason."""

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
from expectations.columns import SiteSection
from expectations.fields import plain
from expectations.plan import Plan
from tasks.extracts.cells import Fault, Mask, Parsed, Whole, grouped
from tasks.extracts.dates import day_number
from tasks.extracts.duplicates import repeats_and_conflicts
from tasks.extracts.extract import DEFAULT_SITE, RawExtract
from tasks.extracts.identifiers import parse_ids, site_name
from tasks.extracts.reading import Reader
from tasks.extracts.sites import NO_SITE, from_neighbours, parse_sites, site_faults

KEPT, DUPLICATE, RAGGED, CONFLICT = "kept", "duplicate", "wrong number of fields", "rows disagree"
Faults = dict[str, NDArray[np.int8]]


@dataclass(frozen=True)
class Cleaned:
    """An extract's rows, in the plan's terms."""

    rows: pd.DataFrame
    """Every data row in file order: the plan's columns, and `_site`, `_id`, `_status` and their like."""
    notes: pd.DataFrame
    """By site and column, how many kept rows were censored or will be imputed; and the lines skipped."""
    faults: Faults
    """Each row's `Fault`, by the plan's name for the column."""
    readers: list[Reader]
    """The way back to the cells as they were written."""


def clean(
    raw: RawExtract,
    plan: Plan,
    *,
    site: str,
    as_of: date,
    known_sites: Collection[str] = (),
    need_outcome: bool = True,
) -> Cleaned:
    """Read every row by the plan and give it a status.

    `site` is for rows that name none, and `known_sites` keep their spelling. Without `need_outcome` the
    rows are only to be scored: then only what the model reads is needed, nothing else excludes a row,
    and repeats are kept.
    """
    table, extract = raw.table, plan.extract
    sites, faults = _sites(raw, plan, site_name(site), known_sites, need_outcome)
    source = _Source(_readers(raw, plan, sites), faults, len(table))
    needed = _needed(plan, need_outcome)
    _check_columns(source.readers, needed)

    ids, patients = source.ids(extract.id), source.ids(extract.patient)
    today = day_number(as_of)
    nights = source.values(extract.date, Reader.day) if extract.date else np.full(len(table), np.nan)
    if extract.date and need_outcome:
        faults[extract.date][nights > today] = Fault.AFTER_THE_EXTRACT_WAS_TAKEN
    nights = np.nan_to_num(nights, nan=today, copy=False).astype(np.int32)
    due = nights + plan.outcome.days_until_due <= today
    outcomes = source.values(plan.outcome.column, Reader.outcome).astype(np.float32)
    faults[plan.outcome.column][~due] = Fault.NONE  # until it is due, "pending" is as good as empty
    values: dict[str, Any] = {
        name: source.values(str(model.risk_column), partial(Reader.risk, model=model))
        for name, model in plan.risk_models.items()
    }
    values |= {name: source.values(name, Reader.column) for name in plan.columns}

    status = _Status(len(table))
    status.set(table.ragged, RAGGED)
    if extract.site in faults:
        # Such a row is only counted under a site, so it must not pass for one of that site's presentations.
        ids = pc.if_else(faults[extract.site] == Fault.NONE, ids, None)
    if extract.id and need_outcome:
        repeats, conflicts = repeats_and_conflicts(ids, sites.codes, [nights, outcomes, *values.values()])
        status.set(repeats, DUPLICATE)
        status.set(conflicts, f"{extract.id}: {CONFLICT}")
    for name, excluding in _excluding(plan, needed, faults).items():
        for fault in np.unique(faults[name][excluding]):
            status.set(excluding & (faults[name] == fault), f"{name}: {Fault(fault).words}")

    for name, column in plan.columns.items():
        if column.type == "category":
            codes = np.nan_to_num(values[name], nan=-1).astype(np.int16)
            values[name] = pd.Categorical.from_codes(codes, pd.Index(column.levels, dtype="str"))
    own = {"_site": sites, "_id": _strings(ids), "_patient": _strings(patients), "_line": table.lines}
    own |= {"_night": nights, "_outcome": outcomes, "_due": due, "_status": status.categorical()}
    notes = _notes(raw, plan, sites, status.codes == 0, faults)
    return Cleaned(pd.DataFrame(own | values, copy=False), notes, faults, source.readers)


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


class _Status:
    """Each row's status, which is the first reason that it is given."""

    def __init__(self, size: int) -> None:
        self.codes = np.zeros(size, np.int16)
        self.reasons = [KEPT]

    def set(self, rows: Mask, reason: str) -> None:
        if (rows := rows & (self.codes == 0)).any():
            self.codes[rows] = len(self.reasons)
            self.reasons.append(reason)

    def categorical(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.reasons, dtype="str"))


def _settings(plan: Plan) -> dict[str, SiteSection]:
    return {plain(name): settings for name, settings in plan.sites.items()}


def _sites(
    raw: RawExtract, plan: Plan, given: str, known: Collection[str], strict: bool
) -> tuple[pd.Categorical, Faults]:
    name = plan.extract.site
    if given != DEFAULT_SITE:
        given = next((site for site in known if plain(site) == plain(given)), given)
    reader = Reader(raw.table, plan, _settings(plan).get(plain(given), SiteSection()))
    codes: Whole = np.zeros(len(raw), np.int16)
    names, faults = [given], {}
    if name and (reader.has(name) or (given == DEFAULT_SITE and strict)):
        _check_columns([reader], [name, *([] if reader.has(name) else _needed(plan, strict))])
        found, positions = parse_sites(
            reader.cells(name), reader.missing, name, known, plan.sites, strict=strict
        )
        unnamed = positions == NO_SITE
        if unnamed.any() and given != DEFAULT_SITE:
            positions[unnamed] = found.index(given) if given in found else len(found)
            found = found if given in found else [*found, given]
        if strict and (positions < 0).any():
            faults[name] = site_faults(positions)
        if found:
            names, codes = found, from_neighbours(positions) if strict else positions
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype="str")), faults


def _readers(raw: RawExtract, plan: Plan, sites: pd.Categorical) -> list[Reader]:
    settings = _settings(plan)
    own = {
        code: settings[plain(site)] for code, site in enumerate(sites.categories) if plain(site) in settings
    }
    if not own or len(sites.categories) == 1:
        return [Reader(raw.table, plan, own.get(0, SiteSection()))]
    groups = np.where(np.isin(sites.codes, list(own)), sites.codes, -1)
    parts = grouped(np.arange(len(raw)), groups)
    return [Reader(raw.table, plan, own.get(int(groups[rows[0]]), SiteSection()), rows) for rows in parts]


def _needed(plan: Plan, need_outcome: bool) -> list[str]:
    if need_outcome:
        return [name for name in plan.inputs if name != plan.extract.site or name in plan.columns]
    return [plan.model.risk_column] if plan.model.risk_column else list(plan.model_columns)


def _check_columns(readers: list[Reader], needed: list[str]) -> None:
    headers = dict.fromkeys(it.header(name) for it in readers for name in needed if not it.has(name))
    if headers:
        table = readers[0].table
        advice = (
            "Add it to the export, or give the file's name for it as `source` in the plan."
            if table.columns
            else "It has none of the plan's columns: is it the right file, and does it have a header?"
        )
        raise DataRefused(f"The file has no column {', '.join(map(table.absent, headers))}. {advice}")


def _excluding(plan: Plan, needed: list[str], faults: Faults) -> dict[str, Mask]:
    """For each column, the rows that its faults exclude."""
    extract = plan.extract
    essential = {extract.site, extract.id, extract.date, plan.outcome.column, plan.model.risk_column}
    if plan.split.by == "patient":
        essential.add(extract.patient)
    excluding = {}
    for name in (name for name in faults if name in needed or name == extract.site):
        column = plan.columns.get(name)
        if name in essential or (column and column.if_missing == "exclude"):
            excluding[name] = faults[name] >= Fault.MISSING
        elif column and name in plan.model_columns:
            # The value that is filled in may be the reference level, which an unknown code must not become.
            excluding[name] = faults[name] == Fault.UNKNOWN_CODE
    return excluding


def _notes(raw: RawExtract, plan: Plan, sites: pd.Categorical, kept: Mask, faults: Faults) -> pd.DataFrame:
    whole_file = sites.categories[0] if len(sites.categories) == 1 else "all"
    notes = [(whole_file, "", f"skipped: {kind}", count) for kind, count in raw.table.skipped.items()]
    modelled = {name for model in (plan.model, *plan.challengers.values()) for name in plan.columns_of(model)}
    for name, column in faults.items():
        rows = np.flatnonzero((column != Fault.NONE) & kept)
        keys, counts = np.unique(
            sites.codes[rows].astype(np.int32) * len(Fault) + column[rows], return_counts=True
        )
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            site, fault = sites.categories[key // len(Fault)], Fault(key % len(Fault))
            fate = "" if fault == Fault.CENSORED else ", imputed" if name in modelled else ", left empty"
            notes.append((site, name, fault.words + fate, count))
    table = pd.DataFrame(notes, columns=["site", "column", "note", "rows"])
    return table.astype({"site": "str", "column": "str", "note": "str", "rows": "int64"})


def _strings(array: pa.Array) -> Any:
    return pd.array(array, dtype="str")
