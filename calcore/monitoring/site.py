"""A site's night as one pure step: judge the version in use, and make, revise or drop its proposal."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from calcore.monitoring.ladder import EVENTS_FOR_SLOPE
from calcore.monitoring.nightly import Monitoring
from calcore.monitoring.proposal import Borrowed, Proposal, Provisional
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.updates import EVENTS_FOR_FINAL, Occasion, Update, propose_update
from calcore.monitoring.watch import Rules, Watch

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
    def start(cls, coefficients: ArrayLike) -> SiteState:
        return cls(Watch(np.asarray(coefficients, dtype=float), Rules()))

    def met(self, rows: Rows, rules: Rules) -> SiteState:
        proposal, fresh = (
            self.proposal and self.proposal.extended(rows, rules),
            self.fresh and self.fresh.extended(rows, rules),
        )
        return SiteState(self.watch.extended(rows, rules), proposal, self.provisional, fresh)

    def has_set_aside(self, since: int) -> bool:
        """Whether any of the rows since that night may not make a proposal."""
        return bool(self.fresh and len(self.fresh.rows_since(since)) < len(self.watch.rows_since(since)))

    def proposal_of(self, update: Update, rows: Rows, *, refines: bool = False) -> Proposal:
        """The proposal of an update that these rows fitted."""
        unseen = slice(len(self.provisional.rows) if refines and self.provisional else 0, None)
        borrowed = update.network_events is not None
        return Proposal(
            self.watch.successor(update.coefficients),
            rows.take(unseen),
            update.cross_validated_risk[unseen],
            update.since,
            update.network_events or rows.scarcer,
            refines,
            Provisional(update.parent_coefficients, rows, update.since, borrowed)
            if update.provisional
            else None,
            borrowed=borrowed and not refines,
        )

    @cached_property
    def rows_to_refine(self) -> Rows | None:
        """All the rows since the change that a provisional version corrects, until they are enough."""
        earlier, enough = self.provisional, 2 * EVENTS_FOR_FINAL
        if earlier is None or any(part.scarcer >= enough for part in self.watch.parts):  # spares joining them
            return None
        rows = joined([earlier.rows, self.watch.rows_since(earlier.since)])
        return rows if rows.scarcer < enough else None

    def checks_of(self, proposal: Proposal) -> dict[str, bool]:
        earlier = self.provisional if self.rows_to_refine else None
        replaced = earlier.parent_coefficients if earlier and not earlier.borrowed else None
        return proposal.checks(self.watch.coefficients, replaced)

    def released(self) -> SiteState:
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
    sets_aside: bool = False
    waiting_for: str | None = None

    @property
    def cleared(self) -> bool:
        return bool(self.checks) and all(self.checks.values())


def step(
    state: SiteState, rows: Rows, rules: Rules, *, rng: np.random.Generator
) -> tuple[SiteState, Decision]:
    """Meet a night's rows, or many nights', and `review` the site."""
    return review(state.met(rows, rules), rng=rng)


def review(
    state: SiteState,
    *,
    borrowed: Borrowed | None = None,
    overdue_nights: ArrayLike = (),
    rng: np.random.Generator,
) -> tuple[SiteState, Decision]:
    """Judge the version in use on the rows that it has met, and bring the site's proposal up to date.

    Parameters
    ----------
    borrowed : What the network has for this site. Its proposal takes the place of one of the site's own.
    overdue_nights : The night of each row that fell due and was never counted.
    rng : Draws the folds that cross-validate an update.
    """
    watch, sets_aside, overdue = state.watch, False, np.asarray(overdue_nights)
    if borrowed and borrowed.proposal and not _mostly_overdue(overdue, borrowed.proposal):
        found = Decision(in_use=Monitoring(watch), update=borrowed.update, checks=borrowed.checks)
        return replace(state, proposal=borrowed.proposal), found
    if state.proposal and state.proposal.borrowed:
        state = replace(state, proposal=None)
    if state.proposal and not _needed(state.proposal, state):
        sets_aside = state.proposal.refines != watch.in_breach  # or the same rows would make it again
        fresh = watch.successor(watch.coefficients) if sets_aside else state.fresh
        state = replace(state, proposal=None, fresh=fresh)
    update, waiting_for, refinement = None, None, borrowed.refinement if borrowed else None
    if grounds := _grounds(state, refinement):
        rows, occasion = grounds
        parent = watch.coefficients
        if occasion == "refinement" and state.provisional:
            parent = state.provisional.parent_coefficients
        if occasion == "refinement" and refinement:
            update = refinement
        else:
            update, waiting_for = propose_update(rows, parent, watch, occasion, rng)
        proposal = update and state.proposal_of(update, rows, refines=occasion == "refinement")
        if proposal and _mostly_overdue(overdue, proposal):
            proposal, waiting_for = None, OVERDUE
        if proposal and _needed(proposal, state):
            state = replace(state, proposal=proposal)
        else:
            update, waiting_for = None, waiting_for if watch.in_breach else None
    checks = state.checks_of(state.proposal) if state.proposal else {}
    return state, Decision(
        in_use=Monitoring(watch), update=update, checks=checks, sets_aside=sets_aside, waiting_for=waiting_for
    )


def _mostly_overdue(nights: np.ndarray, proposal: Proposal) -> bool:
    overdue = int((nights >= proposal.since).sum())
    return overdue > MOST_OVERDUE * (overdue + len(proposal.rows))


def _needed(proposal: Proposal, state: SiteState) -> bool:
    """Whether a proposal still answers a fault in the version in use."""
    in_use = state.watch
    if not in_use.in_breach:
        # An estimate that hovers at the edge of tolerance must not drop it and make another each week.
        if proposal.refines:
            return all(state.checks_of(proposal).values())
        return in_use.warning and not in_use.seasonal and proposal.is_better(in_use.coefficients)
    if proposal.refines:
        return False  # the breach gets a proposal of its own
    return not proposal.watch.in_breach or in_use.look(proposal.watch.rows_since_change).verdict == "breach"


def _grounds(state: SiteState, refinement: Update | None) -> tuple[Rows, Occasion] | None:
    """The rows to make a version from tonight, if there is reason to."""
    watch, proposal, source = state.watch, state.proposal, state.fresh or state.watch
    if not watch.in_breach:
        return _grounds_to_refine(state, refinement)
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
    due = (
        rows.scarcer >= 2 * proposal.made_on
        or slope_is_due
        or (proposal.misfits and proposal.fit.intercept_breached)
    )
    return (rows, occasion) if due else None


def _grounds_to_refine(state: SiteState, borrowed: Update | None) -> tuple[Rows, Occasion] | None:
    """A version made on few events is refined if twice as many put it off by over half the tolerance."""
    watch, earlier, proposal = state.watch, state.provisional, state.proposal
    if earlier is None or state.fresh or (proposal and not proposal.refines):
        return None
    if earlier.borrowed and (borrowed is None or proposal):
        return None
    rows = state.rows_to_refine
    if rows is None or rows.scarcer < 2 * (proposal.made_on if proposal else earlier.rows.scarcer):
        return None
    if earlier.borrowed:
        return rows, "refinement"
    look = watch.look(rows)
    level = abs((look.intercept.value or 0) - watch.season(rows, look))
    return (
        (rows, "refinement") if look.slope_breached or level > watch.rules.tolerance.intercept / 2 else None
    )
