"""What a record may publish. `guarded` has the last word on every table, whatever made it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from calcore.disclosure import SMALLEST_GROUP, to_fives, too_few
from calcore.words import WHOLE
from expectations.plan import Plan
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
    table = table.assign(
        **{str(name): table[name].astype("Int64") for name in table.select_dtypes("integer")}
    )
    if not small.any():
        return table.assign(suppressed=small)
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


def _coarse(values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Rounded to a step of 1, 2 or 5 times a power of ten, of at least twice the `reach` of one patient."""
    least = np.maximum(2 * np.asarray(reach, float), 1e-12)
    decade = 10.0 ** np.floor(np.log10(least))
    step = decade * np.array([1, 2, 5, 10])[np.searchsorted([1, 2, 5], np.nan_to_num(least / decade) - 1e-9)]
    return np.asarray(np.round(np.round(values / step) * step, 12))


def _rounded_shifts(table: pd.DataFrame) -> pd.DataFrame:
    """One patient cannot be read from two of these means, on one night or on two."""
    reach, spread = table["reach"].to_numpy(), table["spread"].to_numpy()
    means = {name: _coarse(table[name].to_numpy(), reach) for name in ("reference", "recent")}
    difference = _coarse(table["standardised_difference"].to_numpy(), reach / spread)
    counts = table["n"].where(too_few(table["n"]), table["n"].map(to_fives))
    return table.drop(columns=["reach", "spread"]).assign(
        **means, standardised_difference=difference, n=counts
    )


def _in_small_files(table: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    sizes = rows.groupby(["extract", "site"])["rows"].sum()
    return pd.MultiIndex.from_frame(table[["extract", "site"]]).isin(sizes[_few(sizes)].index)


def held_back(evidence: Evidence, earlier: Evidence | None) -> Evidence:
    """Today's verdict, with the figures that it was last published with, or with none."""
    same = earlier and (earlier.model, earlier.verdict) == (evidence.model, evidence.verdict)
    if earlier and same and (earlier.n or earlier.suppressed):
        return earlier.but(held=True, rule=evidence.rule)
    return Evidence(**evidence.model_dump(include=VERDICT), held=True)


def guarded_record(
    record: Manifest, tables: dict[str, pd.DataFrame], state: State, plan: Plan
) -> tuple[Manifest, dict[str, pd.DataFrame]]:
    """Totals give a few patients away only beside the sites' figures, so these rules need the `state`."""
    withheld = bool(state.faults) or any(
        it.evidence.held or it.evidence.suppressed for it in state.watched.values()
    )
    if withheld and (it := record.network) and it.n:
        way = (it.intercept or 0) > 0 if it.verdict in ("breach", "warning") else None
        record = record.but(network=held_back(it, None).but(moved=it.moved, understates=way))
    if record.outcomes is None or plan.outcome.feed != "events":
        return record, tables
    # Such a feed's rows are events, so to count a site's rows is to tell its outcomes.
    counts, found = dict(record.outcomes), dict(tables)
    hidden = ["unmatched"] * (0 < counts["unmatched"] < SMALLEST_GROUP)
    if (rows := found.pop("outcome_rows", None)) is not None:
        files, few = rows["extract"].unique(), withheld or _in_small_files(rows, rows).any()
        for name in found.keys() & {"gate", "expectations", "cleaning"} if few else ():
            failed = found[name]["status"] != "passed" if name == "gate" else False
            found[name] = found[name][~found[name]["extract"].isin(files) | failed]
        if few:
            rows = (
                rows.assign(site=WHOLE)
                .groupby(["extract", "site", "fate", "reason"], as_index=False)[["rows"]]
                .sum()
            )
        if withheld or _in_small_files(rows, rows).any():
            hidden += ["read", "duplicates", "excluded", "kept"]
        else:
            found["outcome_rows"] = rows
    return record.but(outcomes=OutcomeCounts(**counts | dict.fromkeys(hidden))), found
