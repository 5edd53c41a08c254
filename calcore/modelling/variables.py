"""How one input column enters a model: declared as data, learned on training rows, then frozen."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from calcore.disclosure import SMALLEST_GROUP, too_few
from calcore.errors import DataRefused, UsageError
from calcore.inputs import Floats, StandIns, limited_logit

Transform = Literal["log", "log1p", "sqrt"]

# Harrell's quantiles for the outer knots, by knot count. The inner ones are evenly spaced between.
OUTER_KNOT = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
TRANSFORMS = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
FORMULAS = {"log": "ln({})", "log1p": "ln(1 + {})", "sqrt": "sqrt({})"}


@dataclass(frozen=True, kw_only=True)
class Variable(ABC):
    """An input column. Values are read as floats, with NaN for missing.

    With `impute`, gaps take `fill`, which is learned unless it is given. With `indicator`, a
    was-missing term is added, unless no training row has a gap.
    """

    kind: ClassVar[str]
    column: str
    impute: bool = False
    indicator: bool = False
    fill: float | None = None

    def __post_init__(self) -> None:
        # Tuples keep a declaration hashable, and equal to itself once stored and loaded.
        for name, value in vars(self).items():
            if isinstance(value, list | np.ndarray):
                object.__setattr__(self, name, tuple(value))
        object.__setattr__(self, "impute", self.impute or self.indicator or self.fill is not None)

    @property
    @abstractmethod
    def terms(self) -> tuple[str, ...]:
        """The names of the terms that carry the value; the indicator is not among them."""

    @abstractmethod
    def encode(self, values: Floats) -> list[Floats]:
        """One array per term, from values without gaps."""

    @abstractmethod
    def formulas(self) -> list[str]:
        """Each term in words that a person could type into another system."""

    @property
    def fill_text(self) -> str:
        return plain_number(self.fill or 0)

    def read(self, column: pd.Series) -> Floats:
        try:
            return column.to_numpy(dtype=np.float64, na_value=np.nan)
        except TypeError, ValueError:
            raise DataRefused(f"{self.column} must hold numbers, and some of its values are not.") from None

    def filled(self, values: Floats) -> Floats:
        gaps = np.isnan(values)
        if not gaps.any():
            return values
        if self.fill is None:
            raise DataRefused(
                f"{self.column} is missing in {gaps.sum():,} rows, and the model has no fill value for it. "
                "Exclude those rows, or fit a model that imputes the column."
            )
        return np.where(gaps, self.fill, values)

    def learn(self, values: Floats) -> Self:
        """A copy that holds all it needs from the training values."""
        observed = values[~np.isnan(values)]
        if too_few(observed.size):  # whatever is learned is published with the model
            raise DataRefused(
                f"{self.column} is recorded for fewer than {SMALLEST_GROUP} training rows, too few to learn "
                "from. Drop it from the model's predictors, or supply more rows."
            )
        learned = replace(self, indicator=self.indicator and observed.size < values.size)
        if self.impute and self.fill is None:
            learned = replace(learned, fill=self._typical(observed))
        return learned._learn_shape(observed)

    def _typical(self, observed: Floats) -> float:
        return float(np.bincount(observed.astype(np.intp)).argmax())

    def _learn_shape(self, observed: Floats) -> Self:
        return self

    def to_dict(self) -> dict[str, Any]:
        stated = ((key, value) for key, value in vars(self).items() if value is not None)
        return {"kind": self.kind} | {key: list(it) if isinstance(it, tuple) else it for key, it in stated}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> Variable:
        fields = dict(stored)
        return KINDS[fields.pop("kind")](**fields)


@dataclass(frozen=True, kw_only=True)
class Flag(Variable):
    """A column of 0 and 1. A gap takes the commoner value."""

    kind = "flag"

    @property
    def terms(self) -> tuple[str, ...]:
        return (f"{self.column} yes",)

    @property
    def fill_text(self) -> str:
        return "yes" if self.fill else "no"

    def read(self, column: pd.Series) -> Floats:
        values = super().read(column)
        if other := np.count_nonzero((values != 0) & (values != 1) & ~np.isnan(values)):
            raise DataRefused(f"{self.column} is a flag, but {other:,} of its values are neither 0 nor 1.")
        return values

    def encode(self, values: Floats) -> list[Floats]:
        return [values]

    def formulas(self) -> list[str]:
        return [f"({self.column} is yes)"]


@dataclass(frozen=True, kw_only=True)
class Category(Variable):
    """Named levels; the first is the reference. A gap takes the commonest. `fill` is a position."""

    kind = "category"
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "levels", tuple(map(str, self.levels)))
        if len(set(self.levels)) < max(len(self.levels), 2):
            raise UsageError(f"{self.column} needs two or more levels, each listed once.")

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(f"{self.column} {level}" for level in self.levels[1:])

    @property
    def fill_text(self) -> str:
        return f'"{self.levels[int(self.fill or 0)]}"'

    def read(self, column: pd.Series) -> Floats:
        coded = column.array if isinstance(column.array, pd.Categorical) else pd.Categorical(column)
        known = {level: position for position, level in enumerate(self.levels)}
        # The code of a gap is -1, which picks the NaN at the end.
        positions = np.array([*(known.get(str(name), -1) for name in coded.categories.tolist()), np.nan])
        values: Floats = positions[coded.codes]
        if unknown := np.count_nonzero(values < 0):
            raise DataRefused(
                f"{self.column} has a level that the model does not know in {unknown:,} rows. "
                f"The model's levels are {', '.join(self.levels)}."
            )
        return values

    def _learn_shape(self, observed: Floats) -> Self:
        counts = np.bincount(observed.astype(np.intp), minlength=len(self.levels))
        if absent := [level for level, count in zip(self.levels, counts, strict=True) if not count]:
            raise DataRefused(
                f"No training row has {self.column} = {' or '.join(absent)}, so the model could not score "
                f"such a patient. Under its levels, merge that one with another, or remove it."
            )
        return self

    def encode(self, values: Floats) -> list[Floats]:
        return [(values == position).astype(np.float64) for position in range(1, len(self.levels))]

    def formulas(self) -> list[str]:
        return [f'({self.column} is "{level}")' for level in self.levels[1:]]


@dataclass(frozen=True, kw_only=True)
class Number(Variable):
    """A number that is filled, capped, transformed and splined, in that order. A gap takes the median.

    `spline` is a count of knots to learn, or the knots, in the column's own units. The spline is
    Harrell's restricted cubic, scaled as R's rms scales it, so that coefficients carry over.
    """

    kind = "number"
    cap: tuple[float | None, float | None] | None = None
    transform: Transform | None = None
    spline: int | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transform not in (None, *TRANSFORMS):
            raise UsageError(f"The transform of {self.column} must be one of {', '.join(TRANSFORMS)}.")
        if not _rising([end for end in self.cap or () if end is not None]):
            raise UsageError(f"The cap of {self.column} must be (low, high), the lower first.")
        knots = self.spline
        if not (
            len(knots) > 2 and _rising(knots) if isinstance(knots, tuple) else knots in (None, *OUTER_KNOT)
        ):
            raise UsageError(f"The spline of {self.column} needs 3 to 7 knots, or a rising list of knots.")

    @property
    def terms(self) -> tuple[str, ...]:
        low, high = self.cap or (None, None)
        words = [self.column]
        words += [] if low is None else [f"floored at {plain_number(low)}"]
        words += [] if high is None else [f"capped at {plain_number(high)}"]
        words += [self.transform] if self.transform else []
        knots = len(self.spline) if isinstance(self.spline, tuple) else self.spline or 0
        return (" ".join(words), *(f"{self.column} spline {bend}" for bend in range(1, knots - 1)))

    def _typical(self, observed: Floats) -> float:
        return group_quantiles(observed, np.array([0.5]))[0]

    def _learn_shape(self, observed: Floats) -> Self:
        if not isinstance(self.spline, int):
            return self
        outer = OUTER_KNOT[self.spline]
        knots = group_quantiles(self._capped(observed), np.linspace(outer, 1 - outer, self.spline))
        if not _rising(knots):
            raise DataRefused(
                f"{self.column} has too many tied values for {self.spline} distinct knots. "
                "Ask for fewer knots, list them yourself, or drop the spline."
            )
        return replace(self, spline=knots)

    def _capped(self, values: Floats) -> Floats:
        return np.clip(values, *self.cap) if self.cap else values

    def _transformed(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            result: Floats = TRANSFORMS[self.transform](values) if self.transform else values
        if bad := np.count_nonzero(~np.isfinite(result)):
            raise DataRefused(
                f"{self.column} has {bad:,} values or knots with no finite {self.transform or 'value'}. "
                "Give the column a range or a cap that rules them out; for zeros, use log1p in place of log."
            )
        return result

    def _bends(self) -> list[list[tuple[float, float]]]:
        """Each spline term as (weight, knot) pairs: it sums weight * max(x - knot, 0) ** 3."""
        if not self.spline:
            return []
        if isinstance(self.spline, int):
            raise UsageError(f"The knots of {self.column} are not known yet: list them, or fit the model.")
        *inner, before, last = self._transformed(np.array(self.spline, dtype=np.float64)).tolist()
        scale = (last - inner[0]) ** -2
        tail = scale / (last - before)
        return [[(scale, at), (tail * (at - last), before), (tail * (before - at), last)] for at in inner]

    def encode(self, values: Floats) -> list[Floats]:
        x, bends = self._transformed(self._capped(values)), self._bends()
        past = {knot: np.maximum(x - knot, 0) for bend in bends for _, knot in bend}
        cubes = {knot: distance * distance * distance for knot, distance in past.items()}
        return [x, *(np.sum([weight * cubes[knot] for weight, knot in bend], axis=0) for bend in bends)]

    def formulas(self) -> list[str]:
        low, high = self.cap or (None, None)
        x = self.column if low is None else f"max({self.column}, {plain_number(low)})"
        x = x if high is None else f"min({x}, {plain_number(high)})"
        x = FORMULAS[self.transform].format(x) if self.transform else x
        bends = (
            " ".join(f"{signed(weight)} * max({x} {signed(-knot)}, 0)^3" for weight, knot in bend)
            for bend in self._bends()
        )
        return [x, *(f"({bend.removeprefix('+ ')})" for bend in bends)]


@dataclass(frozen=True, kw_only=True)
class Risk(Variable):
    """A risk that was scored elsewhere. It enters as its log-odds."""

    kind = "risk"
    stand_ins: tuple[float, float] | None = None  # for 0 and 1; without them, 1e-7 from either

    @property
    def terms(self) -> tuple[str, ...]:
        return ("logit(risk)",)

    def encode(self, values: Floats) -> list[Floats]:
        return [limited_logit(values, self.stand_ins and StandIns(*self.stand_ins))]

    def formulas(self) -> list[str]:
        return ["ln(given_risk / (1 - given_risk))"]


KINDS: dict[str, type[Variable]] = {kind.kind: kind for kind in (Flag, Category, Number, Risk)}


def group_quantiles(values: Floats, shares: Floats) -> tuple[float, ...]:
    """Quantiles that are no one patient's value: each is the mean of the ten nearest in rank."""
    starts = np.clip(np.round(shares * values.size - SMALLEST_GROUP / 2), 0, values.size - SMALLEST_GROUP)
    means = np.sort(values)[starts.astype(np.intp)[:, None] + np.arange(SMALLEST_GROUP)].mean(axis=1)
    return tuple(float(f"{mean:.6g}") for mean in means)


def _rising(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values))


def plain_number(value: float) -> str:
    return f"{value:.12g}"


def signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {plain_number(abs(value))}"
