"""Training rows as arrays, and the scale on which they are fitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.errors import UsageError
from calcore.inputs import Floats, Indices, check_outcome
from calcore.modelling.design import Design


@dataclass(frozen=True)
class Training:
    """Each variable's values, the outcome, and each row's patient, numbered from 0."""

    values: list[Floats]
    outcome: Floats
    patients: Indices

    @classmethod
    def of(
        cls, design: Design, rows: pd.DataFrame, outcome: ArrayLike, patients: ArrayLike | None
    ) -> "Training":
        checked = check_outcome(outcome)
        if checked.size != len(rows):
            raise UsageError(f"There are {checked.size:,} outcomes but {len(rows):,} rows. Give one per row.")
        numbers = (
            np.arange(checked.size) if patients is None else numbered(patients, checked.size, "patients")
        )
        return cls(design.read(rows), checked, numbers)

    def take(self, rows: Indices) -> "Training":
        patients = pd.factorize(self.patients[rows])[0]
        return Training([column[rows] for column in self.values], self.outcome[rows], patients)

    @property
    def rarer(self) -> int:
        """The number of events, or of non-events if those are fewer."""
        return int(min(self.outcome.sum(), self.outcome.size - self.outcome.sum()))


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
    def standardise(cls, matrix: Floats) -> "Scale":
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
