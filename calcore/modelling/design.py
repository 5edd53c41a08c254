"""A model's terms, and the matrix that they make from patient rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.errors import DataRefused, UsageError
from calcore.inputs import Floats
from calcore.modelling.variables import Variable

# Rows are expanded this many at a time, so that scoring never holds the whole matrix.
CHUNK = 50_000

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Design:
    """Variables, and the pairs of their columns that interact.

    Terms come in this order: the intercept, each variable's terms with its was-missing term,
    then the interactions. A was-missing term takes no part in an interaction.

    Examples
    --------
    >>> from calcore.modelling import Flag, Number
    >>> Design((Number(column="age", spline=3), Flag(column="smoker")), (("age", "smoker"),)).terms[1:]
    ('age', 'age spline 1', 'smoker yes', 'age:smoker yes', 'age spline 1:smoker yes')
    """

    variables: tuple[Variable, ...]
    interactions: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", tuple(self.variables))
        object.__setattr__(self, "interactions", tuple((a, b) for a, b in self.interactions))
        if not self.variables:
            raise UsageError("A model needs at least one term besides the intercept.")
        for pair in self.interactions:
            if len(set(pair) & set(self.columns)) != 2:
                raise UsageError(
                    f"The interaction {':'.join(pair)} needs two different predictors of the model."
                )
        if len({frozenset(pair) for pair in self.interactions}) < len(self.interactions):
            raise UsageError("An interaction is listed twice.")
        if repeated := [term for term, count in Counter(self.terms).items() if count > 1]:
            raise UsageError(f"Two terms would both be called '{repeated[0]}'. Rename a column or a level.")

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(variable.column for variable in self.variables)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        own = [variable.terms for variable in self.variables]
        return ("intercept", *self._laid_out(own, "{0} missing", ":"))

    @property
    def value_terms(self) -> int:
        """How many terms there are apart from the intercept and was-missing terms."""
        return len(self.terms) - 1 - sum(variable.indicator for variable in self.variables)

    def formulas(self) -> list[str]:
        """Every term but the intercept, in words that a person could type into another system."""
        return self._laid_out([variable.formulas() for variable in self.variables], "({0} is missing)", " * ")

    @cached_property
    def _pairs(self) -> Pairs:
        return tuple((self.columns.index(a), self.columns.index(b)) for a, b in self.interactions)

    def _laid_out(self, own: Sequence[Sequence[str]], missing: str, times: str) -> list[str]:
        names: list[str] = []
        for variable, terms in zip(self.variables, own, strict=True):
            names += [*terms, missing.format(variable.column)] if variable.indicator else terms
        return names + [x + times + y for a, b in self._pairs for y in own[b] for x in own[a]]

    def read(self, rows: pd.DataFrame) -> list[Floats]:
        """Each variable's values as floats, NaN where missing."""
        if absent := [column for column in self.columns if column not in rows]:
            raise DataRefused(f"The model reads {', '.join(absent)}, which these rows lack.")
        return [variable.read(rows[variable.column]) for variable in self.variables]

    def complete(self, rows: pd.DataFrame) -> NDArray[np.bool_]:
        """The rows with no gap in any column that is not imputed."""
        needed = [variable.column for variable in self.variables if not variable.impute]
        return rows[needed].notna().all(axis=1).to_numpy(dtype=bool)

    def learn(self, values: Sequence[Floats]) -> Design:
        """A copy with its fill values and knots, from the training rows' values."""
        learned = (variable.learn(column) for variable, column in zip(self.variables, values, strict=True))
        return replace(self, variables=tuple(learned))

    def chunks(self, values: Sequence[Floats]) -> Iterator[tuple[slice, Floats]]:
        """The matrix, a few rows at a time, each with its place."""
        filled = [variable.filled(column) for variable, column in zip(self.variables, values, strict=True)]
        for start in range(0, len(values[0]), CHUNK):
            part = slice(start, start + CHUNK)
            own = [it.encode(column[part]) for it, column in zip(self.variables, filled, strict=True)]
            terms = [np.ones(len(values[0][part]))]
            for variable, block, column in zip(self.variables, own, values, strict=True):
                terms += [*block, np.isnan(column[part]) * 1.0] if variable.indicator else block
            terms += [x * y for a, b in self._pairs for y in own[b] for x in own[a]]
            yield part, np.stack(terms, axis=1)

    def matrix(self, values: Sequence[Floats]) -> Floats:
        """One row per patient and one column per term, the constant first."""
        # By column, as standardising and weighting read it: a large fit takes a quarter less time.
        matrix = np.empty((len(values[0]), len(self.terms)), order="F")
        for part, chunk in self.chunks(values):
            matrix[part] = chunk
        return matrix
