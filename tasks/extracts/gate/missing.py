"""The check for values that used to be recorded and no longer are."""

from dataclasses import replace

import numpy as np

from tasks.extracts.cells import Fault, Floats, Mask
from tasks.extracts.gate.advice import advice_on
from tasks.extracts.gate.baseline import ENOUGH
from tasks.extracts.gate.measures import TO_WARN, Measure, Site, binomial_evidence

GONE = np.log(1e7)


def check_missing(site: Site, name: str, due: Mask | None = None) -> Measure:
    """The share of a column's usually recorded values that have gone. For an outcome, among due rows."""
    series, plan, label = site.series, site.plan, site.named(name)
    empty = np.isnan(series[name])
    asked = np.ones(len(empty), bool) if due is None else series.in_extract(due) | ~empty
    if not (empty & asked)[len(series.past) :].any():
        return Measure("missing_rise", label)
    (count, count_before), (trials, before) = series.newest.sums(empty & asked), series.newest.sums(asked)
    usual, known_from = _usual(site, name, count_before, before)
    # Kept rows show no gaps in a column whose gaps exclude, so some are always allowed for.
    refuses = binomial_evidence(count, trials, np.where(known_from, 0.1 + 0.9 * usual, 0.2)) - GONE
    if site.baseline is None and not len(series.past) and np.isnan(series.extract[name]).all():
        refuses[0] = np.inf  # a first extract with an empty column, however short
    # With nothing to compare to, it is worth a warning that most values are missing.
    compared = binomial_evidence(count, count + usual * known_from, trials / (trials + known_from))
    warns = np.where(known_from, compared, binomial_evidence(count, trials, 0.5)) - TO_WARN
    rise = (count / trials - usual) / (1 - usual)
    found = site.strongest(series, series.newest, rise, warns, refuses, plan.gate.missing_rise)
    # Short of a refusal, gaps that exclude their rows are reported as excluded rows.
    excludes = name in ("_outcome", "_risk") or (
        name in plan.columns and plan.columns[name].if_missing == "exclude"
    )
    if found is None or (excludes and found.certain < plan.gate.missing_rise.refuse):
        return Measure("missing_rise", label)

    share = count[found.at] / trials[found.at]
    rows = found.rows[np.isnan(series.extract[name][found.rows])]
    coded = label in site.faults and 2 * (site.faults[label][rows] == Fault.SENTINEL).sum() > len(rows)
    if coded:
        extent = "each" if share == 1 else f"{share:.0%}"
        message = (
            f"{label} has a value that the plan lists as a sentinel for not recorded in {extent} of "
            f"{found.words}"
        )
    else:
        message = (
            f"{label} is {'never recorded in' if share == 1 else f'missing in {share:.0%} of'} {found.words}"
        )
    if due is not None:
        message += " where it is due"
    elif share < 1 and known_from[found.at]:
        message += f", against {usual[found.at]:.0%} as a rule"
    message += f". {advice_on(label, Fault.MISSING, plan)}"
    message += " If that value is a real measurement, take it out of the column's sentinels." * bool(coded)
    measure = found.measure("missing_rise", label, message, rows if due is None else rows[due[rows]])
    return replace(measure, certain=0) if name.startswith("_risk:") else measure


def _usual(site: Site, name: str, empty_before: Floats, before: Floats) -> tuple[Floats, Floats]:
    """For each stretch, the usual missing share and how many rows that rests on."""
    share, rows = 0.0, 0
    if site.baseline:
        values = site.baseline.columns[name]
        share, rows = 0 if name == "_outcome" else np.isnan(values).mean(), len(values)
        if share == 1 and not (site.baseline.own and site.baseline.accepted):
            share = 0  # only the site's accepted extracts can show that it never records this
    own = before >= ENOUGH
    return np.where(own, empty_before / before, share), np.where(own, before, rows)
