"""What a record may publish. `guarded` has the last word on every table, whatever made it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from calcore.disclosure import coarse, to_fives, too_few
from calcore.words import WHOLE
from tasks.workspace.facts import Evidence
from tasks.workspace.manifest import Manifest, OutcomeCounts
from tasks.workspace.state import State

# Of a suppressed row, these go with its numbers.
TELLING = r"(^|_)date$|^(start|end|since|moved|first_warning|first_breach)$"
# Their sites add up to a total that is published too.
WITH_A_TOTAL = (
    "leave_site_out",
    "backtest_sites",
    "backtest_benefit",
    "backtest_calibration",
    "backtest_timeline",
)
VERDICT = {"model", "run_id", "verdict", "cohort", "rule", "among", "seasonal"}


def guarded(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    found = dict(tables)
    if "shifts" in found:
        found["shifts"] = _rounded_shifts(found["shifts"])
    if "ledger" in found:
        late = found["ledger"]["late_outcomes"].astype("Int64")
        found["ledger"] = found["ledger"].assign(late_outcomes=late.mask(_few(late)))
    if "rows" in found and "cleaning" in found:  # that a lone patient's troponin was under the limit, say
        notes = found["cleaning"]
        found["cleaning"] = notes[~_in_small_files(notes, found["rows"]) | (notes["column"] == "")]
    if "outcome_rows" in found:
        found |= _without_few_events(found)
    hidden = {name: _hidden_sites(found.get(name)) for name in ("leave_site_out", "backtest_sites")}
    return {
        name: _suppressed(table, hidden.get(name, hidden["backtest_sites"]) if name in WITH_A_TOTAL else [])
        for name, table in found.items()
    }


def _few(counts: pd.Series[int]) -> pd.Series[bool]:
    few: pd.Series[bool] = ((counts > 0) & too_few(counts)).fillna(False).astype(bool)
    return few


def _patients(table: pd.DataFrame) -> pd.Series[int]:
    return table["patients"].fillna(table["n"]) if "patients" in table else table["n"]


def _suppressed(table: pd.DataFrame, sites: list[str]) -> pd.DataFrame:
    """Blank the rows that describe 1 to 9 patients, by `patients` or else `n`; and those of `sites`."""
    if "n" not in table:
        return table
    small = _few(_patients(table)) | (table["site"].isin(sites) if sites else False)
    table = table.astype(dict.fromkeys(table.select_dtypes("integer"), "Int64"))
    blanked = [*table.select_dtypes("number"), *table.select_dtypes(["str", "object"]).filter(regex=TELLING)]
    return table.assign(**{str(name): table[name].mask(small) for name in blanked}, suppressed=small)


def _hidden_sites(table: pd.DataFrame | None) -> list[str]:
    """The small sites and, if those are few even together, the next smallest."""
    if table is None or table.empty:
        return []
    sizes = (
        _patients(table).groupby(table["site"]).max().drop(WHOLE, errors="ignore").sort_values(kind="stable")
    )
    few = _few(sizes)
    others = sizes[~few & (sizes > 0)].index[: int(few.any() and too_few(sizes[few].sum()))]
    return [*sizes[few].index, *others]


def _rounded_shifts(table: pd.DataFrame) -> pd.DataFrame:
    """One patient cannot be read from two of these means, on one night or on two."""
    reach, spread = table["reach"].to_numpy(), table["spread"].to_numpy()
    means = {name: coarse(table[name].to_numpy(), reach) for name in ("reference", "recent")}
    difference = coarse(table["standardised_difference"].to_numpy(), reach / spread)
    counts = table["n"].where(too_few(table["n"]), table["n"].map(to_fives))
    return table.drop(columns=["reach", "spread"]).assign(
        **means, standardised_difference=difference, n=counts
    )


def _in_small_files(table: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    sizes = rows.groupby(["extract", "site"])["rows"].sum()
    return pd.MultiIndex.from_frame(table[["extract", "site"]]).isin(sizes[_few(sizes)].index)


def _without_few_events(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """A site's rows in a file of outcomes may be its events. If any has few, the file is not told by site."""
    rows = tables["outcome_rows"]
    files = rows["extract"][_in_small_files(rows, rows)].unique()
    rows = rows.assign(site=rows["site"].mask(rows["extract"].isin(files), WHOLE))
    rows = rows.groupby(["extract", "site", "fate", "reason"], as_index=False)[["rows"]].sum()
    found = {"outcome_rows": rows.assign(rows=rows["rows"].astype("Int64").mask(_in_small_files(rows, rows)))}
    for name in tables.keys() & {"gate", "expectations", "cleaning"}:
        failed = tables[name]["status"] != "passed" if name == "gate" else False
        found[name] = tables[name][~tables[name]["extract"].isin(files) | failed]
    return found


def held_back(evidence: Evidence, earlier: Evidence | None) -> Evidence:
    """Today's verdict, with the figures that it was last published with, or with none."""
    same = earlier and (earlier.model, earlier.verdict) == (evidence.model, evidence.verdict)
    if earlier and same and (earlier.n or earlier.suppressed):
        return earlier.but(held=True, rule=evidence.rule)
    return Evidence(**evidence.model_dump(include=VERDICT), held=True)


def guarded_record(record: Manifest, state: State) -> Manifest:
    """The manifest's own totals, from which a few patients could be had by subtraction."""
    if (counts := record.outcomes) is not None:
        hidden = [*["unmatched"] * _is_few(counts.unmatched)]
        hidden += ["read", "duplicates", "excluded", "kept"] * _is_few(counts.read)
        record = record.but(outcomes=OutcomeCounts(**dict(counts) | dict.fromkeys(hidden)))
    withheld = any(it.evidence.held or it.evidence.suppressed for it in state.watched.values())
    if (it := record.network) is None or not it.n or not (withheld or state.faults):
        return record
    way = (it.intercept or 0) > 0 if it.verdict in ("breach", "warning") else None
    return record.but(network=held_back(it, None).but(moved=it.moved, understates=way))


def _is_few(count: int | None) -> bool:
    return bool(count and too_few(count))
