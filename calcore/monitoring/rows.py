"""A site's rows, as the monitor and the update ladder take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.errors import InvalidPredictions
from calcore.inputs import Floats, check_outcome
from calcore.monitoring.evidence import Integers


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Patients whose outcomes are due, in any order.

    Attributes
    ----------
    outcome : 0 or 1.
    night : Whole days from any origin, with or without gaps.
    design : One row a patient and one column a term, the constant first.
    index : The caller's own row numbers, handed back in `Update.used`.
    """

    outcome: Floats
    night: Integers
    design: Floats
    index: NDArray[Any]

    def __init__(self, outcome: ArrayLike, night: ArrayLike, design: ArrayLike, index: ArrayLike) -> None:
        outcome, night = check_outcome(outcome), whole_nights(night)
        design, index = np.asarray(design, dtype=float), np.asarray(index)
        if design.ndim != 2 or not outcome.shape == night.shape == index.shape == design.shape[:1]:
            raise InvalidPredictions("Each patient needs one outcome, one night and one risk or design row.")
        vars(self).update(outcome=outcome, night=night, design=design, index=index)

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def events(self) -> int:
        return int(self.outcome.sum())

    @property
    def scarcer(self) -> int:
        """Events or non-events, whichever are fewer: the count that limits what can be estimated."""
        return min(self.events, len(self) - self.events)

    def take(self, which: NDArray[Any] | slice) -> "Rows":
        return Rows(self.outcome[which], self.night[which], self.design[which], self.index[which])

    def since(self, night: int) -> "Rows":
        later = self.night >= night
        return self if later.all() else self.take(later)


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return Rows(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def appended(parts: tuple[Rows, ...], rows: Rows) -> tuple[Rows, ...]:
    """Keep a growing history in a few parts of halving sizes, so that each row is seldom copied."""
    while parts and len(parts[-1]) < 2 * len(rows):
        parts, rows = parts[:-1], joined([parts[-1], rows])
    return (*parts, rows)


def whole_nights(night: ArrayLike) -> Integers:
    values = np.asarray(night)
    if values.dtype.kind in "iu" or (
        values.dtype.kind == "f" and ((np.abs(values) < 2**53) & (values == np.floor(values))).all()
    ):
        return values.astype(np.int64, copy=False)
    raise InvalidPredictions(
        "night must be whole numbers of days, with none missing. "
        "For dates, pass `(dates - dates.min()).dt.days`."
    )
