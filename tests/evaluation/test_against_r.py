"""Every statistic beside R's, on generated patients. fixtures/make_fixtures.R made both."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calcore.chance import level_p, slope_p
from calcore.cohort_tally import CohortTally
from calcore.evaluation import calibration_curve, compare, evaluate
from calcore.recalibration import Temperature

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
CASES = EXPECTED["cases"]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    rows, expected = pd.read_csv(FIXTURES / f"{request.param}.csv"), CASES[request.param]
    return rows, expected, evaluate(rows.outcome, rows.risk, threshold=expected["threshold"], resamples=0)


def assert_agrees(result, expected, **tolerance):
    for name, values in expected.items():
        ours = [result[name].value, result[name].low, result[name].high][: np.size(values)]
        assert ours == pytest.approx(np.atleast_1d(values), **tolerance), name


def test_exact_statistics_and_their_intervals(case):
    _, expected, evaluation = case
    assert_agrees(evaluation, expected["exact"], rel=1e-6, abs=1e-8)
    assert set(evaluation.metrics) == {*expected["exact"], *expected["smooth"]}


def test_the_curve_and_its_gaps(case):
    rows, expected, evaluation = case
    # The curve is interpolated between about 300 knots, where R fits at every patient.
    assert_agrees(evaluation, expected["smooth"], rel=0.005)
    curve = calibration_curve(rows.outcome, rows.risk)
    ours = np.interp(expected["curve"]["x"], curve.risk, curve.observed)
    assert ours == pytest.approx(expected["curve"]["y"], abs=5e-4)


def test_rms_val_prob(case):
    _, expected, evaluation = case
    # rms stops its fit sooner than glm is told to.
    assert_agrees(evaluation, expected["rms"], abs=1e-4)


def test_likelihood_ratio_tests(case):
    rows, expected, _ = case
    tally = CohortTally.of(rows.outcome, rows.risk)
    ours = {"intercept": level_p(tally, 0.1), "slope": slope_p(tally, 0.1)}
    # Ours pool neighbouring risks into 512 cells.
    assert ours == pytest.approx(expected["p_values"], rel=0.02)


@pytest.mark.parametrize(("name", "expected"), EXPECTED["visits"].items())
def test_repeat_visits_beside_the_survey_package(name, expected):
    rows = pd.read_csv(FIXTURES / "visits.csv")
    ours = evaluate(rows.outcome, rows.risk, patient=rows.patient, threshold=0.2, resamples=4000, rng=0)[name]
    assert ours.value == pytest.approx(expected[0], rel=1e-6)
    # The sandwich is the same formula. The others are Wilson's, on the log scale, or resampled.
    exact = name in ("intercept", "slope", "joint_intercept")
    assert (ours.high - ours.low) / 2 / 1.959964 == pytest.approx(expected[1], rel=1e-4 if exact else 0.05)


def test_paired_differences(case):
    rows, expected, _ = case
    comparison = compare(rows.outcome, rows.risk, rows.other, threshold=expected["threshold"])
    assert_agrees(comparison, expected["paired"], rel=1e-6)


def test_temperature(case):
    rows, expected, _ = case
    assert Temperature.fit(rows.outcome, rows.risk).temperature == pytest.approx(expected["temperature"])


def test_public_data(shared):
    assert not runpy.run_path(str(shared / "checks" / "against_r.py"))["main"]()
