"""Censored, weighted and repeated rows: beside R's riskRegression, and the same calls on plain rows."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import calcore
from benchmarks.harness import Figure, call_cost, command_cost, cost_in_r, faster
from benchmarks.study_follow_up import HORIZON, SETTINGS, THRESHOLD, draw

SCORE = (
    f'Score(list(m = d$risk), Hist(time, status) ~ 1, d, times = {HORIZON}, cause = 1, summary = "ipa", '
    'plots = "calibration")'
)


def censored(n: int, competing: bool = True) -> pd.DataFrame:
    """Half are censored. Times are whole days."""
    setting = SETTINGS["A competing event, and half censored" if competing else "Half censored"]
    status, risk, about, _ = draw(np.random.default_rng(n), n, setting)
    return pd.DataFrame({"status": status, "risk": risk, "time": np.ceil(about["time"] * 365) / 365})


def beside_score(n: int, times: float, competing: bool) -> Figure:
    rows = censored(n, competing)
    ours = partial(
        calcore.evaluate, rows.status, rows.risk, time=rows.time, horizon=HORIZON, threshold=THRESHOLD
    )
    peer = cost_in_r(
        rows, SCORE, "library(riskRegression); library(prodlim); library(survival)", 3 if n < 10_000 else 1
    )
    name = f"evaluate, {n:,} censored rows{' with a competing event' * competing}, beside `Score`"
    return faster(name, call_cost(ours, 5), peer, times)


def beside_plain(n: int) -> Iterator[Figure]:
    rows, rng = censored(n), np.random.default_rng(1)
    outcome, risk, night = (rows.status == 1).to_numpy(), rows.risk.to_numpy(), np.arange(n) * 1000 // n
    kinds = {
        "4 rows a patient": {"patient": rng.integers(n // 4, size=n)},
        "weights": {"weights": rng.uniform(1, 10, n)},
        "censoring": {"time": rows.time.to_numpy(), "horizon": HORIZON},
    }
    kinds["all three, at 200 sites"] = {key: it for kind in kinds.values() for key, it in kind.items()}
    kinds["all three, at 200 sites"]["site"] = kinds["4 rows a patient"]["patient"] % 200
    whole = partial(calcore.evaluate, outcome, risk, threshold=THRESHOLD)
    plain = call_cost(whole, 5, memory=False)
    for name, about in kinds.items():
        ours, alone = call_cost(partial(whole, **about), 5), len(about) <= 2
        met = ours.seconds <= 3 * plain.seconds if alone else None
        yield Figure(f"evaluate, {n:,} rows, with {name}", ours, plain, "3 times as long" * alone, met)
    others = {
        "compare": partial(calcore.compare, outcome, risk, risk**0.9, threshold=THRESHOLD),
        "Platt.fit": partial(calcore.Platt.fit, outcome, risk),
        "threshold_table": partial(calcore.threshold_table, outcome, risk, thresholds=[0.1, 0.2, 0.3]),
        "monitor": partial(calcore.monitor, outcome, risk, night),
    }
    for name, call in others.items():
        ours = call_cost(partial(call, **kinds["censoring"]))
        yield Figure(f"{name}, {n:,} rows, with censoring", ours, call_cost(call, memory=False))
    copies = partial(
        calcore.evaluate, np.tile(outcome, 5), np.tile(risk, 5), imputation=np.arange(5).repeat(n)
    )
    yield Figure(
        f"evaluate, 5 imputations of {n:,} rows", call_cost(partial(copies, threshold=THRESHOLD)), plain
    )


def command(n: int) -> Figure:
    with tempfile.TemporaryDirectory() as name:
        (rows := censored(n)).assign(outcome=(rows.status == 1) * 1).rename(columns={"time": "t"}).to_csv(
            file := Path(name, "rows.csv"), index=False
        )
        words = [Path(sys.executable).with_name("calwatch"), "evaluate", file, "--out", Path(name, "out")]
        timed = ["--outcome", "status", "--time", "t", "--horizon", HORIZON, "--competing", 2]
        return Figure(
            f"`calwatch evaluate`, {n:,} rows, with censoring",
            command_cost([*words, *timed], 2),
            command_cost(words, 2),
        )


def figures() -> Iterator[Figure]:
    for competing in (False, True):
        yield beside_score(3000, 5, competing)
        yield beside_score(100_000, 100, competing)
    for n in (3000, 1_000_000):
        yield from beside_plain(n)
        yield command(n)
