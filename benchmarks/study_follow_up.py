"""Do intervals and verdicts hold under censoring, competing events, sampling and imputation?

`python -m benchmarks.study_follow_up [SEED [PART...]]` takes about 15 minutes on one core.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import calcore
from benchmarks.study_coverage import COVERED, FAMILIES, truth
from calcore.cohort import Cohort
from calcore.cohort_tally import CohortTally
from calcore.evaluation.sample import Options, Sample
from calcore.monitoring import Rows, Rules, SiteState, Watch, step, watch_network
from calcore.monitoring.nightly import given_rows
from calcore.monitoring.watch import AS_GIVEN

CENTRE, SPREAD, THRESHOLD, HORIZON = -2.0, 1.1, 0.15, 5


@dataclass(frozen=True)
class Setting:
    """A cohort of which 16% have the event in five years. A pair is for its first and second half."""

    censoring: float | tuple[float, float] = 0  # the hazard, in five years. At 0.76, half are censored
    competing: float = 0  # the share of those without the event who have another first
    kept: float | tuple[float, float] = 1  # the share that is sampled, of those not seen to have the event
    uneven: bool = False  # each row is sampled at a rate of its own too, from 1 in 1 to 1 in 10
    visits: int = 1
    by_risk: float = 1  # the hazard ratio of censoring, for the upper half of the risks
    by_site: bool = False  # the two halves are sites, and the second has higher risks
    still_open: bool = False  # patients came evenly over ten years, and the data is of their end


def draw(
    rng: np.random.Generator, n: int, it: Setting, shift: Any = 0.0
) -> tuple[Any, Any, dict[str, Any], Any]:
    """Outcomes, risks, `evaluate`'s options, and each row's place in the cohort."""
    patient, second = np.arange(n) // it.visits, np.arange(n) >= n // 2

    def shared() -> Any:
        return 0.8 * rng.normal(size=n)[patient] + 0.6 * rng.normal(size=n)

    def by_half(value: Any) -> Any:
        return np.broadcast_to(value, 2)[second.astype(int)]

    z = shared()
    x = CENTRE + SPREAD * z
    if it.by_site:
        x = x[np.argsort(z + rng.normal(size=n))]
    event = ndtr(shared()) < expit(x + shift)
    other = ~event & (rng.random(n) < it.competing * 2 * ndtr(x - CENTRE))
    # Those at higher risk have their events sooner.
    ends = HORIZON * np.where(
        event | other, rng.random(n) ** (2 * ndtr(x - CENTRE) + 0.2), 1 + rng.exponential(size=n)
    )
    hazard = by_half(it.censoring) * np.where(x > CENTRE, it.by_risk**0.5, it.by_risk**-0.5)
    leaves = HORIZON * rng.exponential(size=n)[patient] / np.maximum(hazard, 1e-9)
    if it.still_open:
        leaves = np.minimum(leaves, 10 * (1 - np.arange(n) / n))
    status = np.where(leaves < ends, 0, np.where(other, 2, 1))
    seen = event & (status == 1)
    chance = np.where(seen, 1, by_half(it.kept)) / (rng.integers(1, 11, n) if it.uneven else 1)
    at = np.flatnonzero(rng.random(n) < chance)
    timed = bool(np.any(it.censoring) or it.competing or it.still_open)
    about = {"weights": 1 / chance[at]} if chance.min() < 1 else {}
    about |= {"time": np.minimum(ends, leaves)[at], "horizon": HORIZON} if timed else {}
    about |= {"patient": patient[at]} if it.visits > 1 else {}
    about |= {"site": second[at]} if it.by_site else {}
    return (status if timed else event)[at], expit(x[at]), about, at


HALF = Setting(censoring=0.76)
SETTINGS = {
    "Half censored": HALF,
    "A competing event, and half censored": Setting(0.85, competing=0.25),
    "1 in 5 non-events": Setting(kept=0.2),
    "All three": Setting(0.85, 0.25, 0.2),
    "All three, with 3 rows a patient": Setting(0.85, 0.25, 0.2, visits=3),
    "Weights from 1 to 10": Setting(uneven=True),
    "Censoring that differs by site": Setting((0.2, 1.5), by_site=True),
}
OVER_TIME = {
    "Censoring rises at mid-year": Setting((0.2, 1.5)),
    "Sampling goes from 1 in 5 to all": Setting(kept=(0.2, 1)),
    "Sampling goes from all to 1 in 5": Setting(kept=(1, 0.2)),
    "Half are too recent to reach the horizon": replace(HALF, still_open=True),
}


def coverage(
    rng: np.random.Generator, runs: int = 2000, settings: dict[str, Setting] = SETTINGS
) -> pd.DataFrame:
    """In percent, on a cohort of 3,000; of 9,000 where that is sampled unevenly or patients return."""
    true, table = truth(CENTRE, SPREAD, 0, 1, THRESHOLD), {}
    for name, it in settings.items():
        held = []
        for _ in range(runs):
            outcome, risk, about, _ = draw(rng, 9000 if it.uneven or it.visits > 1 else 3000, it)
            sample = Sample(CohortTally.of(outcome, risk, **about), Options(threshold=THRESHOLD), rng)
            found = {name: one for family in FAMILIES for name, one in family(sample).items()}
            ends = {name: (found[name].low, found[name].high) for name in COVERED}
            ends["curve"] = tuple(np.ravel(sample.band(np.array([THRESHOLD]), 0.95)[1:]))
            held.append({name: low <= true[name] <= high for name, (low, high) in ends.items()})
            held[-1]["censored"] = sample.cohort.sizes.censored / risk.size
        table[name] = 100 * pd.DataFrame(held).mean()
    return pd.DataFrame(table).T


def one_look(
    rng: np.random.Generator, runs: int = 2000, settings: dict[str, Setting] = SETTINGS
) -> pd.DataFrame:
    """False breaches in percent: of a sound model, and of one that is off by half the tolerance."""

    def breaches(it: Setting, n: int, shift: float) -> float:
        verdicts = []
        for _ in range(runs):
            outcome, risk, about, _ = draw(rng, n * (3 if it.uneven or it.visits > 1 else 1), it, shift)
            try:
                verdicts.append(calcore.one_look(outcome, risk, **about).verdict)
            except calcore.DataRefused:
                verdicts.append("refused")
        return 100 * verdicts.count("breach") / runs

    cases = {f"{n} {shift:+}": (n, shift) for n in (300, 3000) for shift in (0, 0.1)}
    return pd.DataFrame(
        {name: {case: breaches(it, *how) for case, how in cases.items()} for name, it in settings.items()}
    ).T


def year(rng: np.random.Generator, it: Setting, shift: float = 0, each_night: int = 25) -> Rows:
    """A year of nights, with any shift from night 120."""
    night = np.arange(365).repeat(each_night)
    outcome, risk, about, at = draw(rng, night.size, it, shift * (night >= 120))
    return given_rows(outcome, risk, night[at], about)


def nights(rng: np.random.Generator, runs: int = 1000) -> pd.DataFrame:
    """Sound sites with any signal in a year, in percent; and the median nights from a change to a breach."""
    rules = Rules(episode=36_500)

    def watched(rows: Rows) -> Watch:
        return Watch(AS_GIVEN, rules).extended(rows, rules)

    def signals(it: Setting, each_night: int) -> float:
        found = (watched(year(rng, it, 0, each_night)) for _ in range(runs))
        return 100 * np.mean([one.first_warning is not None or one.in_breach for one in found])

    def delay(it: Setting, shift: float) -> float:
        return np.median(
            [(watched(year(rng, it, shift)).first_breach or np.inf) - 120 for _ in range(runs // 10)]
        )

    settings = {"Plain": Setting(), **SETTINGS, **OVER_TIME}
    del settings["Censoring that differs by site"]
    return pd.DataFrame(
        {
            name: [signals(it, 25), signals(it, 4), delay(it, 0.5), delay(it, -0.5)]
            for name, it in settings.items()
        },
        index=["25 a night", "4 a night", "+0.5", "-0.5"],
    ).T


def network(rng: np.random.Generator, runs: int = 200) -> pd.Series[float]:
    """20 sound sites of 5 patients a night, each with its own censoring and sampling."""
    rules, signals = Rules(), 0
    for _ in range(runs):
        settings = (Setting(rng.uniform(0.2, 1.3), 0.25, rng.choice([0.2, 0.5, 0.99])) for _ in range(20))
        sites = [Watch(AS_GIVEN, rules, parts=(year(rng, it, 0, 5),)) for it in settings]
        signals += watch_network(sites, rules).first_warning is not None
    return pd.Series({"A warning in a year, %": 100 * signals / runs})


def updates(rng: np.random.Generator, runs: int = 60) -> pd.DataFrame:
    """Sites that end the year within tolerance, in percent. Cleared proposals are released."""
    rules, table = Rules(threshold=THRESHOLD), {}
    for name in ("Plain", "Half censored", "1 in 5 non-events", "All three"):
        for shift in (0, 0.5, -0.5):
            near = 0
            for _ in range(runs):
                rows, state = year(rng, SETTINGS.get(name, Setting()), shift), SiteState.start(AS_GIVEN)
                for week in range(53):
                    state, decision = step(state, rows.take(rows.night // 7 == week), rules, rng=rng)
                    state = state.released() if decision.cleared else state
                a, b = state.watch.coefficients
                near += abs(a + (b - 1) * (CENTRE + 0.7) - shift) <= 0.2 and abs(1 / b - 1) <= 0.2
            table[name, shift] = 100 * near / runs
    return pd.Series(table).unstack()


def uneven_censoring(rng: np.random.Generator, runs: int = 200) -> pd.DataFrame:
    """What censoring that depends on risk does to a sound model on 3,000 patients, and if that is said."""
    table = {}
    for ratio in (1, 1.5, 2, 3):
        drawn = (draw(rng, 3000, replace(HALF, by_risk=ratio)) for _ in range(runs))
        found = [calcore.evaluate(outcome, risk, resamples=0, **about) for outcome, risk, about, _ in drawn]
        table[ratio] = {
            "intercept": np.mean([it["intercept"].value for it in found]),
            "slope": np.mean([it["slope"].value for it in found]),
            "breach": 100 * np.mean([it.verdict == "breach" for it in found]),
            "finding": 100 * np.mean([any(one.kind == "censoring" for one in it.findings) for it in found]),
        }
    return pd.DataFrame(table).T


def imputed(rng: np.random.Generator, runs: int = 500, n: int = 2000, copies: int = 5) -> pd.DataFrame:
    """Coverage in percent where 40% of outcomes are missing, and are imputed from a fit to the rest."""
    true, held = truth(CENTRE, SPREAD, 0, 1, THRESHOLD), []
    for _ in range(runs):
        x = rng.normal(CENTRE, SPREAD, n)
        outcome, known = rng.random(n) < expit(x), rng.random(n) < 0.6
        look = calcore.one_look(Cohort(outcome[known] * 1.0), expit(x[known]))
        lines = rng.multivariate_normal(
            [look.joint_intercept.value, look.slope.value], look.covariance, copies
        )
        filled = np.where(known, outcome, rng.random((copies, n)) < expit(lines[:, :1] + lines[:, 1:] * x))
        options = {"threshold": THRESHOLD, "resamples": 200, "rng": rng}
        both = {
            "Pooled": calcore.evaluate(
                filled.ravel(), np.tile(expit(x), copies), imputation=np.arange(copies).repeat(n), **options
            ),
            "One copy": calcore.evaluate(filled[0], expit(x), **options),
        }
        held.append(
            {
                (way, name): it[name].low <= true[name] <= it[name].high
                for way, it in both.items()
                for name in COVERED
            }
        )
        held[-1] |= {(way, "breach"): it.verdict == "breach" for way, it in both.items()}
    return (100 * pd.DataFrame(held, columns=pd.MultiIndex.from_tuples(held[0])).mean()).unstack()


PARTS: dict[str, Callable[..., Any]] = {
    it.__name__: it for it in (coverage, one_look, nights, network, updates, uneven_censoring, imputed)
}


def main(seed: str = "0", *parts: str) -> None:
    for name in parts or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}")
        print(PARTS[name](np.random.default_rng(int(seed))).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
