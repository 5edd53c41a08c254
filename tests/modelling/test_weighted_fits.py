"""Models fitted at a horizon or to a sample, and a published Cox model."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

from benchmarks.study_coverage import truth
from benchmarks.study_follow_up import SETTINGS, draw
from calcore import Design, Equation, Number, correct_optimism, fit_model
from calcore.errors import DataRefused, UsageError
from tests.evaluation.test_follow_up import EVENT, IN_R, ROWS

BOTH = Design((Number(column="risk"), Number(column="other")))


def test_a_fit_to_a_sample_is_that_of_statsmodels_with_errors_by_patient():
    ours = fit_model(BOTH, ROWS, EVENT, weights=ROWS.weight * 10, patients=ROWS.patient)
    model = sm.GLM(
        EVENT, sm.add_constant(ROWS[["risk", "other"]]), sm.families.Binomial(), var_weights=ROWS.weight
    )
    theirs = model.fit()
    assert ours.equation.coefficients == pytest.approx(theirs.params.to_numpy())
    scores = pd.DataFrame(model.score_obs(theirs.params)).groupby(ROWS.patient).sum().to_numpy()
    bread = theirs.cov_params().to_numpy()
    assert ours.standard_errors == pytest.approx(
        np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rel=0.005
    )


def test_a_fit_at_the_horizon_has_the_slope_and_error_that_r_gives():
    fit = fit_model(
        Design((Number(column="x"),)),
        ROWS.assign(x=logit(ROWS.risk)),
        ROWS.status,
        time=ROWS.months,
        horizon=24,
    )
    slope, error = IN_R["jackknife"]["censored"]["slope"]
    assert (fit.equation.coefficients[1], fit.standard_errors[1]) == (
        pytest.approx(slope),
        pytest.approx(error, rel=0.05),
    )


@pytest.mark.parametrize("penalty", ["none", "ridge", "lasso", "firth"])
def test_every_penalty_finds_the_cohorts_model_in_a_censored_sample(penalty):
    rng = np.random.default_rng(0)
    status, risk, about, _ = draw(rng, 30_000, SETTINGS["All three"])
    rows = pd.DataFrame({"risk": logit(risk), "other": rng.normal(size=risk.size)})
    fit = fit_model(BOTH, rows, status, penalty=penalty, **about)
    assert fit.equation.coefficients == pytest.approx([0, 1, 0], abs=0.15)
    corrected = correct_optimism(fit, resamples=5).corrected
    assert corrected["slope"] == pytest.approx(1, abs=0.1) and corrected["brier"] == pytest.approx(
        truth(-2, 1.1, 0, 1, 0.15)["brier"], abs=0.005
    )


def test_weights_do_not_make_a_few_events_enough_to_fit_on():
    with pytest.raises(DataRefused, match="fewer than 10 events"):
        fit_model(BOTH, ROWS[:30], EVENT[:30], weights=ROWS.weight[:30] * 1000)


def test_a_cox_model_gives_the_risks_of_survfit_and_is_recalibrated_on_its_log_odds():
    stated = dict(IN_R["cox"])
    expected, cox = stated.pop("risks"), Equation.of_cox(BOTH, **stated)
    assert cox.risk(ROWS[:5]) == pytest.approx(expected, rel=1e-9)
    updated = Equation.from_dict(json.loads(json.dumps(cox.with_coefficients([0.3, 0.8]).to_dict())))
    assert updated == cox.with_coefficients([0.3, 0.8]) and not updated.can_refit
    assert updated.risk(ROWS[:5]) == pytest.approx(expit(0.3 + 0.8 * logit(expected)))
    assert updated.design(ROWS[:5]) @ updated.coefficients == pytest.approx(logit(updated.risk(ROWS[:5])))
    assert np.isfinite(logit(cox.risk(pd.DataFrame({"risk": [-1e6, 1e6], "other": 0})))).all()
    with pytest.raises(UsageError, match="has no intercept"):
        Equation.of_cox(BOTH, [1, 2, 3], 0.9)


def test_a_cox_models_text_is_its_arithmetic():
    equation = Equation.of_cox(BOTH, [2, -0.5], 0.8, 0.4).with_coefficients([0.3, 0.8])
    lines = equation.to_text().replace("\n    ", " ").replace("^", "**").splitlines()
    known = {"exp": np.exp, "ln": np.log, **ROWS.iloc[0]}
    exec("\n".join(reversed(lines[:4])), known)
    assert known["risk"] == pytest.approx(equation.risk(ROWS[:1])[0])
