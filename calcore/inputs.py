"""Check outcomes, risks and options once, and refuse what would have to be guessed at."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.errors import InvalidPredictions, UsageError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# Wherever a logarithm is taken, a risk is kept this far from 0 and 1.
LIMIT = 1e-7
# A 0 or a 1 was rounded, and stands for a risk that is at most this far from it.
WIDEST_STAND_IN = 0.005
# A risk may pass 0 or 1 by this much, which is what single-precision arithmetic can leave.
ROUNDING = 1e-6
LARGEST_AMOUNT = 1e15  # of a time or a weight
# Leaving out this share of outcomes, if they are censored, moves the intercept by half its tolerance.
MOST_MISSING, FEWEST_TO_LOOK_CENSORED = 0.1, 10


def as_numbers(values: ArrayLike, name: str) -> Floats:
    """An array of floats, in which a masked value is missing."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64)
    except TypeError, ValueError:
        raise InvalidPredictions(
            f"{name} must be numbers, but holds text or missing values. Convert it first: an outcome "
            "to 0 and 1, as in `outcome == 'yes'`, and a risk to a number from 0 to 1."
        ) from None


def _column(values: ArrayLike, name: str) -> Floats:
    array = as_numbers(values, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InvalidPredictions(
            f"{name} must hold one value per patient, but its shape is {array.shape}. For class "
            "probabilities, pass the event's column, as in `probabilities[:, 1]`, or use `one_against_rest`."
        )
    return array.ravel()


def _refuse_missing(values: Floats, name: str) -> None:
    if missing := np.count_nonzero(np.isnan(values)):
        raise InvalidPredictions(
            f"{name} is missing (NaN) for {missing:,} of {values.size:,} patients. "
            "Fill it in, or leave those rows out."
        )


def looks_censored(missing: int, rows: int, most: float = MOST_MISSING) -> str | None:
    """Why so many missing outcomes must not be left out, if they must not."""
    if missing < FEWEST_TO_LOOK_CENSORED or missing <= most * rows:
        return None
    return (
        f"The outcome is missing in {missing:,} of {rows:,} rows, which looks like censored follow-up. "
        "Leaving those rows out would keep the early events, and make the risks look too low."
    )


def check_outcome(outcome: ArrayLike) -> Floats:
    """Return outcomes as floats, each 0 or 1."""
    values = _column(outcome, "outcome")
    if wrong := values.size - np.count_nonzero(values == 0) - np.count_nonzero(values == 1):
        if why := looks_censored(int(np.count_nonzero(np.isnan(values))), values.size):
            raise InvalidPredictions(f"{why} Code them 0, and pass `time` and `horizon`.")
        _refuse_missing(values, "outcome")
        if np.isin(values, (1, 2)).all():
            mend = "It seems to be coded 1 and 2: say which is the event, as in `outcome == 2`."
        elif values.min() >= 0 and values.max() <= 1:
            mend = "These look like risks: the outcome comes first, then the risk."
        else:
            mend = "Say which code is the event, as in `outcome == code`."
            mend += " If 2 is a competing event, pass `time` and `horizon`." * bool(values.max() == 2)
        raise InvalidPredictions(
            f"outcome must be 0 or 1, but {wrong:,} of {values.size:,} values are not. {mend}"
        )
    return values


def check_status(outcome: ArrayLike) -> Floats:
    """Return what ended each row's follow-up: 0 for censored, 1 for the event, 2 for a competing event."""
    values = _column(outcome, "outcome")
    if wrong := values.size - sum(np.count_nonzero(values == code) for code in range(3)):
        raise InvalidPredictions(
            "With time, outcome must be 0 for censored, 1 for the event and 2 for any competing event, but "
            f"{wrong:,} of {values.size:,} values are not. A patient who left with no event is censored."
        )
    return values


def check_amounts(amounts: ArrayLike, name: str, size: int) -> Floats:
    """Return weights or times as floats, one for each row, none below 0."""
    if np.asarray(amounts).dtype.kind in "mM":
        raise InvalidPredictions(f"{name} must be plain numbers, as in `(last_seen - first_seen).dt.days`.")
    try:
        values = _column(amounts, name)
    except InvalidPredictions:
        raise InvalidPredictions(f"{name} must be one column of numbers, with none missing.") from None
    if values.size != size:
        raise InvalidPredictions(f"{name} must hold one number for each of the {size:,} rows.")
    if not 0 <= values.min(initial=0) <= values.max(initial=0) <= LARGEST_AMOUNT:
        _refuse_missing(values, name)
        wrong = np.count_nonzero((values < 0) | (values > LARGEST_AMOUNT))
        raise InvalidPredictions(
            f"{name} must be 0 or more and finite, but {wrong:,} of {size:,} values are not."
        )
    return values


def check_risk(risk: ArrayLike) -> Floats:
    """Return risks as floats from 0 to 1. One that is past either by rounding alone becomes 0 or 1."""
    values = _column(risk, "risk")
    low, high = values.min(initial=0), values.max(initial=1)
    if low >= 0 and high <= 1:
        return values
    _refuse_missing(values, "risk")
    if wrong := np.count_nonzero((values < -ROUNDING) | (values > 1 + ROUNDING)):
        mend = (
            "If these are percentages, divide by 100."
            if low >= 0 and high <= 100
            else "If these are log-odds or scores, turn them into probabilities first."
        )
        raise InvalidPredictions(
            f"risk must be between 0 and 1, but {wrong:,} of {values.size:,} values are not. {mend}"
        )
    return values.clip(0, 1)


def check_aligned(*columns: Any) -> None:
    """Rows are paired by position. Refuse pandas columns whose own labels would pair them otherwise."""
    first, *others = [it.index for it in columns if hasattr(getattr(it, "index", None), "equals")] or [None]
    for other in others:
        if len(other) == len(first) and not other.equals(first) and other.isin(first).all():
            raise InvalidPredictions(
                "Two columns have the same index labels in different orders, so their rows would be paired "
                "wrongly. Put them in one order first, as in `risk.loc[outcome.index]`. If they are in one "
                "order already, pass `.to_numpy()`."
            )


def label_numbers(labels: ArrayLike, size: int, name: str, *, sort: bool = False) -> tuple[Indices, int]:
    """Number labels from 0, and a missing one -1. Also say how many there are."""
    import pandas as pd  # slow to load, and a verdict on independent rows can do without

    labels = labels if isinstance(labels, pd.Series) else np.asarray(labels)
    if labels.shape != (size,):
        raise InvalidPredictions(f"{name} must hold one label for each of the {size:,} rows.")
    numbers, known = pd.factorize(labels, sort=sort)
    return numbers, len(known)


def patient_numbers(patient: ArrayLike | None, size: int) -> Indices | None:
    """Number each row's patient from 0, or give None if nobody has two rows. No label, no other rows.

    Examples
    --------
    >>> patient_numbers(["a", None, "a", None], 4)
    array([0, 1, 0, 2])
    """
    if patient is None:
        return None
    numbers, known = label_numbers(patient, size, "patient")
    unlabelled = np.flatnonzero(numbers < 0)
    numbers[unlabelled] = known + np.arange(unlabelled.size)
    return numbers if known + unlabelled.size < size else None


def check_fraction(value: Any, name: str) -> None:
    """Refuse an option, such as a threshold or a confidence level, that is not one number inside 0 to 1."""
    if not isinstance(value, Real):
        several = " For several, use `decision_curve(..., thresholds=)`." * (name == "threshold")
        raise UsageError(f"{name} must be one number, and this is a {type(value).__name__}.{several}")
    if not 0 < float(value) < 1:
        raise UsageError(f"{name} must be above 0 and below 1. Write a percentage as a fraction: 5% is 0.05.")


def check_thresholds(thresholds: ArrayLike) -> Floats:
    """Return thresholds as a row of floats. A grid may start at 0, where everyone is treated."""
    values = np.asarray(thresholds, dtype=np.float64).ravel()
    for value in values[~((values >= 0) & (values < 1))]:
        check_fraction(value, "A threshold")
    return values


class StandIns(NamedTuple):
    """The risks that 0 and 1 stand for, wherever a logarithm is taken."""

    zero: float = LIMIT
    one: float = 1 - LIMIT

    @classmethod
    def of(cls, risk: Floats) -> StandIns:
        """Half way to the nearest other risk, within 0.005 and 1e-7 of the end.

        Examples
        --------
        >>> StandIns.of(np.array([0, 0.002, 0.3, 1]))
        StandIns(zero=0.001, one=0.995)
        """
        gaps = np.array([risk.min(where=risk > 0, initial=1), 1 - risk.max(where=risk < 1, initial=0)])
        low, high = (gaps / 2).clip(LIMIT, WIDEST_STAND_IN).tolist()
        return cls(low, 1 - high)

    def rounded(self) -> StandIns:
        """To one digit, for storing with a model: twice the exact value is a patient's risk."""
        return StandIns(float(f"{self.zero:.0e}"), 1 - float(f"{1 - self.one:.0e}"))


def limited(risk: ArrayLike, stand_ins: StandIns | None = None) -> Floats:
    """Risks kept within [1e-7, 1 - 1e-7], so that their logarithms are finite."""
    values = np.asarray(risk, dtype=np.float64)
    kept = values.clip(LIMIT, 1 - LIMIT)
    if stand_ins:
        kept[values == 0], kept[values == 1] = stand_ins
    return kept


def limited_logit(risk: ArrayLike, stand_ins: StandIns | None = None) -> Floats:
    """The log-odds of limited risks.

    Examples
    --------
    >>> limited_logit([0, 0.5, 1]).round(1)
    array([-16.1,   0. ,  16.1])
    """
    kept = limited(risk, stand_ins)
    return np.log(kept / (1 - kept))


def log_losses(outcome: Floats, risk: Floats) -> Floats:
    """Minus the log of the chance that each patient's risk gave to what happened."""
    kept = limited(risk, StandIns.of(risk))
    return -np.log(np.where(outcome == 1, kept, 1 - kept))
