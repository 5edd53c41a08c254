"""Check outcomes, risks and options once, and refuse what would have to be guessed at."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.errors import InvalidPredictions, UsageError

Floats = NDArray[np.float64]

# Wherever a logarithm is taken, a risk is kept this far from 0 and 1.
LIMIT = 1e-7
# A risk may pass 0 or 1 by this much, which is what single-precision arithmetic can leave.
ROUNDING = 1e-6


def as_numbers(values: ArrayLike, name: str) -> Floats:
    """An array of floats, in which a masked value is missing."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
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


def check_outcome(outcome: ArrayLike) -> Floats:
    """Return outcomes as floats, each 0 or 1."""
    values = _column(outcome, "outcome")
    if wrong := values.size - np.count_nonzero(values == 0) - np.count_nonzero(values == 1):
        _refuse_missing(values, "outcome")
        if np.isin(values, (1, 2)).all():
            mend = "It seems to be coded 1 and 2: say which is the event, as in `outcome == 2`."
        elif values.min() >= 0 and values.max() <= 1:
            mend = "These look like risks: the outcome comes first, then the risk."
        else:
            mend = "Say which code is the event, as in `outcome == code`."
        raise InvalidPredictions(
            f"outcome must be 0 or 1, but {wrong:,} of {values.size:,} values are not. {mend}"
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


def check_predictions(outcome: ArrayLike, risk: ArrayLike) -> tuple[Floats, Floats]:
    """Return outcomes and risks as float arrays of one length, which may be zero.

    Examples
    --------
    >>> check_predictions([True, False], [0.5, 1 + 1e-9])
    (array([1., 0.]), array([0.5, 1. ]))
    """
    outcome, risk = check_outcome(outcome), check_risk(risk)
    if outcome.size != risk.size:
        raise InvalidPredictions(
            f"There are {outcome.size:,} outcomes but {risk.size:,} risks. Give one of each per patient."
        )
    return outcome, risk


def check_fraction(value: ArrayLike, name: str) -> None:
    """Refuse an option, such as a threshold or a confidence level, that is not inside 0 to 1."""
    values = np.asarray(value, dtype=np.float64)
    if not ((values > 0) & (values < 1)).all():
        raise UsageError(f"{name} must be above 0 and below 1. Write a percentage as a fraction: 5% is 0.05.")


def check_thresholds(thresholds: ArrayLike) -> Floats:
    """Return thresholds as a row of floats. A grid may start at 0, where everyone is treated."""
    values = np.asarray(thresholds, dtype=np.float64).ravel()
    check_fraction(values[values != 0], "A threshold")
    return values


def limited(risk: ArrayLike) -> Floats:
    """Risks kept within [1e-7, 1 - 1e-7], so that their logarithms are finite."""
    return np.asarray(risk, dtype=np.float64).clip(LIMIT, 1 - LIMIT)


def limited_logit(risk: ArrayLike) -> Floats:
    """The log-odds of limited risks.

    Examples
    --------
    >>> limited_logit([0, 0.5, 1]).round(1)
    array([-16.1,   0. ,  16.1])
    """
    kept = limited(risk)
    return np.log(kept / (1 - kept))


def log_losses(outcome: Floats, risk: Floats) -> Floats:
    """Minus the log of the chance that each patient's risk gave to what happened."""
    kept = limited(risk)
    return -np.log(np.where(outcome == 1, kept, 1 - kept))
