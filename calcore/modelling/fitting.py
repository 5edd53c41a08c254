"""Fit a design to training rows."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.cohort import Cohort, Outcomes
from calcore.errors import FitError, Unfollowed, UsageError
from calcore.estimate import normal_estimate
from calcore.evaluation.sample import Seed, generator
from calcore.inputs import Floats
from calcore.logistic import LogisticFit
from calcore.modelling.design import Design
from calcore.modelling.diagnosis import check_fit, check_rank, check_size
from calcore.modelling.equation import Equation
from calcore.modelling.penalties import firth, shrunk, tuned_strength
from calcore.modelling.training import Scale, Training, Weighted

Penalty = Literal["none", "ridge", "lasso", "firth"]

# A fit to about this many rows gives a larger one a start that saves most of its steps.
WARM_START_ROWS = 30_000


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A fitted model, with all that resampling needs to fit it again in the same way.

    Shrunken coefficients are biased on purpose, so ridge and lasso give no `standard_errors`.
    Their `strength` is on the scale of glmnet's lambda.
    """

    equation: Equation
    declared: Design
    penalty: Penalty
    training: Training
    tuned: bool = False
    strength: float | None = None
    standard_errors: Floats | None = None

    @property
    def training_risk(self) -> Floats:
        risk: Floats = expit(self.equation.log_odds(self.training.values))
        return risk

    def to_frame(self) -> pd.DataFrame:
        return coefficient_table(self.equation, self.standard_errors)

    def again(self, training: Training, rng: np.random.Generator) -> Equation:
        """Repeat every learned step on other rows: fill values, knots, tuning and coefficients."""
        strength = None if self.tuned else self.strength
        return _fit(self.declared, training, self.penalty, strength, rng, published=False).equation


def coefficient_table(equation: Equation, standard_errors: Floats | None = None) -> pd.DataFrame:
    """Each term's estimate, and its odds ratio with a 95% Wald interval from `low` to `high`."""
    beta = equation.coefficients
    errors = np.full(beta.size, np.nan) if standard_errors is None else standard_errors
    bands = [normal_estimate(value, se, 0.95) for value, se in zip(beta, errors, strict=True)]
    with np.errstate(over="ignore"):
        odds = np.exp(np.array([(band.value, band.low, band.high) for band in bands], dtype=np.float64))
    odds[0] = np.nan  # the intercept is no ratio
    columns = {"term": equation.terms, "estimate": beta, "se": errors}
    return pd.DataFrame(columns | dict(zip(("odds_ratio", "low", "high"), odds.T, strict=True)))


def fit_model(
    design: Design,
    rows: pd.DataFrame,
    outcome: Outcomes,
    *,
    penalty: Penalty = "none",
    strength: float | None = None,
    patients: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    horizon: float | None = None,
    site: ArrayLike | None = None,
    rng: Seed = None,
) -> Fit:
    """Learn fill values and knots from these rows, then fit a logistic regression.

    Parameters
    ----------
    strength
        The penalty of ridge or lasso, as glmnet's lambda. By default, cross-validation chooses it.
    patients
        Each row's patient, where some present more than once. Folds and resamples keep them whole, and
        standard errors allow for them.
    weights, time, horizon, site
        As for `evaluate`. With `time`, the model is of the risk by the horizon.

    Raises
    ------
    DataRefused
        The rows are far too few for the terms, or lack a level.
    FitError
        Separation, collinearity or no convergence; the message names the terms.

    Examples
    --------
    >>> from calcore.modelling import Flag
    >>> rows = pd.DataFrame({"smoker": [0] * 50 + [1] * 50})
    >>> outcome = [1] * 10 + [0] * 40 + [1] * 25 + [0] * 25
    >>> fit_model(Design((Flag(column="smoker"),)), rows, outcome).to_frame().round(2).iloc[1].to_dict()
    {'term': 'smoker yes', 'estimate': 1.39, 'se': 0.45, 'odds_ratio': 4.0, 'low': 1.65, 'high': 9.72}
    """
    if penalty not in get_args(Penalty):
        raise UsageError(f"penalty must be one of {', '.join(get_args(Penalty))}.")
    if strength is not None and (penalty not in ("ridge", "lasso") or not strength > 0):
        raise UsageError("strength is for ridge and lasso, and must be above 0.")
    cohort = Cohort.of(outcome, weights=weights, time=time, horizon=horizon, site=site)
    training = Training.of(design, rows, cohort, patients)
    return _fit(design, training, penalty, strength, generator(rng), published=True)


def _fit(
    declared: Design,
    training: Training,
    penalty: Penalty,
    strength: float | None,
    rng: np.random.Generator,
    *,
    published: bool,
) -> Fit:
    cohort, outcome, covariance = training.cohort, training.outcome, None
    if cohort.unfollowed:
        raise Unfollowed(cohort.unfollowed)
    check_size(cohort.effective, declared.value_terms if published else 1)
    design = declared.learn(training.values)
    matrix = design.matrix(training.values)
    scale = Scale.standardise(matrix)
    check_rank(matrix, design.terms, shrunk=penalty in ("ridge", "lasso"))
    tuned = strength is None
    rows = Weighted(matrix, outcome, training.weights).counted()
    if penalty == "ridge" or penalty == "lasso":
        total = float(rows.each.sum())
        patients = pd.factorize(training.patients[cohort.weights > 0])[0]
        strength = strength or tuned_strength(penalty, rows, patients, rng) / total
        beta = shrunk(penalty, rows.matrix, rows.outcome, rows.each[None], strength * total, rows.null)[0]
    else:
        maximum = _by_statsmodels if published else _maximum
        fit = firth(rows) if penalty == "firth" else maximum(rows, design.terms)
        beta, covariance = fit.coefficients, fit.covariance
        if published and cohort.sampling:
            bread = covariance * (rows.each.sum() / cohort.weights.sum())
            covariance = (
                bread @ cohort.sampling.covariance(*(matrix.T * (outcome - expit(matrix @ beta)))) @ bread
            )
    change = scale.to_original
    return Fit(
        equation=Equation(design, change @ beta),
        declared=declared,
        penalty=penalty,
        training=training,
        tuned=tuned,
        strength=strength,
        standard_errors=None if covariance is None else np.sqrt(np.diag(change @ covariance @ change.T)),
    )


def _maximum(rows: Weighted, terms: tuple[str, ...]) -> LogisticFit:
    start = rows.null
    if (stride := rows.outcome.size // WARM_START_ROWS) > 2:
        rough = rows.take(np.arange(0, rows.outcome.size, stride)).fit(start)
        start = rough.coefficients if rough.converged else start
    fit = rows.fit(start)
    check_fit(fit, rows, terms)
    return fit


def _by_statsmodels(rows: Weighted, terms: tuple[str, ...]) -> LogisticFit:
    """The published fit, from statsmodels' own start. Where it finds no maximum, ours names the cause."""
    with warnings.catch_warnings(action="ignore"), suppress(np.linalg.LinAlgError):
        if rows.weights is None:
            from statsmodels.discrete.discrete_model import Logit  # slow to load, and only a first run fits

            result = Logit(rows.outcome, rows.matrix, hasconst=True, check_rank=False).fit(disp=False)
            converged, deviance = result.mle_retvals["converged"], -2 * result.llf
        else:
            from statsmodels.genmod import families, generalized_linear_model as glm

            model = glm.GLM(
                rows.outcome, rows.matrix, families.Binomial(), freq_weights=rows.weights, hasconst=True
            )
            result = model.fit(method="newton", max_start_irls=0, start_params=rows.null, disp=False)
            converged, deviance = result.mle_retvals["converged"], result.deviance
        if converged and result.normalized_cov_params is not None:
            fit = LogisticFit(
                coefficients=result.params,
                covariance=result.normalized_cov_params,
                deviance=deviance,
                converged=np.array(True),
            )
            check_fit(fit, rows, terms)
            return fit
    _maximum(rows, terms)
    raise FitError("statsmodels did not converge. Cap or transform predictors with extreme values.")
