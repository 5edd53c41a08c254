import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, roc_auc_score

from calcore.modelling import Design, Flag, Number, correct_optimism, fit_model, fitting, leave_site_out_risks
from calcore.modelling.validation import _resampled_rows
from tests.modelling.helpers import PATIENTS, PLAIN, WARD, R, cohort, numbers

EVENT = PATIENTS["event"]


def test_corrected_figures_match_rms_validate():
    result = correct_optimism(fit_model(PLAIN, PATIENTS, EVENT), resamples=1500)
    # One resample's optimism has a standard deviation of about 0.11, 0.023 and 0.009. Each bound is
    # three standard errors of the difference between a mean of 1,500 and rms's mean of 4,000.
    for metric, noise in (("slope", 0.01), ("auc", 0.0021), ("brier", 0.0008)):
        apparent, corrected = R["validate"][metric]
        assert result.apparent[metric] == pytest.approx(apparent, abs=1e-4)
        assert result.corrected[metric] == pytest.approx(corrected, abs=noise)


def by_other_libraries(outcome, risk):
    slope = sm.Logit(outcome, sm.add_constant(np.log(risk / (1 - risk)))).fit(disp=False).params[1]
    return np.array([slope, roc_auc_score(outcome, risk), brier_score_loss(outcome, risk)])


@pytest.mark.parametrize(
    ("marker", "interactions", "penalty"),
    [
        (Number(column="marker", impute=True, spline=4), (), "none"),
        (Number(column="marker", impute=True), (), "none"),
        (Number(column="marker", impute=True, indicator=True), (), "none"),
        (Number(column="marker", impute=True, indicator=True), (("marker", "smoker"),), "none"),
        (Number(column="marker", impute=True, spline=3), (), "firth"),
    ],
)
def test_each_resample_learns_everything_afresh(marker, interactions, penalty):
    rows, design = cohort(600), Design((Number(column="age"), marker, Flag(column="smoker")), interactions)
    outcome, gaps = rows["_outcome"].to_numpy(float), []
    for drawn in next(_resampled_rows(np.arange(600), 5, np.random.default_rng(4))):
        risk = fit_model(design, rows.iloc[drawn], outcome[drawn], penalty=penalty).equation.risk(rows)
        gaps.append(by_other_libraries(outcome[drawn], risk[drawn]) - by_other_libraries(outcome, risk))
    result = correct_optimism(fit_model(design, rows, outcome, penalty=penalty), resamples=5, rng=4)
    assert_allclose(list(result.optimism.values()), np.mean(gaps, axis=0), atol=1e-6)


def test_each_resample_is_tuned_with_a_rows_copies_in_one_fold(monkeypatch):
    patients, tune = [], fitting.tuned_strength
    monkeypatch.setattr(fitting, "tuned_strength", lambda *given: patients.append(given[2]) or tune(*given))
    correct_optimism(fit_model(PLAIN, PATIENTS, EVENT, penalty="ridge"), resamples=3)
    assert [280 < len(set(numbers)) < 350 for numbers in patients] == [False, True, True, True]


def test_repeat_visits_do_not_hide_overfitting():
    thrice = pd.concat([PATIENTS] * 3)
    once = correct_optimism(fit_model(PLAIN, PATIENTS, EVENT), resamples=40)
    repeated = correct_optimism(
        fit_model(PLAIN, thrice, thrice["event"], patients=thrice.index), resamples=40
    )
    assert repeated.corrected == pytest.approx(once.corrected)


def test_a_model_that_resamples_cannot_fit_gets_a_reason():
    rows = PATIENTS[["age"]].copy()
    for at, name in enumerate("abc"):
        rows[name] = rows.index.isin(PATIENTS.groupby("event").nth(at).index) * 1.0
    result = correct_optimism(fit_model(numbers(*rows), rows, EVENT), resamples=30)
    assert "resamples could be fitted" in result.reason
    assert result.to_frame()["corrected"].isna().all()


def test_a_lasso_that_keeps_nothing_has_no_slope():
    fit = fit_model(PLAIN, PATIENTS, EVENT, penalty="lasso", strength=1)
    table = correct_optimism(fit, resamples=3).to_frame()
    assert table.loc["auc", "corrected"] == 0.5
    assert np.isnan(table.loc["slope", "corrected"])
    assert "same risk" in table.loc["slope", "reason"]


def test_each_site_is_scored_by_the_others_without_its_patients():
    rows = cohort(1200, sites=3)
    rows["_patient"] = np.arange(1200) % 1000
    design = Design((Number(column="age", spline=3), Number(column="marker", impute=True)))
    fit = fit_model(design, rows, rows["_outcome"], patients=rows["_patient"])
    risks, failures = leave_site_out_risks(fit, rows["_site"])
    assert not failures
    for _, own in rows.groupby("_site"):
        others = rows[~rows["_patient"].isin(own["_patient"])]
        assert_allclose(risks[own.index], fit_model(design, others, others["_outcome"]).equation.risk(own))


def test_a_sites_own_outcomes_never_reach_its_risks_when_sites_are_grouped():
    rows = cohort(1200, sites=9)
    own = rows["_site"] == "s4"
    altered = rows["_outcome"].mask(own, 1 - rows["_outcome"])
    before, after = (
        leave_site_out_risks(fit_model(numbers("age"), rows, outcome), rows["_site"], most_fits=3)[0]
        for outcome in (rows["_outcome"], altered)
    )
    assert_allclose(before[own], after[own])
    assert not np.allclose(before[~own], after[~own])


def test_a_level_that_only_one_site_has_is_not_scored_as_the_reference():
    sites = np.where(PATIENTS["ward"] == "C", "east", np.where(PATIENTS["smoker"], "north", "south"))
    risks, failures = leave_site_out_risks(fit_model(Design((WARD,)), PATIENTS, EVENT), sites)
    assert list(failures) == ["east"]
    assert "ward = C" in failures["east"]
    assert (np.isnan(risks) == (sites == "east")).all()
