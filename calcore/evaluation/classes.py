"""Predictions over several classes, turned into the outcome and risk of one question."""

import numpy as np
from numpy.typing import ArrayLike

from calcore.cohort_tally import CohortTally
from calcore.errors import InvalidPredictions, UsageError
from calcore.evaluation.calibration import in_bins
from calcore.evaluation.sample import RESAMPLES, Estimates, Options, Sample, Seed
from calcore.inputs import Floats, as_numbers, check_risk

# Probabilities saved to two decimals can each be out by this much.
ROUNDED = 0.005
TOP_CLASS = {f"top_{name}": name for name in ("ece_width", "mce_width", "ece_count", "mce_count")}


def _checked(labels: ArrayLike, probabilities: ArrayLike) -> tuple[Floats, Floats]:
    labels, table = as_numbers(labels, "labels").ravel(), as_numbers(probabilities, "probabilities")
    if table.ndim != 2 or table.shape[0] != labels.size or table.shape[1] < 2:
        raise InvalidPredictions(
            f"probabilities must have a row for each of the {labels.size:,} labels and a column for each "
            f"class, but its shape is {table.shape}."
        )
    classes = table.shape[1]
    table = check_risk(table.ravel()).reshape(-1, classes)
    if wrong := np.count_nonzero(~np.isin(labels, np.arange(classes))):
        raise InvalidPredictions(
            f"A label is the number of its class's column, from 0 to {classes - 1}, but {wrong:,} of "
            f"{labels.size:,} are not. If the classes are counted from 1, subtract 1."
        )
    if wrong := np.count_nonzero(np.abs(table.sum(axis=1) - 1) > ROUNDED * classes + 1e-9):
        raise InvalidPredictions(
            f"Each patient's probabilities must add up to 1, but {wrong:,} of {labels.size:,} rows do not. "
            "Give a column for every class, and no other."
        )
    return labels, table


def one_against_rest(labels: ArrayLike, probabilities: ArrayLike, event: int = 1) -> tuple[Floats, Floats]:
    """Whether each patient is of the class `event`, and the probability that they were given of it.

    Examples
    --------
    >>> one_against_rest([2, 0], [[0.1, 0.2, 0.7], [0.3, 0.4, 0.3]], event=2)
    (array([1., 0.]), array([0.7, 0.3]))
    """
    labels, table = _checked(labels, probabilities)
    if event not in range(table.shape[1]):
        raise UsageError(f"The class to evaluate must be one of 0 to {table.shape[1] - 1}.")
    return (labels == event).astype(np.float64), table[:, event]


def top_class(labels: ArrayLike, probabilities: ArrayLike) -> tuple[Floats, Floats]:
    """Whether each patient's likeliest class (the first, in a tie) was right, and its probability."""
    labels, table = _checked(labels, probabilities)
    return (labels == table.argmax(axis=1)).astype(np.float64), table.max(axis=1)


def top_class_errors(
    labels: ArrayLike,
    probabilities: ArrayLike,
    *,
    bins: int = 10,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    rng: Seed = None,
) -> Estimates:
    """ECE and MCE of the likeliest class, in both binnings; lower is better.

    Examples
    --------
    >>> top_class_errors([2, 0], [[0.1, 0.2, 0.7], [0.3, 0.4, 0.3]], resamples=0)["top_ece_width"]
    0.35
    """
    options = Options(bins=bins, level=level, resamples=resamples)
    found = in_bins(Sample(CohortTally.of(*top_class(labels, probabilities)), options, rng))
    return {name: found[plain] for name, plain in TOP_CLASS.items()}
