"""The sites together: evidence that is pooled over them, and corrections that each borrows from the rest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from calcore.inputs import Floats, limited_logit, log_losses
from calcore.monitoring.evidence import YEAR, Integers
from calcore.monitoring.proposal import Borrowed, Proposal
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.seasons import SHORTEST_SEASON
from calcore.monitoring.site import Decision, SiteState, review
from calcore.monitoring.updates import EVENTS_FOR_FINAL, Occasion, Update, propose_update
from calcore.monitoring.watch import AS_GIVEN, Rules, Watch
from calcore.pooling import pool
from calcore.repeats import design_effect
from calcore.verdict import FEWEST_PATIENTS

# The evidence is of the last year. The year before that tells a season from a change.
NIGHTS_NEEDED = 2 * YEAR + SHORTEST_SEASON
# A site's own rows say otherwise when they favour its version in use by this likelihood ratio.
_SAYS_OTHERWISE, _TAKES_BACK = float(np.log(10)), float(np.log(100))
_ROUNDS = 6
_TOO_FEW = f"{FEWEST_PATIENTS} patients here since the change, to show what it would do"


def _pooled(rows: Rows, site: int, coefficients: Floats, change: Floats | None = None) -> Rows:
    """A site's rows as the network holds them. The design is 1, or else `change`, and the log-odds."""
    design = np.column_stack([np.ones(len(rows)) if change is None else change, rows.design @ coefficients])
    patient = None if rows.patient is None else rows.patient + (site << 40)
    return Rows(rows.outcome, rows.night, design, np.full(len(rows), site), patient, rows.treated)


def watch_network(
    sites: Sequence[Watch], rules: Rules, *, once: bool = False, breached_once: bool = False
) -> Watch:
    """Every site's rows together, each under the version in use there. A row's `index` is its site's."""
    newest = max((int(part.night.max()) for it in sites for part in it.parts if len(part)), default=0)
    start, met, past = newest - YEAR + 1, [], []
    for number, site in enumerate(sites):
        rows = _pooled(site.rows_since(None if once else newest - NIGHTS_NEEDED), number, site.coefficients)
        met.append(rows if once else rows.since(start))
        if not once:
            past.append(rows.take(rows.night < start))
            past += [_pooled(it.since(newest - NIGHTS_NEEDED), number, site.coefficients) for it in site.past]
    rules = replace(rules, can_refit=False)
    blank = Watch(AS_GIVEN, rules, once, breached_once, past=(joined(past),) if past else ())
    return blank.extended(joined(met), rules)


def _gains(outcome: Floats, old: Floats, new: Floats) -> Floats:
    """How much likelier each outcome is under the new log-odds, as a log."""
    sign = 1 - 2 * outcome
    return np.asarray(np.logaddexp(0, sign * old) - np.logaddexp(0, sign * new))


def shares_a_fault(network: Watch) -> bool:
    """Whether the network is in breach, and still is without the two sites that show the fault most."""
    if not network.in_breach:
        return False
    rows, look = network.rows_since_change, network.since_change
    line = (
        [look.joint_intercept.value, look.slope.value] if look.fault != "level" else [look.intercept.value, 1]
    )
    fitted = rows.design @ np.nan_to_num(np.array(line, dtype=float), nan=1 if look.understates else -1)
    worst = np.bincount(rows.index, _gains(rows.outcome, rows.design[:, 1], fitted)).argsort()[-2:]
    rest = network.look(rows.take(~np.isin(rows.index, worst)))
    level = rest.intercept_breached and rest.understates == look.understates
    return level or (rest.slope_breached and look.slope_outside)


def _own_levels(rows: Rows, logit: Floats, site: Integers) -> tuple[Floats, Floats]:
    """Each site's intercept beyond these log-odds, shrunk as far as the sites resemble each other.

    Also each row's, from a fit without its patient. This is a random-intercept model, by penalised
    quasi-likelihood.
    """
    level, effect = np.zeros(int(site.max()) + 1), design_effect(rows.repeats, rows.outcome - expit(logit))
    for _ in range(_ROUNDS):
        risk = expit(logit + level[site])
        information = np.bincount(site, risk * (1 - risk)) / effect + 1e-12
        own = level + (np.bincount(site, rows.outcome - risk) / effect / information).clip(-3, 3)
        together = pool(own, np.where(information > 1e-9, information**-0.5, np.nan))
        mean, between = together.estimate.value or 0, together.tau2 or 0
        level = mean + (own - mean) * between / (between + 1 / information)
    residual = (rows.outcome - expit(logit + level[site])) / effect
    if rows.repeats is not None:
        residual = np.bincount(rows.repeats, residual).astype(float)[rows.repeats]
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

    def coefficients(self, site: int) -> Floats:
        (a, b), base = self.whole.coefficients, self.bases[site]
        return np.asarray(b * base + (a + self.level[site]) * np.eye(len(base))[0])


def _fit(
    network: Watch, own: Sequence[Rows], bases: Sequence[Floats], rng: np.random.Generator
) -> tuple[_Fit | None, str | None]:
    rows = joined([_pooled(it, number, bases[number]) for number, it in enumerate(own)])
    occasion: Occasion = "one_look" if network.once else "breach"
    whole, waiting_for = propose_update(rows, AS_GIVEN, network, occasion, rng)
    if whole is None:
        return None, waiting_for
    level, held_out = _own_levels(rows, rows.design @ whole.coefficients + whole.season, rows.index)
    risk = expit(limited_logit(whole.cross_validated_risk) + held_out)
    return _Fit(bases, rows, whole, level, risk), waiting_for


def _corrections(
    network: Watch, since: int, sites: Sequence[SiteState], rng: np.random.Generator
) -> tuple[dict[int, Update], str | None]:
    """An update for each site whose own rows since that night do not say otherwise; or what is awaited."""
    own, in_use = [it.watch.rows_since(since) for it in sites], [it.watch.coefficients for it in sites]
    fit, waiting_for = _fit(network, own, in_use, rng)
    if fit is None:
        return {}, waiting_for
    rows, old = fit.rows, fit.rows.design[:, 1]
    fault, weights = fit.logit - old, expit(old) * expit(-old)
    if np.ptp(in_use, axis=0).any():
        # Some sites may have been corrected already, and must not be again. Then it is the truth that the
        # sites share, and not the fault: one version for all predicts better than one change to each.
        worst = np.bincount(rows.index, _gains(rows.outcome, old, fit.logit)).argmax()
        other, _ = _fit(network, own, [in_use[worst]] * len(sites), rng)
        fit = min(fit, other or fit, key=lambda it: log_losses(rows.outcome, it.risk).sum())
    shared, ends, updates = fit.logit, np.cumsum([len(it) for it in own]), {}
    for number, (site, it) in enumerate(zip(sites, own, strict=True)):
        if it.patients < FEWEST_PATIENTS:
            continue
        at = slice(ends[number] - len(it), ends[number])
        against = -_gains(it.outcome, old[at], shared[at] + fit.whole.season) @ site.watch.weights(it)
        # The site's own correction, in the direction of the network's.
        change, along = shared[at] + fit.level[number] - old[at], weights[at] * fault[at]
        size = along @ change / np.sqrt(weights[at].sum() * (along @ fault[at]))
        if against < _SAYS_OTHERWISE and size > network.rules.tolerance.intercept / 2:
            updates[number] = replace(
                fit.whole,
                coefficients=fit.coefficients(number),
                parent_coefficients=in_use[number],
                used=it.index,
                events=it.events,
                provisional=False,
                network_events=rows.scarcer,
                cross_validated_risk=fit.risk[at],
            )
    return updates, waiting_for


def _together(network: Watch, sites: Sequence[SiteState], proposals: Mapping[int, Proposal]) -> Proposal:
    """The sites' proposals as one, on all their rows. `AS_GIVEN` is then each site's version in use."""
    fitted: list[Rows] = []
    newer: list[Rows] = []
    for number, it in proposals.items():
        in_use = sites[number].watch.coefficients
        for parts, rows in ((fitted, it.fitted), (newer, it.watch.rows_since(None))):
            parts.append(_pooled(rows, number, in_use, rows.design @ (it.watch.coefficients - in_use)))
    began = min((int(it.night.min()) for it in newer if len(it)), default=np.iinfo(np.int64).max)
    past = tuple(part.take(part.night < began) for part in network.history)
    watch = Watch(np.ones(2), network.rules, past=past).extended(joined(newer), network.rules)
    return Proposal(
        watch,
        joined(fitted),
        np.concatenate([it.fitted_risk for it in proposals.values()]),
        min(it.since for it in proposals.values()),
        max(it.made_on for it in proposals.values()),
        passed=frozenset.intersection(*(it.passed for it in proposals.values())),
    )


def _holds_here(proposal: Proposal, in_use: Watch) -> bool:
    """Whether a site's own rows still allow a borrowed proposal."""
    rows = proposal.rows
    gains = _gains(rows.outcome, rows.design @ in_use.coefficients, rows.design @ proposal.watch.coefficients)
    return not proposal.in_breach and bool(-gains @ in_use.weights(rows) < _TAKES_BACK)


def _stands_alone(site: SiteState) -> bool:
    if site.proposal:
        return not (site.proposal.borrowed or site.proposal.refines)
    return site.watch.in_breach and site.watch.rows_since_change.scarcer >= EVENTS_FOR_FINAL


def borrow(network: Watch, sites: Sequence[SiteState], *, rng: np.random.Generator) -> dict[int, Borrowed]:
    """What the network has for each site, by its position. A borrowed proposal that is not here has lapsed.

    Proposals outlast the network's breach while they pass their checks, since releasing some ends it.
    """
    shared = shares_a_fault(network)
    waiting = {
        number: site.proposal
        for number, site in enumerate(sites)
        if site.proposal and site.proposal.borrowed and _holds_here(site.proposal, site.watch)
    }
    together = _together(network, sites, waiting) if waiting else None
    if together and not shared and not together.is_better(AS_GIVEN):
        return {}
    found, proposals, updates = {}, dict(waiting), {}
    if shared:
        since, anew = int(network.rows_since_change.night.min()), False
        if together and together.watch.in_breach:  # the network has changed again
            since, anew = int(together.watch.rows_since_change.night.min()), True
        elif together:
            since = max(since, together.since) if together.since > since + SHORTEST_SEASON else since
            anew = network.rows_since(since).scarcer >= 2 * together.made_on or together.in_breach
        corrections, waiting_for = _corrections(network, since, sites, rng)
        proposals = {} if anew and corrections else proposals
        for number, site in enumerate(sites):
            if update := corrections.get(number):
                found[number] = Borrowed(waiting_for=waiting_for)
                if number in proposals or _stands_alone(site) or site.has_set_aside(since):
                    continue
                if not (made := site.proposal_of(update, site.watch.rows_since(since))).in_breach:
                    proposals[number], updates[number] = made, update
            elif site.watch.rows_since(since).patients < FEWEST_PATIENTS:
                found[number] = Borrowed(waiting_for=_TOO_FEW)
            elif waiting_for and not corrections:
                found[number] = Borrowed(waiting_for=waiting_for)
    if proposals:
        checks = (
            together if together and proposals == waiting else _together(network, sites, proposals)
        ).checks(AS_GIVEN)
        passed = frozenset(name for name, passes in checks.items() if passes)
        found |= {
            at: Borrowed(replace(it, passed=passed), updates.get(at), checks) for at, it in proposals.items()
        }
    return found


@dataclass(frozen=True, eq=False)
class NetworkState:
    """Every site's state, and the evidence on them together."""

    sites: tuple[SiteState, ...]
    watch: Watch

    @classmethod
    def of(cls, sites: Sequence[SiteState], rules: Rules) -> "NetworkState":
        return cls(tuple(sites), watch_network([site.watch for site in sites], rules))

    def released(self, which: Collection[int]) -> "NetworkState":
        """The state once these sites' proposals are in use."""
        sites = [site.released() if number in which else site for number, site in enumerate(self.sites)]
        return self.of(sites, self.watch.rules) if which else self


def step_network(
    state: NetworkState, rows: Mapping[int, Rows], rules: Rules, *, rng: np.random.Generator
) -> tuple[NetworkState, dict[int, Decision]]:
    """Meet the sites' new rows, and `review` each that has some or that the network has news for."""
    sites = [site.met(rows[at], rules) if at in rows else site for at, site in enumerate(state.sites)]
    network, borrowed, decisions = state.watch, {}, {}
    if rows and len(sites) > 1:
        tonight = joined([_pooled(it, at, sites[at].watch.coefficients) for at, it in rows.items()])
        network = network.extended(tonight, replace(rules, can_refit=False))
        borrowed = borrow(network, sites, rng=rng)
    for at, site in enumerate(sites):
        if at in rows or at in borrowed or (site.proposal and site.proposal.borrowed):
            sites[at], decisions[at] = review(site, borrowed=borrowed.get(at), rng=rng)
    return NetworkState(tuple(sites), network), decisions
