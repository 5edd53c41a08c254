"""The rows that say what is usual for a site."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calcore.inputs import Floats
from calcore.screening.series import Arrays, Series, Whole, spread, taken

SIZE = 5_000
ENOUGH = 100
# The newest of a site's history may carry the first nights of a fault, too few to have been refused.
UNPROVEN = 500


@dataclass(frozen=True)
class Ranks:
    """Where values stand among the usual ones: 0 below them all, 1 above them all, a tie counting half."""

    values: Floats
    counts: Whole

    @classmethod
    def among(cls, usual: NDArray[Any]) -> Ranks:
        return cls(*np.unique(usual[~np.isnan(usual)], return_counts=True))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def centred(self, values: NDArray[Any]) -> Floats:
        """Each value's rank less a half, and 0 for NaN."""
        at = np.searchsorted(self.values, values)
        tied: Floats = (np.append(self.values, [np.nan])[at] == values) * np.append(self.counts, 0)[at]
        below: Floats = np.append(0, self.counts.cumsum())[at]
        centred: Floats = (below + tied / 2) / self.size - 0.5
        centred[np.isnan(values)] = 0
        return centred


@dataclass(frozen=True)
class Baseline:
    columns: Arrays
    words: str
    own: bool
    """Whether these are the site's own rows. Other patients differ far more without any fault."""
    accepted: bool
    """Whether they have passed the gate, or are from the very extract that is being judged."""
    _ranks: dict[tuple[str, bool], Ranks] = field(default_factory=dict)

    def ranks(self, name: str, positive: bool = False) -> Ranks:
        if (name, positive) not in self._ranks:
            values = self.columns[name]
            self._ranks[name, positive] = Ranks.among(values[values > 0] if positive else values)
        return self._ranks[name, positive]

    def describes_patients(self, name: str) -> bool:
        """False for what a site's patients share on a night, such as the month or the hospital's size."""
        values, nights, sites = self.columns[name], self.columns["_night"], self.columns["_site"]
        known = ~np.isnan(values)
        together = (nights[1:] == nights[:-1]) & (sites[1:] == sites[:-1]) & known[1:] & known[:-1]
        return bool(together.sum() < 20 or (values[1:] != values[:-1])[together].any())


def baseline_of(
    arrays: Arrays, rows: Whole, words: str, *, own: bool, accepted: bool = True
) -> Baseline | None:
    if len(rows) < ENOUGH:
        return None
    rows = spread(rows, SIZE)
    rows = rows[np.lexsort((arrays["_night"][rows], arrays["_site"][rows]))]
    return Baseline(taken(arrays, rows), words, own, accepted)


def baseline_for(series: Series, reference: Baseline | None, sample: Whole) -> Baseline | None:
    """The first of these that is large enough: the site's history, the rows that the model was made on,
    the other sites in a sample of the extract, and the older half of the site's rows in it."""
    size, extract = len(series.history["_night"]), series.extract
    proven = np.arange(max(size // 2, size - UNPROVEN))
    others = sample[extract["_site"][sample] != extract["_site"][series.rows[0]]]
    older = series.rows[: np.searchsorted(series.nights, series.nights[len(series.rows) // 2])]
    return (
        baseline_of(series.history, proven, "this site's earlier extracts", own=True)
        or reference
        or baseline_of(extract, others, "the other sites in this extract", own=False, accepted=False)
        or baseline_of(extract, older, "the older rows of this extract", own=True, accepted=False)
    )
