"""The logistic regression of outcome on logit(risk), from which intercept and slope are read."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calcore.cohort_tally import CohortTally
from calcore.estimate import Estimate, normal_estimate
from calcore.inputs import Floats, limited_logit
from calcore.logistic import LogisticFit, fit_logistic
from calcore.tally import Tally

SEPARATION = "separation: the risks of events and non-events do not overlap"
SAME_RISK = "every risk is the same"
# Above this many distinct risks, a fit to pooled cells gives a start that saves most of the steps.
WARM_START_ABOVE = 20_000


def fit_level(tally: Tally, start: ArrayLike) -> LogisticFit:
    """Fit logit P(y) = a + logit(risk)."""
    constant = np.ones((tally.risk.size, 1))
    return fit_logistic(constant, tally.events, tally.trials, offset=tally.logit, start=start)


def _terms(tally: Tally) -> Floats:
    return np.stack((np.ones(tally.risk.size), tally.logit))


def fit_joint(tally: Tally, start: ArrayLike) -> LogisticFit:
    """Fit logit P(y) = a + b logit(risk)."""
    return fit_logistic(_terms(tally).T, tally.events, tally.trials, start=start)


def _over_patients(fit: LogisticFit, tally: CohortTally) -> LogisticFit:
    """With repeats or weights, the sandwich covariance. It is never less than that of so many plain rows."""
    if tally.sampling is None or not fit.converged:
        return fit
    a, b = np.append(fit.coefficients, 1)[:2]
    residuals = tally.residuals(1 / (1 + np.exp((-a - b * tally.logit).clip(max=300))))
    terms = [residuals] if len(fit.coefficients) == 1 else [residuals, residuals * tally.of_rows(tally.logit)]
    sandwich = fit.covariance @ tally.sampling.covariance(*terms) @ fit.covariance
    scale = np.sqrt(np.maximum(fit.covariance.diagonal() / np.maximum(sandwich.diagonal(), 1e-300), 1))
    return replace(fit, covariance=fit.covariance if scale.min() > 1 else sandwich * np.outer(scale, scale))


def log_loss_sum(tally: Tally) -> np.ndarray:
    """Minus the log-likelihood of the risks as they are."""
    return np.asarray(tally.trials @ np.log1p(np.exp(tally.logit)) - tally.events @ tally.logit)


def _why_no_slope(tally: Tally) -> str | None:
    if tally.one_sided:
        return tally.one_sided
    if tally.logit[0] == tally.logit[-1]:
        return SAME_RISK
    # The tally is sorted, so the first and last of each outcome are its lowest and highest risks.
    (low_event, high_event), (low_other, high_other) = (
        (tally.logit[present.argmax()], tally.logit[-1 - present[::-1].argmax()])
        for present in (tally.events > 0, tally.events < tally.trials)
    )
    return SEPARATION if low_event >= high_other or low_other >= high_event else None


def _wald(fit: LogisticFit, term: int, reason: str | None, level: float) -> Estimate:
    if reason or not fit.converged:
        reason = reason or "near separation, or risks that barely differ: the fit does not converge"
        return Estimate(value=None, level=level, reason=reason)
    return normal_estimate(fit.coefficients[term], math.sqrt(fit.covariance[term, term]), level)


@dataclass(frozen=True, kw_only=True)
class CalibrationLine:
    """Both fits. `covariance` is the joint one's."""

    intercept: Estimate
    slope: Estimate
    joint_intercept: Estimate
    covariance: Floats = field(compare=False, repr=False)

    @classmethod
    def of(cls, tally: CohortTally, level: float = 0.95) -> Self:
        rates = np.array([tally.observed, tally.expected]) / max(tally.n, 1)
        shift, start = -np.diff(limited_logit(rates)), None
        if tally.risk.size > WARM_START_ABOVE:
            cells = tally.pooled(tally.cell_starts(4096))
            shift = fit_level(cells, shift).coefficients
            start = fit_joint(cells, [shift[0], 1]).coefficients
        alone = fit_level(tally, shift)
        joint = fit_joint(tally, [alone.coefficients[0], 1] if start is None else start)
        alone, joint = _over_patients(alone, tally), _over_patients(joint, tally)
        no_slope = _why_no_slope(tally)
        return cls(
            intercept=_wald(alone, 0, tally.one_sided, level),
            slope=_wald(joint, 1, no_slope, level),
            joint_intercept=_wald(joint, 0, no_slope, level),
            covariance=joint.covariance,
        )
