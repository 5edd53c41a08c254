"""Each site's correction, shrunk towards the network's as far as the sites resemble each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from calcore.inputs import Floats, limited_logit, log_losses
from calcore.logistic import raised
from calcore.monitoring.counting import gains
from calcore.monitoring.evidence import YEAR
from calcore.monitoring.pooled import pooled_rows
from calcore.monitoring.rows import Rows, joined, newest_night
from calcore.monitoring.seasons import spans_a_year
from calcore.monitoring.site import SiteState
from calcore.monitoring.updates import EVENTS_FOR_FINAL, Occasion, Update, propose_update
from calcore.monitoring.watch import AS_GIVEN, Watch
from calcore.pooling import pool
from calcore.sampling import Sampling, design_effect
from calcore.verdict import FEWEST_PATIENTS

# A site's own rows say otherwise when they favour its version in use by this likelihood ratio.
_SAYS_OTHERWISE = float(np.log(10))
NIGHTS_TO_REFINE, FEWEST_TO_POOL = 2 * YEAR, 3
_ROUNDS = 6


def _own_levels(rows: Rows, logit: Floats) -> tuple[Floats, Floats]:
    """Each site's intercept beyond these log-odds, shrunk as far as the sites resemble each other.

    Also each row's, from a fit without its patient. This is a random-intercept model, by penalised
    quasi-likelihood.
    """
    site, repeats, weights = rows.index, rows.cohort.repeats, rows.cohort.weights
    level, residual = np.zeros(int(site.max()) + 1), rows.outcome - expit(logit)
    # A site that sends one row in ten knows no more than its rows do, whatever their weights.
    least = np.full(level.size, np.inf)
    np.minimum.at(least, site, np.where(weights > 0, weights, np.inf))
    weights = weights / least[site]
    worth = weights / design_effect(rows.cohort.sampling and Sampling(repeats, weights, None), residual)
    for _ in range(_ROUNDS):
        risk = expit(logit + level[site])
        information = np.bincount(site, worth * risk * (1 - risk)) + 1e-12
        own = level + (np.bincount(site, worth * (rows.outcome - risk)) / information).clip(-3, 3)
        together = pool(own, np.where(information > 1e-9, information**-0.5, np.nan))
        mean, between = together.estimate.value or 0, together.tau2 or 0
        level = mean + (own - mean) * between / (between + 1 / information)
    residual = worth * (rows.outcome - expit(logit + level[site]))
    if repeats is not None:
        residual = np.bincount(repeats, residual).astype(float)[repeats]
    return level, level[site] - residual * (between / (between * information + 1))[site]


@dataclass(frozen=True, eq=False)
class _Fit:
    """One update of all the sites' rows, and each site's `level` beyond it. Each starts from its `bases`."""

    bases: Sequence[Floats]
    rows: Rows
    whole: Update
    level: Floats
    risk: Floats  # from fits without that patient

    @property
    def logit(self) -> Floats:
        return np.asarray(self.rows.design @ self.whole.coefficients)

    def shared(self, site: int) -> Floats:
        """A site's coefficients, but for its own level."""
        a, b = self.whole.coefficients
        return raised(b * self.bases[site], a)


def _fit(
    network: Watch, own: Sequence[Rows], bases: Sequence[Floats], rng: np.random.Generator
) -> tuple[_Fit | None, str | None]:
    rows = joined([pooled_rows(it, number, bases[number]) for number, it in enumerate(own)])
    occasion: Occasion = "one_look" if network.once else "breach"
    whole, waiting_for = propose_update(rows, AS_GIVEN, network, occasion, rng)
    if whole is None:
        return None, waiting_for
    level, held_out = _own_levels(rows, rows.design @ whole.coefficients + whole.season)
    risk = expit(limited_logit(whole.cross_validated_risk) + held_out)
    return _Fit(bases, rows, whole, level, risk), waiting_for


def shrunk_corrections(
    network: Watch, since: int, sites: Sequence[SiteState], rng: np.random.Generator
) -> tuple[dict[int, Update], str | None]:
    """An update for each site whose own rows since that night do not say otherwise; or what is awaited."""
    own, in_use = [it.watch.rows_since(since) for it in sites], [it.watch.coefficients for it in sites]
    fit, waiting_for = _fit(network, own, in_use, rng)
    if fit is None:
        return {}, waiting_for
    rows, old = fit.rows, fit.rows.design[:, 1]
    fault, weights = fit.logit - old, expit(old) * expit(-old) * rows.cohort.sampled
    if np.ptp(in_use, axis=0).any():
        # Some sites may have been corrected already, and must not be again. Then it is the truth that the
        # sites share, and not the fault: one version for all predicts better than one change to each.
        worst = np.bincount(rows.index, gains(rows.outcome, old, fit.logit) * rows.cohort.weights).argmax()
        other, _ = _fit(network, own, [in_use[worst]] * len(sites), rng)
        fit = min(fit, other or fit, key=lambda it: log_losses(rows.outcome, it.risk) @ rows.cohort.weights)
    shared, ends, updates = fit.logit, np.cumsum([len(it) for it in own]), {}
    for number, (site, it) in enumerate(zip(sites, own, strict=True)):
        if it.cohort.known < FEWEST_PATIENTS:
            continue
        at = slice(ends[number] - len(it), ends[number])
        against = -site.watch.counted(it).gains(it.outcome, old[at], shared[at] + fit.whole.season).sum()
        # The site's own correction, in the direction of the network's.
        change, along = shared[at] + fit.level[number] - old[at], weights[at] * fault[at]
        size = along @ change / np.sqrt(weights[at].sum() * (along @ fault[at]))
        if against < _SAYS_OTHERWISE and size > network.rules.tolerance.intercept / 2:
            updates[number] = replace(
                fit.whole,
                coefficients=raised(fit.shared(number), fit.level[number]),
                parent_coefficients=fit.shared(number),
                used=it.index,
                events=it.events,
                provisional=it.scarcer < EVENTS_FOR_FINAL,
                network_events=rows.scarcer,
                cross_validated_risk=fit.risk[at],
            )
    return updates, waiting_for


def shrunk_refinements(network: Watch, sites: Sequence[SiteState]) -> dict[int, Update]:
    """Estimate again the levels of the sites that use a borrowed correction, on all rows since its change.

    It was made before their few events could show how much they differ.
    """
    group = {
        number: (site.provisional, rows)
        for number, site in enumerate(sites)
        if site.provisional and site.provisional.borrowed and (rows := site.rows_to_refine)
        if newest_night([rows]) - rows.night.min() < NIGHTS_TO_REFINE
    }
    due = [number for number, (it, own) in group.items() if own.scarcer >= 2 * it.rows.scarcer]
    if len(group) < FEWEST_TO_POOL or not due:
        return {}
    rows = joined([pooled_rows(own, number, it.parent_coefficients) for number, (it, own) in group.items()])
    season = network.season(rows, network.look(rows)) if spans_a_year(network.history) else 0
    levels, held_out = _own_levels(rows, rows.design[:, 1] + season)
    updates = {}
    for number in due:
        (earlier, own), at = group[number], rows.index == number
        coefficients = raised(earlier.parent_coefficients, levels[number])
        if abs(coefficients[0] - sites[number].watch.coefficients[0]) > network.rules.tolerance.intercept / 2:
            updates[number] = Update(
                kind="intercept",
                coefficients=coefficients,
                parent_coefficients=earlier.parent_coefficients,
                used=own.index,
                since=earlier.since,
                events=own.events,
                provisional=own.scarcer < EVENTS_FOR_FINAL,
                deviances={},
                season=season,
                network_events=rows.scarcer,
                cross_validated_risk=expit(rows.design[at, 1] + held_out[at]),
            )
    return updates
