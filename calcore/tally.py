"""Rows counted by risk: the form that every statistic is written over."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calcore.inputs import Floats, Indices, StandIns, check_predictions, limited_logit
from calcore.repeats import Repeats, count_patients, covariance_over, design_effect, patient_numbers


def lowest_treated(threshold: ArrayLike) -> Floats:
    """A threshold less its rounding error, so that a risk of 0.3 is treated at 0.1 + 0.2."""
    return np.asarray(threshold, dtype=np.float64) * (1 - 1e-14)


def _stand_ins(rising: Floats) -> StandIns:
    return StandIns.of(np.append(rising[:2], rising[-2:]))


@dataclass(frozen=True, eq=False)
class Tally:
    """How many rows (`trials`) and events there are at each distinct risk, in rising order.

    Ties are merged, so nothing computed from a tally depends on row order. The counts of a
    bootstrap have a leading axis, with one row per resample. Where a patient has several rows, `repeats`
    says whose each is: its kind is twice its position here, plus its outcome.
    """

    risk: Floats
    events: Floats
    trials: Floats
    stand_ins: StandIns | None = field(default=None, repr=False)
    repeats: Repeats | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        outcome: ArrayLike,
        risk: ArrayLike,
        patient: ArrayLike | None = None,
        stand_ins: StandIns | None = None,
    ) -> Self:
        """Check and count rows.

        Examples
        --------
        >>> Tally.of([1, 0, 1], [0.4, 0.2, 0.2])
        Tally(risk=array([0.2, 0.4]), events=array([1., 1.]), trials=array([2., 1.]))
        """
        outcome, risk = check_predictions(outcome, risk, patient)
        numbers = patient_numbers(patient, risk.size)
        # Floats from 0 up sort as their bits do. The outcome rides along in place of the sign bit,
        # because a plain sort is several times faster than an argsort.
        keys = risk.view(np.uint64) << np.uint64(1)
        keys |= outcome == 1
        if numbers is None:
            keys.sort()
        else:
            order = keys.argsort()
            keys, numbers = keys[order], numbers[order]
        events = (keys.astype(np.uint8) & 1).astype(np.float64)
        keys >>= np.uint64(1)
        ordered, rises = keys.view(np.float64), keys[1:] != keys[:-1]
        repeats = None
        if numbers is not None:
            repeats = Repeats(numbers, 2 * np.append(0, rises.cumsum()) + events.astype(np.intp))
        if rises.all():
            return cls(ordered, events, np.ones(keys.size), stand_ins or _stand_ins(ordered), repeats)
        starts = np.flatnonzero(np.concatenate(([True], rises)))
        trials = np.diff(starts, append=keys.size).astype(np.float64)
        risk = ordered[starts]
        return cls(risk, np.add.reduceat(events, starts), trials, stand_ins or _stand_ins(risk), repeats)

    @cached_property
    def n(self) -> int:
        """The number of rows, which is the same in every resample."""
        return round(float(np.atleast_2d(self.trials)[0].sum()))

    @property
    def patients(self) -> int:
        return self.repeats.count if self.repeats else self.n

    @cached_property
    def by_outcome(self) -> tuple[int, int]:
        """The patients who have a row without the event, and those who have one with it."""
        if (it := self.repeats) is None:
            return self.n - int(self.observed), int(self.observed)
        event = (it.kind & 1).astype(bool)
        return count_patients(it.patient[~event]), count_patients(it.patient[event])

    def _terms(self, of_event: Floats, of_other: Floats) -> tuple[Indices, Floats]:
        assert self.repeats is not None
        by_kind = np.stack((of_other, of_event), axis=-1).reshape(*of_event.shape[:-1], -1)
        return self.repeats.patient, by_kind.take(self.repeats.kind, axis=-1)

    def covariance(self, of_event: Floats, of_other: Floats) -> Floats:
        """Over patients with repeats, of sums to which an event and a non-event at each risk add so much."""
        return covariance_over(*self._terms(of_event, of_other))

    def design_effect(self, fitted: Floats, times: Floats | float = 1) -> float:
        """How many rows are worth one independent row, in a sum of outcomes less `fitted`, times a factor."""
        return design_effect(*self._terms((1 - fitted) * times, -fitted * times)) if self.repeats else 1.0

    def group_sums(self, starts: Indices) -> tuple[Floats, Floats] | None:
        """With repeats: each group of patients' rows and events, in the runs that `starts` cuts out."""
        if self.repeats is None:
            return None
        run = np.bincount(starts, minlength=self.risk.size + 1).cumsum()[:-1]
        totals = self.repeats.totals((2 * run[:, None] + [0, 1]).ravel(), 2 * starts.size + 2)
        return totals[:, ::2] + totals[:, 1::2], totals[:, 1::2]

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
        return {0: "no events", self.n: "no non-events"}.get(int(self.observed))

    def position(self, rank: ArrayLike) -> Indices:
        """Where the rows of these ranks, counted from 0, are in the tally."""
        if self.trials.ndim == 1:
            return np.searchsorted(self.running, rank, side="right")
        # Counted on from one resample to the next, the whole batch is one sorted run.
        row = np.arange(len(self.trials))[:, None]
        found = np.searchsorted(
            (self.running + row * self.n).ravel(), row * self.n + np.asarray(rank), side="right"
        )
        return np.asarray(found - row * self.risk.size)

    def first_treated(self, threshold: ArrayLike) -> Indices:
        """Where the risks at or above each threshold start."""
        return np.searchsorted(self.risk, lowest_treated(threshold))

    def sums(self, starts: Indices) -> tuple[Floats, Floats, Floats]:
        """Rows, events and expected events in the runs that `starts` cuts the tally into."""
        starts = np.broadcast_to(starts, (*self.trials.shape[:-1], starts.shape[-1]))
        ends = np.concatenate((starts, np.full((*starts.shape[:-1], 1), self.risk.size)), axis=-1)

        def within(values: Floats) -> Floats:
            before = np.take_along_axis(values.cumsum(axis=-1), ends - 1, axis=-1) * (ends > 0)
            return np.asarray(np.diff(before, prepend=0))

        return within(self.trials), within(self.events), within(self.trials * self.risk)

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
        return starts[starts < size]

    def pooled(self, starts: Indices) -> "Tally":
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
