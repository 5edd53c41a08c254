"""Follow-up that ends before the horizon: the weights that make up for it, and their effect on errors."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calcore.disclosure import too_few
from calcore.inputs import Floats, Indices, Mask

# A horizon takes so many patients who reach it, once the chance of still being followed is under so much.
FEWEST_TO_REACH = {0.5: 10, 0.1: 100}
SMALLEST_STRATUM = 20
# Errors take all censoring to happen at this many times. Weights take each at its own.
MOMENTS = 16


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's `time` to its first event of either kind or, where it is `censored`, to its last contact.

    The chance of still being followed is estimated in each `stratum`, numbered from 0, by reverse
    Kaplan-Meier over rows with these sampling weights. At one time, events come before censorings.
    """

    time: Floats
    censored: Mask
    horizon: float
    weight: Floats
    stratum: Indices
    patient: Indices | None

    def _sums(self, values: np.ndarray) -> Floats:
        if not self.stratum.any():
            return np.array([values.sum()], dtype=np.float64)
        return np.bincount(self.stratum, values).astype(np.float64, copy=False)

    @cached_property
    def followed(self) -> Mask:
        """Free of any event at the horizon. Where most of those were last seen on it, it ended follow-up."""
        past, on = self.time > self.horizon, (self.time == self.horizon) & self.censored
        return past | (on & (self._sums(on) > self._sums(past))[self.stratum]) if on.any() else past

    @cached_property
    def lost(self) -> Mask:
        return self.censored & ~self.followed

    @cached_property
    def _chances(self) -> tuple[Floats, Floats]:
        """Of still being followed: when each row ends or reaches the horizon, and in each stratum there."""
        early = np.flatnonzero(~self.followed)
        # Times from 0 up sort as their bits do.
        early = early[((self.time[early].view(np.uint64) << np.uint64(1)) | self.censored[early]).argsort()]
        total = self._sums(self.weight)
        if total.size > 1:
            early = early[self.stratum[early].astype(np.min_scalar_type(total.size)).argsort(kind="stable")]
        stratum, weight = self.stratum[early], self.weight[early]
        ends = stratum.searchsorted(np.arange(total.size + 1))

        def so_far(values: Floats) -> tuple[Floats, Floats]:
            running = np.append(0, values.cumsum())
            return running[1:] - running[ends][stratum], np.diff(running[ends])

        left = np.maximum(total[stratum] - so_far(weight)[0], 1e-200)
        own, at_horizon = so_far(np.log1p(weight * self.censored[early] / left))
        chance = np.exp(-at_horizon)[self.stratum]
        chance[early] = np.exp(-own)
        return chance, np.exp(-at_horizon)

    @property
    def chance(self) -> Floats:
        return self._chances[0]

    @property
    def chance_at_horizon(self) -> Floats:
        """For each row, that of its stratum. No row's own chance is lower."""
        return self._chances[1][self.stratum]

    @cached_property
    def reached(self) -> Floats:
        """The patients in each stratum who were followed to the horizon."""
        counted = self.followed & (self.weight > 0)
        if self.patient is None:
            return self._sums(counted)
        stratum = np.full(self.patient.max() + 1, -1)
        stratum[self.patient[counted]] = self.stratum[counted]
        return np.bincount(stratum + 1, minlength=self._chances[1].size + 1)[1:].astype(np.float64)

    @property
    def _short(self) -> Mask:
        """The strata in which too few patients reach the horizon to stand for the rest."""
        limits = FEWEST_TO_REACH.items()
        return np.asarray(np.any([(self._chances[1] < it) & (self.reached < n) for it, n in limits], axis=0))

    def supported(self) -> FollowUp | None:
        """Strata that are small or fall short are made one, then joined to the largest. None if all do."""
        rows = self._sums(self.weight > 0)
        if np.count_nonzero(rows) <= 1:
            return None if self._short.any() else self
        if not (short := self._short | ((rows > 0) & (rows < SMALLEST_STRATUM))).any():
            return self
        if short.sum() == 1:
            others = np.flatnonzero(~short & (rows > 0))
            short[others[self.reached[others].argmax()]] = True
        merged = np.where(short, short.argmax(), np.arange(short.size))
        return replace(self, stratum=np.unique(merged, return_inverse=True)[1][self.stratum]).supported()

    def longest_horizon(self) -> float:
        """The longest that all the rows together support, or 0: a round time, or one that many share."""
        whole = replace(self, stratum=np.zeros_like(self.stratum))
        times, rows = np.unique(self.time, return_counts=True)
        round_times = [float(f"{digits}e{power}") for power in range(-4, 14) for digits in range(10, 100)]
        tried = np.union1d(times[~too_few(rows)], round_times)
        tried = tried[tried < self.horizon]
        at = bisect_left(tried, True, key=lambda it: bool(replace(whole, horizon=it)._short.any()))
        return float(tried[at - 1]) if at else 0


@dataclass(frozen=True, eq=False)
class Redistribution:
    """What estimating the weights adds to each row's part in a sum.

    A censored row stands for the mean of the rows that outlast it, and every row that was at risk of
    censoring gives back its share of that. Errors then agree with Greenwood's, where taking the weights as
    known would leave them too wide.

    Attributes
    ----------
    slot : For each row: its stratum, and then how many moments it outlasts or at which one it is censored.
    weight : Its sampling weight.
    shares : By stratum and slot, its share of the mean of the rows that outlast each moment.
    hazard : By stratum and slot, the hazard of censoring that it has been through.
    """

    slot: Indices
    weight: Floats
    shares: Floats
    hazard: Floats

    @classmethod
    def of(cls, rows: FollowUp, unit: float) -> Redistribution:
        times = np.sort(rows.time[rows.lost])
        moments = np.unique(times[((np.arange(MOMENTS) + 0.5) * (times.size / MOMENTS)).astype(np.intp)])
        size, strata = moments.size, int(rows.stratum.max()) + 1
        # A few comparisons over all the rows are several times quicker than a search for each.
        outlasted, nearest = np.zeros((2, rows.time.size), np.int8)
        for moment, midway in zip(moments, np.append(moments[1:] + moments[:-1], np.inf) / 2, strict=True):
            outlasted += rows.time > moment
            nearest += rows.time > midway
        slot = np.where(rows.lost, size + 1 + nearest, outlasted) + rows.stratum * (2 * size + 1)
        outlasts = np.append(np.arange(size + 1), np.arange(size))[:, None] > np.arange(size)
        goes = np.eye(2 * size + 1, size, -size - 1)
        counts = np.bincount(slot, rows.weight, strata * (2 * size + 1)).reshape(strata, -1)
        hazard = (counts @ goes / np.maximum(counts @ (outlasts + goes), 1e-300))[:, None]
        chance = (1 - hazard).cumprod(axis=-1)
        shares = (goes - (outlasts + goes) * hazard) / np.where(chance > 1e-12, chance, np.inf)
        return cls(slot, rows.weight / unit, shares, ((outlasts + goes) * hazard).sum(axis=-1))

    def take(self, order: Indices) -> Redistribution:
        return Redistribution(self.slot[order], self.weight[order], self.shares, self.hazard)

    @cached_property
    def _within_stratum(self) -> Indices:
        return self.slot if len(self.shares) == 1 else self.slot % self.shares.shape[1]

    def later_sums(self, terms: Floats, column: Indices | None = None, columns: int = 1) -> Floats:
        """By moment and column, the sum of weighted terms over the rows that outlast it."""
        _, slots, size = self.shares.shape
        at = self._within_stratum if column is None else self._within_stratum * columns + column
        return np.bincount(at, terms, slots * columns).reshape(slots, columns)[size:0:-1].cumsum(axis=0)[::-1]

    def censored_and_expected(self) -> tuple[Floats, Floats]:
        """Each row's weight if it was censored, and how much of it was expected to be."""
        censored = self._within_stratum > self.shares.shape[-1]
        return self.weight * censored, self.weight * self.hazard.ravel()[self.slot]

    def of_rows(self, means: Floats) -> Floats:
        return np.asarray((self.shares @ means).ravel()[self.slot] * self.weight)

    def of_groups(self, group: Indices, groups: int) -> Floats:
        """Each group's share of the mean at each moment."""
        from scipy.sparse import coo_array  # a slow import, which plain rows can do without

        shares = self.shares.reshape(-1, self.shares.shape[-1])
        return np.asarray(coo_array((self.weight, (group, self.slot)), (groups, len(shares))) @ shares)
