"""The network's night as one pure step: lend sites their proposals, check them, or take them back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calcore.monitoring.pooled import pooled_rows, shares_a_fault, watch_network
from calcore.monitoring.proposal import Borrowed, Proposal
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.seasons import SHORTEST_SEASON
from calcore.monitoring.shrinkage import shrunk_corrections, shrunk_refinements
from calcore.monitoring.site import Decision, SiteState, review
from calcore.monitoring.updates import EVENTS_FOR_FINAL
from calcore.monitoring.watch import AS_GIVEN, Rules, Watch
from calcore.verdict import FEWEST_PATIENTS

# A site's rows take its proposal back when they favour its version in use by this likelihood ratio.
_TAKES_BACK = float(np.log(100))
_TOO_FEW = f"{FEWEST_PATIENTS} patients here since the change, to show what it would do"


def _together(network: Watch, sites: Sequence[SiteState], proposals: Mapping[int, Proposal]) -> Proposal:
    """The sites' proposals as one, on all their rows. `AS_GIVEN` is then each site's version in use."""
    fitted: list[Rows] = []
    newer: list[Rows] = []
    for number, it in proposals.items():
        in_use = sites[number].watch.coefficients
        for parts, rows in ((fitted, it.fitted), (newer, it.watch.rows_since(None))):
            parts.append(pooled_rows(rows, number, in_use, rows.design @ (it.watch.coefficients - in_use)))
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
    old, new = rows.design @ in_use.coefficients, rows.design @ proposal.watch.coefficients
    return not proposal.in_breach and bool(
        -in_use.counted(rows).gains(rows.outcome, old, new).sum() < _TAKES_BACK
    )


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
    found = (
        {}
        if shared
        else {at: Borrowed(refinement=it) for at, it in shrunk_refinements(network, sites).items()}
    )
    if together and not shared and not together.is_better(AS_GIVEN):
        return found
    proposals, updates = dict(waiting), {}
    if shared:
        since, anew = int(network.rows_since_change.night.min()), False
        if together and together.watch.in_breach:  # the network has changed again
            since, anew = int(together.watch.rows_since_change.night.min()), True
        elif together:
            since = max(since, together.since) if together.since > since + SHORTEST_SEASON else since
            anew = network.rows_since(since).scarcer >= 2 * together.made_on or together.in_breach
        corrections, waiting_for = shrunk_corrections(network, since, sites, rng)
        proposals = {} if anew and corrections else proposals
        for number, site in enumerate(sites):
            if update := corrections.get(number):
                found[number] = Borrowed(waiting_for=waiting_for)
                if number in proposals or _stands_alone(site) or site.has_set_aside(since):
                    continue
                if not (made := site.proposal_of(update, site.watch.rows_since(since))).in_breach:
                    proposals[number], updates[number] = made, update
            elif site.watch.rows_since(since).cohort.known < FEWEST_PATIENTS:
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
    def of(cls, sites: Sequence[SiteState], rules: Rules) -> NetworkState:
        return cls(tuple(sites), watch_network([site.watch for site in sites], rules))

    def released(self, which: Collection[int]) -> NetworkState:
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
        tonight = joined([pooled_rows(it, at, sites[at].watch.coefficients) for at, it in rows.items()])
        network = network.extended(tonight, replace(rules, can_refit=False, period=network.rules.period))
        borrowed = borrow(network, sites, rng=rng)
    for at, site in enumerate(sites):
        if at in rows or at in borrowed or (site.proposal and site.proposal.borrowed):
            sites[at], decisions[at] = review(site, borrowed=borrowed.get(at), rng=rng)
    return NetworkState(tuple(sites), network), decisions
