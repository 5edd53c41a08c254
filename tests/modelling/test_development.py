import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from calcore import evaluate
from calcore.modelling import fit_model, validation_sample_size
from expectations.plan import PlanError, load_plan, parse_plan
from tasks.development import (
    challenger_tables,
    develop_model,
    given_models,
    holdout_mask,
    internal,
    validation_size_table,
)
from tasks.extracts.cleaning import clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract
from tests.modelling.helpers import PREDICTORS, cohort, numbers, plan_with

PUBLISHED = {"intercept": -6, "age": 0.05, "smoker yes": 0.5, "ward B": 0.1, "ward C": 0.2}
MARKER = {"marker log1p": 0.6, "marker missing": -0.3, "marker fill value": 7}


def kept_rows(path, plan):
    rows = judge_rows(clean(read_extract(path, plan), plan, site="main", as_of=date(2025, 1, 1)), plan)[
        0
    ].rows
    return rows[rows["_status"] == "kept"]


def test_gusto_is_fitted_and_its_published_form_gives_the_reference_figures(shared):
    expected = json.loads((shared / "reference/expected.json").read_text())
    plan, coefficients = load_plan(shared / "plans/gusto.yaml"), expected["gusto_coefficients"]
    developed = develop_model(kept_rows(shared / "data/gusto_non_us.csv", plan), plan)
    assert developed.equation.to_dict()["coefficients"] == pytest.approx(coefficients, abs=1e-8)
    assert developed.tables["internal_validation"]["resamples"].tolist() == [200] * 3
    assert developed.tables["leave_site_out_pooled"]["sites"].tolist() == [8] * 4

    text = (shared / "plans/gusto.yaml").read_text()
    listed = f"predictors: [{', '.join(plan.model.predictors)}]"
    typed = parse_plan(text.replace(listed, f"coefficients: {json.dumps(coefficients)}"))
    rows = kept_rows(shared / "data/gusto_us.csv", typed)
    found = evaluate(rows["_outcome"], given_models(typed).equation.risk(rows), resamples=0)
    for metric in ("intercept", "slope", "auc"):
        ours = [found[metric].value, found[metric].low, found[metric].high]
        assert_allclose(ours, expected["evaluate"]["gusto_us"]["metrics"][metric], atol=1e-5)


def test_cleveland_is_fitted_and_its_shortfall_stated(shared):
    plan = load_plan(shared / "plans/uci_heart.yaml")
    rows = kept_rows(shared / "data/uci_heart/cleveland.csv", plan)
    developed = develop_model(rows[~holdout_mask(rows, plan)], plan)
    assert "170 rows short" in developed.notes[0]
    assert developed.tables["sample_size"]["shortfall"].max() == 170


@pytest.mark.parametrize("penalty", ["none", "lasso"])
def test_development_is_the_same_to_the_bit_in_any_row_order(penalty):
    model = {"predictors": PREDICTORS, "penalty": penalty}
    plan = plan_with(model=model, extract={"patient": "patient"}, split={"resamples": 4})
    rows = cohort(sites=3)
    first, second = develop_model(rows, plan), develop_model(rows.sample(frac=1, random_state=1), plan)
    assert first.equation == second.equation
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name], check_exact=True)


def test_an_indicator_that_never_varies_is_left_out_and_later_gaps_are_imputed():
    rows = cohort()
    developed = develop_model(rows.dropna(), plan_with())
    assert "marker missing" not in developed.equation.terms
    assert any("No training row lacks marker" in note for note in developed.notes)
    assert np.isfinite(developed.equation.risk(rows)).all()
    assert developed.equation.imputed(rows) == {"marker": rows["marker"].isna().sum()}


@pytest.mark.parametrize(
    ("rows", "holdout", "resamples", "note"),
    [(1000, 0.3, 200, ""), (4000, 0, 50, "left out in 2 groups"), (4000, 0.3, None, "were not resampled")],
)
def test_large_data_gets_less_resampling(monkeypatch, rows, holdout, resamples, note):
    for name, value in {
        "ROWS_FOR_ALL_RESAMPLES": 1000,
        "AMPLE_EVENTS_PER_TERM": 100,
        "SITE_FIT_ROWS": 5000,
    }.items():
        monkeypatch.setattr(internal, name, value)
    developed = develop_model(cohort(rows, sites=5), plan_with(split={"holdout": holdout}))
    assert note in " ".join(developed.notes)
    if resamples is None:
        assert "internal_validation" not in developed.tables
    else:
        assert developed.tables["internal_validation"]["resamples"][0] == resamples
        assert developed.tables["leave_site_out"]["estimate"].notna().sum() == 25


@pytest.mark.parametrize(
    ("split", "resamples"), [({}, 106), ({"resamples": 200}, 200), ({"holdout": 0}, 200)]
)
def test_tuned_fits_are_resampled_less_only_where_nobody_relies_on_it(split, resamples):
    rows, plan = cohort(), plan_with(split=split)
    fit = fit_model(numbers("age"), rows, rows["_outcome"], penalty="ridge")
    assert internal.effort(fit, plan)[0] == resamples


def test_a_site_that_differs_shows_when_it_is_left_out():
    rows = cohort(4000, sites=4)
    halved = (rows["_site"] == "s2") & (rows.index % 2 == 0)
    rows["_outcome"] = rows["_outcome"].mask(halved, 0)
    rows["_site"] = rows["_site"].cat.add_categories("tiny").mask(rows.index < 3, "tiny")
    table = develop_model(rows, plan_with()).tables["leave_site_out"].set_index(["metric", "site"])
    own = rows[rows["_site"] == "s2"]
    # Against the true risks; the other sites' 600 events fix the expected count to about 4%.
    truth = own["_outcome"].sum() / own["_risk"].sum()
    assert table.loc[("oe_ratio", "s2"), "estimate"] == pytest.approx(truth, rel=0.08)
    assert table.loc[("oe_ratio", "s2"), "high"] < 0.8
    assert table.loc[("oe_ratio", "tiny"), "reason"].startswith("withheld")


def test_challengers_are_judged_on_the_same_unseen_rows():
    challengers = {"month": {"predictors": [*PREDICTORS, "month"]}, "inflated": {"risk_column": "other"}}
    plan, unseen = plan_with(challengers=challengers), cohort(20_000, seed=1)
    developed = develop_model(cohort(), plan)
    main, month = developed.tables["training_fit"]["deviance"]
    assert month < main
    unseen["_risk:inflated"] = expit(logit(developed.equation.risk(unseen)) + 1)
    unseen.loc[:99, ["_risk:inflated", "month"]] = np.nan
    table = challenger_tables(unseen, developed.equation, developed.challengers, plan, 1)["challengers"]
    assert set(zip(table["n"], table["unscored"], strict=True)) == {(19_900, 100)}
    table = table.set_index(["challenger", "metric"])
    assert table.loc[("month", "auc_difference"), "high"] < 0
    for metric in ("auc", "slope"):
        assert table.loc[("inflated", metric), "estimate"] == pytest.approx(
            table.loc[("inflated", metric), "main"]
        )
    assert table.loc[("inflated", "net_benefit_difference"), "high"] < 0


@pytest.mark.parametrize("n", [0, 3, 40])
def test_challengers_on_a_night_with_few_rows_and_no_events(n):
    plan = plan_with(model={"risk_column": "risk"}, challengers={"paper": {"coefficients": PUBLISHED}})
    given, rows = given_models(plan), cohort().assign(_outcome=0.0)
    small, large = (
        challenger_tables(part, given.equation, given.challengers, plan, 1)["challengers"]
        for part in (rows[:n], cohort())
    )
    assert small.dtypes.to_dict() == large.dtypes.to_dict()
    assert small.set_index("metric").loc["auc", "reason"].startswith("no events" if n > 9 else "withheld")


def test_a_challenger_that_cannot_be_fitted_is_reported_and_the_main_model_stands():
    rows = cohort().assign(late=lambda rows: rows["_outcome"])
    plan = plan_with({"late": {"type": "flag"}}, challengers={"leaky": {"predictors": ["late"]}})
    developed = develop_model(rows, plan)
    assert not developed.challengers
    assert any("leaky could not be fitted" in note and "Separation" in note for note in developed.notes)


def test_a_published_model_cannot_have_a_challenger_to_fit():
    with pytest.raises(PlanError, match=r"challengers\.new: has predictors"):
        given_models(plan_with(model={"risk_column": "risk"}, challengers={"new": {"predictors": ["age"]}}))


def test_a_fitted_model_can_be_typed_into_a_plan():
    columns = {"age": {"type": "number", "cap": [None, 85], "spline": [40, 60, 80]}}
    model = {"predictors": PREDICTORS, "interactions": [["ward", "age"], ["smoker", "marker"]]}
    rows = cohort()
    fitted = develop_model(rows, plan_with(columns, model=model)).equation
    typed = dict(reversed(fitted.to_dict()["coefficients"].items()))
    typed["marker fill value"] = fitted.layout.variables[1].fill
    published = given_models(plan_with(columns, model={"coefficients": typed})).equation
    assert published.can_refit
    assert_allclose(published.risk(rows), fitted.risk(rows), atol=1e-12)


def test_bare_names_stand_for_a_columns_one_term_and_idle_columns_are_pointed_out():
    typed = {"intercept": -1, "smoker": 1, "marker": 2, "marker missing": 3, "marker fill value": 0}
    given = given_models(plan_with(model={"coefficients": typed | {"marker:smoker": 0}}, subgroups=["ward"]))
    assert_allclose(given.equation.risk(pd.DataFrame({"smoker": [1], "marker": [np.nan]})), expit(3))
    assert "no coefficient for age, month" in given.notes[0]


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        ({"agee": 1, "age": None}, {}, "'agee' is not a term. Did you mean age?"),
        ({"ward b": 1, "ward B": None}, {}, "Did you mean ward B?"),
        ({"zzz": 1}, {}, "intercept, age, marker log1p"),
        ({"age:smokr yes": 1}, {}, "Did you mean age:smoker yes"),
        ({"ward C": None}, {}, "lacks 'ward C'"),
        ({"intercept": None}, {}, "lacks 'intercept'"),
        ({"age:ward B": 1}, {}, "lacks 'age:ward C'"),
        ({"age": None, "age:smoker": 1}, {}, "lacks 'age'"),
        ({"ward A": 1}, {}, "reference level"),
        ({"smoker": 1}, {}, "given twice"),
        (MARKER | {"marker missing": None}, {}, "lacks 'marker missing'"),
        (MARKER | {"marker fill value": None}, {}, "'marker fill value: NUMBER'"),
        (MARKER | {"marker fill value": -3}, {}, "no finite log1p"),
        ({"age fill value": 60}, {}, "needs if_missing"),
        ({}, {"age": {"type": "number", "spline": 3}}, "needs its own knots"),
        ({}, {"age": {"type": "number", "spline": [1, 2, 3]}}, "lacks 'age spline 1'"),
        ({}, {"ward": {"type": "category", "levels": list("ABC"), "if_missing": "impute"}}, "'ward missing'"),
        (dict.fromkeys(list(PUBLISHED)[1:]), {}, "at least one term"),
    ],
)
def test_slips_in_published_coefficients(change, columns, message):
    typed = {term: value for term, value in (PUBLISHED | change).items() if value is not None}
    with pytest.raises(PlanError, match=r"^model\.coefficients: ") as error:
        given_models(plan_with(columns, model={"coefficients": typed}))
    assert message in str(error.value)


def test_each_site_is_told_how_many_patients_a_precise_validation_takes():
    metrics = pd.DataFrame({"site": ["a", "b"], "estimate": [0.8, np.nan], "n": 5000, "events": [80, 0]})
    metrics = metrics.assign(model="m", cohort="holdout", subgroup="all", metric="auc", patients=2000)
    table = validation_size_table(metrics)
    assert set(table["site"]) == {"a"}
    assert table["shortfall"].max() == validation_sample_size(0.04, 0.8).rows - 2000
    assert validation_size_table(metrics[1:]).dtypes.to_dict() == table.dtypes.to_dict()
