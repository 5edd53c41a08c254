"""Try each decision rule on data that breaks its assumptions.

Usage: python -m benchmarks.study_verdicts [RUNS] [SEED] [STUDY...]

The site is that of `study_closed_loop`. Every night goes through the
product's own `step` or `step_network`, and each cleared proposal is released. The slower studies take a
share of RUNS, and say how many they ran.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit, logit, ndtr
from threadpoolctl import threadpool_limits

from benchmarks.study_closed_loop import (
    ORIGINAL,
    PIVOT,
    POPULATION,
    RULES,
    THRESHOLD,
    YEAR,
    truly_within_tolerance,
)
from benchmarks.study_coverage import truth
from calcore import evaluate, monitor, one_look
from calcore.monitoring import (
    NetworkState,
    Rows,
    SiteState,
    Watch,
    lost_discrimination,
    review,
    site_findings,
    step,
    step_network,
)

CENTRE, SPREAD = -3.85, 1.22
TRUTH = truth(CENTRE, SPREAD, 0, 1, THRESHOLD)


def as_rows(outcome, night, log_odds, patient=None) -> Rows:
    design = np.column_stack([np.ones(night.size), log_odds])
    return Rows(outcome, night, design, np.arange(night.size), patient)


def site(rng, nights, per_night=25, shift=0.0, prevented=0.0, noise=False, slope=1.0) -> Rows:
    """`shift`, `prevented` and `noise` are each one value, or one for each night."""
    night = np.arange(nights).repeat(per_night)
    shift, prevented, noise = (np.broadcast_to(it, nights)[night] for it in (shift, prevented, noise))
    true = rng.normal(CENTRE, SPREAD, night.size)
    # A score that is half signal and half noise, with the spread that it had.
    score = np.where(
        noise, CENTRE + (true - CENTRE) / 2 + rng.normal(0, SPREAD * 0.75**0.5, night.size), true
    )
    risk = expit(shift + PIVOT + slope * (true - PIVOT)) * (1 - prevented * (score >= logit(THRESHOLD)))
    return as_rows(rng.random(night.size) < risk, night, score)


def with_repeats(rng, patients, nights, kind) -> Rows:
    """Each row's risk is exactly right, and one patient's outcomes go together."""
    stays = kind == "20 rows a stay"
    patient = np.arange(patients).repeat(20 if stays else rng.geometric(0.4, patients))
    visit = np.arange(patient.size) - np.searchsorted(patient, patient)
    night = rng.integers(nights, size=patients)[patient]
    night += visit // 8 if stays else visit * rng.integers(1, 60, patients)[patient]

    def alike(share):
        return share**0.5 * rng.normal(size=patients)[patient] + (1 - share) ** 0.5 * rng.normal(
            size=patient.size
        )

    log_odds = CENTRE + SPREAD * alike(0.9)
    outcome = ndtr(alike(1 if stays else 0.8)) < expit(log_odds)
    return as_rows(outcome, night, log_odds, patient).take(np.argsort(night, kind="stable"))


def nightly(rows, rng, rules=RULES, state=None, first=0):
    """Each night with the site's state and decision, before any release."""
    state, edges = (
        state or SiteState.start(ORIGINAL),
        np.searchsorted(rows.night, np.arange(rows.night[-1] + 2)),
    )
    for night in range(first, len(edges) - 1):
        state, decision = step(state, rows.take(slice(*edges[night : night + 2])), rules, rng=rng)
        yield night, state, decision
        state = state.released() if decision.cleared else state


def findings(rows, rng, kind):
    """Whether each night has the finding, and the last verdict."""
    standing, found = [], []
    for _, state, _ in nightly(rows, rng):
        standing = [f"{it.kind}/{it.subgroup}" for it in site_findings(state.watch, {}, standing)]
        found.append(f"{kind}/all" in standing)
    return np.array(found), state.watch.verdict


def from_night(start, nights, value):
    return value * (np.arange(nights) >= start)


def repeats_once(rng, kind, patients):
    rows, true = with_repeats(rng, patients, YEAR, kind), TRUTH
    risk = expit(rows.design[:, 1])
    found = evaluate(rows.outcome, risk, patient=rows.patient, threshold=THRESHOLD, resamples=400, rng=rng)
    covered = ("intercept", "slope", "oe_ratio", "auc", "brier", "net_benefit")
    return {
        "breach": found.verdict == "breach",
        "breach, patients ignored": one_look(rows.outcome, risk).verdict == "breach",
    } | {f"{name} covered": found[name].low <= true[name] <= found[name].high for name in covered}


def repeats_nightly(rng, kind):
    rows = with_repeats(rng, 25 * YEAR, YEAR, kind)
    rows = rows.take(rows.night < YEAR)
    return {
        "signal": any(state.watch.warning or state.watch.in_breach for _, state, _ in nightly(rows, rng)),
        "signal, patients ignored": monitor(rows.outcome, expit(rows.design[:, 1]), rows.night).first_warning
        is not None,
    }


def prevention(rng, share, years=1):
    decisions = [it for *_, it in nightly(site(rng, years * YEAR, prevented=share), rng)]
    return {"proposed": any(it.update for it in decisions), "cleared": any(it.cleared for it in decisions)}


def true_fall(rng):
    start = rng.integers(91, 182)
    rows = site(rng, start + 500, shift=from_night(start, start + 500, -0.98))
    cleared = next((night for night, _, it in nightly(rows, rng) if it.cleared), np.inf)
    return {"median nights until cleared": cleared - start}


def masked_rise(rng, odds, share):
    found, _ = findings(site(rng, YEAR, shift=np.log(odds), prevented=share), rng, "untreated")
    return {"finding": found.any()}


def noise(rng, turns):
    start = rng.integers(91, 182) if turns else 0
    rows, found = site(rng, start + YEAR, noise=from_night(start, start + YEAR, turns)), []
    for night, state, _ in nightly(rows, rng):
        so_far = rows.take(rows.night <= night)
        both = np.column_stack([so_far.design[:, 1], so_far.design @ state.watch.coefficients])
        ranked = Rows(so_far.outcome, so_far.night, both, so_far.index)
        found.append(lost_discrimination(ranked, RULES, standing=any(found[-1:])) is not None)
    return {
        "finding": any(found),
        "finding at the end": found[-1],
        "ok at the end": state.watch.verdict == "ok",
    }


def curve(rng, per_night, dip):
    """`dip` moves the true log-odds near the threshold alone."""
    rows = site(rng, YEAR, per_night)
    true = rows.design[:, 1] + dip * np.exp(-((rows.design[:, 1] - logit(THRESHOLD)) ** 2) / 0.5)
    rows = as_rows(rng.random(len(rows)) < expit(true), rows.night, rows.design[:, 1])
    state, standing, found = SiteState.start(ORIGINAL), [], [False]
    for night in range(YEAR):
        state = state.met(rows.take(rows.night == night), RULES)
        standing = [f"{it.kind}/{it.subgroup}" for it in site_findings(state.watch, {}, standing)]
        found.append("curve/all" in standing)
    raised = (np.diff(np.array(found, dtype=int)) > 0).sum()
    return {"finding": raised > 0, "raised more than once": raised > 1}


def off_by(coefficients, shift):
    """How far a model's log-odds are from the truth, as a root mean square over those with the event."""
    gap = coefficients[0] + (coefficients[1] - 1) * POPULATION - shift
    return np.average(gap**2, weights=expit(POPULATION + shift)) ** 0.5


def run_network(rng, sites, nights, together=True):
    """The sites' last coefficients, and the first night of the network's breach."""
    if not together:
        ends = [list(nightly(rows, rng))[-1] for rows in sites]
        return [(state.released() if it.cleared else state).watch.coefficients for _, state, it in ends], None
    state, breach = NetworkState.of([SiteState.start(ORIGINAL)] * len(sites), RULES), np.inf
    for night in range(nights):
        tonight = {
            at: rows.take(slice(*rows.night.searchsorted([night, night + 1])))
            for at, rows in enumerate(sites)
        }
        state, decisions = step_network(state, tonight, RULES, rng=rng)
        breach = min(breach, night) if state.watch.in_breach else breach
        state = state.released([at for at, it in decisions.items() if it.cleared])
    return [it.watch.coefficients for it in state.sites], breach


def shared_shift(rng):
    start = rng.integers(91, 182)
    nights = start + YEAR
    sites = [site(rng, nights, 5, from_night(start, nights, -0.5)) for _ in range(20)]
    ends, breach = run_network(rng, sites, nights)
    return {
        "median nights until the network breaches": breach - start,
        "sites in tolerance": np.mean([truly_within_tolerance(it, -0.5, 1) for it in ends]),
    }


def sound_network(rng):
    """A month's rows at a time: the evidence, and its first signal, do not depend on how they are batched."""
    sites = [site(rng, YEAR, 5) for _ in range(20)]
    state, borrowed = NetworkState.of([SiteState.start(ORIGINAL)] * 20, RULES), False
    for month in range(13):
        rows = {at: it.take(it.night // 30 == month) for at, it in enumerate(sites)}
        state, _ = step_network(state, rows, RULES, rng=rng)
        borrowed |= any(it.proposal and it.proposal.borrowed for it in state.sites)
    signals = {"warning": state.watch.first_warning, "breach": state.watch.first_breach}
    return {name: night is not None for name, night in signals.items()} | {"borrowed": borrowed}


def borrowing(rng, mean, large_site=False):
    """The mean error of each kind of site, with the network and alone. The sites are in order of shift."""
    shifts = np.array([mean] + [0.0] * 19) if large_site else np.sort(rng.normal(mean, 0.4, 20))
    sites = [site(rng, YEAR, 150 if large_site and not at else 5, shift) for at, shift in enumerate(shifts)]
    kinds = {
        "all": np.full(20, True),
        "lowest fifth": np.arange(20) < 4,
        "highest fifth": np.arange(20) >= 16,
    }
    kinds = {"the large site": shifts != 0, "the others": shifts == 0} if large_site else kinds
    found = {}
    for label, together in (("with", True), ("without", False)):
        errors = np.array([*map(off_by, run_network(rng, sites, YEAR, together)[0], shifts, strict=True)])
        found |= {f"error of {kind}, {label}": errors[these].mean() for kind, these in kinds.items()}
    return dict(sorted(found.items()))


def seasons(rng, step_of=0.0, history=True):
    """Three years after a year of history. A step comes at any time of the first of them."""
    nights, first = 4 * YEAR, YEAR
    start = rng.integers(YEAR, 2 * YEAR)
    shift = 0.3 * np.sin(2 * np.pi * (np.arange(nights) / YEAR + rng.random())) + from_night(
        start, nights, step_of
    )
    rows, versions, errors = site(rng, nights, 150, shift), [], []
    state = SiteState.start(ORIGINAL).met(rows.take(rows.night < first), RULES) if history else None
    for night, state, decision in nightly(rows, rng, state=state, first=first if history else 0):  # noqa: B020
        versions += [night] * (decision.cleared and night >= first)
        errors += [off_by(state.watch.coefficients, shift[night])] * (night >= first)
    found = {
        "mean versions": len(versions),
        "error": np.mean(errors),
        "error, never updating": np.abs(shift[first:]).mean(),
    }
    if step_of:
        found["median nights until a release"] = next((it - start for it in versions if it >= start), np.inf)
        found["in tolerance at the end"] = truly_within_tolerance(state.watch.coefficients, step_of, 1)
    return found


def sixty_events(rng):
    rows = site(rng, 60, shift=0.5)
    rows = rows.take(rows.night <= rows.night[min(rows.outcome.cumsum().searchsorted(60), len(rows) - 1)])
    return {"ok": step(SiteState.start(ORIGINAL), rows, RULES, rng=rng)[1].in_use.verdict == "ok"}


def first_look(rng, rows, among=1):
    return review(SiteState(Watch(ORIGINAL, RULES, once=True, among=among).extended(rows, RULES)), rng=rng)[1]


def slightly_off(rng):
    return {"updated": first_look(rng, site(rng, 120, shift=0.1)).update is not None}


def small_sites(rng):
    sites = [site(rng, 1, int(size)) for size in np.geomspace(30, 1000, 200)]
    return {
        "mean breaches": sum(first_look(rng, it, 200).in_use.verdict == "breach" for it in sites),
        "mean breaches, unshared": sum(first_look(rng, it).in_use.verdict == "breach" for it in sites),
    }


def few_events(rng, rows):
    """At the edge of what is no fault: level and slope are both off by half the tolerance."""
    return {"breach": first_look(rng, site(rng, 1, rows, -0.1, slope=0.9)).in_use.verdict == "breach"}


def overstated(rng, shift, per_night):
    start = rng.integers(91, 182)
    rows = site(rng, start + 2 * YEAR, per_night, from_night(start, start + 2 * YEAR, shift))
    found = next((it.in_use for night, _, it in nightly(rows, rng) if it.update and night >= start), None)
    if found is None:
        return {}
    return {
        "mean estimate": found.intercept.value,
        "covered": found.intercept.low <= shift <= found.intercept.high,
    }


KINDS = ("patients return", "20 rows a stay")
# Each study's trial, its share of the runs, and its settings.
STUDIES = {
    "repeats_once": (repeats_once, 5, [(kind, n) for kind in KINDS for n in (1000, 3000)]),
    "repeats_nightly": (repeats_nightly, 1, [(kind,) for kind in KINDS]),
    "prevention": (prevention, 0.5, [(0.3,), (0.5,), (0.5, 3)]),
    "true_fall": (true_fall, 1, [()]),
    "masked_rise": (masked_rise, 0.5, [(1.5, 0.3), (1.5, 0.5), (1.0, 0.0)]),
    "noise": (noise, 0.5, [(True,), (False,)]),
    "shared_shift": (shared_shift, 0.25, [()]),
    "sound_network": (sound_network, 2.5, [()]),
    "borrowing": (borrowing, 0.1, [(0.0,), (-0.5,), (-0.7, True)]),
    "seasons": (seasons, 0.1, [(), (0.5,), (-0.5,), (0.0, False)]),
    "sixty_events": (sixty_events, 5, [()]),
    "slightly_off": (slightly_off, 5, [()]),
    "small_sites": (small_sites, 0.25, [()]),
    "few_events": (few_events, 10, [(60,), (150,), (500,)]),
    "curve": (curve, 0.5, [(25, 0.0), (100, 0.0), (100, 0.4)]),
    "overstated": (overstated, 0.5, [(0.3, 25), (0.3, 150), (0.5, 25), (-0.98, 25)]),
}


def _trial(trial, setting, seed):
    with threadpool_limits(1):
        return trial(np.random.default_rng(seed), *setting)


def summary(name, values) -> str:
    if name.startswith("median"):
        return f"{name} {np.median([it for it in values if it >= 0]):.0f}"
    return (
        f"{name} {np.mean(values):.3f}"
        if name.startswith(("mean", "error"))
        else f"{name} {np.mean(values):.1%}"
    )


def main(runs: str = "300", seed: str = "0", *names: str) -> None:
    with ProcessPoolExecutor() as workers:
        for name in names or STUDIES:
            trial, share, settings = STUDIES[name]
            for number, setting in enumerate(settings):
                seeds = [(int(seed), number, run) for run in range(max(round(int(runs) * share), 1))]
                results = [
                    it for it in workers.map(partial(_trial, trial, setting), seeds, chunksize=2) if it
                ]
                figures = "; ".join(summary(key, [it[key] for it in results]) for key in results[0])
                print(f"{name}{list(setting) or ''}, {len(results):,} runs: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
