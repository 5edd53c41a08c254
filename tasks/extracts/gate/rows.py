"""Give each row its status, from what the rows' suite found. No other code holds a row against the plan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from calcore.screening.fences import LARGEST, fences, first_real_day
from calcore.screening.series import Whole
from calcore.words import WHOLE
from expectations.plan import Plan
from expectations.rows import fenced, rows_suite
from expectations.validation import unexpected_rows
from tasks.extracts.cells import Fault
from tasks.extracts.cleaning import CONFLICT, DUPLICATE, KEPT, RAGGED, Cleaned, Faults
from tasks.extracts.dates import day_number
from tasks.extracts.duplicates import numbered, repeats_and_conflicts

# The other kinds of expectation fail on a cell that cleaning has already said is wrong, or empty.
FAULTS = {"range": Fault.OUT_OF_RANGE, "date": Fault.AFTER_THE_EXTRACT_WAS_TAKEN, "own": Fault.NOT_MET}
FAULTS |= {"fences": Fault.FAR_FROM_THE_OTHERS, "stray": Fault.LONG_BEFORE_THE_OTHERS}
FAULTS["order"] = Fault.BEFORE_THE_PRESENTATION
FENCE_ROWS, FEWEST_FOR_A_UNIT = 5_000, 5


def judge_rows(
    cleaned: Cleaned, plan: Plan, usual: Sequence[pd.DataFrame] = ()
) -> tuple[Cleaned, pd.DataFrame]:
    """The rows with a `_status` and no unusable value, and each site's count for each expectation.

    `usual` rows help to tell what is far out, where the extract is small.
    """
    suite, batch = rows_suite(plan, to_score=cleaned.to_score), _batch(cleaned, plan)
    today = day_number(cleaned.as_of)
    found = unexpected_rows(
        suite,
        batch,
        as_of=today,
        first_day=_first_day(batch, plan, usual, today),
        **_fences(batch, plan, usual),
    )
    sites, keys = pd.Categorical(cleaned.rows["_site"]), batch["_id"].to_numpy()
    sound, names = np.zeros(len(batch), np.int8), (*plan.inputs, *plan.gate.expectations)
    faults = {name: cleaned.faults.get(name, sound).copy() for name in names}
    excluded: dict[str, Whole] = {}
    repeated, counts, sizes = np.empty(0, int), [], sites.value_counts()
    for it, positions in zip(suite.expectations, found, strict=True):
        failed, (about, kind, excludes) = np.array(positions, int), (it.meta or {}).values()
        if kind == "unique":
            failed = repeated = failed[np.isfinite(keys[failed])]
        elif kind in FAULTS:
            rule = plan.gate.expectations.get(about)
            for name in filter(None, (rule.column, rule.other)) if rule else (about,):
                failed = failed[faults[name][failed] < Fault.MISSING]  # a cell has one fault, its first
            if kind == "fences":  # most of a site's values is another unit, which the sites' suite will say
                many = np.bincount(sites.codes[failed], minlength=len(sizes)) > np.maximum(
                    sizes.to_numpy() / 2, FEWEST_FOR_A_UNIT
                )
                failed = failed[
                    ~many[sites.codes[failed]] | (np.abs(batch[about].to_numpy()[failed]) > LARGEST)
                ]
            faults[about][failed] = FAULTS[kind]
        for fault in np.unique(faults[about][failed]).tolist() if excludes and kind != "unique" else ():
            reason, these = f"{about}: {Fault(fault).words}", failed[faults[about][failed] == fault]
            excluded[reason] = np.append(excluded.get(reason, these[:0]), these)
        by_site = zip(sites.categories, sizes, sites[failed].value_counts(), strict=True)
        counts += [(site, about, it.expectation_type, n, unexpected) for site, n, unexpected in by_site]
    rows = _usable(cleaned, plan, faults)
    values = [rows[name].to_numpy() for name in ("_night", "_censored", *plan.values) if name in rows]
    repeats, conflicts = repeats_and_conflicts(keys, repeated, values)
    first = {RAGGED: np.flatnonzero(cleaned.table.ragged), DUPLICATE: repeats}
    first[f"{plan.labels.get('_id')}: {CONFLICT}"] = conflicts
    rows["_status"] = _first_reason(first | excluded, len(rows))
    for name, column in plan.columns.items():
        if column.type == "category":
            codes = np.nan_to_num(rows[name].to_numpy(), nan=-1).astype(np.int16)
            rows[name] = pd.Categorical.from_codes(codes, pd.Index(column.levels, dtype="str"))
    table = pd.DataFrame(counts, columns=["site", "column", "expectation", "n", "unexpected"])
    return replace(cleaned, rows=rows, faults=faults), table


def _fences(batch: pd.DataFrame, plan: Plan, usual: Sequence[pd.DataFrame]) -> dict[str, float]:
    """The suite's parameters. There is no need of a fence where a range, a cap or a logarithm stands."""
    found = {}
    for number, name in enumerate(fenced(plan)):
        column, known = (
            plan.columns[name],
            [it[name] for it in usual if name in it and len(batch) < FENCE_ROWS],
        )
        ends = fences(np.concatenate([it.to_numpy(np.float64) for it in (batch[name], *known)]))
        for at, (side, widest) in enumerate((("low", -LARGEST), ("high", LARGEST))):
            bounded = any(it and it[at] is not None for it in (column.range, column.cap))
            found[f"{side}_{number}"] = (
                widest if bounded or column.transform in ("log", "log1p") else ends[at]
            )
    return found


def _first_day(batch: pd.DataFrame, plan: Plan, usual: Sequence[pd.DataFrame], today: int) -> float:
    dates = [batch[name] for name in ("_night", "_day") if name in plan.labels]
    dates += [it["_night"] for it in usual if plan.extract.date and len(batch) < FENCE_ROWS]
    days = np.concatenate([[], *(it.unique() for it in dates)])
    return first_real_day(days[days <= today])


def _batch(cleaned: Cleaned, plan: Plan) -> pd.DataFrame:
    """The cleaned rows, with a number in place of each name: Great Expectations is slow on text."""
    batch, sites = cleaned.rows.drop(columns="_line"), cleaned.rows["_site"].cat.codes.to_numpy()
    ids = numbered(pa.array(cleaned.rows["_id"].array), sites)
    names = {"_site": sites, "_id": ids, "_patient": sites} | (
        {"_version": sites} if "_version" in batch else {}
    )
    for name, numbers in names.items():
        fault = cleaned.faults.get(plan.labels.get(name, ""), np.zeros(1))
        readable = np.where(fault >= Fault.MISSING, np.nan, numbers)
        batch[name] = np.where(fault >= Fault.UNKNOWN_CODE, np.inf, readable)
    return batch


def _usable(cleaned: Cleaned, plan: Plan, faults: Faults) -> pd.DataFrame:
    rows, today = cleaned.rows.copy(deep=False), day_number(cleaned.as_of)
    for name in plan.values:
        if (bad := faults[plan.labels[name]] >= Fault.UNKNOWN_CODE).any():
            rows[name] = rows[name].mask(bad)
    nights = np.nan_to_num(rows["_night"].to_numpy(), nan=today, posinf=today).astype(np.int32)
    risks = {name: rows[name].clip(0, 1) for name in plan.risk_models}
    if "_day" in rows and not plan.outcome.apart:
        rows["_outcome"] = rows["_outcome"].mask(rows.pop("_day") > nights + plan.outcome.follow_up_days, 0)
    if plan.outcome.horizon:
        ending, in_time = rows["_outcome"], rows["_time"] <= plan.outcome.horizon
        rows = rows.assign(
            _outcome=((ending == 1) & in_time).astype(float).mask(ending.isna()), _censored=ending == 0
        )
    return rows.assign(_night=nights, _outcome=rows["_outcome"].astype(np.float32), **risks)


def _first_reason(reasons: dict[str, Whole], size: int) -> pd.Categorical:
    codes, reasons = np.zeros(size, np.int16), {reason: rows for reason, rows in reasons.items() if len(rows)}
    for code, rows in reversed(list(enumerate(reasons.values(), start=1))):
        codes[rows] = code
    return pd.Categorical.from_codes(codes, pd.Index([KEPT, *reasons], dtype="str"))


def cleaning_notes(cleaned: Cleaned, plan: Plan) -> pd.DataFrame:
    """By site and column, how many kept rows were censored or will be imputed; and the lines skipped."""
    sites, kept = pd.Categorical(cleaned.rows["_site"]), (cleaned.rows["_status"] == KEPT).to_numpy()
    whole_file = sites.categories[0] if len(sites.categories) == 1 else WHOLE
    notes = [(whole_file, "", f"skipped: {kind}", count) for kind, count in cleaned.table.skipped.items()]
    for name, column in cleaned.faults.items():
        rows, fate = (column != Fault.NONE) & kept, ", imputed" if name in plan.modelled else ", left empty"
        keys = sites.codes[rows].astype(np.int32) * len(Fault) + column[rows]
        for key, count in zip(*np.unique(keys, return_counts=True), strict=True):
            site, fault = sites.categories[key // len(Fault)], Fault(key % len(Fault))
            notes.append((site, name, fault.words + fate * (fault != Fault.CENSORED), int(count)))
    table = pd.DataFrame(notes, columns=["site", "column", "note", "rows"])
    return table.astype({"site": "str", "column": "str", "note": "str", "rows": "int64"})
