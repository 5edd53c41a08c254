"""How a model will do on new patients, judged from its training rows alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.calibration_line import fit_joint
from calcore.cohort import Cohort
from calcore.cohort_tally import CohortTally
from calcore.errors import DataRefused, FitError, UsageError
from calcore.evaluation.calibration import along_the_line, in_the_large
from calcore.evaluation.decisions import at_the_threshold
from calcore.evaluation.sample import Estimates, Options, Sample, Seed, generator
from calcore.evaluation.scores import auc_of, discrimination, overall
from calcore.inputs import Floats, Indices
from calcore.logistic import fit_logistic
from calcore.modelling.design import Design
from calcore.modelling.fitting import Fit
from calcore.modelling.training import Scale, numbered

CORRECTED = ("slope", "auc", "brier")
NO_SLOPE = "the model gives everyone the same risk, or separates the outcomes"
# Resamples are drawn and fitted in batches of about this many rows in all.
BATCH_ROWS = 500_000
# A resample all but certainly holds one of this many rows.
SURELY_DRAWN = 20


@dataclass(frozen=True, kw_only=True)
class InternalValidation:
    """Slope, AUC and Brier score on the training rows, and how much that flatters each.

    `resamples` counts those that could be fitted. Without enough of them, optimism is NaN and
    `reason` says why.
    """

    n: int
    events: int
    apparent: dict[str, float]
    optimism: dict[str, float]
    resamples: int
    reason: str | None = None

    @property
    def corrected(self) -> dict[str, float]:
        return {metric: self.apparent[metric] - self.optimism[metric] for metric in CORRECTED}

    def to_frame(self) -> pd.DataFrame:
        columns = {"apparent": self.apparent, "optimism": self.optimism, "corrected": self.corrected}
        table = pd.DataFrame(columns).rename_axis("metric")
        table = table.assign(resamples=self.resamples, n=self.n, events=self.events, reason=self.reason)
        table = table.astype({"reason": "str"})
        table.loc[table["corrected"].isna() & table["reason"].isna(), "reason"] = NO_SLOPE
        return table


def performance(cohort: Cohort, risk: Floats, threshold: float | None = None) -> Estimates:
    """The measures that need no bootstrap: O:E, intercept, slope, AUC, Brier, and those at a threshold."""
    sample = Sample(CohortTally.of(cohort, risk), Options(threshold=threshold, resamples=0))
    found = in_the_large(sample) | along_the_line(sample) | discrimination(sample) | overall(sample)
    return found if threshold is None else found | at_the_threshold(sample)


def _scores(cohort: Cohort, log_odds: Floats, *, slope_is_one: bool) -> list[float]:
    sample = Sample(CohortTally.of(cohort, expit(log_odds)), Options(resamples=0))
    slope = 1.0
    if not slope_is_one:
        line = fit_joint(sample.tally, [0, 1])
        slope = line.coefficients[1] if line.converged else np.nan
    values = (auc_of(sample.tally).value, overall(sample)["brier"].value)
    return [slope, *(np.nan if value is None else value for value in values)]


def correct_optimism(fit: Fit, *, resamples: int = 200, rng: Seed = None) -> InternalValidation:
    """Estimate performance on new patients by the bootstrap; a corrected slope under 0.9 is overfitting.

    Notes
    -----
    Harrell's method, as in R's ``rms::validate``. Each resample of the patients learns its own fill
    values, knots, penalty and coefficients. Optimism is the mean gap between such a model's
    performance on its resample and on the original rows. On very small data it is understated.

    Examples
    --------
    >>> from calcore.modelling import Number, fit_model
    >>> rng = np.random.default_rng(1)
    >>> rows = pd.DataFrame(rng.normal(size=(300, 8)), columns=list("abcdefgh"))
    >>> design = Design(tuple(Number(column=name) for name in rows))
    >>> fit = fit_model(design, rows, rng.random(300) < expit(rows["a"] - 1))
    >>> 0.7 < correct_optimism(fit, resamples=50).corrected["slope"] < 0.9
    True
    """
    if resamples < 0:
        raise UsageError("resamples must be 0 or more.")
    rng, whole, plain = generator(rng), fit.training.cohort, fit.penalty == "none"
    # Only the estimates are wanted, so the rows' weights are all that matters of them. Resamples keep those.
    outcome = Cohort(whole.outcome, weight=fit.training.weights)
    refits = _plain_refits if plain else _penalised_refits
    gaps = [
        np.subtract(
            _scores(outcome.take(rows), log_odds[rows], slope_is_one=plain),
            _scores(outcome, log_odds, slope_is_one=False),
        )
        for rows, log_odds in refits(fit, _resampled_rows(fit.training.patients, resamples, rng), rng)
    ]
    optimism, reason = np.full(len(CORRECTED), np.nan), None
    if not resamples:
        reason = "no resamples were drawn"
    elif 2 * len(gaps) < resamples:
        reason = f"only {len(gaps)} of {resamples} resamples could be fitted: a term rests on very few events"
    else:
        # A lasso that drops every term has an AUC and a Brier score, but no slope.
        optimism = pd.DataFrame(gaps).mean().to_numpy()
    apparent = _scores(outcome, fit.equation.log_odds(fit.training.values), slope_is_one=plain)
    return InternalValidation(
        n=len(whole),
        events=whole.sizes.observed,
        apparent=dict(zip(CORRECTED, map(float, apparent), strict=True)),
        optimism=dict(zip(CORRECTED, map(float, optimism), strict=True)),
        resamples=len(gaps),
        reason=reason,
    )


def _resampled_rows(patients: Indices, resamples: int, rng: np.random.Generator) -> Iterator[list[Indices]]:
    """Batches of resamples. A patient who is drawn brings all of their rows."""
    count, rows, size = int(patients.max()) + 1, np.arange(patients.size), max(BATCH_ROWS // patients.size, 1)
    for done in range(0, resamples, size):
        drawn = rng.integers(count, size=(min(size, resamples - done), count))
        yield [rows.repeat(np.bincount(one, minlength=count)[patients]) for one in drawn]


def _penalised_refits(
    fit: Fit, batches: Iterable[list[Indices]], rng: np.random.Generator
) -> Iterator[tuple[Indices, Floats]]:
    """Each resample that can be fitted, with its model's log-odds for all the original rows."""
    for batch in batches:
        for rows in batch:
            try:
                yield rows, fit.again(fit.training.take(rows), rng).log_odds(fit.training.values)
            except DataRefused, FitError:
                continue


def _plain_refits(
    fit: Fit, batches: Iterable[list[Indices]], rng: np.random.Generator
) -> Iterator[tuple[Indices, Floats]]:
    """The same without a penalty, where resamples that learn the same design share one batched fit."""
    values, outcome = fit.training.values, fit.training.outcome
    original = fit.equation.log_odds(values)
    learning = [at for at in range(len(values)) if _learning_matters(fit, at)]
    for batch in batches:
        alike: dict[Design, list[Indices]] = {}
        for rows in batch:
            variables = list(fit.equation.layout.variables)
            try:
                for at in learning:
                    variables[at] = fit.declared.variables[at].learn(values[at][rows])
            except DataRefused:
                continue
            alike.setdefault(Design(tuple(variables), fit.declared.interactions), []).append(rows)
        for design, members in alike.items():
            matrix = design.matrix(values)
            Scale.standardise(matrix)
            start = np.linalg.lstsq(matrix.T @ matrix, original @ matrix)[0]
            weights = np.array([np.bincount(rows, minlength=outcome.size) for rows in members], dtype=float)
            weights *= 1 if fit.training.weights is None else fit.training.weights
            refit = fit_logistic(matrix, weights * outcome, weights, start=start)
            for rows, beta, converged in zip(members, refit.coefficients, refit.converged, strict=True):
                if converged:
                    yield rows, matrix @ beta


def _learning_matters(fit: Fit, at: int) -> bool:
    """Whether what a resample learns of this variable can change an unpenalised model's risks."""
    variable = fit.declared.variables[at]
    if isinstance(getattr(variable, "spline", None), int):
        return True
    # A was-missing term absorbs any change in the fill value, unless the value also interacts.
    absorbed = variable.indicator and not any(variable.column in pair for pair in fit.declared.interactions)
    gaps = np.count_nonzero(np.isnan(fit.training.values[at]))
    return bool(gaps) and not (absorbed and gaps >= SURELY_DRAWN)


def leave_site_out_risks(
    fit: Fit, sites: ArrayLike, *, most_fits: int | None = None, rng: Seed = None
) -> tuple[Floats, dict[object, str]]:
    """Score each site's training rows by a model that learned everything from the other sites.

    With more sites than `most_fits`, sites are dealt by size into that many groups, and a group is
    left out at a time. A patient seen at a site that is left out is not fitted on elsewhere either.

    Returns
    -------
    risks, failures
        Where the other sites give no model, risks are NaN and `failures` has the site's reason.
    """
    training, rng = fit.training, generator(rng)
    site = numbered(sites, training.outcome.size, "sites")
    by_size = np.argsort(-np.bincount(site), kind="stable")
    groups = min(by_size.size, most_fits or by_size.size)
    if groups < 2:
        raise UsageError("Leaving a site out takes two sites or more, and two fits or more.")
    group = (np.argsort(by_size) % groups)[site]
    risks = np.full(site.size, np.nan)
    failures: dict[object, str] = {}
    for left_out in range(groups):
        rows = np.flatnonzero(group == left_out)
        seen_there = np.zeros(site.size, dtype=bool)
        seen_there[training.patients[rows]] = True
        try:
            equation = fit.again(training.take(np.flatnonzero(~seen_there[training.patients])), rng)
            risks[rows] = expit(equation.log_odds([column[rows] for column in training.values]))
        except (DataRefused, FitError) as error:
            reason = f"no model from the other sites. {str(error).split('. ')[0]}"
            failures |= dict.fromkeys(pd.unique(np.asarray(sites)[rows]).tolist(), reason)
    return risks, failures
