"""Every statistic beside R's, on generated patients. fixtures/make_fixtures.R made both."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calcore.calibration_line import CalibrationLine
from calcore.evaluation import calibration_curve, compare, evaluate
from calcore.recalibration import Temperature
from calcore.tally import Tally

FIXTURES = Path(__file__).parent / "fixtures"
CASES = json.loads((FIXTURES / "expected.json").read_text())["cases"]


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
    line = CalibrationLine.of(Tally.of(rows.outcome, rows.risk))
    assert {"intercept": line.intercept_p, "slope": line.slope_p} == pytest.approx(
        expected["p_values"], rel=1e-5
    )


def test_paired_differences(case):
    rows, expected, _ = case
    comparison = compare(rows.outcome, rows.risk, rows.other, threshold=expected["threshold"])
    assert_agrees(comparison, expected["paired"], rel=1e-6)


def test_temperature(case):
    rows, expected, _ = case
    assert Temperature.fit(rows.outcome, rows.risk).temperature == pytest.approx(expected["temperature"])


def test_public_data(shared):
    assert not runpy.run_path(str(shared / "checks" / "against_r.py"))["main"]()
