"""How sums vary over rows that share a patient, have weights, or are censored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calcore.censoring import Redistribution
from calcore.inputs import Floats, Indices

# More patients than this are dealt at random into this many groups, which vary as the patients do.
GROUPS = 1000
# Resamples of them that fit the processor's cache.
_AT_ONCE = 50


@dataclass(frozen=True, eq=False)
class Sampling:
    """Each row's `patient`, numbered from 0, and its `weight`, of which the least above 0 is 1.

    On that scale no row tells more than its weight, so a design effect is at least 1.
    """

    patient: Indices | None
    weight: Floats | None
    censoring: Redistribution | None

    def take(self, order: Indices) -> Sampling:
        return Sampling(
            None if self.patient is None else self.patient[order],
            None if self.weight is None else self.weight[order],
            self.censoring and self.censoring.take(order),
        )

    @cached_property
    def _outlasting(self) -> Floats:
        assert self.censoring is not None and self.weight is not None
        return np.maximum(self.censoring.later_sums(self.weight), 1e-300)

    def influence(self, terms: Floats) -> Floats:
        """Each row's part in the weighted sum of these terms."""
        parts = terms if self.weight is None else terms * self.weight
        if self.censoring:
            parts += self.censoring.of_rows((self.censoring.later_sums(parts) / self._outlasting)[:, 0])
        return parts

    def covariance_of(self, *parts: Floats) -> Floats:
        """The sandwich covariance of sums, from each row's part in each."""
        sums = parts if self.patient is None else [np.bincount(self.patient, it) for it in parts]
        correction = sums[0].size / max(sums[0].size - 1, 1)
        return np.array([[a @ b * correction for a in sums] for b in sums])

    def covariance(self, *terms: Floats) -> Floats:
        """That of weighted sums that have one term for each row."""
        return self.covariance_of(*map(self.influence, terms))

    def design_effect(self, terms: Floats) -> float:
        """How many times as much a sum varies as it would among so many independent rows; at least 1."""
        plain = float(terms @ (terms if self.weight is None else terms * self.weight))
        return max(self.covariance(terms).item() / plain, 1.0) if plain else 1.0

    def grouped(self, kind: Indices) -> Groups:
        """Deal the patients into groups. Rows of one `kind` are alike to the statistics."""
        # Patients are ranked by what their rows hold, so that neither row order nor labels can matter.
        held = [self.weight, *((self.censoring.slot, self.censoring.weight) if self.censoring else ())]
        marks = _stirred(
            (kind + 1 if self.weight is None else (kind + 1) * (self.weight > 0)).view(np.uint64)
        )
        for column in (it for it in held if it is not None):
            marks = _stirred(marks ^ column.view(np.uint64))
        if self.patient is not None:
            rows, marks = marks, np.zeros(self.patient.max() + 1, np.uint64)
            np.add.at(marks, self.patient, _stirred(rows))
        group, count = np.empty(marks.size, np.int16), min(marks.size, GROUPS)
        dealt = np.resize(np.arange(count, dtype=np.int16), marks.size)
        group[marks.argsort()] = np.random.default_rng(0).permutation(dealt)
        return Groups(self, (group if self.patient is None else group[self.patient]).astype(np.intp), count)


def _stirred(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    return bits


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's `group` of patients, out of `count`. Any cells' totals vary as the groups' totals show."""

    sampling: Sampling
    group: Indices
    count: int

    @cached_property
    def _shares(self) -> Floats:
        assert self.sampling.censoring is not None
        return self.sampling.censoring.of_groups(self.group, self.count) / self.sampling._outlasting.T

    def totals(self, column: Indices, columns: int) -> Floats:
        """By column and group, that group's part in the column's weight. `column` is each row's."""
        weight, censoring = self.sampling.weight, self.sampling.censoring
        totals = np.bincount(column * self.count + self.group, weight, self.count * columns)
        parts = totals.reshape(columns, -1).astype(np.float64, copy=False)
        if censoring and weight is not None:
            parts += censoring.later_sums(weight, column, columns).T @ self._shares.T
        return parts


def design_effect(sampling: Sampling | None, terms: Floats) -> float:
    return sampling.design_effect(terms) if sampling else 1.0


def resampled(totals: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """Counts, and then each resample of them: of single rows, or of groups' rows if there are groups."""
    if totals.ndim == 1:
        drawn, n = np.tile(totals.astype(np.float64), (resamples + 1, 1)), round(totals.sum())
        drawn[1:, totals > 0] = rng.multinomial(n, totals[totals > 0] / n, resamples)
        return drawn
    groups, drawn = len(totals), np.tile(totals.sum(axis=0), (resamples + 1, 1))
    for first in range(1, resamples + 1, _AT_ONCE):
        block = drawn[first : first + _AT_ONCE]
        picks = rng.integers(groups, size=(len(block), groups)) + groups * np.arange(len(block))[:, None]
        block[:] = (
            np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float) @ totals
        )
    # What censoring gives back can take a cell that was not drawn just below 0.
    drawn = np.maximum(drawn, 0)
    # Every statistic takes a batch to have one size. A resample that has no weight is left as the rows are.
    drawn[drawn.sum(axis=1) == 0] = drawn[0]
    return np.asarray(drawn * (drawn[0].sum() / drawn.sum(axis=1, keepdims=True)))
