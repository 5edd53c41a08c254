"""Give presentations the outcomes that came apart from them.

The result is a function of the sites' ledgers and of the one ledger of outcomes, so the order in which
the two feeds arrive cannot matter. That ledger has a record for each outcome, and a span for each file:
a record whose `_day` and `_night` are the first and last days that the file speaks for.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calcore.inputs import FEWEST_TO_LOOK_CENSORED
from calcore.screening.coverage import Mask
from calcore.screening.series import Whole
from expectations.fields import plain
from expectations.plan import Plan
from tasks.extracts.cells import positions
from tasks.extracts.dates import day_number
from tasks.extracts.outcomes import ANY_SITE
from tasks.workspace.covering import Arrivals, covered
from tasks.workspace.ledger import sent_on

RECORD = {"_id": "str", "_of": "str", "_patient": "str", "_at": "str", "_on": "float64", "_day": "float64"}
RECORD |= {"_outcome": "float32", "_time": "float64", "_censored": "bool", "_night": "int32", "_due": "bool"}
RECORD |= {"_kept": "bool", "_span": "bool", "_named": "float32", "_stamp": "int64"}
DAYS = 1 << 17  # keys and days share one number, and no real day is further from 1970 than half of this


@dataclass(frozen=True)
class Matched:
    ledgers: dict[str, pd.DataFrame]
    unmatched: int  # usable outcomes that have found no presentation
    left_open: int  # presentations whose outcome has come, and cannot be used


def as_records(rows: pd.DataFrame) -> pd.DataFrame:
    blank = {name: False for name, kind in RECORD.items() if kind == "bool" and name not in rows}
    return rows.assign(**blank).reindex(columns=list(RECORD)).astype(RECORD).reset_index(drop=True)


def spans(sites: list[str], first: float, last: date, named: int = 0) -> pd.DataFrame:
    """`named` is how many sites the file names, where nothing else says whose it is."""
    ids = [f"{site}|{first}|{last}|{named}|span" for site in sites]
    found = pd.DataFrame({"_id": ids, "_at": sites})
    return found.assign(_day=first, _night=day_number(last), _span=True, _named=named)


def matched(ledgers: Mapping[str, pd.DataFrame], outcomes: pd.DataFrame | None, plan: Plan) -> Matched:
    outcomes = as_records(pd.DataFrame({"_id": []})) if outcomes is None else outcomes
    records = outcomes[~outcomes["_span"]]
    records = _standing(records) if plan.outcome.feed == "events" and plan.outcome.date else records
    if not ledgers:
        return Matched({}, int(_telling(records, plan).sum()), 0)
    sizes = [len(it) for it in ledgers.values()]
    needed = ["_id", "_patient", "_night", "_kept", *["_weight"] * bool(plan.extract.weight)]
    rows = pd.concat([it[needed] for it in ledgers.values()], ignore_index=True)
    names = pd.Series([plain(site) for site in ledgers], dtype="str")
    rows["_site"] = np.arange(len(sizes)).repeat(sizes)
    row, record = _pairs(rows, records, names, plan)
    matches = np.bincount(record, minlength=len(records))
    alone = _telling(records, plan) & (matches == 0)
    ambiguous = (matches > 1) & records["_of"].notna().to_numpy()
    if (unplaced := ambiguous & (records["_at"] == ANY_SITE).to_numpy()).any():
        placed = records["_of"][records["_kept"] & (records["_at"] != ANY_SITE)]
        sent_again = (unplaced & (positions(records["_of"], placed) >= 0))[record]
        row, record = row[~sent_again], record[~sent_again]
    answer = _events if plan.outcome.feed == "events" else _answers
    found, arrivals, left_open = answer(rows, records, row, record, ambiguous, plan)
    files = outcomes[outcomes["_span"]]
    # Where some files name several sites, one that names a single site is the same feed on a quiet night.
    for_all = (files["_at"] == ANY_SITE) | ((files["_named"] == 1) & bool((files["_named"] > 1).any()))
    whose = np.where(for_all, len(names), positions(files["_at"], names))
    found["_due"] = covered(rows, found, arrivals, files.assign(_site=whose), len(names), plan)
    ends = np.cumsum(sizes)
    joined = {
        site: _with(ledger, found.iloc[end - len(ledger) : end].set_axis(ledger.index))
        for (site, ledger), end in zip(ledgers.items(), ends, strict=True)
    }
    return Matched(joined, int(alone.sum()), left_open)


def _telling(records: pd.DataFrame, plan: Plan) -> Mask:
    outcome = records["_outcome"]
    return np.asarray(records["_kept"] & (outcome == 1 if plan.outcome.feed == "events" else outcome.notna()))


def _standing(records: pd.DataFrame) -> pd.DataFrame:
    """An event's date is part of its key, so a record without one takes or gives way by being the newer.

    One that says no event takes back the earlier ones, and one that was unreadable is mended by any later.
    """
    undated, kept, order = records["_day"].isna(), records["_kept"], records["_stamp"]
    if not undated.any():
        return records
    whose = pd.factorize(records["_of"].fillna(records["_patient"]) + "|" + records["_at"])[0]
    mended, taken_back = (
        order.where(it, 0).groupby(whose).transform("max") > order
        for it in (kept, kept & undated & (records["_outcome"] == 0))
    )
    return records[~(taken_back | (mended & undated & ~kept))]


def _with(ledger: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """A row from before the outcomes came apart keeps its own, unless the feed gives it one that counts."""
    own = ledger["_due"] & ledger["_outcome"].notna() & ~found["_due"]
    return ledger.assign(
        **{str(name): it.mask(own, ledger[name]) if own.any() else it for name, it in found.items()}
    )


def _pairs(
    rows: pd.DataFrame, records: pd.DataFrame, names: pd.Series[str], plan: Plan
) -> tuple[Whole, Whole]:
    """Each presentation and record that belong together. A row's `_site` is its place among `names`."""
    sites = len(names)
    at = np.where(records["_at"] == ANY_SITE, sites, positions(records["_at"], names))
    night, site = rows["_night"].to_numpy(np.int64).clip(-DAYS // 2, DAYS // 2 - 1), rows["_site"].to_numpy()
    events = plan.outcome.feed == "events"
    last = records["_day" if events else "_on"].where(records["_of"].isna()).to_numpy()
    first = np.nan_to_num(last - events * plan.outcome.follow_up_days, nan=-DAYS // 2).astype(np.int64)
    last = np.nan_to_num(last, nan=DAYS // 2 - 1).astype(np.int64)
    found, alone = [(np.empty(0, int), np.empty(0, int))], at >= 0
    # A spreadsheet takes the zeros off the ids of one feed, and not of the other.
    for spelling in (lambda it: it, _loosely):
        for own, theirs in (("_id", "_of"), ("_patient", "_patient")):
            if not len(chosen := np.flatnonzero(alone & records[theirs].notna().to_numpy())):
                continue
            keys = spelling(records[theirs].iloc[chosen])
            key, row_key = positions(keys, keys), positions(spelling(rows[own]), keys)
            named = np.flatnonzero(row_key >= 0)
            # Each row stands once for its own site, and once for any.
            places = np.concatenate([site[named], np.full(len(named), sites)])
            named = np.tile(named, 2)
            order = np.argsort(marks := (row_key[named] * (sites + 1) + places) * DAYS + night[named])
            marks, wanted = marks[order], (key * (sites + 1) + at[chosen]) * DAYS
            start = np.searchsorted(marks, wanted + first[chosen])
            count = np.searchsorted(marks, wanted + last[chosen], "right") - start
            within = np.arange(count.sum()) - (count.cumsum() - count).repeat(count)
            found.append((named[order][start.repeat(count) + within], chosen.repeat(count)))
            alone[chosen[np.isin(wanted // DAYS, (marks + DAYS // 2) // DAYS)]] = False
    return np.concatenate([it for it, _ in found]), np.concatenate([it for _, it in found])


def _loosely(ids: pd.Series[str]) -> pd.Series[str]:
    return pd.Series(pd.array(pc.utf8_ltrim(pc.utf8_lower(pa.array(ids)), "0"), dtype="str"))


def _events(
    rows: pd.DataFrame, records: pd.DataFrame, row: Whole, record: Whole, ambiguous: Mask, plan: Plan
) -> tuple[pd.DataFrame, Arrivals, int]:
    """No event, unless one falls within follow-up, or a record that cannot be used leaves it open."""
    night, day = rows["_night"].to_numpy()[row], records["_day"].to_numpy()[record]
    delay = np.nan_to_num(day - night)
    usable, says = (records["_kept"].to_numpy() & ~ambiguous)[record], records["_outcome"].to_numpy()[record]
    event = usable & (says == 1) & (delay >= 0) & (delay <= plan.outcome.follow_up_days)
    outcome = np.zeros(len(rows), np.float32)
    if records["_patient"].notna().any():
        outcome[rows["_patient"].isna()] = np.nan
    site, happened, left_open = rows["_site"].to_numpy(), np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    happened[row[event]], left_open[row[~usable | ((says == 1) & (delay < 0))]] = True, True
    left_open &= ~happened & rows["_kept"].to_numpy()
    # Most of those are events, so a site with many would seem to have too few.
    lost, seen = (np.bincount(site, it) for it in (left_open, happened))
    too_many = (lost >= FEWEST_TO_LOOK_CENSORED) & (lost > plan.gate.missing_outcomes.refuse * (lost + seen))
    outcome[happened], outcome[left_open | too_many[site]] = 1, np.nan
    once = np.flatnonzero(event)[np.unique(record[event], return_index=True)[1]]
    arrivals = Arrivals(site[row[once]], (night + delay)[once].astype(int), delay[event].astype(int))
    return pd.DataFrame({"_outcome": outcome}), arrivals, int(left_open.sum())


def _answers(
    rows: pd.DataFrame, records: pd.DataFrame, row: Whole, record: Whole, ambiguous: Mask, plan: Plan
) -> tuple[pd.DataFrame, None, int]:
    """Each presentation's newest record. "No event" is final only if it was due when it was sent."""
    which, order = np.full(len(rows), len(records)), np.argsort(records["_stamp"].to_numpy()[record])
    which[row[order]] = record[order]

    def of_rows(values: np.ndarray, none: object) -> np.ndarray:
        return np.asarray(np.append(values, np.array([none], values.dtype)).take(which))

    night, outcome = rows["_night"].to_numpy(), of_rows(records["_outcome"].to_numpy(), np.nan)
    delay = of_rows(records["_day"].to_numpy(), np.nan) - night
    outcome[delay > plan.outcome.follow_up_days] = 0
    found = {"_outcome": outcome}
    if plan.outcome.time:
        found["_time"] = of_rows(records["_time"].to_numpy(), np.nan)
        found["_censored"] = of_rows(records["_censored"].to_numpy(), False)
    over = ~found["_censored"] if plan.outcome.time else outcome == 1
    final = over | (of_rows(sent_on(records), 0) >= night + plan.outcome.days_until_due)
    left_open = of_rows(~records["_kept"].to_numpy() | ambiguous, False) | (delay < 0)
    outcome[~final | left_open] = np.nan
    return pd.DataFrame(found), None, int(left_open.sum())
