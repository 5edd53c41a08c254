from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from calcore.errors import DataRefused, FitError, UsageError
from calcore.modelling import Category, Design, Flag, Number, Separation, fit_model, fitting, penalties
from tests.modelling.helpers import PATIENTS, PLAIN, WARD, R, numbers

EVENT = PATIENTS["event"]
AGE, SMOKER = Number(column="age"), Flag(column="smoker")
WITH_RARE = Design((*PLAIN.variables, Flag(column="rare")))


@pytest.mark.parametrize(
    ("case", "design"),
    [("glm", PLAIN), ("interactions", Design((AGE, SMOKER, WARD), (("age", "ward"), ("smoker", "ward"))))],
)
def test_fit_matches_glm(case, design):
    table = fit_model(design, PATIENTS, EVENT).to_frame()
    assert_allclose(table["estimate"], R[case]["estimate"], atol=1e-8)
    assert_allclose(table["se"], R[case]["se"], rtol=1e-6)
    assert_allclose(np.log(table["high"][1:]), (table["estimate"] + 1.959964 * table["se"])[1:], atol=1e-6)


def test_splines_match_rms():
    age = Number(column="age", spline=(42, 57, 67, 83))
    marker = Number(column="marker", transform="log", spline=(2, 7, 25))
    fit = fit_model(Design((age, SMOKER, marker), (("age", "smoker"),)), PATIENTS, EVENT)
    assert_allclose(fit.equation.coefficients, R["splines"], atol=1e-6)


@pytest.mark.parametrize("count", range(3, 8))
def test_knots_are_near_those_of_rms(count):
    fit = fit_model(Design((Number(column="age", spline=count),)), PATIENTS, EVENT)
    # Ours average ten neighbours where rms takes a quantile; ages have a standard deviation of 13.
    assert_allclose(fit.equation.layout.variables[0].spline, R["age_knots"][count - 3], atol=0.6)


def test_firth_matches_brglm2_under_separation():
    fit = fit_model(WITH_RARE, PATIENTS, EVENT, penalty="firth")
    assert_allclose(fit.equation.coefficients[1:], R["firth"]["estimate"][1:], atol=1e-6)
    assert_allclose(fit.standard_errors, R["firth"]["se"], rtol=1e-6)


def test_firths_intercept_is_refitted_so_that_it_predicts_the_events_that_there_were():
    fit = fit_model(WITH_RARE, PATIENTS, EVENT, penalty="firth")
    assert fit.equation.risk(PATIENTS).sum() == pytest.approx(EVENT.sum())


@pytest.mark.parametrize("penalty", ["firth", "ridge", "lasso"])
def test_penalties_survive_complete_separation(penalty):
    fit = fit_model(numbers("age", "noise"), PATIENTS, PATIENTS["age"] > 70, penalty=penalty)
    assert fit.equation.coefficients[1] > 0.5


@pytest.mark.parametrize(
    ("penalty", "case"), [(kind, case) for kind in ("ridge", "lasso") for case in R[kind]]
)
def test_shrinkage_matches_glmnet(penalty, case):
    fit = fit_model(PLAIN, PATIENTS, EVENT, penalty=penalty, strength=case["lambda"])
    assert_allclose(fit.equation.coefficients, case["estimate"], atol=1e-6)
    assert ((fit.equation.coefficients == 0) == (np.array(case["estimate"]) == 0)).all()


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_tuning_lands_at_the_bottom_of_glmnets_curve(penalty):
    grid, deviance = (np.array(R["tuned"][penalty][key])[::-1] for key in ("lambda", "deviance"))
    chosen = [fit_model(PLAIN, PATIENTS, EVENT, penalty=penalty, rng=seed).strength for seed in range(5)]
    # Folds are random and the bottom is flat, so compare the loss: it spans about 0.1 along the path.
    assert np.interp(chosen, grid, deviance).max() < deviance.min() + 0.002


@given(seed=st.integers(0, 10_000), strength=st.floats(1e-4, 0.2), alike=st.sampled_from([0, 0.9, 0.9999, 1]))
def test_lasso_meets_the_conditions_of_an_optimum(seed, strength, alike):
    rng = np.random.default_rng(seed)
    x = np.sqrt(alike) * rng.normal(size=(200, 1)) + np.sqrt(1 - alike) * rng.normal(size=(200, 6))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    rows, outcome = pd.DataFrame(x, columns=list("abcdef")), rng.random(200) < expit(x[:, 0] - x[:, 1] / 2)
    equation = fit_model(numbers(*rows), rows, outcome, penalty="lasso", strength=strength).equation
    score, beta = (outcome - equation.risk(rows)) @ x / 200, equation.coefficients[1:]
    assert (np.abs(score) < strength + 1e-7).all()
    assert_allclose(score[beta != 0], strength * np.sign(beta[beta != 0]), atol=1e-7)


def test_lasso_drops_noise():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame(rng.normal(size=(600, 20))).add_prefix("x")
    fit = fit_model(numbers(*rows), rows, rng.random(600) < expit(1.5 * rows["x0"]), penalty="lasso")
    assert fit.equation.coefficients[1] > 1
    assert (fit.equation.coefficients[2:] == 0).sum() >= 10


def test_shortcuts_for_large_data_leave_the_fit_alone(monkeypatch):
    whole = fit_model(PLAIN, PATIENTS, EVENT, penalty="ridge")
    monkeypatch.setattr(fitting, "WARM_START_ROWS", 100)
    monkeypatch.setattr(penalties, "MOST_TUNING_ROWS", 200)
    assert_allclose(fit_model(PLAIN, PATIENTS, EVENT).equation.coefficients, R["glm"]["estimate"], atol=1e-8)
    sampled = fit_model(PLAIN, PATIENTS, EVENT, penalty="ridge")
    assert np.abs(sampled.training_risk - whole.training_risk).mean() < 0.01


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_units_do_not_matter(scale, shift):
    moved = fit_model(PLAIN, PATIENTS.assign(age=PATIENTS["age"] * scale + shift), EVENT)
    assert_allclose(moved.equation.coefficients[1] * scale, R["glm"]["estimate"][1], rtol=1e-6)


def nearly(outcome):
    return np.where(outcome.index.isin(outcome.groupby(outcome).head(1).index), 1 - outcome, outcome)


@pytest.mark.parametrize(
    ("design", "rows", "outcome", "message"),
    [
        (WITH_RARE, PATIENTS, EVENT, "Separation by 'rare yes':"),
        (PLAIN, PATIENTS, PATIENTS["age"] > 70, "Separation by 'age':"),
        (PLAIN, PATIENTS, PATIENTS["age"] + 13 * PATIENTS["noise"] > 70, "Separation by 'age', 'noise':"),
        (PLAIN, PATIENTS, EVENT * (PATIENTS["ward"] != "A"), "'ward B', 'ward C' together"),
        (WITH_RARE, PATIENTS.assign(rare=nearly(EVENT)), EVENT, "eparation by 'rare yes':"),
        (numbers("age", "rare"), PATIENTS.assign(rare=nearly(EVENT)), EVENT, "Near separation by 'rare':"),
    ],
)
def test_separation_is_named(design, rows, outcome, message):
    with pytest.raises(Separation, match=f"{message}.*penalty: firth"):
        fit_model(design, rows, outcome)


def test_one_extreme_value_is_not_separation():
    rows = PATIENTS.assign(marker=PATIENTS["marker"].mask(PATIENTS.index == EVENT.idxmax(), 5e5))
    assert 0 < fit_model(numbers("age", "marker"), rows, EVENT).equation.coefficients[2] < 0.1


def test_redundant_terms_are_named():
    rows = PATIENTS.assign(months=PATIENTS["age"] * 12 + 3, same=0.1)
    with pytest.raises(FitError, match="'age', 'months' are collinear"):
        fit_model(numbers("age", "noise", "months"), rows, EVENT)
    with pytest.raises(FitError, match="same value of 'same'"):
        fit_model(numbers("age", "same"), rows, EVENT, penalty="ridge")
    shared = fit_model(numbers("age", "months"), rows, EVENT, penalty="ridge").equation.coefficients
    assert shared[1] == pytest.approx(shared[2] * 12)


@pytest.mark.parametrize("penalty", ["none", "ridge"])
def test_a_level_without_training_rows_is_refused(penalty):
    design = Design((AGE, Category(column="ward", levels=("A", "B", "C", "D"))))
    with pytest.raises(DataRefused, match="No training row has ward = D"):
        fit_model(design, PATIENTS, EVENT, penalty=penalty)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (PATIENTS[:30], "fewer than 14 events"),
        (PATIENTS[:0], "far too few"),
        (PATIENTS[EVENT == 1], "non-events"),
        (PATIENTS.assign(age=PATIENTS["age"][:9]), "age is recorded for fewer than 10"),
    ],
)
def test_far_too_little_data_is_refused(rows, message):
    design = replace(PLAIN, variables=(replace(AGE, impute=True), *PLAIN.variables[1:]))
    with pytest.raises(DataRefused, match=message):
        fit_model(design, rows, rows["event"])


@pytest.mark.parametrize(
    "options", [{"penalty": "l2"}, {"strength": 1}, {"penalty": "ridge", "strength": 0}, {"patients": [1]}]
)
def test_wrong_options(options):
    with pytest.raises(UsageError):
        fit_model(PLAIN, PATIENTS, EVENT, **options)
