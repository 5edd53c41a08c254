"""The check for an outcome feed that has stopped."""

import numpy as np

from tasks.extracts.cells import Floats
from tasks.extracts.gate.measures import Measure, Site, binomial_evidence

# Less is asked than of other checks: this is one test a night, and each night that it waits feeds the
# monitor false zeros. A refusal comes once about 14 events are overdue, and an update needs 30.
SUSPECTED, CERTAIN = np.log(1e4), np.log(1e6)


def check_events(site: Site) -> Measure:
    """Compare the newest due rows with the site's own before them. A site that never had events passes."""
    series, label = site.series, site.plan.outcome.column
    outcome = series["_outcome"]
    known = ~np.isnan(outcome)
    if not known[len(series.past) :].any():
        return Measure("lost_events", label)
    events, events_before = series.newest.sums(outcome == 1)

    def shortfall(weights: Floats) -> tuple[Floats, Floats]:
        """The events expected of each stretch, and the evidence that too many fell before it."""
        weight, before = series.newest.sums(weights)
        evidence = binomial_evidence(events_before, events + events_before, before / (weight + before))
        return events_before * weight / before, evidence

    expected, evidence = shortfall(known.astype(np.float64))
    if site.risk and ((evidence > SUSPECTED) & (events < 0.5 * expected)).any():
        # Healthier patients explain a fall. Inflated risks must not add to one, hence the lesser of the two.
        by_risk, evidence_by_risk = shortfall(np.where(known, site.risk(), 0))
        expected, evidence = np.fmin(expected, by_risk), np.fmin(evidence, evidence_by_risk)
    found = site.strongest(
        series,
        series.newest,
        1 - events / expected,
        evidence - SUSPECTED,
        evidence - CERTAIN,
        site.plan.gate.lost_events,
    )
    if found is None:
        return Measure("lost_events", label)
    message = (
        f"{label} has {events[found.at]:,.0f} events in {found.words}, where this site's earlier rows lead "
        f"one to expect {expected[found.at]:,.0f}. The outcome feed may have stopped. "
        "If events are recorded late, raise outcome.reporting_lag_days."
    )
    return found.measure("lost_events", label, message)
