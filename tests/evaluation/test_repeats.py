"""Rows that share a patient. test_against_r.py sets their intervals beside R's survey package."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy.special import expit, ndtr

from calcore import compare, evaluate, monitor, one_look
from calcore.errors import InvalidPredictions
from calcore.modelling import Design, Number, fit_model
from tests.evaluation.helpers import patients


def stays(n, seed=0, rows=20):
    """A sound model. All the rows of a stay have one outcome and one risk."""
    outcome, risk = patients(n, seed, centre=-2)
    return outcome.repeat(rows), risk.repeat(rows), np.arange(n).repeat(rows)


def test_copies_of_each_patient_tell_no_more_than_one_row_each():
    outcome, risk, patient = stays(3000)
    options = {"threshold": 0.1, "resamples": 2000, "rng": 0}
    many, one = (
        evaluate(outcome, risk, patient=patient, **options),
        evaluate(outcome[::20], risk[::20], **options),
    )
    assert (many.n, many.patients, many.events) == (60_000, 3000, one.events)
    assert many.verdict == one.verdict
    # The sandwich estimates what the Wald variance assumes, and 1,000 groups of patients stand for 3,000.
    for name in ("intercept", "slope", "oe_ratio", "auc", "brier", "log_loss", "npv", "f1", "net_benefit"):
        assert many[name].value == pytest.approx(one[name].value)
        assert many[name].high - many[name].low == pytest.approx(one[name].high - one[name].low, rel=0.1), (
            name
        )
    for name in ("spiegelhalter_z", "hl_count_p"):
        assert many[name].value == pytest.approx(one[name].value, rel=0.25), name
    for table in ("curve", "bins", "decision_curve"):
        widths = [(getattr(it, table).high - getattr(it, table).low).median() for it in (many, one)]
        assert widths[0] == pytest.approx(widths[1], rel=0.2), table
    assert "60,000 patients" not in str(many)
    assert "3,000 patients" in str(many)


def test_so_too_in_a_comparison_and_in_subgroups():
    outcome, risk, patient = stays(2000)
    other = expit(np.random.default_rng(1).normal(np.log(risk[::20]), 0.5)).repeat(20)
    many, one = (
        compare(
            outcome[at],
            risk[at],
            other[at],
            patient=patient[at],
            subgroups={"odd": patient[at] % 2},
            threshold=0.1,
            rng=0,
        )
        for at in (slice(None), slice(None, None, 20))
    )
    for a, b in ((many, one), (many.subgroups["odd=1"], one.subgroups["odd=1"])):
        for name in ("auc_difference", "brier_difference", "net_benefit_difference"):
            assert a[name].high - a[name].low == pytest.approx(b[name].high - b[name].low, rel=0.1), name


def test_a_sound_model_with_20_rows_a_stay_seldom_breaches():
    looks = [stays(400, seed) for seed in range(200)]
    assert np.mean([one_look(*rows[:2]).verdict == "breach" for rows in looks]) > 0.3
    assert np.mean([one_look(*rows[:2], patient=rows[2]).verdict == "breach" for rows in looks]) <= 0.07


def test_nor_does_it_often_warn_at_night_though_a_real_drift_is_found():
    def warns(seed, odds=1, **known):
        outcome, risk, patient = stays(3000, seed)
        night = patient // 10 + np.arange(patient.size) % 20 // 8
        given = {"patient": patient} if known else {}
        return (
            monitor(outcome, expit(np.log(odds * risk / (1 - risk))), night, **given).first_warning
            is not None
        )

    assert sum(map(warns, range(10))) >= 9
    assert sum(warns(seed, patient=True) for seed in range(40)) <= 2
    assert all(warns(seed, 2, patient=True) for seed in range(5))


def test_no_verdict_rests_on_a_handful_of_patients():
    outcome, risk, patient = np.repeat([1, 1, 1, 0], 500), np.full(2000, 0.01), np.arange(4).repeat(500)
    assert one_look(outcome, risk, patient=patient).verdict == "too_few_events"
    assert monitor(outcome, risk, np.arange(2000) % 500, patient=patient).verdict != "breach"


@given(st.integers(0, 1000), st.integers(2, 300), st.sampled_from([1, 2, 6]))
def test_neither_row_order_nor_the_patients_labels_matter(seed, n, places):
    rng = np.random.default_rng(seed)
    outcome, risk = patients(n, seed, centre=-1)
    patient, order = rng.integers(n // 2, size=n), rng.permutation(n)
    options = {"threshold": 0.3, "resamples": 20, "rng": 0}
    first = evaluate(outcome, risk.round(places), patient=patient, **options)
    labels = [f"p{n - it}" for it in patient[order]]
    second = evaluate(outcome[order], risk.round(places)[order], patient=labels, **options)
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


def test_rows_with_labels_of_their_own_or_with_none_are_independent():
    outcome, risk = patients(500, centre=-1)
    plain = evaluate(outcome, risk, rng=0).metrics
    assert evaluate(outcome, risk, patient=range(500), rng=0).metrics == plain
    assert evaluate(outcome, risk, patient=[None] * 500, rng=0).metrics == plain
    with pytest.raises(InvalidPredictions, match="one label for each of the 500"):
        evaluate(outcome, risk, patient=[1, 2])


def test_a_fitted_models_errors_are_those_of_statsmodels_by_cluster():
    rng, patient = np.random.default_rng(0), np.arange(400).repeat(4)
    rows = pd.DataFrame({"age": rng.normal(60, 10, 400)[patient] + rng.normal(size=1600)})
    outcome = ndtr(0.9 * rng.normal(size=400)[patient] + 0.44 * rng.normal(size=1600)) < expit(
        rows.age / 10 - 7
    )
    ours = fit_model(Design((Number(column="age"),)), rows, outcome, patients=patient)
    theirs = sm.Logit(outcome, sm.add_constant(rows)).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": patient}
    )
    assert ours.standard_errors == pytest.approx(theirs.bse.to_numpy(), rel=1e-3)
