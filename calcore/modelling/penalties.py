"""Ridge, lasso and Firth's correction, on a standardised matrix whose first column is the constant."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import expit

from calcore.errors import FitError
from calcore.inputs import Floats, Indices
from calcore.logistic import LogisticFit, fit_logistic, raised
from calcore.modelling.splitting import stratified_folds
from calcore.modelling.training import Weighted

Shrinkage = Literal["ridge", "lasso"]

FOLDS = 10
# Each strength that is tried is this share of the last, and the search ends this many past the best.
STRIDE = {"ridge": 0.6, "lasso": 0.75}
PATIENCE = 4
WEAKEST = 0.01
# Tuning reads at most this many events, and as many non-events.
MOST_TUNING_ROWS = 20_000
MOST_STEPS = 500


def firth(rows: Weighted) -> LogisticFit:
    """Maximise the likelihood under Jeffreys' prior, which keeps estimates finite under separation.

    That is the plain fit once each row has gained half its leverage as an event and half as a
    non-event. Leverages depend on the fit, so the two are iterated. The prior also pulls every risk towards a
    half, so the intercept is then refitted, until the risks add up to the events.
    """
    matrix, events, trials, beta = rows.matrix, rows.outcome * rows.each, rows.each, rows.null
    for _ in range(MOST_STEPS):
        risk = expit(matrix @ beta)
        variance = trials * risk * (1 - risk)
        covariance = np.linalg.inv((matrix.T * variance) @ matrix).astype(np.float64)
        leverage = variance * np.vecdot(matrix @ covariance, matrix)
        fit = fit_logistic(matrix, events + leverage / 2, trials + leverage, start=beta)
        if np.abs(fit.coefficients - beta).max() < 1e-8:
            level = fit_logistic(matrix[:, :1], events, trials, offset=matrix @ fit.coefficients).coefficients
            return replace(fit, coefficients=raised(fit.coefficients, level.item()), covariance=covariance)
        beta = fit.coefficients
    raise FitError("Firth's fit did not converge. Drop or merge the rarest terms, or use penalty: ridge.")


def shrunk(
    kind: Shrinkage, matrix: Floats, outcome: Floats, weights: Floats, strength: float, start: Floats
) -> Floats:
    """One fit per row of weights, of minus the log-likelihood plus the penalty.

    The penalty is `strength` times half the sum of squared coefficients (ridge), or times the sum
    of their sizes (lasso). The intercept is free.
    """
    penalty = np.concatenate(([0], np.full(matrix.shape[1] - 1, strength)))
    if kind == "ridge":
        return fit_logistic(matrix, weights * outcome, weights, start=start, ridge=penalty).coefficients
    beta = np.zeros((len(weights), matrix.shape[1])) + start
    for _ in range(MOST_STEPS):
        risk = expit(beta @ matrix.T)
        score = (weights * (outcome - risk)) @ matrix
        information = np.stack([(matrix.T * row) @ matrix for row in weights * risk * (1 - risk)])
        information += 1e-9 * np.eye(len(penalty))  # a term may be constant within a fold
        step = _lasso_of_quadratic(information, score + np.matvec(information, beta), penalty, beta) - beta
        # Measured in log-odds: the coefficients of correlated terms can move far and change little.
        length = np.sqrt(np.abs(np.vecdot(step, np.matvec(information, step))) / information[:, 0, 0])
        beta += step / np.maximum(length, 1)[:, None]
        # Convergence is quadratic, so the error that is left is about the square of this.
        if length.max() < (1e-6 if len(weights) == 1 else 0.02):
            return beta
    raise FitError("The lasso did not converge. Drop or merge the rarest terms, or use penalty: ridge.")


def _lasso_of_quadratic(information: Floats, target: Floats, penalty: Floats, start: Floats) -> Floats:
    """Minimise b'Ib / 2 - target'b + penalty'|b|, for each member of a batch.

    A sweep of coordinate descent finds the signs, and one solve then gives the exact minimum for
    those signs. Sweeps alone crawl where terms are correlated, as a spline's are.
    """
    beta, identity = start.copy(), np.eye(len(penalty))
    for _ in range(MOST_STEPS):
        signs = np.sign(beta)
        free = (signs != 0) | (penalty == 0)
        system = np.where(free[:, :, None] & free[:, None, :], information, identity)
        exact = np.linalg.solve(system, ((target - penalty * signs) * free)[..., None])[..., 0]
        # Go towards it only as far as the first coefficient that would change its sign.
        crosses = (exact * signs < 0) & (penalty > 0)
        reach = np.divide(beta, beta - exact, out=np.ones_like(beta), where=crosses)
        share = reach.min(axis=1, keepdims=True)
        beta = np.where(crosses & (reach == share), 0, beta + share * (exact - beta))
        pull = target - np.matvec(information, beta)
        unsettled = (beta == 0) & (np.abs(pull) > penalty * (1 + 1e-9))
        if not crosses.any() and not unsettled.any():
            break
        for term in np.flatnonzero(unsettled.any(axis=0)):
            own = information[:, term, term]
            alone = target[:, term] - np.vecdot(information[:, term], beta) + own * beta[:, term]
            beta[:, term] = np.sign(alone) * np.maximum(np.abs(alone) - penalty[term], 0) / own
    return beta


def tuned_strength(kind: Shrinkage, rows: Weighted, patients: Indices, rng: np.random.Generator) -> float:
    """The strength whose ten-fold cross-validated deviance is least. A patient stays in one fold."""
    outcome = rows.outcome
    fold = stratified_folds(outcome, FOLDS, patients=patients, rng=rng)
    if outcome.size > 2 * MOST_TUNING_ROWS:
        # Sampling by outcome moves only the intercept, and the best penalty on the summed
        # likelihood is a statement about the coefficients' sizes, whatever the number of rows.
        strata = (rng.permutation(np.flatnonzero(outcome == value)) for value in (0, 1))
        kept = np.sort(np.concatenate([stratum[:MOST_TUNING_ROWS] for stratum in strata]))
        rows, fold = rows.take(kept), fold[kept]
    matrix, outcome, beta = rows.matrix, rows.outcome, rows.null
    training, residual = (fold != np.arange(FOLDS)[:, None]) * rows.each, (outcome - rows.rate) * rows.each
    strength = float(
        np.abs(residual @ matrix).max() if kind == "lasso" else 20 * residual @ (outcome - rows.rate)
    )
    losses: dict[float, float] = {}
    while not losses or (strength > WEAKEST and len(losses) - np.argmin([*losses.values()]) <= PATIENCE):
        beta = shrunk(kind, matrix, outcome, training, strength * (1 - 1 / FOLDS), beta)
        log_odds = np.vecdot(matrix, beta[fold])
        losses[strength] = float((np.logaddexp(0, log_odds) - outcome * log_odds) @ rows.each)
        strength *= STRIDE[kind]
    return min(losses, key=losses.__getitem__)
