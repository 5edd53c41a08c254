"""Why a fit cannot be trusted, in words that name the terms and the mend."""

from collections.abc import Iterable, Sequence

import numpy as np

from calcore.errors import DataRefused, FitError
from calcore.inputs import Floats
from calcore.logistic import LogisticFit
from calcore.modelling.training import Weighted

FEWEST_EVENTS = 10
FEWEST_EVENTS_PER_TERM = 2
MOST_TERMS = 500
# A model that leaves less than this share of the null deviance all but knows the outcome.
NEAR_SEPARATION = 0.1
SEPARATION_MEND = (
    "Drop a predictor that is known only after the outcome, merge a rare level into another, use "
    "if_missing: impute in place of an indicator for a few gaps, or set penalty: firth."
)


class Separation(FitError):
    """Some terms tell events from non-events without error, or very nearly."""


def check_size(effective: tuple[int, int], terms: int) -> None:
    """Refuse data that is far too small for so many terms, the intercept apart."""
    if terms > MOST_TERMS:
        raise DataRefused(
            f"The model has {terms:,} terms, and up to {MOST_TERMS} can be fitted. Merge levels."
        )
    (others, events), needed = effective, max(FEWEST_EVENTS, FEWEST_EVENTS_PER_TERM * terms)
    if min(events, others) < needed:
        kind = "events" if events <= others else "non-events"
        raise DataRefused(
            f"The training rows have fewer than {needed} {kind}, far too few to fit {terms} "
            f"term{'s' * (terms != 1)}. Supply more rows, use fewer predictors, or validate a published "
            "model. `calwatch sample-size` says how many rows a sound model needs."
        )


def check_rank(matrix: Floats, terms: Sequence[str], *, shrunk: bool) -> None:
    """Stop on terms of a standardised matrix that are constant or, without shrinkage, redundant."""
    correlation = matrix.T @ matrix / len(matrix)
    if constant := _named(terms, np.flatnonzero(np.diag(correlation) < 0.5)):
        raise FitError(
            f"Every training row has the same value of {constant}, so no effect can be estimated. Drop the "
            "predictor or the interaction from the model, or check its cap."
        )
    sizes, directions = np.linalg.eigh(correlation)
    if sizes[0] < 1e-10 and not shrunk:
        tied = _named(terms, np.flatnonzero(np.abs(directions[:, sizes < 1e-10]).max(axis=1) > 1e-3))
        raise FitError(
            f"The terms {tied} are collinear: in the training rows, one follows from the others. Drop one of "
            "them, or set penalty: ridge. Of columns that are always missing together, one needs "
            "if_missing: indicator and the others impute. A very skewed column needs a transform "
            "before a spline."
        )


def check_fit(fit: LogisticFit, rows: Weighted, terms: Sequence[str]) -> None:
    """Stop on an unpenalised fit, to a standardised matrix, that did not converge or nearly separates."""
    matrix, outcome, rate = rows.matrix, rows.outcome, rows.rate
    null_deviance = -2 * rows.each.sum() * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    almost_perfect = fit.deviance < NEAR_SEPARATION * null_deviance
    if fit.converged and not almost_perfect:
        return
    alone = (at for at in range(1, len(terms)) if _separates(matrix[:, at], outcome == 1))
    if named := _named(terms, alone):
        raise Separation(
            f"Separation by {named}: on one side of it, the training rows all have the same outcome, so its "
            f"coefficient has no finite estimate. {SEPARATION_MEND}"
        )
    if almost_perfect:
        # Each term's part in the gap between the log-odds of events and of non-events.
        parts = fit.coefficients * ((outcome - rate) * rows.each @ matrix)
        chief = _named(terms, np.flatnonzero(parts >= parts.max() / 5))
        kind = "Near separation" if fit.converged else "Separation"
        raise Separation(f"{kind} by {chief}: the outcome follows with hardly an error. {SEPARATION_MEND}")
    if np.abs(matrix @ fit.coefficients).max() > 15:
        errors = np.sqrt(np.abs(np.diag(fit.covariance)[1:]))
        runaway = _named(terms, 1 + np.flatnonzero(errors >= errors.max() / 20))
        raise Separation(
            f"Separation by {runaway} together: they single out training rows that all have the same "
            f"outcome, as a reference level without events does. {SEPARATION_MEND}"
        )
    raise FitError(
        "The fit did not converge. Cap or transform predictors with extreme values, or drop terms."
    )


def _separates(term: Floats, event: np.ndarray) -> bool:
    cases, others = term[event], term[~event]
    return bool(cases.min() >= others.max() or others.min() >= cases.max())


def _named(terms: Sequence[str], positions: Iterable[int]) -> str:
    return ", ".join(f"'{terms[at]}'" for at in positions)
