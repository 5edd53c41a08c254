"""A site's rows, as the monitor and the update ladder take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.errors import InvalidPredictions
from calcore.inputs import Floats, Indices, check_outcome
from calcore.monitoring.evidence import Integers
from calcore.repeats import count_patients, patient_numbers

_COLUMNS = ("outcome", "night", "design", "index", "patient", "treated")


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Presentations whose outcomes are due, in any order.

    Attributes
    ----------
    outcome : 0 or 1.
    night : Whole days from any origin, with or without gaps.
    design : One row a presentation and one column a term, the constant first.
    index : The caller's own row numbers, handed back in `Update.used`.
    patient : Where some have several rows, a whole number for each that stays the same from night to night.
    treated : 1 or 0 where that is known. Where it is NaN or not given, the threshold decided.
    """

    outcome: Floats
    night: Integers
    design: Floats
    index: NDArray[Any]
    patient: Integers | None
    treated: Floats | None

    def __init__(
        self,
        outcome: ArrayLike,
        night: ArrayLike,
        design: ArrayLike,
        index: ArrayLike,
        patient: ArrayLike | None = None,
        treated: ArrayLike | None = None,
    ) -> None:
        columns = (
            *(
                check_outcome(outcome),
                whole_nights(night),
                np.asarray(design, dtype=float),
                np.asarray(index),
            ),
            None if patient is None else np.asarray(patient, dtype=np.int64),
            None if treated is None else np.asarray(treated, dtype=float),
        )
        vars(self).update(zip(_COLUMNS, columns, strict=True))
        shapes = {it.shape for it in columns if it is not None and it is not self.design}
        if self.design.ndim != 2 or shapes != {self.design.shape[:1]}:
            raise InvalidPredictions("Each patient needs one outcome, one night and one risk or design row.")

    def __len__(self) -> int:
        return len(self.outcome)

    @cached_property
    def repeats(self) -> Indices | None:
        """Each row's patient, numbered from 0, if any has several of these rows."""
        return patient_numbers(self.patient, len(self))

    def _count(self, which: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(which)) if self.repeats is None else count_patients(self.repeats[which])

    @property
    def patients(self) -> int:
        return len(self) if self.repeats is None else int(self.repeats.max()) + 1

    @cached_property
    def events(self) -> int:
        """Patients with the event."""
        return self._count(self.outcome == 1)

    @cached_property
    def scarcer(self) -> int:
        """Events or non-events, whichever are fewer: the count that limits what can be estimated."""
        return min(self.events, self._count(self.outcome == 0))

    def untreated(self, at_threshold: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return (
            ~at_threshold
            if self.treated is None
            else np.where(np.isnan(self.treated), ~at_threshold, self.treated == 0)
        )

    @property
    def columns(self) -> list[Any]:
        return [getattr(self, name) for name in _COLUMNS]

    def take(self, which: NDArray[Any] | slice) -> "Rows":
        taken: list[Any] = [None if it is None else it[which] for it in self.columns]
        return Rows(*taken)

    def since(self, night: int) -> "Rows":
        later = self.night >= night
        return self if later.all() else self.take(later)


def joined(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    columns: list[Any] = []
    for name, pieces in zip(_COLUMNS, zip(*(part.columns for part in parts), strict=True), strict=True):
        absent = sum(it is None for it in pieces)
        if name == "patient" and 0 < absent < len(pieces):
            raise InvalidPredictions("Give `patient` for every night's rows, or for none.")
        known = (
            np.full(len(part), np.nan) if it is None else it for part, it in zip(parts, pieces, strict=True)
        )
        columns.append(None if absent == len(pieces) else np.concatenate(list(known)))
    return Rows(*columns)


def appended(parts: tuple[Rows, ...], rows: Rows) -> tuple[Rows, ...]:
    """Keep a growing history in a few parts of halving sizes, so that each row is seldom copied."""
    while parts and len(parts[-1]) < 2 * len(rows):
        parts, rows = parts[:-1], joined([parts[-1], rows])
    return (*parts, rows)


def episode_weights(rows: Rows, episode: int, earlier: Sequence[Rows] = ()) -> Floats:
    """Count each patient once in an `episode` of so many nights: the rows of its first night share a 1.

    Of the `earlier` rows, only those from before all of `rows` are looked at.

    Examples
    --------
    >>> rows = Rows([0] * 5, [0, 0, 0, 9, 30], np.ones((5, 1)), range(5), patient=[7, 7, 8, 7, 7])
    >>> episode_weights(rows, 30).tolist()
    [0.5, 0.5, 1.0, 0.0, 1.0]
    """
    if rows.patient is None or not len(rows):
        return np.ones(len(rows))
    pairs, start = [(rows.patient, rows.night)], rows.night.min()
    for part in earlier:
        if part.patient is not None and (before := part.night < start).any():
            known = before & np.isin(part.patient, rows.patient)
            pairs.append((part.patient[known], part.night[known]))
    labels, night = map(np.concatenate, zip(*pairs, strict=True))
    if (patient := patient_numbers(labels, night.size)) is None:
        return np.ones(len(rows))
    weights, left = np.zeros(night.size), np.arange(night.size)
    while left.size:
        first = np.full(patient.max() + 1, night.max())
        np.minimum.at(first, patient[left], night[left])
        since = night[left] - first[patient[left]]
        opening, left = left[since == 0], left[since >= episode]
        weights[opening] = 1 / np.bincount(patient[opening])[patient[opening]]
    return weights[: len(rows)]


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
