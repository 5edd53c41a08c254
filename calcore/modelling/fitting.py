"""Fit a design to training rows."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.errors import FitError, UsageError
from calcore.estimate import normal_estimate
from calcore.evaluation.sample import Seed, generator
from calcore.inputs import Floats
from calcore.logistic import LogisticFit, fit_logistic
from calcore.modelling.design import Design
from calcore.modelling.diagnosis import check_fit, check_rank, check_size
from calcore.modelling.equation import Equation
from calcore.modelling.penalties import firth, null_coefficients, shrunk, tuned_strength
from calcore.modelling.training import Scale, Training
from calcore.repeats import covariance_over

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
    outcome: ArrayLike,
    *,
    penalty: Penalty = "none",
    strength: float | None = None,
    patients: ArrayLike | None = None,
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
    training = Training.of(design, rows, outcome, patients)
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
    outcome, covariance = training.outcome, None
    check_size(outcome, declared.value_terms if published else 1)
    design = declared.learn(training.values)
    matrix = design.matrix(training.values)
    scale = Scale.standardise(matrix)
    check_rank(matrix, design.terms, shrunk=penalty in ("ridge", "lasso"))
    tuned = strength is None
    if penalty == "ridge" or penalty == "lasso":
        strength = strength or tuned_strength(penalty, matrix, outcome, training.patients, rng) / outcome.size
        start = null_coefficients(matrix, outcome)
        beta = shrunk(penalty, matrix, outcome, np.ones((1, outcome.size)), strength * outcome.size, start)[0]
    else:
        maximum = _by_statsmodels if published else _maximum
        fit = firth(matrix, outcome) if penalty == "firth" else maximum(matrix, outcome, design.terms)
        beta, covariance = fit.coefficients, fit.covariance
        if published and training.patients.max() + 1 < outcome.size:
            terms = matrix.T * (outcome - expit(matrix @ beta))
            covariance = covariance @ covariance_over(training.patients, terms) @ covariance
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


def _maximum(matrix: Floats, outcome: Floats, terms: tuple[str, ...]) -> LogisticFit:
    start = null_coefficients(matrix, outcome)
    if (stride := outcome.size // WARM_START_ROWS) > 2:
        rough = fit_logistic(np.ascontiguousarray(matrix[::stride]), outcome[::stride], start=start)
        start = rough.coefficients if rough.converged else start
    fit = fit_logistic(matrix, outcome, start=start)
    check_fit(fit, matrix, outcome, terms)
    return fit


def _by_statsmodels(matrix: Floats, outcome: Floats, terms: tuple[str, ...]) -> LogisticFit:
    """The published fit, from statsmodels' own start. Where it finds no maximum, ours names the cause."""
    from statsmodels.discrete.discrete_model import Logit  # slow to load, and only a first run fits

    with warnings.catch_warnings(action="ignore"), suppress(np.linalg.LinAlgError):
        result = Logit(outcome, matrix, hasconst=True, check_rank=False).fit(disp=False)
        if result.mle_retvals["converged"] and result.normalized_cov_params is not None:
            fit = LogisticFit(
                coefficients=result.params,
                covariance=result.normalized_cov_params,
                deviance=-2 * result.llf,
                converged=np.array(True),
            )
            check_fit(fit, matrix, outcome, terms)
            return fit
    _maximum(matrix, outcome, terms)
    raise FitError("statsmodels did not converge. Cap or transform predictors with extreme values.")
