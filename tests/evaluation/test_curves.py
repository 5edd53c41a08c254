"""Curves, strata, classes, prevalence and comparisons, each beside a plain calculation."""

import numpy as np
import pytest
from scipy.special import expit, logit
from statsmodels.stats.proportion import proportion_confint

from calcore import evaluation as ev
from calcore.errors import InvalidPredictions, UsageError
from tests.evaluation.helpers import grouped, patients


def test_reliability_bins_hold_the_patients_between_their_edges():
    outcome, risk = patients(5000, centre=-1)
    for row in ev.reliability_table(outcome, risk, bins=7).itertuples():
        inside = (risk > row.risk_from) & (risk <= row.risk_to)
        assert (row.n, row.events) == (inside.sum(), outcome[inside].sum())
        assert row.mean_risk == pytest.approx(risk[inside].mean())
        assert (row.low, row.high) == pytest.approx(proportion_confint(row.events, row.n, method="wilson"))


def test_the_decision_curve_and_its_band():
    outcome, risk = patients(5000)
    curve = ev.decision_curve(outcome, risk, thresholds=[0.01, 0.0333, 0.2])
    for row in curve.itertuples():
        worth = np.where(outcome, 1, -row.threshold / (1 - row.threshold))
        benefit = worth * (risk >= row.threshold)
        assert (row.net_benefit, row.net_benefit_all) == pytest.approx((benefit.mean(), worth.mean()))
        assert row.high - row.low == pytest.approx(2 * 1.959964 * benefit.std() / 5000**0.5)
        assert (row.admitted, row.missed) == (
            (risk >= row.threshold).sum(),
            outcome[risk < row.threshold].sum(),
        )
        resampled = ev.net_benefit(outcome, risk, threshold=row.threshold, resamples=4000)
        assert (row.low, row.high) == pytest.approx(
            (resampled.low, resampled.high), abs=0.06 * (row.high - row.low)
        )


def test_stratum_specific_likelihood_ratios():
    rows = grouped((0.01, 500, 0), (0.05, 300, 20), (0.4, 200, 80))
    strata = ev.risk_strata(*rows, thresholds=[0.3, 0.05])
    assert strata.n.tolist() == [500, 300, 200]
    assert strata.likelihood_ratio.tolist() == pytest.approx([0, 0.2 / (280 / 900), 6])
    assert np.isnan(strata.lr_low[0])
    assert strata.lr_high[2] == pytest.approx(
        6 * np.exp(1.959964 * (1 / 80 - 1 / 100 + 1 / 120 - 1 / 900) ** 0.5)
    )


def test_the_distribution_says_where_data_is_thin():
    bands = ev.risk_distribution(*patients(9000))
    assert not bands.thin[bands.risk_to <= 0.2].any()
    assert bands.thin[bands.risk_from >= 0.5].all()


def test_the_curves_band_covers_the_truth():
    at = [0.02, 0.05, 0.1]
    curves = [ev.calibration_curve(*patients(5000, seed)).set_index("risk").loc[at] for seed in range(100)]
    assert 0.91 < np.mean([(curve.low <= at) & (curve.high >= at) for curve in curves]) < 0.99


LABELS = [0, 1, 2, 2]
PROBABILITIES = [[0.75, 0.15, 0.1], [0.75, 0.2, 0.05], [0.1, 0.35, 0.55], [0.2, 0.25, 0.55]]


def test_classes():
    outcome, risk = ev.one_against_rest(LABELS, PROBABILITIES, event=0)
    assert (outcome.tolist(), risk.tolist()) == ([1, 0, 0, 0], [0.75, 0.75, 0.1, 0.2])
    errors = ev.top_class_errors(LABELS, PROBABILITIES)
    assert (errors["top_ece_width"].value, errors["top_mce_width"].value) == pytest.approx((0.35, 0.45))


def test_classes_that_do_not_fit_are_refused():
    with pytest.raises(InvalidPredictions, match="subtract 1"):
        ev.top_class([1, 2, 3, 3], PROBABILITIES)
    with pytest.raises(InvalidPredictions, match="add up to 1"):
        ev.top_class([0, 1, 1, 0], np.array(PROBABILITIES)[:, :2])
    with pytest.raises(UsageError, match="0 to 2"):
        ev.one_against_rest(LABELS, PROBABILITIES, event=3)


def test_prevalence_adjustment_tells_a_shift_from_a_deeper_fault():
    outcome, risk = patients(40_000, intercept=0.7)
    shifted = ev.adjust_prevalence(outcome, risk, resamples=0)
    assert (shifted.before.verdict, shifted.after.verdict) == ("breach", "ok")
    assert "A shifted base rate explains" in shifted.conclusion()
    assert shifted.to_frame().loc["oe_ratio", ("after", "estimate")] == pytest.approx(1)
    deeper = ev.adjust_prevalence(*patients(40_000, slope=0.6), resamples=0)
    assert "deeper than the base rate" in str(deeper)


def test_an_enriched_sample_gives_back_the_populations_rate():
    outcome, risk = patients(200_000)
    kept = (outcome == 1) | (np.arange(outcome.size) % 10 == 0)
    found = ev.adjust_prevalence(outcome[kept], risk[kept], resamples=0)
    assert found.model_prevalence == pytest.approx(outcome.mean(), rel=0.03)
    stated = ev.adjust_prevalence(outcome[kept], risk[kept], model_prevalence=outcome.mean(), resamples=0)
    assert stated.shift == pytest.approx(np.log(10), abs=0.01)


def test_a_comparison_is_antisymmetric_and_splits_by_subgroup():
    outcome, a = patients(4000)
    b = expit(logit(a) + np.random.default_rng(1).normal(0.5, 0.5, 4000))
    half = np.arange(4000) % 2
    forward, back = (
        ev.compare(outcome, a, b, threshold=0.03, subgroups={"half": half}),
        ev.compare(outcome, b, a),
    )
    assert forward["auc_difference"].low == pytest.approx(-back["auc_difference"].high)
    parts = [group["extra_admissions"].value for group in forward.subgroups.values()]
    assert sum(parts) == forward["extra_admissions"].value == (b >= 0.03).sum() - (a >= 0.03).sum()
    assert "half=0 (imprecise)" in str(forward)


def test_a_model_beside_itself_makes_no_trade():
    outcome, risk = patients(500)
    same = ev.compare(outcome, risk, risk, threshold=0.03)
    assert same["net_benefit_difference"].value == same["auc_difference"].value == 0
    assert "neither model" in same["admissions_per_extra_event"].reason


def test_a_notebook_shows_labels_as_text():
    evaluation = ev.evaluate(*patients(200), subgroups={"ward": ["<script>"] * 200}, resamples=0)
    assert "ward=&lt;script&gt;" in evaluation._repr_html_()
    with pytest.raises(UsageError, match="need `threshold=`"):
        evaluation["net_benefit"]
