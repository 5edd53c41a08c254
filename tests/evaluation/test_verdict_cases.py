"""Sound models that once got a false verdict, and sentences that said more than the data did."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, logit

from calcore import compare, evaluate, monitor, one_look
from calcore.errors import InvalidPredictions, UsageError
from calcore.evaluation import calibration_curve
from calcore.recalibration import Platt
from tests.evaluation.helpers import grouped, patients


def test_risks_that_were_stored_to_two_places():
    outcome, exact = patients(12_000, 3, spread=1.5)
    rounded = exact.round(2)
    assert outcome[rounded == 0].sum() > 0  # events that a risk of 0 calls impossible
    look, before = one_look(outcome, rounded), one_look(outcome, exact)
    assert look.verdict == before.verdict == "ok"
    assert look.slope.value == pytest.approx(before.slope.value, abs=0.08)
    assert monitor(outcome, rounded, np.arange(12_000) // 50).first_breach is None
    zero, stand_in = Platt.fit(outcome, rounded).apply([0, 0.005])
    assert zero == pytest.approx(stand_in)


def test_a_forest_whose_votes_are_often_all_one_way():
    outcome, exact = patients(4000, centre=-3, spread=1.3)
    votes = np.random.default_rng(1).binomial(60, exact) / 60
    evaluation = evaluate(outcome, votes, resamples=0)
    assert np.mean(votes == 0) > 0.1
    assert evaluation.verdict != "breach"
    assert 0.8 < evaluation["slope"].value < 1.1
    assert "does not go with" not in str(evaluation)


def test_no_events_is_a_breach_only_where_chance_cannot_give_it():
    assert one_look(*grouped((0.01, 250, 0))).verdict == "too_few_events"
    assert one_look(*grouped((0.01, 800, 0))).verdict == "breach"


@pytest.mark.parametrize("share", [0.3, 0.41, 0.47, 0.5, 0.6])
def test_the_curve_beside_a_tie_that_holds_about_half_of_the_patients(share):
    rng = np.random.default_rng(0)
    risk = np.where(np.arange(2000) < share * 2000, 0.1, rng.uniform(0.01, 0.6, 2000))
    outcome = rng.random(2000) < risk
    curve, evaluation = calibration_curve(outcome, risk), evaluate(outcome, risk, rng=0)
    assert np.interp([0.095, 0.1, 0.105], curve.risk, curve.observed) == pytest.approx(0.1, abs=0.03)
    assert evaluation["emax"].value < 0.1
    for name in ("ici", "e50", "e90", "emax", "mce_width", "mce_count", "auc", "brier"):
        assert 0 <= evaluation[name].low <= evaluation[name].high <= 1


@pytest.mark.parametrize(
    ("case", "verdict", "metric", "value"),
    [
        ("whole_percent", "ok", "slope", 1.08),
        ("forest_zeros", "too_few_events", "slope", 0.91),
        ("no_events", "too_few_events", "observed_rate", 0),
    ],
)
def test_the_shared_cases(shared, case, verdict, metric, value):
    rows = pd.read_csv(shared / "cases" / f"{case}.csv")
    evaluation = evaluate(rows.outcome, rows.risk, resamples=0)
    assert (evaluation.verdict, round(evaluation[metric].value, 2)) == (verdict, value)


def test_a_subgroup_is_a_finding_only_if_it_differs_from_the_rest_of_its_site():
    outcome, risk = map(
        np.append, patients(20_000, intercept=0.7), patients(2000, 1, intercept=1.6), strict=True
    )
    groups = {"sex": np.arange(22_000) % 2, "renal": np.arange(22_000) >= 20_000}
    evaluation = evaluate(outcome, risk, subgroups=groups, resamples=0)
    assert {it.verdict for it in (evaluation, *evaluation.subgroups.values())} == {"breach"}
    assert "renal=True" in (found := {it.subgroup for it in evaluation.findings})
    assert not found & {"sex=0", "sex=1"}


def test_a_real_threshold_has_an_interval_or_is_not_given():
    ten = one_look([0, 0, 0, 1, 0, 0, 1, 0, 1, 1], np.linspace(0.3, 0.5, 10))
    assert ten.slope.low < 0 < 5 < ten.slope.high
    assert ten.real_threshold(0.6).value is None
    real = one_look(*patients(20_000, intercept=-0.9)).real_threshold(1 / 41)
    assert real.low < expit(logit(1 / 41) - 0.9) < real.high < 1.6 * real.low


def test_the_real_threshold_is_that_of_the_rows_since_the_change():
    outcome, risk = map(np.append, patients(20_000), patients(20_000, 1, intercept=-0.9), strict=True)
    real = monitor(outcome, risk, np.arange(40_000) // 250).look.real_threshold(1 / 41)
    assert real.low < 0.010 < real.high < 0.014


def test_a_difference_in_net_benefit_whose_interval_holds_0_is_not_called_one():
    outcome, risk = patients(600, centre=-1.5)
    comparison = compare(outcome, expit(logit(risk) + 0.5), risk, threshold=0.2, rng=0)
    difference = comparison["net_benefit_difference"]
    assert difference.low < 0 < difference.value
    assert "no clear difference" in str(comparison)
    assert "is higher" not in str(comparison)


def test_a_plain_fault_among_few_patients_is_shown_with_its_band():
    rng = np.random.default_rng(0)
    risk = np.append(rng.uniform(0.005, 0.1, 9000), rng.uniform(0.2, 0.75, 266))
    outcome = rng.random(risk.size) < np.where(risk > 0.2, risk + 0.19, risk)
    evaluation = evaluate(outcome, risk, resamples=0)
    curve = evaluation.curve.query("0.3 < risk < 0.7")
    assert len(curve) > 5
    assert not evaluation.distribution.query("0.2 < risk_from < 0.7").thin.any()
    assert (curve.low > curve.risk).all()


def test_columns_whose_indexes_hold_the_same_labels_in_different_orders():
    outcome, risk = map(pd.Series, patients(500))
    for call in (
        lambda: evaluate(outcome, risk.sort_values()),
        lambda: evaluate(outcome, risk, subgroups={"high": (risk > 0.1).sort_values()}),
        lambda: evaluate(outcome, risk, patient=pd.Series(np.arange(500) // 2)[::-1]),
        lambda: compare(outcome, risk, risk[::-1]),
        lambda: monitor(outcome, risk, pd.Series(range(500))[::-1]),
    ):
        with pytest.raises(InvalidPredictions, match="different orders"):
            call()
    assert evaluate(outcome, risk.set_axis(range(1000, 1500)), resamples=0).n == 500


def test_subgroups_in_a_table_of_another_library_and_several_thresholds():
    outcome, risk = patients(500)
    labels = {"sex": ["F", "M"] * 250}
    for table in (pa.table(labels), pl.DataFrame(labels)):
        assert list(evaluate(outcome, risk, subgroups=table, resamples=0).subgroups) == ["sex=F", "sex=M"]
    with pytest.raises(UsageError, match="a name"):
        evaluate(outcome, risk, subgroups=labels["sex"])
    with pytest.raises(UsageError, match=r"one number.*decision_curve"):
        evaluate(outcome, risk, threshold=[0.05, 0.1])
