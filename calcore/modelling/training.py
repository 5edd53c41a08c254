"""Training rows as arrays, and the scale on which they are fitted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from calcore.cohort import Cohort
from calcore.errors import UsageError
from calcore.inputs import Floats, Indices
from calcore.logistic import LogisticFit, fit_logistic
from calcore.modelling.design import Design


@dataclass(frozen=True)
class Training:
    """Each variable's values, and the outcomes."""

    values: list[Floats]
    cohort: Cohort

    @classmethod
    def of(cls, design: Design, rows: pd.DataFrame, cohort: Cohort, patients: ArrayLike | None) -> Training:
        if len(cohort) != len(rows):
            raise UsageError(f"There are {len(cohort):,} outcomes but {len(rows):,} rows. Give one per row.")
        if patients is not None:
            cohort = replace(cohort, patient=numbered(patients, len(rows), "patients"))
        return cls(design.read(rows), cohort)

    @property
    def outcome(self) -> Floats:
        return self.cohort.outcome

    @cached_property
    def patients(self) -> Indices:
        """Each row's patient, numbered from 0."""
        return np.arange(len(self.cohort)) if self.cohort.repeats is None else self.cohort.repeats

    @cached_property
    def weights(self) -> Floats | None:
        """Scaled so that the scarcer outcome weighs its effective count: a penalty is set against that."""
        cohort = self.cohort
        if not cohort.weighted:
            return None
        scarcer = cohort.outcome == int(cohort.effective[1] <= cohort.effective[0])
        return cohort.weights * (cohort.scarcer / float(cohort.weights @ scarcer))

    def take(self, rows: Indices) -> Training:
        """These rows keep their weights. Copies of a row stay one patient's, and so in one fold."""
        weight = None if self.weights is None else self.weights[rows]
        cohort = Cohort(self.outcome[rows], self.patients[rows], weight)
        return Training([column[rows] for column in self.values], cohort)


@dataclass(frozen=True)
class Weighted:
    """A standardised matrix whose first column is the constant, with its outcomes and any weights."""

    matrix: Floats
    outcome: Floats
    weights: Floats | None

    @cached_property
    def each(self) -> Floats:
        return np.ones(self.outcome.size) if self.weights is None else self.weights

    @cached_property
    def rate(self) -> float:
        return float(self.each @ self.outcome / self.each.sum())

    @property
    def null(self) -> Floats:
        """The coefficients that give everyone the event rate."""
        return np.concatenate(([logit(self.rate)], np.zeros(self.matrix.shape[1] - 1)))

    def take(self, rows: Indices) -> Weighted:
        return Weighted(
            self.matrix[rows], self.outcome[rows], None if self.weights is None else self.weights[rows]
        )

    def counted(self) -> Weighted:
        """Without the rows of weight 0, which could hide a separation."""
        return self if self.each.all() else self.take(np.flatnonzero(self.each))

    def fit(self, start: Floats) -> LogisticFit:
        return fit_logistic(self.matrix, self.outcome * self.each, self.weights, start=start)


def numbered(labels: ArrayLike, size: int, name: str) -> Indices:
    """Number labels from 0, in order of first appearance."""
    numbers = pd.factorize(np.asarray(labels))[0]
    if numbers.size != size or (numbers < 0).any():
        raise UsageError(f"{name} must hold one label for each of the {size:,} rows, with none missing.")
    return numbers


@dataclass(frozen=True)
class Scale:
    """Terms are centred and scaled for fitting: penalties then ignore units, and solves keep their digits."""

    mean: Floats
    spread: Floats

    @classmethod
    def standardise(cls, matrix: Floats) -> Scale:
        """Standardise a matrix in place, as it may fill much of the memory. A constant term becomes 0."""
        first = np.concatenate(([0], matrix[0, 1:]))
        matrix -= first
        shift = np.concatenate(([0], np.einsum("np->p", matrix)[1:] / len(matrix)))
        matrix -= shift
        spread = np.sqrt(np.einsum("np,np->p", matrix, matrix) / len(matrix))
        spread[spread == 0] = 1
        matrix /= spread
        return cls(first + shift, spread)

    @property
    def to_original(self) -> Floats:
        """The matrix that turns standardised coefficients into those of the terms as declared."""
        change = np.diag(1 / self.spread)
        change[0] -= self.mean / self.spread
        return change
