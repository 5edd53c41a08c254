"""Fitting, internal validation and scoring, beside R's rms and glmnet and statsmodels' formulas."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from benchmarks.harness import Cost, Figure, call_cost, cost_in_r, faster
from benchmarks.study_optimism import EFFECTS, design_of, patients
from calcore.modelling import Design, Number, correct_optimism, fit_model
from expectations.plan import Plan, parse_plan
from tasks.development import develop_model, holdout_mask


def r_cost(rows: pd.DataFrame, outcome: np.ndarray, call: str, prepare: str = "", repeats: int = 3) -> Cost:
    start = 'library(rms); library(glmnet); x <- as.matrix(d[names(d) != "y"])'
    return cost_in_r(rows.assign(y=outcome * 1), call, f"{start}\n{prepare}", repeats)


def resampling() -> Iterator[Figure]:
    rows, outcome = patients(6000, np.random.default_rng(1), EFFECTS[:10])
    splined = Design((Number(column="x0", spline=4), *design_of(rows).variables[1:8]))
    for name, design, formula in (
        ("10 terms", design_of(rows), "."),
        ("10 terms, knots learned in each", splined, "rcs(x0, 4) + x1 + x2 + x3 + x4 + x5 + x6 + x7"),
    ):
        ours = call_cost(partial(correct_optimism, fit_model(design, rows, outcome), resamples=200))
        peer = r_cost(
            rows, outcome, "validate(f, B = 200)", f"f <- lrm(y ~ {formula}, d, x = TRUE, y = TRUE)"
        )
        yield faster(f"200 optimism resamples, 6,000 rows, {name} (rms::validate)", ours, peer, 2)


def fitting() -> Iterator[Figure]:
    rows, outcome = patients(6000, np.random.default_rng(2))
    for penalty, alpha in (("ridge", 0), ("lasso", 1)):
        ours = call_cost(partial(fit_model, design_of(rows), rows, outcome, penalty=penalty))
        peer = r_cost(rows, outcome, f'cv.glmnet(x, d$y, family = "binomial", alpha = {alpha})')
        yield faster(f"Tuned {penalty}, 6,000 rows, 20 terms (cv.glmnet)", ours, peer, 2)
    rows, outcome = patients(1_000_000, np.random.default_rng(3), EFFECTS[:10])
    formula, table = "y ~ " + " + ".join(rows), rows.assign(y=outcome * 1)
    equation, theirs = (
        fit_model(design_of(rows), rows, outcome).equation,
        smf.logit(formula, table).fit(disp=False),
    )
    for n in (25, 1_000_000):
        ours, peer = (call_cost(partial(score, rows[:n]), 10) for score in (equation.risk, theirs.predict))
        yield faster(f"Score {n:,} rows (statsmodels formula)", ours, peer, 2)


def cohort(n: int, sites: int, holdout: float) -> tuple[pd.DataFrame, Plan]:
    rng = np.random.default_rng(4)
    rows, outcome = patients(n, rng, EFFECTS[:10])
    plan = {
        "name": "benchmark",
        "extract": {"id": "id", "site": "site"},
        "outcome": {"column": "y"},
        "columns": {name: {"type": "number", "if_missing": "indicator"} for name in rows},
        "model": {"predictors": list(rows)},
        "split": {"holdout": holdout},
        "decision": {"threshold": 0.05},
    }
    rows.loc[rng.random(n) < 0.1, "x0"] = np.nan
    site = pd.Categorical.from_codes(rng.integers(sites, size=n), [f"site {at}" for at in range(sites)])
    rows = rows.assign(_outcome=outcome.astype(np.float32), _site=site, _id=pd.RangeIndex(n).astype("str"))
    return rows, parse_plan(json.dumps(plan))


def split_and_develop(rows: pd.DataFrame, plan: Plan) -> None:
    develop_model(rows[~holdout_mask(rows, plan)], plan)


def figures() -> Iterator[Figure]:
    yield from resampling()
    yield from fitting()
    for n, sites, holdout in (
        (9000, 1, 0.3),
        (100_000, 200, 0.3),
        (1_000_000, 200, 0.3),
        (1_000_000, 200, 0),
    ):
        cost = call_cost(partial(split_and_develop, *cohort(n, sites, holdout)), repeats=1)
        yield Figure(f"Split, fit and validate: {n:,} rows, {sites} site(s), holdout {holdout}", cost)
