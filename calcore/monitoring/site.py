"""A site's night as one pure step: judge the version in use, and make, revise or drop its proposal."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from calcore.monitoring.ladder import EVENTS_FOR_SLOPE
from calcore.monitoring.proposal import Proposal, Provisional
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.updates import EVENTS_FOR_FINAL, Occasion, Update, propose_update
from calcore.monitoring.watch import Monitoring, Rules, Watch

# A site that re-sends only the rows that changed re-sends mostly events, and that looks like drift.
MOST_OVERDUE = 0.2
OVERDUE = "the presentations that fell due and were never re-sent: send a full export of them"


@dataclass(frozen=True, eq=False)
class SiteState:
    """The version in use at a site, with all the rows that it has met and never seen before.

    Attributes
    ----------
    proposal : The version that waits for release.
    provisional : What refining the version in use needs, if it was made on few events.
    fresh : The same version on only the rows that came after a proposal was dropped. Where there is one,
        a new proposal must rest on these rows, or it would be the old one again.
    """

    watch: Watch
    proposal: Proposal | None = None
    provisional: Provisional | None = None
    fresh: Watch | None = None

    @classmethod
    def start(cls, coefficients: ArrayLike) -> "SiteState":
        return cls(Watch(np.asarray(coefficients, dtype=float), Rules()))

    def released(self) -> "SiteState":
        """The state once its proposal is in use. Give it no rows from before the proposal's `since`."""
        return (
            SiteState(self.proposal.watch, provisional=self.proposal.provisional) if self.proposal else self
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """What one night found and did.

    Attributes
    ----------
    in_use : The verdict on the version in use.
    update : The new version, if tonight made or re-estimated the proposal.
    checks : Those of the proposal that now stands. There are none without one.
    sets_aside : The proposal lapsed, and the rows so far may not make another.
    waiting_for : What a proposal, or a better one, still needs.
    """

    in_use: Monitoring
    update: Update | None
    checks: dict[str, bool]
    sets_aside: bool
    waiting_for: str | None

    @property
    def cleared(self) -> bool:
        return bool(self.checks) and all(self.checks.values())


def step(
    state: SiteState, rows: Rows, rules: Rules, *, rng: np.random.Generator
) -> tuple[SiteState, Decision]:
    """Meet a night's rows, or many nights', and `review` the site."""
    met = SiteState(
        state.watch.extended(rows, rules),
        state.proposal and state.proposal.extended(rows, rules),
        state.provisional,
        state.fresh and state.fresh.extended(rows, rules),
    )
    return review(met, rng=rng)


def review(
    state: SiteState, *, overdue_nights: ArrayLike = (), rng: np.random.Generator
) -> tuple[SiteState, Decision]:
    """Judge the version in use on the rows that it has met, and bring the site's proposal up to date.

    Parameters
    ----------
    overdue_nights : The night of each row that fell due and was never counted.
    rng : Draws the folds that cross-validate an update.
    """
    watch, sets_aside = state.watch, False
    if state.proposal and not _needed(state.proposal, watch):
        sets_aside = state.proposal.refines != watch.in_breach  # or the same rows would make it again
        fresh = Watch(watch.coefficients, watch.rules) if sets_aside else state.fresh
        state = replace(state, proposal=None, fresh=fresh)
    update, waiting_for = None, None
    if grounds := _grounds(state):
        rows, occasion = grounds
        parent = watch.coefficients
        if occasion == "refinement" and state.provisional:
            parent = state.provisional.parent_coefficients
        look = Watch(parent, watch.rules).look(rows)
        update, waiting_for = propose_update(rows, parent, look, watch.rules, occasion, rng)
        overdue = int((np.asarray(overdue_nights) >= update.since).sum()) if update else 0
        if overdue > MOST_OVERDUE * (overdue + len(rows)):
            update, waiting_for = None, OVERDUE
        proposal = update and _proposal(state, update, rows, refines=occasion == "refinement")
        if proposal and _needed(proposal, watch):
            state = replace(state, proposal=proposal)
        else:
            update, waiting_for = None, waiting_for if watch.in_breach else None
    checks = state.proposal.checks(watch.coefficients) if state.proposal else {}
    return state, Decision(
        in_use=Monitoring(watch), update=update, checks=checks, sets_aside=sets_aside, waiting_for=waiting_for
    )


def _needed(proposal: Proposal, in_use: Watch) -> bool:
    """Whether a proposal still answers a fault in the version in use."""
    if not in_use.in_breach:
        # An estimate that hovers at the edge of tolerance must not drop it and make another each week.
        return (proposal.refines or in_use.warning) and all(proposal.checks(in_use.coefficients).values())
    if proposal.refines:
        return False  # the breach gets a proposal of its own
    return not proposal.watch.in_breach or in_use.look(proposal.watch.rows_since_change).verdict == "breach"


def _grounds(state: SiteState) -> tuple[Rows, Occasion] | None:
    """The rows to make a version from tonight, if there is reason to."""
    watch, proposal, source = state.watch, state.proposal, state.fresh or state.watch
    if not watch.in_breach:
        return _grounds_to_refine(state)
    occasion: Occasion = "one_look" if source.once else "breach"
    if proposal is None:
        return (source.rows_since_change, occasion) if source.in_breach else None
    if proposal.watch.in_breach:  # the site has changed again
        return proposal.watch.rows_since_change, "breach"
    rows = source.rows_since_change
    # A proposal that is in breach on the rows from before its own start answers a second change.
    before = rows.take(rows.night < proposal.since)
    if Watch(proposal.watch.coefficients, watch.rules).extended(before, watch.rules).in_breach:
        rows = rows.since(proposal.since)
    slope_is_due = proposal.fit.slope_breached and proposal.made_on < EVENTS_FOR_SLOPE <= rows.scarcer
    due = rows.scarcer >= 2 * proposal.made_on or slope_is_due or proposal.fit.intercept_breached
    return (rows, occasion) if due else None


def _grounds_to_refine(state: SiteState) -> tuple[Rows, Occasion] | None:
    """A version made on few events is refined if twice as many put it off by over half the tolerance."""
    watch, earlier, proposal = state.watch, state.provisional, state.proposal
    if earlier is None or state.fresh or (proposal and not proposal.refines):
        return None
    events, n = earlier.rows.events + watch.events, len(earlier.rows) + watch.n
    made_on = proposal.made_on if proposal else earlier.rows.scarcer
    if not 2 * made_on <= min(events, n - events) < 2 * EVENTS_FOR_FINAL:
        return None
    rows = joined([earlier.rows, watch.rows_since(earlier.since)])
    look = watch.look(rows)
    off = look.slope_breached or abs(look.intercept.value or 0) > watch.rules.tolerance.intercept / 2
    return (rows, "refinement") if off else None


def _proposal(state: SiteState, update: Update, rows: Rows, *, refines: bool) -> Proposal:
    unseen = slice(len(state.provisional.rows) if refines and state.provisional else 0, None)
    return Proposal(
        Watch(update.coefficients, state.watch.rules),
        rows.take(unseen),
        update.cross_validated_risk[unseen],
        update.since,
        rows.scarcer,
        refines,
        Provisional(update.parent_coefficients, rows, update.since) if update.provisional else None,
    )
