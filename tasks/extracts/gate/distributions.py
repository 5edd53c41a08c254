"""Checks for changes that no case mix explains: other units, and constant, swapped or reversed columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import betaln

from tasks.extracts.cells import Floats
from tasks.extracts.gate.advice import UNITS
from tasks.extracts.gate.baseline import ENOUGH, Baseline
from tasks.extracts.gate.measures import TO_REFUSE, TO_WARN, Measure, Site, binomial_evidence, normal_evidence

FEWEST_USUAL = 30
CASE_MIX = 0.15  # a usual difference in centred rank between two hospitals


@dataclass(frozen=True)
class Ranked:
    """A column's values along a site's series, and their centred ranks among the usual values."""

    name: str
    values: Floats
    ranks: Floats


def check_distributions(site: Site) -> Iterator[Measure]:
    plan, ranked = site.plan, []
    for name in ("_outcome", *plan.risk_models, *plan.columns):
        baseline = site.baseline
        if baseline and not baseline.describes_patients(name):
            if baseline.accepted or _varies(site.series.extract[name]):
                continue
            baseline = None  # it is constant throughout a first extract, which is then no measure of itself
        values = site.sample[name].astype(np.float64, copy=False)
        measures = [] if name == "_outcome" else [_constant(site, baseline, name, values)]
        if baseline and baseline.ranks(name).size >= FEWEST_USUAL:
            ranked.append(column := Ranked(name, values, baseline.ranks(name).centred(values)))
            if _kind(site, name) == "binary":
                measures.append(_reversed(site, baseline, column))
            elif _kind(site, name) == "number":
                measures.append(_shift(site, baseline, column))
                # A risk that is several times too high is the very thing that the monitor is for.
                measures += [_scale(site, baseline, column)] if name in plan.columns else []
        yield from (it if site.matters(name) else replace(it, certain=0) for it in measures)
    if site.baseline:
        yield from _swaps(site, site.baseline, ranked)


def _varies(values: Floats) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def _kind(site: Site, name: str) -> str:
    column = site.plan.columns.get(name)
    if column is None:
        return "binary" if name == "_outcome" else "number"
    return "binary" if column.type == "flag" or len(column.levels) == 2 else column.type


def _rank_evidence(mean: Floats, size: Floats, usual: int, variance: float = 1 / 12) -> Floats:
    """The Mann-Whitney test. Ties only lower the variance from a twelfth."""
    return normal_evidence(mean / np.sqrt(variance * (1 / size + 1 / usual)))


def _shift(site: Site, baseline: Baseline, column: Ranked) -> Measure:
    stretches, label = site.sample.anywhere, site.named(column.name)
    size = stretches.sums(~np.isnan(column.values))[0]
    mean = stretches.sums(column.ranks)[0] / size
    usual, limits = baseline.ranks(column.name).size, site.plan.gate.shift
    warns = _rank_evidence(mean, size, usual) - TO_WARN
    # A site of young patients must not be tipped over the limit by chance in a short stretch.
    beyond_case_mix = np.maximum(np.abs(mean) - (0 if baseline.own else CASE_MIX), 0)
    refuses = _rank_evidence(beyond_case_mix, size, usual) - TO_REFUSE
    found = site.strongest(site.sample, stretches, 0.5 + np.abs(mean), warns, refuses, limits)
    if found is None:
        return Measure("shift", label)
    message = (
        f"{label} is {'higher' if mean[found.at] > 0 else 'lower'} in {found.words} than in "
        f"{baseline.words}, for {0.5 + abs(mean[found.at]):.0%} of pairs of patients. "
        f"{'That may be case mix. ' * bool(found.certain < limits.refuse)}{UNITS}"
    )
    return found.measure("shift", label, message)


def _scale(site: Site, baseline: Baseline, column: Ranked) -> Measure:
    """A skewed laboratory value in another unit still overlaps its usual values, and zeros stay zeros."""
    usual, stretches = baseline.ranks(column.name, positive=True), site.sample.anywhere
    if usual.size < FEWEST_USUAL or baseline.ranks(column.name).values[0] < 0:
        return Measure("scale", column.name)
    positive = column.values > 0
    size = stretches.sums(positive)[0]
    logs = stretches.sums(np.log(np.where(positive, column.values, 1)))[0] / size
    logs -= np.average(np.log(usual.values), weights=usual.counts)
    if not (np.abs(logs) >= np.log(max(site.plan.gate.scale.warn, 1))).any():
        return Measure("scale", column.name)
    mean = stretches.sums(usual.centred(np.where(positive, column.values, np.nan)))[0] / size
    evidence, times = _rank_evidence(mean, size, usual.size), np.exp(np.abs(logs))
    if not (baseline.own or baseline.accepted):
        evidence[np.abs(mean) < 0.35] = 0  # it may be one of the other sites that drags their mean away
    # A stretch that takes in sound rows as well would understate the factor, which points to the unit.
    times[np.abs(logs) < 0.65 * np.abs(logs[evidence > TO_REFUSE]).max(initial=0)] = 0
    found = site.strongest(
        site.sample, stretches, times, evidence - TO_WARN, evidence - TO_REFUSE, site.plan.gate.scale
    )
    if found is None:
        return Measure("scale", column.name)
    message = (
        f"{column.name} is about {float(f'{times[found.at]:.1g}'):,.0f} times "
        f"{'larger' if logs[found.at] > 0 else 'smaller'} in {found.words} than in {baseline.words}. {UNITS}"
    )
    return found.measure("scale", column.name, message)


def _constant(site: Site, baseline: Baseline | None, name: str, values: Floats) -> Measure:
    stretches, label, known = site.sample.newest, site.named(name), ~np.isnan(values)
    if not known[len(site.sample.past) :].any():
        return Measure("constant", label)
    last = values[known][-1]
    (same, same_before), (size, before) = stretches.sums(values == last), stretches.sums(known)
    if not ((same == size) & (size > 5)).any():
        return Measure("constant", label)

    def run_evidence(alike: Floats | float, total: Floats | float) -> Floats:
        """Against the chance of so long a run, where `alike` of `total` usual values were this one."""
        return np.asarray(betaln(alike + 1, total - alike + 1) - betaln(alike + 1 + size, total - alike + 1))

    usual = baseline and baseline.ranks(name)
    if usual and usual.size:
        warns = run_evidence(usual.counts[usual.values == last].sum(), usual.size)
        refuses = warns / 4  # at this site, other values may be four times rarer
    else:
        measured = name in site.plan.columns and _kind(site, name) == "number" and last != 0
        warns, refuses = size / 4, size * measured
    own = run_evidence(same_before, before)
    warns, refuses = np.where(before >= ENOUGH, own, warns), np.where(before >= ENOUGH, own, refuses)
    found = site.strongest(site.sample, stretches, same == size, warns - TO_WARN, refuses - TO_REFUSE)
    if found is None:
        return Measure("constant", label)
    message = f"{label} is constant in {found.words}. The export may be filling in a default."
    return found.measure("constant", label, message)


def _reversed(site: Site, baseline: Baseline, column: Ranked) -> Measure:
    stretches, label = site.sample.newest, site.named(column.name)
    usual = baseline.ranks(column.name)
    share = usual.counts[usual.values == 1].sum() / usual.size
    rarer, share = (1, share) if share < 0.5 else (0, 1 - share)
    # The nearer to a half, the more the reverse is within reach of case mix.
    warns_below, refuses_below = (0.35, 0.35) if baseline.own else (0.25, 0.125)
    if share > warns_below:
        return Measure("reversed", label)
    count, size = stretches.sums(column.values == rarer)[0], stretches.sums(~np.isnan(column.values))[0]
    mirrored = (count / size - share) / (1 - 2 * share) >= 0.8
    if not mirrored.any():
        return Measure("reversed", label)
    evidence = binomial_evidence(count, size, share + 1 / np.sqrt(usual.size)) - TO_REFUSE
    found = site.strongest(site.sample, stretches, mirrored, evidence, evidence * (share <= refuses_below))
    if found is None:
        return Measure("reversed", label)
    message = (
        f"{label} seems to have its two codes reversed: the rarer one has {share:.0%} of {baseline.words}, "
        f"and {count[found.at] / size[found.at]:.0%} of {found.words}. "
        "If the site codes it so, give it its own codes under sites in the plan."
    )
    return found.measure("reversed", label, message)


def _swaps(site: Site, baseline: Baseline, columns: list[Ranked]) -> Iterator[Measure]:
    stretches = site.sample.newest
    moved = []
    for column in columns:
        size = stretches.sums(~np.isnan(column.values))[0]
        mean = stretches.sums(column.ranks)[0] / size
        # Only columns that have moved are paired, or a plan of 50 would cost a thousand tests a site.
        if ((np.abs(mean) > 0.03) & (np.abs(mean) * np.sqrt(12 * size) > 2)).any():
            moved.append((column, mean, size))
    swaps = []
    for (one, one_mean, one_size), (other, other_mean, other_size) in combinations(moved, 2):
        if _kind(site, one.name) == _kind(site, other.name) and (
            site.matters(one.name) or site.matters(other.name)
        ):
            swaps += _swap(
                site,
                baseline,
                (one.name, other.name),
                (one_mean, other_mean),
                np.minimum(one_size, other_size),
            )
    yield from swaps or [Measure("swapped", "")]


def _swap(
    site: Site, baseline: Baseline, names: tuple[str, str], means: tuple[Floats, Floats], size: Floats
) -> list[Measure]:
    """Two columns have swapped if each has moved to where the other was, and they were far enough apart."""
    one, other = (baseline.ranks(name) for name in names)
    apart = np.average(one.centred(other.values), weights=other.counts)
    if abs(apart) < (0.05 if baseline.own else 0.15):
        return []
    exchanged = (np.abs(means[0] / apart - 1.1) <= 0.4) & (np.abs(-means[1] / apart - 1.1) <= 0.4)
    if not exchanged.any():
        return []
    variance = np.var(one.centred(baseline.columns[names[0]]) - other.centred(baseline.columns[names[1]]))
    evidence = (
        _rank_evidence(means[0] - means[1], size, min(one.size, other.size), float(variance)) - TO_REFUSE
    )
    found = site.strongest(site.sample, site.sample.newest, exchanged, evidence, evidence)
    if found is None:
        return []
    labels = [site.named(name) for name in names]
    message = (
        f"{labels[0]} and {labels[1]} seem to be swapped in {found.words}: each looks as the other does in "
        f"{baseline.words}. Check the order of the export's columns."
    )
    return [found.measure("swapped", label, message) for label in labels]
