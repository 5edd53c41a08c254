"""Checks on what a site's rows lack: usable values, recorded ones, events, and ids of their own."""

from collections.abc import Collection

import numpy as np

from calcore.inputs import FEWEST_TO_LOOK_CENSORED, Floats, looks_censored
from calcore.screening.baseline import ENOUGH
from calcore.screening.measures import TO_WARN, Levels, Measure, SiteSeries, binomial_evidence

Names = Collection[str]

# From this size on, an extract's share is taken as it is. Below it, the share must pass its limit by more
# than chance. These tests need less evidence than the others, as a sound feed is far from the limits.
LARGE = 200
PAST_WARNING, PAST_REFUSAL = np.log(1e3), np.log(1e5)
GONE = np.log(1e7)
# Less is asked of lost events than of other checks: this is one test a night, and each night that it
# waits feeds the monitor false zeros. A refusal comes once about 14 events are overdue; an update needs 30.
SUSPECTED, CERTAIN = np.log(1e4), np.log(1e6)


def check_size(site: SiteSeries, _name: str, _levels: Levels, least: int) -> Measure | None:
    rows = site.series.rows
    message = f"The extract has {len(rows):,} rows for this site, and gate.min_rows asks for {least:,}."
    return Measure(1, 1, rows[:0], message) if len(rows) < least else None


def check_share(site: SiteSeries, name: str, levels: Levels, outcome: str | None = None) -> Measure | None:
    """The share of rows that `_bad:NAME` marks, or with no name `_excluded`. Unknown codes of the `outcome`
    are weighed against its rarer value, since they may be the whole of it."""
    series, marked = site.series, f"_bad:{name}" if name else "_excluded"
    marks = series[marked]
    if not marks.any():
        return None
    count, trials = series.newest.sums(marks)[0], (series.newest.end - series.newest.start) * 1.0
    if name == outcome:
        events, others = (series.newest.sums(series[name] == value)[0] for value in (1, 0))
        # Coded 1 and 2, the many rows without an event are all read as events.
        count = np.where((others == 0) & (events >= 10) & (count > 0), events, count)
        trials = count + np.minimum(events, others)
    within = series.newest.start >= len(series.past)  # the history holds no faults to count
    warns = binomial_evidence(count, trials, min(levels.warn, 1)) - PAST_WARNING
    refuses = binomial_evidence(count, trials, min(levels.refuse, 1)) - PAST_REFUSAL
    if trials[0] >= LARGE:
        warns[0], refuses[0] = max(warns[0], 1), 1
    found = site.strongest(series, series.newest, np.where(within, count / trials, 0), warns, refuses, levels)
    return found and found.saying(found.message, only=series.extract[marked])


def check_missing(
    site: SiteSeries, name: str, levels: Levels, outcome: str, required: Names
) -> Measure | None:
    """The share of a column's usually recorded values that have gone. The message says only how many have."""
    series, is_outcome, empty = site.series, name == outcome, np.isnan(site.series[name])
    asked = series["_due"] | ~empty if is_outcome else np.ones(len(empty), bool)
    if not (empty & asked)[len(series.past) :].any() or (is_outcome and site.margin):  # none is let in empty
        return None
    (count, count_before), (trials, before) = series.newest.sums(empty & asked), series.newest.sums(asked)
    gone, rows = 0.0, len(site.baseline.columns[name]) if site.baseline else 0
    if (baseline := site.baseline) and not is_outcome:
        gone = np.isnan(baseline.columns[name]).mean()
        # Only the site's accepted extracts can show that it never records this.
        gone = gone if gone < 1 or (baseline.own and baseline.accepted) else 0
    own = before >= ENOUGH
    usual, known_from = np.where(own, count_before / before, gone), np.where(own, before, rows)
    # Kept rows show no gaps in a column whose gaps exclude, so some are always allowed for.
    refuses = binomial_evidence(count, trials, np.where(known_from, 0.1 + 0.9 * usual, 0.2)) - GONE
    if site.baseline is None and not len(series.past) and np.isnan(series.extract[name]).all():
        refuses[0] = np.inf  # a first extract with an empty column, however short
    # With nothing to compare to, it is worth a warning that most values are missing.
    compared = binomial_evidence(count, count + usual * known_from, trials / (trials + known_from))
    warns = np.where(known_from, compared, binomial_evidence(count, trials, 0.5)) - TO_WARN
    rise = (count / trials - usual) / (1 - usual)
    found = site.strongest(series, series.newest, rise, warns, refuses, levels)
    # Short of a refusal, gaps that exclude their rows are reported as excluded rows.
    if found is None or (name in required and found.certain < levels.refuse):
        return None
    share, gaps = count[found.at] / trials[found.at], np.isnan(series.extract[name])
    extent = f"{'each' if share == 1 else f'{share:.0%}'} of {found.message}"
    if is_outcome:
        return found.saying(f"{extent} where it is due", only=gaps & series.extract["_due"])
    rule = f", against {usual[found.at]:.0%} as a rule" if share < 1 and known_from[found.at] else ""
    return found.saying(extent + rule, only=gaps)


def check_censored(site: SiteSeries, name: str, levels: Levels) -> Measure | None:
    """The share of due rows with no outcome. Where all lack it, `check_missing` says so."""
    extract, rows = site.series.extract, site.series.rows
    due = rows[extract["_due"][rows]]
    gaps = due[np.isnan(extract[name][due]) & ~extract[f"_bad:{name}"][due]]
    if not FEWEST_TO_LOOK_CENSORED <= len(gaps) < len(due):
        return None
    share = len(gaps) / len(due)
    sure = (
        len(due) >= LARGE
        or binomial_evidence(np.array(len(gaps), float), np.array(len(due), float), min(levels.refuse, 1))
        > PAST_WARNING
    )
    return Measure(share, share * bool(sure), gaps, looks_censored(len(gaps), len(due), 0) or "")


def check_events(site: SiteSeries, name: str, levels: Levels) -> Measure | None:
    """Compare the newest due rows with the site's own before them. A site that never had events passes."""
    series, outcome = site.series, site.series[name]
    known = ~np.isnan(outcome)
    if not known[len(series.past) :].any():
        return None
    events, events_before = series.newest.sums(outcome == 1)

    def shortfall(weights: Floats) -> tuple[Floats, Floats]:
        """The events expected of each stretch, and the evidence that too many fell before it."""
        weight, before = series.newest.sums(weights)
        evidence = binomial_evidence(events_before, events + events_before, before / (weight + before))
        return events_before * weight / before, evidence

    if "_lost" in series.extract:  # the newest rows may have had little time for an event
        known &= ~series["_lost"]
    expected, evidence = shortfall(known.astype(np.float64))
    if "_weight" in series.extract:  # a sample that comes to keep more of the others has lost no events
        by_weight, evidence_by_weight = shortfall(known * series["_weight"])
        expected, evidence = np.fmin(expected, by_weight), np.fmin(evidence, evidence_by_weight)
    if "_expected" in series.extract and ((evidence > SUSPECTED) & (events < 0.5 * expected)).any():
        # Healthier patients explain a fall. Inflated risks must not add to one, hence the lesser of the two.
        risk = series["_expected"]  # an excluded row has none, and is given the mean
        risk[np.isnan(risk)] = np.nansum(risk) / np.isfinite(risk).sum()
        by_risk, evidence_by_risk = shortfall(np.where(known, risk, 0))
        expected, evidence = np.fmin(expected, by_risk), np.fmin(evidence, evidence_by_risk)
    lost = 1 - events / expected
    found = site.strongest(series, series.newest, lost, evidence - SUSPECTED, evidence - CERTAIN, levels)
    return found and found.saying(
        f"{name} has {events[found.at]:,.0f} events in {found.message}, where this site's earlier rows lead "
        f"one to expect {expected[found.at]:,.0f}. The outcome feed may have stopped."
    )


def check_ids(site: SiteSeries, name: str, levels: Levels, numbers: Names, dated: bool) -> Measure | None:
    """Whether an id stands for one presentation. A row that is sent again differs only by a correction."""
    extract, history, rows = site.series.extract, site.series.history, site.series.rows
    within, now = rows[extract["_conflict"][rows]], rows[extract["_resent"][rows] >= 0]
    then = extract["_resent"][now]
    changed = sum((np.abs(extract[it][now] - history[it][then]) > 0 for it in numbers), np.zeros(len(now)))
    moved = dated & (np.abs(extract["_night"][now] - history["_night"][then]) > 1)
    across = now[moved | (changed > max(len(numbers) / 2, 1))]
    if not len(within) and not len(across):
        return None
    parts = [f"{len(within):,} rows share an id with a different row, and are set aside"] * bool(len(within))
    parts += [f"{len(across):,} rows have the id of another, earlier presentation"] * bool(len(across))
    # Rows within the file are set aside and do no harm. The others would take earlier rows' places.
    count, size = np.array(float(len(across))), np.array(float(len(rows)))
    certain = count / size * (binomial_evidence(count, size, min(levels.refuse, 1)) > PAST_REFUSAL)
    both = np.concatenate([within, across])
    return Measure(len(both) / len(rows), certain, both, f"{name}: {'; '.join(parts)}.")
