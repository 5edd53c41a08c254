"""Rows counted by risk: the form that every statistic is written over."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from calcore.inputs import Floats, Indices, StandIns, limited_logit


def lowest_treated(threshold: ArrayLike) -> Floats:
    """A threshold less its rounding error, so that a risk of 0.3 is treated at 0.1 + 0.2."""
    return np.asarray(threshold, dtype=np.float64) * (1 - 1e-14)


@dataclass(frozen=True, eq=False)
class Tally:
    """The weight of the rows (`trials`) and of the events at each distinct risk, in rising order.

    Ties are merged, so nothing computed from a tally depends on row order. The counts of a
    bootstrap have a leading axis, with one row per resample.
    """

    risk: Floats
    events: Floats
    trials: Floats
    stand_ins: StandIns | None = field(default=None, repr=False)

    @cached_property
    def n(self) -> float:
        """The weight of all the rows, which is the same in every resample."""
        return float(np.atleast_2d(self.trials)[0].sum())

    @cached_property
    def observed(self) -> Floats:
        return np.asarray(self.events.sum(axis=-1))

    @cached_property
    def expected(self) -> Floats:
        return np.asarray(self.trials @ self.risk)

    @cached_property
    def logit(self) -> Floats:
        return limited_logit(self.risk, self.stand_ins)

    @cached_property
    def running(self) -> Floats:
        """The number of rows at or below each risk."""
        return self.trials.cumsum(axis=-1)

    @property
    def one_sided(self) -> str | None:
        """Why events cannot be compared with non-events, if they cannot."""
        if self.n == 0:
            return "no patients"
        return {0: "no events", self.n: "no non-events"}.get(float(self.observed))

    def position(self, rank: ArrayLike) -> Indices:
        """Where the rows of these ranks, counted from 0, are in the tally."""
        if self.trials.ndim == 1:
            return np.minimum(np.searchsorted(self.running, rank, side="right"), self.risk.size - 1)
        # Counted on from one resample to the next, the whole batch is one sorted run.
        row = np.arange(len(self.trials))[:, None]
        found = np.searchsorted(
            (self.running + row * self.n).ravel(), row * self.n + np.asarray(rank), side="right"
        )
        return np.asarray(np.minimum(found - row * self.risk.size, self.risk.size - 1))

    def first_treated(self, threshold: ArrayLike) -> Indices:
        """Where the risks at or above each threshold start."""
        return np.searchsorted(self.risk, lowest_treated(threshold))

    @cached_property
    def _running_events(self) -> Floats:
        return self.events.cumsum(axis=-1)

    @cached_property
    def _running_expected(self) -> Floats:
        return (self.trials * self.risk).cumsum(axis=-1)

    def below(self, cuts: Floats) -> tuple[Floats, Floats]:
        """The rows, and the events, whose risk is under each cut."""
        starts = self.risk.searchsorted(cuts)
        return self.running[starts - 1] * (starts > 0), self._running_events[starts - 1] * (starts > 0)

    def sums(self, starts: Indices) -> tuple[Floats, Floats, Floats]:
        """Rows, events and expected events in the runs that `starts` cuts the tally into."""
        starts = np.broadcast_to(starts, (*self.trials.shape[:-1], starts.shape[-1]))
        ends = np.concatenate((starts, np.full((*starts.shape[:-1], 1), self.risk.size)), axis=-1)

        def within(running: Floats) -> Floats:
            before = np.take_along_axis(running, ends - 1, axis=-1) * (ends > 0)
            return np.asarray(np.diff(before, prepend=0))

        return within(self.running), within(self._running_events), within(self._running_expected)

    def cell_starts(self, cells: int) -> Indices:
        """Where to cut neighbouring risks into about this many cells, each narrow in rank and in risk."""
        size = self.risk.size
        if size <= cells:
            return np.arange(size)
        by_rank = self.position(np.arange(cells // 2) * (self.n / (cells // 2)))
        by_risk = self.risk.searchsorted(np.linspace(self.risk[0], self.risk[-1], cells // 4))
        by_odds = self.logit.searchsorted(np.linspace(self.logit[0], self.logit[-1], cells // 4))
        # A large tie keeps a cell to itself, and so do the ends, where the curve strays furthest.
        tied = by_rank[self.trials[by_rank] > self.n / cells]
        starts = np.unique(np.concatenate((by_rank, by_risk, by_odds, tied + 1, [1, size - 1])))
        return np.asarray(starts[starts < size])

    def pooled(self, starts: Indices) -> Tally:
        """Merge each run of risks into one cell, at its mean risk."""
        if starts.size == self.risk.size:
            return self
        trials = np.add.reduceat(self.trials, starts)
        mean = np.add.reduceat(self.trials * self.risk, starts) / trials
        # Rounding must not carry a cell's risk over a threshold or the edge of a bin.
        mean = mean.clip(self.risk[starts], self.risk[np.append(starts[1:], 0) - 1])
        return Tally(mean, np.add.reduceat(self.events, starts), trials, self.stand_ins)

    def isotonic_rates(self) -> Floats:
        """The never-falling event rates that fit best."""
        from scipy.optimize import (
            isotonic_regression,
        )  # a slow import, which the other metrics can do without

        # Lifted clear of the one before it, each resample cannot pool with it: one call fits the whole batch.
        lift = 2.0 * np.arange(self.observed.size).reshape((*self.observed.shape, 1))
        weights = np.maximum(self.trials, 1e-9)
        lifted = isotonic_regression((self.events / weights + lift).ravel(), weights=weights.ravel()).x
        return np.asarray(lifted.reshape(weights.shape) - lift)
