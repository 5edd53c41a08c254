"""A site's rows, as the monitor and the update ladder take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from calcore.cohort import Cohort, Outcomes
from calcore.errors import InvalidPredictions
from calcore.inputs import Floats
from calcore.monitoring.evidence import Integers
from calcore.verdict import FEWEST_PATIENTS


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Presentations whose outcomes are due, in any order.

    Attributes
    ----------
    cohort : Their outcomes, with any patients, weights and follow-up. A patient's number stays the same from
        night to night.
    night : Whole days from any origin, with or without gaps.
    design : One row a presentation and one column a term, the constant first.
    index : The caller's own row numbers, handed back in `Update.used`.
    treated : 1 or 0 where that is known. Where it is NaN or not given, the threshold decided.
    """

    cohort: Cohort
    night: Integers
    design: Floats
    index: NDArray[Any]
    treated: Floats | None

    def __init__(
        self,
        outcome: Outcomes,
        night: ArrayLike,
        design: ArrayLike,
        index: ArrayLike,
        patient: ArrayLike | None = None,
        treated: ArrayLike | None = None,
    ) -> None:
        cohort = Cohort.of(outcome)
        vars(self).update(
            cohort=cohort
            if patient is None
            else replace(cohort, patient=np.asarray(patient, dtype=np.int64)),
            night=whole_nights(night),
            design=np.asarray(design, dtype=float),
            index=np.asarray(index),
            treated=None if treated is None else np.asarray(treated, dtype=float),
        )
        shapes = {
            it.shape
            for it in (self.outcome, self.night, self.index, self.patient, self.treated)
            if it is not None
        }
        if self.design.ndim != 2 or shapes != {self.design.shape[:1]}:
            raise InvalidPredictions("Each patient needs one outcome, one night and one risk or design row.")

    def __len__(self) -> int:
        return len(self.night)

    @property
    def outcome(self) -> Floats:
        return self.cohort.outcome

    @property
    def patient(self) -> Integers | None:
        return self.cohort.patient

    @property
    def events(self) -> int:
        return self.cohort.events

    @property
    def scarcer(self) -> int:
        return self.cohort.scarcer

    def untreated(self, at_threshold: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return (
            ~at_threshold
            if self.treated is None
            else np.where(np.isnan(self.treated), ~at_threshold, self.treated == 0)
        )

    def risk(self, coefficients: Floats) -> Floats:
        return np.asarray(expit(self.design @ coefficients))

    def take(self, which: NDArray[Any] | slice) -> Rows:
        treated = None if self.treated is None else self.treated[which]
        return Rows(
            self.cohort.take(which), self.night[which], self.design[which], self.index[which], None, treated
        )

    def since(self, night: int) -> Rows:
        later = self.night >= night
        return self if later.all() else self.take(later)


def joined(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    night, design, index = (
        np.concatenate([getattr(it, name) for it in parts]) for name in ("night", "design", "index")
    )
    treated = None
    if any(it.treated is not None for it in parts):
        treated = np.concatenate(
            [np.full(len(it), np.nan) if it.treated is None else it.treated for it in parts]
        )
    return Rows(Cohort.joined([it.cohort for it in parts]), night, design, index, None, treated)


def newest_night(parts: Sequence[Rows]) -> int:
    """With follow-up times, the newest to have reached the horizon. Later nights alone could tell nothing."""
    reached = [
        it.night[it.cohort.time >= it.cohort.horizon]
        for it in parts
        if it.cohort.time is not None and it.cohort.horizon is not None
    ]
    if sum(map(len, reached)) >= FEWEST_PATIENTS:  # not the very newest, whose time may be a slip
        return int(np.sort(np.concatenate(reached))[-FEWEST_PATIENTS])
    return max((int(it.night.max()) for it in parts if len(it)), default=0)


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
