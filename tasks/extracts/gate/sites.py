"""Set each site's rows beside its history, and take every measure of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from expectations.plan import Plan
from tasks.extracts.cells import Fault, Floats, Mask, Whole, grouped
from tasks.extracts.cleaning import CONFLICT, DUPLICATE, KEPT, Cleaned
from tasks.extracts.gate.baseline import SIZE, Baseline, baseline_for, baseline_of
from tasks.extracts.gate.completeness import check_bad_values, check_excluded, check_size
from tasks.extracts.gate.distributions import check_distributions
from tasks.extracts.gate.ids import check_ids
from tasks.extracts.gate.measures import Measure, Site
from tasks.extracts.gate.missing import check_missing
from tasks.extracts.gate.outcomes import check_events
from tasks.extracts.gate.series import Arrays, Series, as_arrays, spread, taken

Risk = Callable[[pd.DataFrame], Floats]

# The history is not quite what the gate saw at the time, and a near miss then must not count as accepted.
ACCEPTED_BY = np.log(30)


@dataclass(frozen=True)
class Survey:
    """What all sites of one extract have in common."""

    cleaned: Cleaned
    plan: Plan
    reference_rows: pd.DataFrame | None
    risk: Risk | None
    to_score: bool

    def having(self, test: Callable[[str], bool]) -> Mask:
        status = self.cleaned.rows["_status"].array
        assert isinstance(status, pd.Categorical)
        return np.array([test(reason) for reason in status.categories], bool).take(status.codes)

    @cached_property
    def kept(self) -> Mask:
        return self.having(lambda status: status == KEPT)

    @cached_property
    def _excluded(self) -> Mask:
        return self.having(lambda status: status not in (KEPT, DUPLICATE))

    @cached_property
    def _conflicts(self) -> Mask:
        return self.having(lambda status: status.endswith(CONFLICT))

    @cached_property
    def arrays(self) -> Arrays:
        return self._arrays(self.cleaned.rows)

    def _arrays(self, rows: pd.DataFrame) -> Arrays:
        sites = pd.Categorical(rows["_site"]).codes if "_site" in rows else np.zeros(len(rows), np.int8)
        return as_arrays(rows, self.plan) | {"_site": sites}

    @cached_property
    def _reference(self) -> Baseline | None:
        if self.reference_rows is None:
            return None
        every = np.arange(len(self.reference_rows))
        return baseline_of(
            self._arrays(self.reference_rows), every, "the rows that the model was made on", own=False
        )

    @cached_property
    def _sample(self) -> Whole:
        return spread(np.flatnonzero(self.kept), 2 * SIZE)

    def sites(self) -> Iterator[tuple[str, Whole]]:
        """Each site, with the positions of its rows that are not repeats."""
        codes = self.arrays["_site"]
        for part in grouped(np.flatnonzero(self.kept | self._excluded), codes):
            yield self.cleaned.rows["_site"].cat.categories[codes[part[0]]], part

    def measures(self, rows: Whole, history: pd.DataFrame | None) -> list[Measure]:
        past = self._history(history)
        resent = self._resent(rows, past)
        series = self._series(rows, past, resent)
        risk = None if self.risk is None else lambda: self._risks(series, past)
        site = Site(
            self.plan,
            series,
            baseline_for(series, self._reference, self._sample),
            risk,
            faults=self.cleaned.faults,
        )
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # a stretch may hold no values
            if self.to_score:
                return [it for it in check_distributions(site) if it.column != self.plan.outcome.column]
            return [
                check_size(site),
                *check_bad_values(site, self.cleaned),
                check_missing(site, "_outcome", self.cleaned.rows["_due"].to_numpy()),
                *_comparisons(site),
                *([check_ids(site, self._conflicts, resent)] if self.plan.extract.id else []),
                check_excluded(site, self.cleaned, self._excluded),
            ]

    def accepted_measures(self, history: pd.DataFrame) -> list[Measure]:
        """The measures of a site's last accepted night. A fault among them is one that a person let in."""
        arrays = self._arrays(self._history(history))
        nights = arrays["_night"]
        cut = int(np.searchsorted(nights, nights[-1]))
        rows, before = np.arange(cut, len(nights)), taken(arrays, slice(cut))
        series = Series(arrays, rows, nights[cut:].astype(float), before, np.arange(cut), 0)
        site = Site(self.plan, series, baseline_for(series, self._reference, rows[:0]), margin=ACCEPTED_BY)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return list(_comparisons(site))

    def _history(self, history: pd.DataFrame | None) -> pd.DataFrame:
        if history is None:
            return self._no_rows
        in_order = history["_night"].is_monotonic_increasing
        return history if in_order else history.sort_values("_night", kind="stable")

    @cached_property
    def _no_rows(self) -> pd.DataFrame:
        return self.cleaned.rows.iloc[:0]

    def _resent(self, rows: Whole, history: pd.DataFrame) -> tuple[Whole, Whole]:
        if not self.plan.extract.id or not len(history):
            return rows[:0], rows[:0]
        ids = pa.chunked_array(self.cleaned.rows["_id"].array.take(rows).__arrow_array__())
        known = pa.array(history["_id"]).cast(ids.type)
        at = pc.index_in(ids, value_set=known, skip_nulls=True).fill_null(-1).to_numpy()
        return rows[at >= 0], at[at >= 0]

    def _series(self, rows: Whole, history: pd.DataFrame, resent: tuple[Whole, Whole]) -> Series:
        past = taken(self.arrays, slice(0)) if history is self._no_rows else self._arrays(history)
        nights = self.arrays["_night"][rows].astype(np.float64)
        newest = nights.max()
        if date := self.plan.extract.date:
            # Rows without a date would pass for the newest night's, all of them bad.
            nights[self.cleaned.faults[date][rows] != Fault.NONE] = -np.inf
        else:
            nights[np.searchsorted(rows, resent[0])] = np.minimum(past["_night"][resent[1]], newest - 1)
        order = np.argsort(nights, kind="stable")
        again = np.unique(resent[1])
        others = np.setdiff1d(np.flatnonzero(past["_night"] <= newest), again, assume_unique=True)
        return Series(
            self.arrays, rows[order], nights[order], past, np.concatenate([again, others]), len(again)
        )

    def _risks(self, series: Series, history: pd.DataFrame) -> Floats:
        """The model cannot score an excluded row, which is given the mean risk."""
        assert self.risk is not None
        kept = self.kept[series.rows]
        risks = np.full(len(series.past) + len(series.rows), np.nan)
        if len(series.past):
            risks[: len(series.past)] = self.risk(history.iloc[series.past])
        if kept.any():
            risks[len(series.past) :][kept] = self.risk(self.cleaned.rows.iloc[series.rows[kept]])
        return np.where(np.isnan(risks), np.nansum(risks) / np.isfinite(risks).sum(), risks)


def _comparisons(site: Site) -> Iterator[Measure]:
    """The measures that need nothing but cleaned values, and so can be taken of a history too."""
    yield from (check_missing(site, name) for name in (*site.plan.risk_models, *site.plan.columns))
    yield from check_distributions(site)
    yield check_events(site)
