"""The one status: what each site's patients are scored by, and whether it can be trusted.

The terminal, JSON, pages, history, notifications and Prefect's artifacts render this, and derive nothing.
"""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.status import decisions, sentences
from tasks.workspace.facts import Evidence, ProposalStatus, SiteStatus, Verdict
from tasks.workspace.sites import SiteRecord
from tasks.workspace.state import State
from tasks.workspace.stored import WHOLE_FILE


@dataclass(frozen=True)
class NetworkStatus:
    """Every site's patients together, each under the version in use there."""

    verdict: str
    evidence: str


@dataclass(frozen=True)
class Status:
    as_of: date
    network: NetworkStatus
    sites: dict[str, SiteStatus]  # worst first
    waiting: str  # what waits for `adopt`
    stalls: dict[str, str]  # why the evidence has stopped growing, at the sites where it has

    @property
    def headline(self) -> str:
        if not self.sites:
            return "No site has been judged yet"
        watched = sum(it.state != "closed" for it in self.sites.values())
        return sentences.headline(self.sites.values(), self.network.verdict if watched > 1 else None)


def status_of(state: State, plan: Plan | None, today: date) -> Status:
    """There is no plan in force until there is a model, and until then no site has been taken in."""
    sites = {
        name: SiteStatus(
            site=name, verdict="refused", in_use=None, action=sentences.after_refusal(it), refused=it.reasons
        )
        for name, it in state.refusals.items()
        if name not in (WHOLE_FILE, WHOLE)
    }
    stalls = _stalls(state, plan, today) if plan else {}
    stalls |= {name: sentences.unjudged(why) for name, why in state.faults.items() if name in state.watched}
    if plan:
        sites |= {name: _site_status(name, state, plan, stalls.get(name, ""), today) for name in state.sites}
    ranked = {it.site: it for it in sorted(sites.values(), key=sentences.rank)}
    return Status(
        today, _network_status(state, plan, sites, stalls), ranked, decisions.waiting_plan(state), stalls
    )


def _stalls(state: State, plan: Plan, today: date) -> dict[str, str]:
    feeds = {name: site.feed for name, site in state.watched.items()}
    if not (feeds and any(it.feed.repeats for it in state.sites.values())):
        return {}  # a study of one extract from each site, which expects no more
    # Against the other sites' extracts too, so that silence shows when old extracts are replayed.
    newest, stalls = max(feed.last_extract for feed in feeds.values()), {}
    for name, feed in feeds.items():
        if max(newest - feed.last_extract, today - feed.last_arrival).days >= plan.monitoring.silent_days:
            stalls[name] = sentences.silent(feed)
        elif feed.outcomes_late:
            stalls[name] = sentences.OUTCOMES_LATE
        elif feed.uncounted:
            stalls[name] = sentences.UNCOUNTED
    return stalls


def _site_status(name: str, state: State, plan: Plan, stall: str, today: date) -> SiteStatus:
    site, refusal = state.sites[name], state.refusals.get(name)
    until = site.acknowledged_until if (site.acknowledged_until or date.min) >= today else None
    action = [
        decisions.STATES[site.state],
        decisions.acknowledged(until) if until else "",
        "" if site.state == "closed" else sentences.next_step(site, plan, stalled=bool(stall)),
        stall,
        sentences.after_refusal(refusal) if refusal else "",
    ]
    verdict = _verdict(site.evidence, stalled=bool(stall))
    seen = sentences.seen(site.evidence, plan.said, dated=bool(plan.extract.date), current=not stall)
    return SiteStatus(
        site=name,
        verdict="warning" if site.shares_fault and verdict in ("ok", "too_few_events") else verdict,
        in_use=site.in_use,
        state=site.state,
        acknowledged_until=until,
        excluded=state.excluded(name),
        evidence=f"{seen} {sentences.SHARED_FAULT}" if site.shares_fault else seen,
        action=" ".join(filter(None, action)),
        findings=list(decisions.standing_findings(state, name).values()),
        proposal=_proposal_status(site, plan),
        refused=refusal.reasons if refusal else [],
    )


def _proposal_status(site: SiteRecord, plan: Plan) -> ProposalStatus | None:
    if site.proposal is None:
        return None
    return ProposalStatus(
        version=site.proposal.version,
        cleared=site.proposal.cleared,
        checks=sentences.checks(site.proposal, plan.said),
        approved_by=site.approved_by,
        explanations=sentences.explanations(site, site.proposal, plan),
    )


def _network_status(
    state: State, plan: Plan | None, sites: dict[str, SiteStatus], stalls: dict[str, str]
) -> NetworkStatus:
    if len(state.watched) == 1:
        only = sites[next(iter(state.watched))]
        return NetworkStatus(only.verdict, only.evidence)
    if fault := state.faults.get(WHOLE):
        stands = state.network is not None and state.network.verdict == "breach"
        return NetworkStatus("breach" if stands else "stalled", sentences.unjudged(fault))
    if plan is None or state.network is None:
        return NetworkStatus("too_few_events", "The sites have not been judged together yet.")
    stalled = len(stalls) == len(state.watched)
    evidence = sentences.seen(state.network, plan.said, dated=bool(plan.extract.date), current=not stalled)
    if state.network.held or any(site.evidence.suppressed for site in state.watched.values()):
        evidence = sentences.seen_without_figures(state.network)
    return NetworkStatus(_verdict(state.network, stalled=stalled), evidence)


def _verdict(evidence: Evidence, *, stalled: bool) -> Verdict | Literal["stalled"]:
    return "stalled" if stalled and evidence.verdict != "breach" else evidence.verdict
