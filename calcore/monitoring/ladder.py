"""The update ladder: a new intercept, a new intercept and slope, or new coefficients for every term."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc, entr, expit

from calcore.chance import line_effect
from calcore.cohort_tally import CohortTally
from calcore.inputs import Floats
from calcore.logistic import fit_logistic
from calcore.modelling.diagnosis import NEAR_SEPARATION
from calcore.modelling.splitting import stratified_folds
from calcore.monitoring.evidence import Integers
from calcore.monitoring.rows import Rows

Kind = Literal["intercept", "intercept_and_slope", "refit"]

EVENTS_FOR_INTERCEPT = 30
EVENTS_FOR_SLOPE = 100
EVENTS_FOR_REFIT = 200
EVENTS_PER_TERM = 20
_TEST_LEVEL = 0.05
# A term that singles out patients with fewer events than this, at the site's rate, is not refitted.
_EVENTS_FOR_A_TERM = 5


@dataclass(frozen=True)
class Rung:
    """One kind of update, fitted. It moves the coefficients by `basis @ change`.

    One that is not `sound` is separated or did not converge, and only its deviance has a meaning.
    """

    basis: Floats
    change: Floats
    deviance: float
    sound: bool


@dataclass(frozen=True)
class Ladder:
    """The fits of each kind of update to the same rows, simplest first."""

    original_deviance: float
    rungs: dict[Kind, Rung]
    design_effect: float = 1

    @property
    def deviances(self) -> dict[str, float]:
        return {"original": self.original_deviance} | {
            kind: rung.deviance for kind, rung in self.rungs.items()
        }

    def closed_test(self) -> Kind:
        """The simplest kind that a likelihood-ratio test does not reject against the richest.

        The original model is not a candidate: the breach has already rejected it.
        """
        tested = [(kind, rung) for kind, rung in self.rungs.items() if rung.sound or kind != "refit"]
        richest_kind, richest = tested[-1]
        for kind, rung in tested[:-1]:
            freedom = len(richest.change) - len(rung.change)
            if chdtrc(freedom, max(rung.deviance - richest.deviance, 0) / self.design_effect) >= _TEST_LEVEL:
                return kind
        return richest_kind


def fit_ladder(rows: Rows, coefficients: Floats, *, can_refit: bool) -> Ladder:
    """Fit each rung that these rows can tell apart from the one below; a refit only on a large sample."""
    logit = rows.design @ coefficients
    terms = np.eye(len(coefficients))
    bases: dict[Kind, Floats] = {"intercept": terms[:, :1]}
    if np.ptp(logit) > 1e-9:
        bases["intercept_and_slope"] = np.column_stack([terms[:, 0], coefficients])
    if can_refit and len(bases) == 2 and rows.scarcer >= EVENTS_FOR_REFIT:
        free = _free_terms(rows)
        if len(free) > 2 and rows.scarcer >= EVENTS_PER_TERM * (len(free) - 1):
            bases["refit"] = terms[:, free]
    rungs, weights = {}, rows.cohort.weights
    rate = np.average(rows.outcome, weights=weights)
    null_deviance = 2 * weights.sum() * (entr(rate) + entr(1 - rate))
    for kind, basis in bases.items():
        fit = fit_logistic(rows.design @ basis, *rows.cohort.counts(), offset=logit)
        sound = fit.converged and (kind == "intercept" or fit.deviance > NEAR_SEPARATION * null_deviance)
        rungs[kind] = Rung(basis, fit.coefficients, float(fit.deviance), bool(sound))
    effect = 1.0
    if rows.cohort.sampling:
        tally = CohortTally.of(rows.cohort, expit(logit + rungs["intercept"].change))
        effect = line_effect(tally, tally.risk)
    return Ladder(2 * float(np.logaddexp(0, logit * (1 - 2 * rows.outcome)) @ weights), rungs, effect)


def _free_terms(rows: Rows) -> list[int]:
    """The constant, and each term that varies here apart from those before it. The rest keep their values."""
    left = np.cov(rows.design, rowvar=False)
    spread = left.diagonal()
    free = [0]
    for term in range(1, len(left)):
        column = rows.design[:, term]
        singled_out = np.mean(column != np.median(column)) * rows.scarcer
        if singled_out >= _EVENTS_FOR_A_TERM and left[term, term] > 1e-9 * spread[term]:
            free.append(term)
            left = left - np.outer(left[term], left[term]) / left[term, term]
    return free


def cross_validated_risk(rows: Rows, coefficients: Floats, rung: Rung, rng: np.random.Generator) -> Floats:
    """Each patient's risk from the same kind of update, fitted without that patient's fold."""
    logit, design = rows.design @ coefficients, rows.design @ rung.basis
    # On a large sample, leaving out a third costs no accuracy.
    folds = 10 if rows.scarcer < 5000 else 3
    fold = _folds(rows, logit, folds, rng)
    held_out = np.empty(len(rows))
    for number in range(folds):
        out = fold == number
        fit = fit_logistic(design[~out], *rows.cohort.counts(~out), offset=logit[~out], start=rung.change)
        held_out[out] = logit[out] + design[out] @ fit.coefficients
    return expit(held_out)


def _folds(rows: Rows, logit: Floats, folds: int, rng: np.random.Generator) -> Integers:
    """Random folds of whole patients, stratified by outcome. They follow from values, and not from order."""
    key = logit + rows.design @ rng.random(int(rows.design.shape[1])) + rng.random() * rows.night
    order, fold = key.argsort(), np.empty(len(rows), dtype=np.int64)
    fold[order] = stratified_folds(
        rows.outcome[order],
        folds,
        patients=None if rows.cohort.repeats is None else rows.cohort.take(order).repeats,
        rng=rng,
    )
    return fold
