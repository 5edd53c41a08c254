"""The monitor's step, pooling, and the backtest of the stroke trial."""

from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.harness import Figure, call_cost
from benchmarks.study_closed_loop import ORIGINAL, RULES, YEAR, calwatch, simulate
from calcore.modelling import Equation
from calcore.monitoring import (
    NetworkState,
    Rows,
    Rules,
    SiteState,
    monitor,
    monitor_subgroups,
    release_impact,
    step,
    step_network,
)
from calcore.pooling import pool
from expectations.plan import load_plan
from tasks.extracts.cleaning import clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract
from tasks.results.backtest import backtest_tables

SHARED = Path(__file__).resolve().parents[2] / "shared"


def decide(rows: Rows) -> object:
    """A step from a rebuilt state, with the estimates that a run then publishes."""
    return step(SiteState.start(ORIGINAL), rows, Rules(), rng=np.random.default_rng(0))[1].in_use.intercept


def figures() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    years = simulate(rng, 5 * YEAR)
    cost = call_cost(partial(decide, years))
    yield Figure("A site's step on five years, 45,625 rows", cost, target="30 ms", met=cost.seconds <= 0.03)
    drifted = simulate(rng, 5 * YEAR, shift=0.5, start=4 * YEAR)
    yield Figure("The same, with a breach and an update", call_cost(partial(decide, drifted)))
    yield Figure("Five years of steps, one a night", call_cost(lambda: list(calwatch(years, rng))))

    outcome, risk, night = years.outcome, expit(years.design[:, 1]), years.night
    groups = {name: rng.choice(["a", "b"], len(years)) for name in ("sex", "diabetes")}
    yield Figure("monitor, 45,625 rows", call_cost(lambda: monitor(outcome, risk, night)))
    patient = rng.integers(len(years) // 4, size=len(years))
    yield Figure(
        "The same, with 4 rows a patient", call_cost(lambda: monitor(outcome, risk, night, patient=patient))
    )
    yield Figure(
        "monitor_subgroups, 4 levels", call_cost(lambda: monitor_subgroups(outcome, risk, night, groups))
    )
    yield Figure(
        "release_impact", call_cost(lambda: release_impact(outcome, risk, risk / 2, threshold=0.025))
    )
    yield Figure("pool, 200 sites", call_cost(partial(pool, rng.normal(0, 0.3, 200), np.full(200, 0.1))))

    sites = {at: simulate(rng, YEAR, shift=0.4, start=YEAR - 14) for at in range(200)}
    blank = NetworkState.of([SiteState.start(ORIGINAL)] * 200, RULES)
    cost = call_cost(lambda: step_network(blank, sites, RULES, rng=rng), repeats=1)
    yield Figure("A step on a year of 200 sites that share a fault", cost)

    for millions in (1, 10):
        for name, shift in (("calibrated", 0.0), ("with an update", 0.5)):
            rows = simulate(rng, 40_000 * millions, shift)
            rows.night[:] = 0
            yield Figure(
                f"A step on {millions} million rows, {name}", call_cost(partial(decide, rows), repeats=1)
            )
    if SHARED.is_dir():
        yield stroke_backtest()


def stroke_backtest() -> Figure:
    def backtest() -> object:
        plan = load_plan(SHARED / "plans/ist.yaml")
        rows = judge_rows(
            clean(read_extract(SHARED / "data/ist.csv", plan), plan, site="main", as_of=date(2000, 1, 1)),
            plan,
        )[0].rows
        return backtest_tables(rows[rows["_status"] == "kept"], Equation.of_risk_column(), plan)

    cost = call_cost(backtest, repeats=1)
    return Figure("Backtest of IST, 36 countries, to its tables", cost, target="30 s", met=cost.seconds < 30)
