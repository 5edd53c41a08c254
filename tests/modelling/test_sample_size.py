import json

import numpy as np
import pytest
import typer
from hypothesis import given, strategies as st
from scipy.special import expit, logit, ndtri
from typer.testing import CliRunner

from calcore import evaluate
from calcore.errors import UsageError
from calcore.modelling import development_sample_size, validation_sample_size
from flows.commands.sample_size import sample_size
from tests.modelling.helpers import COLUMNS, HERE, PREDICTORS, R


@pytest.mark.parametrize("case", R["pmsampsize"])
def test_development_matches_pmsampsize(case):
    asked = case["given"]
    size = development_sample_size(
        asked["parameters"],
        asked["prevalence"],
        auc=asked.get("cstatistic"),
        r_squared=asked.get("csrsquared"),
        shrinkage=asked.get("shrinkage", 0.9),
    )
    # From an AUC or Nagelkerke's R², pmsampsize simulates or rounds the Cox-Snell R² that we integrate.
    slack = 0 if "csrsquared" in asked else 0.01
    assert list(size.criteria.values()) == pytest.approx(case["rows"], rel=slack, abs=0)


@pytest.mark.parametrize("case", json.loads((HERE / "validation_sizes.json").read_text())["cases"])
def test_validation_matches_pmvalsampsize(case):
    oe, slope, auc = validation_sample_size(**case["given"]).criteria.values()
    assert [oe, auc] == pytest.approx(case["rows"][::2], abs=1)  # it steps towards the O:E's error
    assert slope == pytest.approx(case["rows"][1], rel=0.01)  # and simulates the slope's


@pytest.mark.parametrize(
    ("at", "metric", "width"), [(0, "oe_ratio", 0.2), (1, "slope", 0.2), (2, "auc", 0.03)]
)
def test_that_many_patients_give_that_width(at, metric, width):
    n = list(validation_sample_size(0.2, 0.75, auc_width=0.03).criteria.values())[at]
    rng, gap, widths = np.random.default_rng(0), np.sqrt(2) * ndtri(0.75), []
    for _ in range(10):
        outcome = rng.random(n) < 0.2
        found = evaluate(outcome, expit(logit(0.2) + gap * rng.normal((outcome - 0.5) * gap)), resamples=0)
        widths.append(found[metric].high - found[metric].low)
    assert np.mean(widths) == pytest.approx(width, rel=0.05)


@given(terms=st.integers(1, 200), rate=st.floats(1e-4, 0.9), auc=st.floats(0.55, 0.95))
def test_more_terms_or_a_weaker_model_never_need_fewer_rows(terms, rate, auc):
    rows = development_sample_size(terms, rate, auc=auc).rows
    assert rows <= development_sample_size(terms + 1, rate, auc=auc).rows
    weaker, stronger = (development_sample_size(terms, rate, auc=it).to_frame() for it in (auc - 0.02, auc))
    assert stronger["rows_needed"][0] <= weaker["rows_needed"][0]


def run(line, *more):
    app = typer.Typer()
    app.command()(sample_size)
    return CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False).stdout


def test_the_command_answers_in_words_and_json():
    assert "To fit 24 terms: 662 patients, with 116 events." in run(
        "--event-rate 0.174 --terms 24 --r-squared 0.288"
    )
    found = json.loads(run("--event-rate 0.04 --terms 10 --auc 0.8 --json"))
    assert found["development"]["rows"] == development_sample_size(10, 0.04, auc=0.8).rows
    assert found["validation"]["events"] == validation_sample_size(0.04, 0.8).events


def test_the_command_counts_a_plans_terms(tmp_path):
    plan = {"name": "x", "outcome": {"column": "y"}, "decision": {"threshold": 0.1}, "columns": COLUMNS}
    plan["model"] = {"predictors": PREDICTORS, "interactions": [["age", "ward"]]}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    assert json.loads(run("--event-rate 0.1 --json --plan", str(tmp_path / "plan.yaml")))["terms"] == 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--event-rate 4 --terms 3", "5% is 0.05"),
        ("--event-rate 0.1", "Give --terms"),
        ("--event-rate 0.1 --terms 0", "at least one term"),
        ("--event-rate 0.1 --auc 80", "auc must be"),
        ("--event-rate 0.1 --auc nan", "auc must be"),
        ("--event-rate 0.1 --auc 0.8 --slope-width 0", "width"),
        ("--event-rate 0.04 --terms 3 --r-squared 0.5", "below 0.285"),
    ],
)
def test_wrong_calls_say_what_to_change(line, message):
    with pytest.raises(UsageError, match=message):
        run(line)
