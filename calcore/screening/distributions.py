"""Checks for changes that no case mix explains: other units, and constant, swapped or reversed columns."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np
from scipy.special import betaln, log_ndtr

from calcore.inputs import Floats
from calcore.screening.baseline import ENOUGH, UNPROVEN, Baseline
from calcore.screening.measures import TO_REFUSE, TO_WARN, Levels, Measure, SiteSeries, binomial_evidence

FEWEST_USUAL = 30
FEWEST_IN_A_UNIT = 10  # different values
CASE_MIX = 0.15  # a usual difference in centred rank between two hospitals


def _usual(site: SiteSeries, name: str) -> Baseline | None:
    """The baseline, where it can say how a column's values are distributed."""
    it = site.baseline
    return it if it and it.describes_patients(name) and it.ranks(name).size >= FEWEST_USUAL else None


def _rank_evidence(mean: Floats, size: Floats, usual: int, variance: float = 1 / 12) -> Floats:
    """The Mann-Whitney test. Ties only lower the variance from a twelfth."""
    return np.asarray(-log_ndtr(-np.abs(mean) / np.sqrt(variance * (1 / size + 1 / usual))) - np.log(2))


def check_shift(site: SiteSeries, name: str, levels: Levels) -> Measure | None:
    if not (baseline := _usual(site, name)):
        return None
    (mean, size), usual = site.mean_ranks(name), baseline.ranks(name).size
    warns = _rank_evidence(mean, size, usual) - TO_WARN
    # A site of young patients must not be tipped over the limit by chance in a short stretch.
    beyond_case_mix = np.maximum(np.abs(mean) - (0 if baseline.own else CASE_MIX), 0)
    refuses = _rank_evidence(beyond_case_mix, size, usual) - TO_REFUSE
    found = site.strongest(site.sample, site.sample.anywhere, 0.5 + np.abs(mean), warns, refuses, levels)
    return found and found.saying(
        f"{name} is {'higher' if mean[found.at] > 0 else 'lower'} in {found.message} than in "
        f"{baseline.words}, for {0.5 + abs(mean[found.at]):.0%} of pairs of patients."
        + (" That may be case mix." if found.certain < levels.refuse else "")
    )


def check_scale(site: SiteSeries, name: str, levels: Levels) -> Measure | None:
    """A skewed laboratory value in another unit still overlaps its usual values, and zeros stay zeros."""
    if not (baseline := _usual(site, name)):
        return None
    usual, stretches, values = baseline.ranks(name, positive=True), site.sample.anywhere, site.sample[name]
    if usual.size < FEWEST_USUAL or baseline.ranks(name).values[0] < 0:
        return None
    positive = values > 0
    size = stretches.sums(positive)[0]
    logs = stretches.sums(np.log(np.where(positive, values, 1)))[0] / size
    logs -= np.average(np.log(usual.values), weights=usual.counts)
    if not (np.abs(logs) >= np.log(max(levels.warn, 1))).any():
        return None
    mean = stretches.sums(usual.centred(np.where(positive, values, np.nan)))[0] / size
    evidence, times = _rank_evidence(mean, size, usual.size), np.exp(np.abs(logs))
    if not (baseline.own or baseline.accepted):
        evidence[np.abs(mean) < 0.35] = 0  # it may be one of the other sites that drags their mean away
    # A stretch that takes in sound rows as well would understate the factor, which points to the unit.
    times[np.abs(logs) < 0.65 * np.abs(logs[evidence > TO_REFUSE]).max(initial=0)] = 0
    found = site.strongest(site.sample, stretches, times, evidence - TO_WARN, evidence - TO_REFUSE, levels)
    return found and found.saying(
        f"{name} is about {float(f'{times[found.at]:.1g}'):,.0f} times "
        f"{'larger' if logs[found.at] > 0 else 'smaller'} in {found.message} than in {baseline.words}."
    )


def check_mixed(site: SiteSeries, name: str, _levels: Levels) -> Measure | None:
    """Two units in one column make two like clusters of logarithms, with little between them."""
    series, baseline = site.sample, site.baseline
    values = series[name][max(len(series.past) - UNPROVEN, 0) :]
    if not (split := _two_clusters(values)):
        return None
    (cut, times), positive = split, values[values > 0]
    share = (positive > cut).mean()
    usual = baseline.ranks(name, positive=True) if baseline and baseline.accepted else None
    if usual and share / 3 < usual.counts[usual.values > cut].sum() / max(usual.size, 1) < (2 + share) / 3:
        return None  # both kinds of value are usual, as where a marker parts the well from the ill
    larger = share < 0.5
    every = site.series.extract[name][site.series.rows]
    odd = site.series.rows[every > cut if larger else (every > 0) & (every < cut)]
    size = int((every > 0).sum())
    message = (
        f"{name} seems to be in two units: {len(odd) / max(size, 1):.0%} of its values are about "
        f"{float(f'{times:.2g}'):,.0f} times {'larger' if larger else 'smaller'} than the others."
    )
    sure = min(share, 1 - share) * len(positive) >= FEWEST_USUAL
    return Measure(times, times * sure, odd, message) if 0 < len(odd) < size else None


def _two_clusters(values: Floats) -> tuple[float, float] | None:
    """The value that parts them, and the ratio of their medians. Otsu's rule finds the cut."""
    logs = np.sort(np.log(values[values > 0]))
    if len(logs) < 2 * FEWEST_IN_A_UNIT or (values < 0).any():
        return None
    size = np.arange(1, len(logs))
    at = int(np.argmax((logs - logs.mean()).cumsum()[:-1] ** 2 / (size * (len(logs) - size)))) + 1
    parts = logs[:at], logs[at:]
    if min(len(np.unique(it)) for it in parts) < FEWEST_IN_A_UNIT:  # a detection limit, or a few doses
        return None
    (low, high), spreads = map(np.median, parts), [it.std() for it in parts]
    between = np.count_nonzero(np.abs(logs - (low + high) / 2) < (high - low) / 12)
    alike = max(spreads) < 2 * min(spreads) and high - low > 5 * np.mean(spreads)
    apart = between < min(map(len, parts)) / 15
    return (float(np.exp((low + high) / 2)), float(np.exp(high - low))) if alike and apart else None


def check_constant(site: SiteSeries, name: str, levels: Levels, measured: Collection[str]) -> Measure | None:
    """A `measured` column, unlike a code, is not constant even where nothing says what is usual."""
    baseline, stretches, values = site.baseline, site.sample.newest, site.sample[name]
    if baseline and not baseline.describes_patients(name):
        everywhere = site.series.extract[name]
        if baseline.accepted or np.fmax.reduce(everywhere) > np.fmin.reduce(everywhere):
            return None
        baseline = None  # it is constant throughout a first extract, which is then no measure of itself
    known = ~np.isnan(values)
    if not known[len(site.sample.past) :].any():
        return None
    last = values[known][-1]
    (same, same_before), (size, before) = stretches.sums(values == last), stretches.sums(known)
    if not ((same == size) & (size > 5)).any():
        return None

    def run_evidence(alike: Floats | float, total: Floats | float) -> Floats:
        """Against the chance of so long a run, where `alike` of `total` usual values were this one."""
        return np.asarray(betaln(alike + 1, total - alike + 1) - betaln(alike + 1 + size, total - alike + 1))

    usual = baseline and baseline.ranks(name)
    if usual and usual.size:
        warns = run_evidence(usual.counts[usual.values == last].sum(), usual.size)
        refuses = warns / 4  # at this site, other values may be four times rarer
    else:
        warns, refuses = size / 4, size * (name in measured and last != 0)
    own = run_evidence(same_before, before)
    warns, refuses = np.where(before >= ENOUGH, own, warns), np.where(before >= ENOUGH, own, refuses)
    found = site.strongest(site.sample, stretches, same == size, warns - TO_WARN, refuses - TO_REFUSE, levels)
    return found and found.saying(f"{name} is constant in {found.message}.")


def check_reversed(site: SiteSeries, name: str, levels: Levels) -> Measure | None:
    if not (baseline := _usual(site, name)):
        return None
    stretches, usual, values = site.sample.newest, baseline.ranks(name), site.sample[name]
    # In a sample, the rarer code can have most of the rows.
    weight = ~np.isnan(values) * (site.sample["_weight"] if "_weight" in site.sample.extract else 1.0)
    before = ~np.isnan(baseline.columns[name]) * baseline.columns.get("_weight", 1.0)
    share = before[baseline.columns[name] == 1].sum() / before.sum()
    rarer, share = (1, share) if share < 0.5 else (0, 1 - share)
    # The nearer to a half, the more the reverse is within reach of case mix.
    warns_below, refuses_below = (0.35, 0.35) if baseline.own else (0.25, 0.125)
    if share > warns_below:
        return None
    count, total, squares = (stretches.sums(it)[0] for it in (weight * (values == rarer), weight, weight**2))
    count, size = np.array([count, total]) * total / squares  # as effective rows
    mirrored = (count / size - share) / (1 - 2 * share) >= 0.8
    if not mirrored.any():
        return None
    evidence = binomial_evidence(count, size, share + 1 / np.sqrt(usual.size)) - TO_REFUSE
    refuses = evidence * (share <= refuses_below)
    found = site.strongest(site.sample, stretches, mirrored, evidence, refuses, levels)
    return found and found.saying(
        f"{name} seems to have its two codes reversed: the rarer one has {share:.0%} of {baseline.words}, "
        f"and {count[found.at] / size[found.at]:.0%} of {found.message}."
    )


def check_swaps(site: SiteSeries, names: Sequence[str], unread: Collection[str]) -> dict[str, Measure | None]:
    """Among columns of one kind. Two that are both `unread` by the model are not paired."""
    # Only columns that have moved are paired, or a plan of 50 would cost a thousand tests a site.
    ranks = {name: _newest_ranks(site, name) for name in names if _usual(site, name)}
    moved = [
        it for it, (mean, n) in ranks.items() if (abs(mean) > np.maximum(0.03, 2 / np.sqrt(12 * n))).any()
    ]
    pairs = [pair for pair in combinations(moved, 2) if not set(pair) <= set(unread)]
    return {name: it for pair in pairs[::-1] if (it := _swap(site, pair)) for name in pair}


def _newest_ranks(site: SiteSeries, name: str) -> Floats:
    return np.array(site.mean_ranks(name))[:, : len(site.sample.newest.start)]


def _swap(site: SiteSeries, names: tuple[str, str]) -> Measure | None:
    """Two columns have swapped if each has moved to where the other was, and they were far enough apart."""
    baseline, (means, sizes) = site.baseline, np.stack([_newest_ranks(site, it) for it in names], axis=1)
    assert baseline is not None
    one, other = (baseline.ranks(name) for name in names)
    apart = np.average(one.centred(other.values), weights=other.counts)
    if abs(apart) < (0.05 if baseline.own else 0.15):
        return None
    exchanged = (np.abs(means[0] / apart - 1.1) <= 0.4) & (np.abs(-means[1] / apart - 1.1) <= 0.4)
    if not exchanged.any():
        return None
    variance = np.var(one.centred(baseline.columns[names[0]]) - other.centred(baseline.columns[names[1]]))
    usual = min(one.size, other.size)
    evidence = _rank_evidence(means[0] - means[1], sizes.min(axis=0), usual, float(variance)) - TO_REFUSE
    found = site.strongest(site.sample, site.sample.newest, exchanged, evidence, evidence, Levels())
    return found and found.saying(
        f"{names[0]} and {names[1]} seem to be swapped in {found.message}: each looks as the other does in "
        f"{baseline.words}."
    )
