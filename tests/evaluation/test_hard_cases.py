"""Inputs that have broken other calibration tools."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calcore import evaluation as ev
from calcore.errors import FitError, InvalidPredictions, UsageError
from calcore.recalibration import Platt
from tests.evaluation.helpers import grouped, patients


def test_risks_of_0_and_1_fall_inside_the_end_bins():
    evaluation = ev.evaluate([0, 0, 1, 1, 1], [1, 1, 1, 1, 0])
    assert evaluation["ece_width"].value == pytest.approx(0.6)
    assert evaluation.limited == 5
    assert ev.ece_width([1, 0], [0.95, 1.0]).value == pytest.approx(0.475)


def test_risks_past_the_ends_by_rounding_are_kept_and_counted():
    evaluation = ev.evaluate([0, 1, 1, 0], [-1e-12, 1 + 1e-12, 0.4, -0.0])
    assert (evaluation.n, evaluation.limited) == (4, 3)


def test_every_risk_the_same():
    evaluation = ev.evaluate(*grouped((0.2, 100, 30)))
    assert evaluation.bins.groupby("binning").size().tolist() == [1, 1]
    for metric in ("ece_width", "ece_count", "ici"):
        assert evaluation[metric].value == pytest.approx(0.1)
    assert evaluation["intercept"].value == pytest.approx(logit(0.3) - logit(0.2))
    assert (evaluation["slope"].value, evaluation["slope"].reason) == (None, "every risk is the same")
    assert evaluation["auc"].value == 0.5


def in_three_orders(outcome, risk):
    rows = pd.DataFrame({"outcome": outcome, "risk": risk})
    return [
        rows.sort_values("outcome"),
        rows.sort_values("outcome")[::-1],
        rows.sample(frac=1, random_state=0),
    ]


def test_a_point_score_in_any_row_order():
    for rows in in_three_orders(*grouped((0.05, 600, 90), (0.2, 300, 30), (0.4, 100, 40))):
        for metric in (ev.ece_count, ev.ici):
            assert metric(rows.outcome, rows.risk).value == pytest.approx(0.6 * 0.1 + 0.3 * 0.1)


def test_the_public_point_score_in_any_row_order(shared):
    table = pd.read_csv(shared / "data/predictions/point_score.csv")
    for rows in in_three_orders(table.outcome, table.risk):
        for metric in (ev.ece_count, ev.ici):
            assert metric(rows.outcome, rows.risk).value == pytest.approx(0.108)


def test_a_calibrated_model_at_a_10_percent_rate_has_an_ici_near_0():
    assert ev.ici(*patients(50_000, centre=-2.6, spread=1), resamples=0).value < 0.004


def test_a_threshold_grid_with_rounding_error():
    outcome, risk, grid = [1, 1, 0, 0], [0.3, 0.3, 0.1, 0.1], np.arange(0, 1, 0.1)
    assert grid[3] > 0.3
    assert ev.decision_curve(outcome, risk, thresholds=grid).net_benefit[3] == 0.5
    assert ev.decision_curve(outcome, risk).set_index("threshold").net_benefit[0.3] == 0.5
    assert ev.net_benefit(outcome, risk, threshold=grid[3]).value == 0.5


def test_a_group_with_no_events():
    outcome, risk = patients(2000)
    ward = np.where((outcome == 0) & (np.arange(2000) < 100), "quiet", "busy")
    quiet = ev.evaluate(outcome, risk, threshold=0.05, subgroups={"ward": ward}).subgroups["ward=quiet"]
    for metric in ("auc", "slope", "intercept", "sensitivity"):
        assert (quiet[metric].value, quiet[metric].reason) == (None, "no events")
    assert quiet["brier"].value == pytest.approx(np.mean(risk[ward == "quiet"] ** 2))
    assert quiet["oe_ratio"].value == 0 < quiet["oe_ratio"].high
    assert (quiet.curve.high > 0).all()


@pytest.mark.parametrize("risk", [[0.1, 0.2, 0.3, 0.4], [0.1, 0.3, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]])
def test_separation_is_named_and_never_fitted(risk):
    assert "separation" in ev.calibration_slope([0, 0, 1, 1] * 20, risk * 20).reason
    with pytest.raises(FitError, match="separation"):
        Platt.fit([0, 0, 1, 1] * 20, risk * 20)


def test_a_curve_from_600_000_rows_in_linear_memory():
    outcome, risk = patients(600_000, centre=-5.5, intercept=0.4)
    tracemalloc.start()
    curve = ev.evaluate(outcome, risk).curve.query("0.002 < risk < 0.05")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # 2 GB for ten million rows is 200 bytes each, of which the caller's two arrays take 16.
    assert peak < 150 * outcome.size
    assert curve.observed.to_numpy() == pytest.approx(expit(0.4 + logit(curve.risk.to_numpy())), rel=0.1)
    assert ((curve.low < curve.observed) & (curve.observed < curve.high)).all()


def test_pushing_risks_towards_0_and_1_leaves_the_auc():
    outcome, risk = patients(3000, centre=0)
    pushed = expit(6 * logit(risk))
    assert pushed.min() < 1e-7 < 1 - 1e-7 < pushed.max()
    assert ev.auc(outcome, pushed) == ev.auc(outcome, risk)


@pytest.mark.parametrize(
    ("outcome", "risk", "message"),
    [
        ([0, 1], [12.5, 87.5], "percentages, divide by 100"),
        ([0, 1], [-2.5, 0.5], "log-odds"),
        ([1, 2], [0.1, 0.2], "coded 1 and 2.*outcome == 2"),
        ([0, 1], [0.1, np.nan], "risk is missing .* for 1 of 2"),
        ([0, 1], np.ma.array([0.1, 0.2], mask=[0, 1]), "risk is missing"),
        (pd.array([1, None], dtype="Int64"), [0.1, 0.2], "missing"),
        ([0.1, 0.2], [0, 1], "the outcome comes first"),
        (["secret", "no"], [0.1, 0.2], "must be numbers"),
        ([0, 1], [[0.9, 0.1], [0.2, 0.8]], "the event's column"),
        ([0, 1], [0.1], "2 outcomes but 1 risks"),
        ([], [], "no patients"),
    ],
)
def test_refusals_name_the_cause_and_quote_no_value(outcome, risk, message):
    with pytest.raises(InvalidPredictions, match=message) as refusal:
        ev.evaluate(outcome, risk)
    assert not any(value in str(refusal.value) for value in ("secret", "12.5", "87.5"))


@pytest.mark.parametrize(
    "option",
    [{"threshold": 5}, {"level": 95}, {"resamples": -1}, {"resamples": 10**9}, {"bins": 0}, {"bins": 2.5}],
)
def test_a_wrong_option_is_refused_by_name(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        ev.evaluate([0, 1], [0.1, 0.2], **option)


def test_hosmer_lemeshow_rejects_5_percent_of_calibrated_outside_data():
    samples = [patients(1000, seed, centre=-1, spread=1) for seed in range(1000)]

    def rejected(training):
        return np.mean(
            [ev.hl_count_p(*rows, resamples=0, training=training).value < 0.05 for rows in samples]
        )

    # Three standard errors of 1,000 runs.
    assert rejected(training=False) == pytest.approx(0.05, abs=0.021)
    assert rejected(training=True) == pytest.approx(0.115, abs=0.03)


def test_the_worked_example():
    """Model B adds 1 to A's log-odds: the same AUC and slope, and more admissions than they are worth."""
    outcome, a = grouped((0.004, 873, 0), (0.016, 951, 18), (0.08, 1305, 105))
    b = expit(logit(a) + 1)
    first, second = (ev.evaluate(outcome, risk, threshold=1 / 41) for risk in (a, b))
    assert (first.n, first.events) == (3129, 123)
    assert first.counts == {"admitted": 1305, "caught": 105, "missed": 18}
    assert second.counts == {"admitted": 2256, "caught": 123, "missed": 0}
    benefits = first["net_benefit"], second["net_benefit"], first["net_benefit_all"]
    assert [round(benefit.value, 4) for benefit in benefits] == [0.0240, 0.0223, 0.0153]
    assert second["auc"] == first["auc"]
    assert second["slope"].value == pytest.approx(first["slope"].value)
    assert second["intercept"].value == pytest.approx(-0.98, abs=0.03)
    assert second.verdict == "breach"
    assert round(1 - first["observed_rate"].value, 3) == 0.961

    comparison = ev.compare(outcome, a, b, threshold=1 / 41)
    assert (comparison["extra_admissions"].value, comparison["extra_caught"].value) == (951, 18)
    assert round(comparison["admissions_per_extra_event"].value) == 53
    assert comparison.cost_ratio == pytest.approx(40)
    assert "52.8 patients for each, against a cost ratio of 40. There is no clear difference" in str(
        comparison
    )
