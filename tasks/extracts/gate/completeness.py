"""Checks on what cleaning found: too few rows, bad values and excluded rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from expectations.fields import Limits
from tasks.extracts.cells import Fault, Floats, Mask
from tasks.extracts.cleaning import CONFLICT, Cleaned
from tasks.extracts.gate.advice import advice_on
from tasks.extracts.gate.measures import Found, Measure, Site, binomial_evidence

# From this size on, an extract's share is taken as it is. Below it, the share must pass its limit by more
# than chance. These tests need less evidence than the others, as a sound feed is far from the limits.
LARGE = 200
PAST_WARNING, PAST_REFUSAL = np.log(1e3), np.log(1e5)


def check_size(site: Site) -> Measure:
    rows, least = site.series.rows, site.plan.gate.min_rows
    message = f"The extract has {len(rows):,} rows for this site, and gate.min_rows asks for {least:,}."
    return Measure("too_few_rows", "", len(rows) < least, len(rows) < least, message, rows[:0])


def check_bad_values(site: Site, cleaned: Cleaned) -> Iterator[Measure]:
    series, plan = site.series, site.plan
    optional = {model.risk_column for model in plan.challengers.values()} - {plan.model.risk_column}
    for name, faults in cleaned.faults.items():
        bad = series.in_extract(faults) >= Fault.UNKNOWN_CODE
        found = None
        if bad.any() and name == plan.outcome.column:
            found = _unknown_outcomes(site, bad)
        elif bad.any():
            found = _past_limits(site, series.newest.sums(bad)[0], _sizes(site), plan.gate.bad_values)
        if found is None:
            yield Measure("bad_values", name)
            continue
        rows = found.rows[faults[found.rows] >= Fault.UNKNOWN_CODE]
        fault = Fault(int(np.bincount(faults[rows]).argmax()))
        message = f"{name}: {fault.words} in {len(rows):,} of {found.words}. {advice_on(name, fault, plan)}"
        measure = found.measure("bad_values", name, message, rows)
        yield replace(measure, certain=0) if name in optional else measure


def _unknown_outcomes(site: Site, bad: Mask) -> Found | None:
    """Unknown codes are weighed against the rarer outcome, since they may be the whole of it."""
    sums, outcome = site.series.newest.sums, site.series["_outcome"]
    unknown, events, others = sums(bad)[0], sums(outcome == 1)[0], sums(outcome == 0)[0]
    # Coded 1 and 2, the many rows without an event are all read as events.
    unknown = np.where((others == 0) & (events >= 10) & (unknown > 0), events, unknown)
    return _past_limits(site, unknown, unknown + np.minimum(events, others), site.plan.gate.bad_values)


def check_excluded(site: Site, cleaned: Cleaned, excluded: Mask) -> Measure:
    count = site.series.newest.sums(site.series.in_extract(excluded))[0]
    found = _past_limits(site, count, _sizes(site), site.plan.gate.excluded_rows)
    if found is None:
        return Measure("excluded_rows", "")
    rows = found.rows[excluded[found.rows]]
    reasons = cleaned.rows["_status"].iloc[rows].value_counts()
    reason = str(reasons.index[0])
    name, _, words = reason.rpartition(": ")
    fault = next((fault for fault in Fault if fault.words == words), None)
    advice = "" if words == CONFLICT else advice_on(name, fault, site.plan)
    message = (
        f'{len(rows):,} of {found.words} are excluded, {reasons.iloc[0]:,} of them for "{reason}". {advice}'
    )
    return found.measure("excluded_rows", "", message.strip(), rows)


def _sizes(site: Site) -> Floats:
    return np.asarray(site.series.newest.end - site.series.newest.start, np.float64)


def _past_limits(site: Site, count: Floats, trials: Floats, limits: Limits) -> Found | None:
    series = site.series
    within = series.newest.start >= len(series.past)  # the history holds no faults to count
    warns = binomial_evidence(count, trials, min(limits.warn, 1)) - PAST_WARNING
    refuses = binomial_evidence(count, trials, min(limits.refuse, 1)) - PAST_REFUSAL
    if trials[0] >= LARGE:
        warns[0], refuses[0] = max(warns[0], 1), 1
    return site.strongest(series, series.newest, np.where(within, count / trials, 0), warns, refuses, limits)
