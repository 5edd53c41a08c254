import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calcore.evaluation import auc, calibration_intercept, calibration_slope, observed_expected
from calcore.pooling import pool, pooled_table
from calcore.shifts import shifts_table
from tests.monitoring.helpers import arrays, site

METRICS = {
    "intercept": calibration_intercept,
    "slope": calibration_slope,
    "oe_ratio": observed_expected,
    "auc": auc,
}


def metrics_of(sites):
    records = [
        (name, metric, it.value, it.low, it.high, it.se, len(outcome), int(outcome.sum()))
        for name, (outcome, risk) in sites.items()
        for metric, function in METRICS.items()
        for it in [function(outcome, risk)]
    ]
    return pd.DataFrame(records, columns=["site", "metric", "estimate", "low", "high", "se", "n", "events"])


def test_pooling_matches_r_on_the_stroke_trials_countries(shared):
    expected = json.loads((shared / "reference/expected.json").read_text())[
        "pooled_ist_countries_with_25_events"
    ]
    ist = pd.read_csv(shared / "data/predictions/ist.csv")
    sites = {name: (it.outcome, it.risk) for name, it in ist.groupby("site") if name in expected["sites"]}
    table = pooled_table(metrics_of(sites)).set_index("metric")
    for metric in ("intercept", "slope"):
        r = expected[metric]
        wanted = [r["estimate"], *r["interval"], *r["prediction_interval"], r["tau2"], r["i2_percent"] / 100]
        assert table.loc[metric, "estimate":"i2"].tolist() == pytest.approx(wanted, abs=1e-6)


def test_ratios_are_pooled_as_logs_and_aucs_as_logits_without_the_whole_or_tiny_sites():
    sites = {f"site {seed}": arrays(site(seed, 40, shift=seed / 5))[:2] for seed in range(4)}
    others = {"all": sites["site 0"], "tiny": (np.array([0, 1, 0, 1]), np.array([0.1, 0.2, 0.3, 0.4]))}
    table = pooled_table(metrics_of(sites | others)).set_index("metric")
    each = metrics_of(sites).set_index("metric")
    ratio, area = each.loc["oe_ratio"], each.loc["auc"]
    assert table["sites"].tolist() == [4] * 4
    assert table.loc["oe_ratio", "high"] == pytest.approx(
        np.exp(pool(np.log(ratio.estimate), ratio.se).estimate.high)
    )
    on_logits = pool(logit(area.estimate), area.se / area.estimate / (1 - area.estimate))
    assert table.loc["auc", "prediction_low"] == pytest.approx(expit(on_logits.prediction_low))


def test_one_site_gives_the_reason_in_the_same_columns():
    sites = {seed: arrays(site(seed, 20))[:2] for seed in range(2)}
    alone = pooled_table(metrics_of({0: sites[0]}))
    assert alone["estimate"].isna().all() and alone["reason"].notna().all()
    assert alone.dtypes.equals(pooled_table(metrics_of(sites)).dtypes)


def patients(rng, n):
    return pd.DataFrame(
        {
            "age": rng.normal(60, 12, n),
            "pulse": rng.normal(80, 10, n),
            "troponin": np.where(rng.random(n) < 0.05, np.nan, rng.lognormal(2, 2, n)),
            "rare": (rng.random(n) < 0.01) * 1.0,
            "dose": np.full(n, 0.1),
            "ward": pd.Categorical(rng.choice(["a", "b"], n), ["a", "b", "c"]),
        }
    )


def test_shifts_name_what_moved_and_nothing_else():
    rng = np.random.default_rng(0)
    before, after = patients(rng, 3000), patients(rng, 1000)
    after["age"] += 5
    after["pulse"] = 2 * after["pulse"] - 80
    after.loc[:200, ["troponin", "ward"]] = np.nan, "c"
    table = shifts_table(before, after, before.columns)
    moved = table[table["moved"]].groupby("column")["measure"].agg(list).to_dict()
    assert set(moved) == {"age", "pulse", "troponin", "ward"}
    assert moved["troponin"] == ["share missing"]
    assert "mean" in moved["age"] and "mean" not in moved["pulse"] and "share c" in moved["ward"]


def test_chance_in_small_samples_is_seldom_called_a_shift():
    rng = np.random.default_rng(1)
    before = patients(rng, 2000)
    assert (
        sum(shifts_table(before, patients(rng, 25), before.columns)["moved"].any() for _ in range(100)) <= 3
    )


def test_a_weight_in_shifts_is_as_many_copies_of_the_row():
    rng = np.random.default_rng(3)
    before, after, copies = patients(rng, 400), patients(rng, 300), rng.integers(1, 5, 300)
    columns, figures = ["dose", "rare", "ward"], ["reference", "recent", "standardised_difference"]
    weighted = shifts_table(before, after, columns, (np.ones(400), copies * 1.0))
    copied = shifts_table(before, after.loc[after.index.repeat(copies)], columns)
    assert weighted[figures].to_numpy() == pytest.approx(copied[figures].to_numpy(), abs=1e-6)


def test_shifts_take_empty_rows_and_columns():
    before = patients(np.random.default_rng(2), 50)
    table = shifts_table(before, before.assign(age=np.nan), ["age"])
    assert table[["measure", "recent", "moved"]].to_numpy().tolist() == [["share missing", 1, True]]
    assert shifts_table(before, before[:0], before.columns).dtypes.equals(table.dtypes)
