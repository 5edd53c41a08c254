"""Rows that share a patient. Errors are summed, and resamples drawn, over patients and not over rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from calcore.errors import InvalidPredictions
from calcore.inputs import Floats, Indices

# More patients than this are dealt at random into this many groups, which vary as the patients do.
GROUPS = 1000


def patient_numbers(patient: ArrayLike | None, size: int) -> Indices | None:
    """Number each row's patient from 0, or give None if nobody has two rows. No label, no other rows.

    Examples
    --------
    >>> patient_numbers(["a", None, "a", None], 4)
    array([0, 1, 0, 2])
    """
    if patient is None:
        return None
    import pandas as pd  # slow to load, and a verdict on independent rows can do without

    labels = patient if isinstance(patient, pd.Series) else np.asarray(patient)
    if labels.shape != (size,):
        raise InvalidPredictions(f"patient must hold one label for each of the {size:,} rows.")
    numbers, known = pd.factorize(labels)
    unlabelled = np.flatnonzero(numbers < 0)
    numbers[unlabelled] = len(known) + np.arange(unlabelled.size)
    return numbers if len(known) + unlabelled.size < size else None


def across_sites(patient: ArrayLike, site: ArrayLike) -> Indices:
    """Numbers that keep two sites' patients apart, though each site numbers its own from 0."""
    return np.asarray(np.add(patient, np.left_shift(site, 40)))


def count_patients(patient: Indices) -> int:
    return int(np.count_nonzero(np.bincount(patient)))


def sizes(outcome: Floats, patient: Indices | None) -> tuple[int, int, int]:
    """Rows, patients, and patients with the event."""
    if patient is None:
        return outcome.size, outcome.size, int(outcome.sum())
    return outcome.size, count_patients(patient), count_patients(patient[outcome == 1])


def covariance_over(patient: Indices, terms: Floats) -> Floats:
    """The sandwich covariance of sums that have one term for each row, along the last axis."""
    sums = np.stack([np.bincount(patient, row) for row in np.atleast_2d(terms)])
    return np.asarray(sums @ sums.T * sums.shape[1] / max(sums.shape[1] - 1, 1))


def design_effect(patient: Indices | None, terms: Floats) -> float:
    """How many times as much a sum of these terms varies as it would among independent rows; at least 1."""
    if patient is None or not terms.any():
        return 1.0
    return max(float(covariance_over(patient, terms).item() / (terms @ terms)), 1.0)


@dataclass(frozen=True, eq=False)
class Repeats:
    """Each row's `patient`, numbered from 0, and its `kind`: rows of one kind are alike to the statistics."""

    patient: Indices
    kind: Indices

    @cached_property
    def count(self) -> int:
        return int(self.patient.max()) + 1

    @cached_property
    def _group(self) -> Indices:
        # Patients are ranked by what their rows hold, so that neither row order nor labels can matter.
        rng = np.random.default_rng(0)
        marks = rng.integers(2**32, size=int(self.kind.max()) + 1).astype(np.float64)
        group = np.empty(self.count, dtype=np.intp)
        group[np.bincount(self.patient, marks[self.kind]).argsort()] = rng.permutation(self.count) % GROUPS
        return group[self.patient]

    def totals(self, column: Indices, columns: int) -> Floats:
        """Each group's rows in each column, given the column of each kind."""
        size = min(self.count, GROUPS) * columns
        counts = np.bincount(self._group * columns + column[self.kind], minlength=size)
        return counts.reshape(-1, columns).astype(np.float64)


def resampled(totals: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """Counts, and then each resample of them: of single rows, or of groups' rows if there are groups."""
    counts = totals if totals.ndim == 1 else totals.sum(axis=0)
    drawn, n = np.tile(counts.astype(np.float64), (resamples + 1, 1)), int(counts.sum())
    if totals.ndim == 1:
        drawn[1:, counts > 0] = rng.multinomial(n, counts[counts > 0] / n, resamples)
        return drawn
    groups = len(totals)
    picks = rng.integers(groups, size=(resamples, groups)) + groups * np.arange(resamples)[:, None]
    drawn[1:] = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float) @ totals
    # Every statistic takes a batch to have one size.
    return np.asarray(drawn * (n / drawn.sum(axis=1, keepdims=True)))
