"""`calcore.evaluate` and `calwatch evaluate` beside calzone, dcurves and scikit-learn."""

import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from calzone.metrics import CalibrationMetrics
from dcurves import dca
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

import calcore
from benchmarks.harness import Figure, call_cost, command_cost, faster
from benchmarks.study_coverage import draw
from calcore import evaluation as ev
from calcore.inputs import Floats
from calcore.recalibration import Isotonic, Platt
from calcore.verdict import Tolerance
from tasks.results.evaluation import evaluation_tables

THRESHOLD = 1 / 41

# What calzone's own command does, which its wheel leaves out: metrics, their intervals and a plot.
CALZONE_SCRIPT = """
import sys
import matplotlib
matplotlib.use("agg")
from calzone.metrics import CalibrationMetrics, get_CI
from calzone.utils import data_loader, reliability_diagram
from calzone.vis import plot_reliability_diagram

data, metrics = data_loader(sys.argv[1]), CalibrationMetrics()
print(metrics.calculate_metrics(data.labels, data.probs, "all"))
print(get_CI(metrics.bootstrap(data.labels, data.probs, "all", n_samples=1000)))
rate, risk, _, counts = reliability_diagram(data.labels, data.probs, class_to_plot=1)
plot_reliability_diagram(rate, risk, counts, error_bar=True, save_path=sys.argv[2])
"""

TEN_MILLION_SCRIPT = """
import numpy as np
from benchmarks.study_coverage import draw
from calcore import evaluate

evaluate(*draw(np.random.default_rng(0), 10_000_000, -3.8, 1.25, 0, 1), threshold=1 / 41)
"""


def patients(n: int) -> tuple[Floats, Floats]:
    """A 4% event rate."""
    return draw(np.random.default_rng(n), n, -3.8, 1.25, 0, 1)


def beside_calzone(n: int, resamples: int, times: float) -> Figure:
    outcome, risk = patients(n)
    labels, probabilities, metrics = (
        outcome.astype(int),
        np.column_stack((1 - risk, risk)),
        CalibrationMetrics(),
    )

    def calzone() -> None:
        metrics.calculate_metrics(labels, probabilities, "all")
        if resamples:
            metrics.bootstrap(labels, probabilities, "all", n_samples=resamples)

    ours = call_cost(lambda: ev.evaluate(outcome, risk, threshold=THRESHOLD, resamples=resamples))
    peer = call_cost(calzone, repeats=1 if resamples else 3, memory=False)
    return faster(f"evaluate, {n:,} rows, {resamples:,} resamples, beside calzone", ours, peer, times)


def beside_others(n: int) -> Iterator[Figure]:
    outcome, risk = patients(n)
    rows, grid = pd.DataFrame({"outcome": outcome, "risk": risk}), np.arange(100) / 100
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "decision_curve beside dcurves": (
            lambda: ev.decision_curve(outcome, risk, thresholds=grid),
            lambda: dca(rows, "outcome", ["risk"], thresholds=grid),
        ),
        "auc with its interval beside scikit-learn": (
            lambda: ev.auc(outcome, risk),
            lambda: roc_auc_score(outcome, risk),
        ),
        "Isotonic.fit beside scikit-learn": (
            lambda: Isotonic.fit(outcome, risk),
            lambda: IsotonicRegression().fit(risk, outcome),
        ),
    }
    for name, (ours, peer) in pairs.items():
        yield faster(f"{name}, {n:,} rows", call_cost(ours), call_cost(peer, memory=False), 2)


def alone(n: int) -> Iterator[Figure]:
    outcome, risk = patients(n)
    groups = {"sex": np.arange(n) % 2, "age": np.arange(n) // 2 % 2}
    published = partial(
        evaluation_tables, threshold=THRESHOLD, tolerance=Tolerance(), subgroups=groups, rng=0
    )
    calls: dict[str, Callable[[Floats, Floats], object]] = {
        "a site's published tables, 4 subgroups": published,
        "compare": partial(ev.compare, risk_b=risk**0.9, threshold=THRESHOLD),
        "adjust_prevalence": ev.adjust_prevalence,
        "calibration_curve": ev.calibration_curve,
        "Platt.fit": Platt.fit,
    }
    for name, call in calls.items():
        yield Figure(f"{name}, {n:,} rows", call_cost(partial(call, outcome, risk)))
    costs = {
        name: call_cost(partial(call, outcome, risk), repeats=1) for name, call in _of_outcome_and_risk()
    }
    slowest = max(costs, key=lambda name: costs[name].seconds)
    yield Figure(f"The slowest of {len(costs)} other functions, {slowest}, {n:,} rows", costs[slowest])


def _of_outcome_and_risk() -> Iterator[tuple[str, Callable[..., object]]]:
    """Every public function of one metric or table, and the other recalibrators."""
    for name in sorted(set(calcore.__all__) - {"evaluate", "adjust_prevalence"}):
        call = getattr(calcore, name)
        call = call.fit if name in ("Intercept", "Temperature") else call
        if not inspect.isroutine(call):
            continue
        parameters = inspect.signature(call).parameters.values()
        needed = [it.name for it in parameters if it.default is it.empty and it.kind != it.VAR_KEYWORD]
        extra = {"threshold": THRESHOLD, "thresholds": [THRESHOLD]}
        if needed[:2] == ["outcome", "risk"] and set(needed[2:]) <= set(extra):
            yield name, partial(call, **{it.name: extra[it.name] for it in parameters if it.name in extra})


def command() -> Figure:
    outcome, risk = patients(5000)
    with tempfile.TemporaryDirectory() as name:
        file, calwatch = Path(name, "predictions.csv"), Path(sys.executable).with_name("calwatch")
        pd.DataFrame({"proba_0": 1 - risk, "proba_1": risk, "label": outcome}).to_csv(file, index=False)
        ours = command_cost(
            [calwatch, "evaluate", file, "--threshold", THRESHOLD, "--out", Path(name, "out")], 3
        )
        peer = command_cost(
            [sys.executable, "-W", "ignore", "-c", CALZONE_SCRIPT, file, Path(name, "plot.png")]
        )
    return faster(
        "`calwatch evaluate`, 5,000 rows, intervals and plots, beside a calzone script", ours, peer, 2
    )


def figures() -> Iterator[Figure]:
    yield command()
    cost = command_cost([sys.executable, "-c", TEN_MILLION_SCRIPT])
    large = Figure("evaluate, 10,000,000 rows: the whole process, making the data too", cost, target="2 GB")
    yield replace(large, met=cost.peak_mb < 2000)
    for n in (3129, 1_000_000):
        yield from beside_others(n)
        yield from alone(n)
    yield beside_calzone(3129, 1000, 50)
    yield beside_calzone(1_000_000, 0, 10)
    yield beside_calzone(100_000, 1000, 1000)
