"""Logistic regression by Newton's method, for one data set or a batch that shares a design."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.inputs import Floats

MAX_STEPS = 100
# A fit stops when a further step would lower the deviance by less than this.
SETTLED = 1e-10
# The least eigenvalue of a standardised information matrix that is taken to be above zero.
SINGULAR = 1e-11
# In log-odds, as a root mean square. Far from the optimum a full step overshoots by orders of magnitude.
LONGEST_STEP = 4.0
# Rows are read in blocks of about this many numbers, which stay in the processor's cache.
BLOCK = 32_768


@dataclass(frozen=True, kw_only=True)
class LogisticFit:
    """Estimates, with the batch axis first where there is one.

    Where `converged` is False (separation, or a singular design) only `deviance` has a meaning: it is
    near its infimum, so a likelihood-ratio test still holds.
    """

    coefficients: Floats
    covariance: Floats
    deviance: Floats
    converged: NDArray[np.bool_]


@dataclass(frozen=True)
class _Likelihood:
    design: Floats
    events: NDArray[Any]
    trials: NDArray[Any] | None
    offset: Floats | None

    def at(self, beta: Floats, members: NDArray[np.intp]) -> tuple[Floats, Floats, Floats, Floats]:
        """Deviance, score, information and total weight, for these members of the batch."""
        size, terms = beta.shape
        chosen = slice(None) if size == len(self.events) else members
        deviance, weight = np.zeros(size), np.zeros(size)
        score, information = np.zeros((size, terms)), np.zeros((size, terms, terms))
        height = max(32, BLOCK // max(size, terms // 4, 2))
        for first in range(0, len(self.design), height):
            rows = slice(first, first + height)
            design, events = self.design[rows], self.events[chosen, rows]
            eta = np.dot(beta, design.T)
            if self.offset is not None:
                eta += self.offset[chosen, rows]
            odds = np.exp(eta.clip(-300, 300, out=eta))
            loss, total = np.log1p(odds), 1 + odds
            expected = np.divide(odds, total, out=odds)
            if self.trials is not None:
                trials = self.trials[chosen, rows]
                loss *= trials
                expected *= trials
            variance = np.divide(expected, total, out=total)
            deviance += 2 * (loss.sum(axis=1) - np.vecdot(events, eta))
            score += np.dot(events - expected, design)
            information += _weighted_products(design, variance)
            weight += variance.sum(axis=1)
        return deviance, score, information, weight


def _weighted_products(design: Floats, weights: Floats) -> Floats:
    """X'WX for each row of weights."""
    terms = design.shape[1]
    if len(weights) <= terms:
        return np.stack([(design.T * row) @ design for row in weights])
    # A large batch shares the products of pairs of columns, in one matrix multiplication.
    left, right = np.triu_indices(terms)
    products = np.empty((len(weights), terms, terms))
    products[:, left, right] = products[:, right, left] = weights @ (design[:, left] * design[:, right])
    return products


def _inverse(information: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Invert each matrix, whatever the columns' units, and say which are of full rank."""
    root = np.sqrt(np.einsum("bii->bi", information))
    root[root == 0] = 1
    scale = root[:, :, None] * root[:, None, :]
    inverse = np.linalg.inv(information / scale + np.eye(root.shape[1]) * SINGULAR / 100)
    return inverse / scale, np.abs(inverse).max(axis=(1, 2)) < 1 / SINGULAR


def _largest_move(design: Floats, steps: Floats) -> Floats:
    """A bound on how far each step moves any row's log-odds."""
    reach = [max(column.max(initial=0), -column.min(initial=0)) for column in design.T]
    return np.asarray(np.abs(steps) @ reach)


def _newton(likelihood: _Likelihood, beta: Floats, ridge: Floats) -> LogisticFit:
    size, terms = beta.shape
    step, covariance = np.zeros((size, terms)), np.zeros((size, terms, terms))
    deviance, best, settled = np.zeros(size), np.full(size, np.inf), np.zeros(size, dtype=bool)
    active = np.arange(size)
    for _ in range(MAX_STEPS):
        tried = beta[active] + step[active]
        found, score, information, weight = likelihood.at(tried, active)
        penalised = found + tried**2 @ ridge
        better = penalised <= best[active] * (1 + 1e-10) + 1e-9
        step[active[~better]] /= 2
        moved, score = active[better], (score - ridge * tried)[better]
        beta[moved], deviance[moved], best[moved] = tried[better], found[better], penalised[better]
        covariance[moved], full_rank = _inverse(information[better] + np.diag(ridge))
        newton = np.matvec(covariance[moved], score)
        gain = np.vecdot(newton, score)
        length = np.sqrt(np.abs(gain)) / np.sqrt(weight[better] + ridge.sum() + 1e-300)
        step[moved] = newton / np.maximum(length / LONGEST_STEP, 1)[:, None]
        done = gain < SETTLED
        settled[moved] = done & full_rank
        better[better] = done
        active = active[~better]
        if not active.size:
            break
    # Under separation the deviance settles while each step still moves some log-odds by about 1.
    converged = settled & (_largest_move(likelihood.design, step) < 0.1)
    beta[converged] += step[converged]
    return LogisticFit(
        coefficients=beta, covariance=covariance, deviance=np.maximum(deviance, 0), converged=converged
    )


def fit_logistic(
    design: ArrayLike,
    events: ArrayLike,
    trials: ArrayLike | None = None,
    *,
    offset: ArrayLike | None = None,
    start: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
) -> LogisticFit:
    """Maximise the likelihood of `events` out of `trials`. Separation neither raises nor warns.

    Parameters
    ----------
    design : (n, p)
        Finite, and with its own constant column if one is wanted.
    events, trials, offset : (n,) or (batch, n)
        `trials` is 1 by default. A row of weight w has `trials` w and `events` w times its outcome.
    start : (p,) or (batch, p)
    ridge : (p,)
        What is minimised is the deviance plus ``sum(ridge * coefficients**2)``.

    Examples
    --------
    >>> fit_logistic([[1.0]], [1], [4]).coefficients.round(4)
    array([-1.0986])
    >>> bool(fit_logistic([[1.0]], [0], [4]).converged)
    False
    """
    design = np.asarray(design, dtype=np.float64)
    batch, terms = np.atleast_2d(events), design.shape[1]
    likelihood = _Likelihood(
        design,
        batch,
        None if trials is None else np.broadcast_to(trials, batch.shape),
        None if offset is None else np.broadcast_to(offset, batch.shape),
    )
    beta = np.zeros((len(batch), terms)) + (0 if start is None else np.asarray(start))
    fit = _newton(likelihood, beta, np.zeros(terms) + (0 if ridge is None else np.asarray(ridge)))
    if np.ndim(events) > 1:
        return fit
    return LogisticFit(**{name: values[0] for name, values in vars(fit).items()})


def raised(coefficients: Floats, level: float) -> Floats:
    """The same coefficients with `level` added to the first, which is the intercept."""
    return np.append(coefficients[0] + level, coefficients[1:])
