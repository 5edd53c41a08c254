"""Simulate sites whose model is updated as the nights pass, under four policies.

Usage: python -m benchmarks.study_closed_loop [RUNS] [SEED]

A site sees 25 patients a night, with a 3.9% event rate and an AUC near 0.8, and treats from a risk of 1 in
41. A drift begins between nights 91 and 181, and each policy is judged a year later, on the model that it has
reached.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from calcore.logistic import fit_logistic
from calcore.monitoring import Rows, Rules, SiteState, monitor, step
from calcore.verdict import one_look

PER_NIGHT = 25
YEAR = 365
PIVOT = -2.6
THRESHOLD = 1 / 41
RULES = Rules(threshold=THRESHOLD)
DRIFTS = [(-0.98, 1.0), (-0.5, 1.0), (0.5, 1.0), (0.0, 0.63)]
ORIGINAL = np.array([0.0, 1.0])
POPULATION = np.random.default_rng(0).normal(-3.85, 1.22, 5000)

# A policy yields the coefficients of each version that it makes.
Policy = Callable[[Rows, np.random.Generator], Iterator[np.ndarray]]


def drifted(logit, shift, slope):
    return shift + PIVOT + slope * (logit - PIVOT)


def simulate(rng, nights, shift=0.0, slope=1.0, start=0, end=np.inf) -> Rows:
    night = np.arange(nights).repeat(PER_NIGHT)
    logit = rng.normal(-3.85, 1.22, night.size)
    outcome = rng.random(night.size) < expit(
        np.where((night >= start) & (night < end), drifted(logit, shift, slope), logit)
    )
    return Rows(outcome, night, np.column_stack([np.ones(night.size), logit]), np.arange(night.size))


def truly_within_tolerance(coefficients, shift, slope) -> bool:
    """Judge a model on the true risks of a large population, free of sampling error."""
    logit = coefficients[0] + coefficients[1] * POPULATION
    truth = expit(drifted(POPULATION, shift, slope))
    intercept = fit_logistic(np.ones((logit.size, 1)), truth, offset=logit).coefficients[0]
    return bool(abs(intercept) <= 0.2 and abs(slope / coefficients[1] - 1) <= 0.2)


def calwatch(rows, rng, rules=RULES):
    state = SiteState.start(ORIGINAL)
    for first in range(0, len(rows), PER_NIGHT):
        state, decision = step(state, rows.take(slice(first, first + PER_NIGHT)), rules, rng=rng)
        if decision.cleared:
            state = state.released()
            yield state.watch.coefficients


def never(rows, rng):
    yield from ()


def review(every: int) -> Policy:
    """At this interval, take one look at the last 90 nights' unseen rows, and correct what is in breach.

    It needs 30 events for a slope too: a quarter seldom has 100, and the rule would never correct one.
    """

    def policy(rows, rng):
        coefficients, seen = ORIGINAL, 0
        for end in range(every * PER_NIGHT, len(rows) + 1, every * PER_NIGHT):
            window = rows.take(slice(max(seen, end - 90 * PER_NIGHT), end))
            if window.events < 30:
                continue
            look = one_look(window.outcome, expit(window.design @ coefficients))
            if look.verdict == "breach":
                refitted = look.slope_breached and fit_logistic(window.design, window.outcome)
                level_only = coefficients + np.array([look.intercept.value, 0])
                coefficients, seen = refitted.coefficients if refitted else level_only, end
                yield coefficients

    return policy


def closed_loop(policy: Policy, runs: int, seed: int) -> list[str]:
    """One row of the table. Every policy meets the same patients."""
    patients, rng = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    updated = [any(True for _ in policy(simulate(patients, YEAR), rng)) for _ in range(runs)]
    cells = [f"{np.mean(updated):.1%}"]
    for number, (shift, slope) in enumerate(DRIFTS):
        patients, sound, counts = np.random.default_rng([seed, number + 1]), [], []
        for _ in range(runs):
            start = patients.integers(91, 182)
            versions = [ORIGINAL, *policy(simulate(patients, start + YEAR, shift, slope, start), rng)]
            sound.append(truly_within_tolerance(versions[-1], shift, slope))
            counts.append(len(versions) - 1)
        cells.append(f"{np.mean(sound):.0%} ({np.median(counts):g})")
    return cells


def false_warnings(every: int, runs: int, seed: int) -> list[str]:
    """Of calibrated sites with no warning yet, the share that get one in each of five years."""
    rng, firsts = np.random.default_rng(seed), []
    for _ in range(runs):
        rows = simulate(rng, 5 * YEAR)
        first = monitor(rows.outcome, expit(rows.design[:, 1]), rows.night // every * every).first_warning
        firsts.append(np.inf if first is None else first)
    year = np.floor(np.array(firsts) / YEAR)
    return [f"{np.sum(year == number) / np.sum(year >= number):.1%}" for number in range(5)]


def delays(shift: float, slope: float, runs: int, seed: int) -> list[str]:
    """Median nights from a change to the first warning and breach, where that did not come before it."""
    rng, waits = np.random.default_rng(seed), []
    for start in rng.integers(91, 182, runs):
        rows = simulate(rng, 500, shift, slope, start)
        result = monitor(rows.outcome, expit(rows.design[:, 1]), rows.night)
        waits.append(
            [np.inf if it is None else it - start for it in (result.first_warning, result.first_breach)]
        )
    return [f"{np.median(wait[wait >= 0]):.0f}" for wait in np.transpose(waits)]


def false_breaches(runs: int, seed: int) -> str:
    """The share of years with a breach, where level and slope are both off by half the tolerance."""
    rng = np.random.default_rng(seed)
    years = (simulate(rng, YEAR, shift=0.1, slope=0.9) for _ in range(runs))
    results = (monitor(rows.outcome, expit(rows.design[:, 1]), rows.night) for rows in years)
    return f"{np.mean([result.first_breach is not None for result in results]):.1%}"


def unreleased(shift: float, nights: int | None, runs: int, seed: int) -> list[str]:
    """Nobody releases anything, and a drift lasts for some nights or for good.

    Of the sites that got a proposal: the share that still have one a year after the drift began, and the
    median nights from the drift's end to the last night with a cleared proposal, a proposal, and a breach.
    """
    rng, lasts = np.random.default_rng(seed), []
    for start in rng.integers(91, 182, runs):
        end = start + (nights or YEAR)
        rows = simulate(rng, start + YEAR, shift, start=start, end=end)
        state, last = SiteState.start(ORIGINAL), np.full(3, np.nan)
        for night, first in enumerate(range(0, len(rows), PER_NIGHT)):
            state, decision = step(state, rows.take(slice(first, first + PER_NIGHT)), RULES, rng=rng)
            last[[decision.cleared, bool(state.proposal), state.watch.in_breach]] = night - end
        if not np.isnan(last).any():
            lasts.append([bool(state.proposal), *last])
    kept, *waits = np.transpose(lasts)
    return [
        f"{len(lasts) / runs:.0%}",
        f"{kept.mean():.0%}",
        *(f"{np.median(it):.0f}" for it in waits if nights),
    ]


def main(runs: int = 400, seed: int = 0) -> None:
    def show(*cells):
        print("|", " | ".join(cells), "|", flush=True)

    print("Share within tolerance a year after the change (median number of new versions)")
    show("Policy", "Calibrated site updated in a year", *(f"Shift {a}, slope {b}" for a, b in DRIFTS))
    show("calwatch", *closed_loop(calwatch, runs, seed))
    diagnosis = partial(calwatch, rules=replace(RULES, affects_outcome=False))
    show("calwatch, with no third check", *closed_loop(diagnosis, runs, seed))
    show("Never update", *closed_loop(never, runs, seed))
    # It fits two models every night, and is far enough from the others for fewer runs to show it.
    show("Nightly 90-day rule", *closed_loop(review(every=1), max(runs // 4, 1), seed))
    show("Quarterly review", *closed_loop(review(every=90), runs, seed))
    print("False warnings in years 1 to 5")
    for name, every in (("Nightly", 1), ("Every 30 days", 30)):
        show(name, *false_warnings(every, 4 * runs, seed))
    print("Years with a breach at shift 0.1, slope 0.9:", false_breaches(4 * runs, seed))
    print("Unreleased: got a proposal; still has one; nights until uncleared, lapsed, and out of breach")
    for shift, nights in ((1.0, 60), (0.7, 90), (0.7, None), (-0.5, None)):
        show(
            f"Shift {shift} for {nights or 'all'} nights", *unreleased(shift, nights, max(runs // 4, 1), seed)
        )
    print("Median nights to a warning and to a breach")
    for shift, slope in DRIFTS:
        show(f"Shift {shift}, slope {slope}", *delays(shift, slope, 4 * runs, seed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
