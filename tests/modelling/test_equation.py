import json
import math
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from calcore.errors import DataRefused, UsageError
from calcore.modelling import Category, Design, Equation, Flag, Number, design, fit_model
from tests.modelling.helpers import PATIENTS, WARD, cohort

ROWS = PATIENTS.mask(np.random.default_rng(0).random(PATIENTS.shape) < 0.1).assign(event=PATIENTS["event"])
RICH = Design(
    (
        Number(column="age", spline=4, cap=(30, 90), impute=True),
        Number(column="marker", transform="log1p", spline=3, impute=True, indicator=True),
        Flag(column="smoker", impute=True),
        Category(column="ward", levels=("C", "A", "B"), impute=True, indicator=True),
    ),
    (("marker", "ward"),),
)
# Version 1 of the stored form, which must go on loading.
STORED = """{"format": 1, "interactions": [["age", "ward"]], "variables": [
  {"kind": "number", "column": "age", "impute": true, "indicator": true, "fill": 60.0, "cap": [null, 80.0]},
  {"kind": "category", "column": "ward", "impute": false, "indicator": false, "levels": ["A", "B"]}],
  "coefficients": {"age capped at 80": 0.05, "age capped at 80:ward B": -0.01, "age missing": 0.5,
                   "intercept": -4.0, "ward B": 1.0}}"""


@pytest.fixture(scope="module")
def equation():
    return fit_model(RICH, ROWS, ROWS["event"]).equation


def test_round_trip_is_exact(equation):
    loaded = Equation.from_dict(json.loads(json.dumps(equation.to_dict(), sort_keys=True, allow_nan=False)))
    assert loaded == equation
    assert_array_equal(loaded.risk(ROWS), equation.risk(ROWS))


def test_a_stored_model_loads_and_a_later_format_is_refused():
    rows = pd.DataFrame({"age": [90, None], "ward": ["A", "B"]})
    assert_allclose(Equation.from_dict(json.loads(STORED)).risk(rows), [0.5, 1 / (1 + math.exp(0.1))])
    with pytest.raises(UsageError, match="Upgrade"):
        Equation.from_dict(json.loads(STORED) | {"format": 3})


def test_the_text_alone_gives_the_risks(equation):
    text = equation.to_text()
    fills = dict(re.findall(r"Where (\w+) is missing, use (.+) for", text))
    formula = re.search(r"log_odds = (.+(\n    .+)*)", text)[1].replace("\n", "").replace("^", "**")
    formula = re.sub(r"(\w+) is missing", r"'\1' in gaps", formula).replace(" is ", " == ")
    words = {"ln": math.log, "yes": 1, "no": 0}
    for row, risk in zip(ROWS[:80].to_dict("records"), equation.risk(ROWS), strict=False):
        gaps = {name: eval(fills[name], words) for name in fills if pd.isna(row[name])}
        log_odds = eval(formula, words | row | gaps | {"gaps": gaps})
        assert 1 / (1 + math.exp(-log_odds)) == pytest.approx(risk, abs=1e-9)


@given(st.lists(st.integers(0, len(ROWS) - 1), max_size=30))
def test_a_patients_risk_does_not_depend_on_the_others(equation, chosen):
    assert_array_equal(equation.risk(ROWS.iloc[chosen]), equation.risk(ROWS)[chosen])


def test_chunks_join_up(equation, monkeypatch):
    matrix, risk = equation.design(ROWS), equation.risk(ROWS)
    monkeypatch.setattr(design, "CHUNK", 77)
    assert_array_equal(equation.design(ROWS), matrix)
    assert_array_equal(equation.risk(ROWS), risk)
    assert_allclose(matrix @ equation.coefficients, np.log(risk / (1 - risk)), atol=1e-10)


def test_each_column_of_the_matrix_is_the_term_that_it_is_named_for(equation):
    matrix = pd.DataFrame(equation.design(ROWS), columns=equation.terms)
    for term in (term for term in equation.terms if ":" in term):
        assert_array_equal(matrix[term], matrix[term.split(":")].prod(axis=1))
    assert_array_equal(matrix["marker missing"], ROWS["marker"].isna())
    assert_array_equal(matrix["ward B"], ROWS["ward"] == "B")


def test_gaps_are_filled_with_what_is_typical_and_counted(equation):
    age, _, smoker, ward = equation.layout.variables
    assert age.fill == pytest.approx(ROWS["age"].median(), abs=0.2)
    assert (smoker.fill_text, ward.fill_text) == ("no", '"A"')
    assert equation.imputed(ROWS) == ROWS[list(equation.columns)].isna().sum().to_dict()
    assert equation.imputed(PATIENTS) == {}


def test_no_stored_number_is_a_patients_value():
    rows = cohort(301).round(4)
    age = fit_model(Design((Number(column="age", spline=7, impute=True),)), rows, rows["_outcome"])
    stored = age.equation.layout.variables[0]
    assert not {stored.fill, *stored.spline} & set(rows["age"])


def test_a_risk_column_is_untouched_until_it_is_updated():
    rows, equation = pd.DataFrame({"_risk": [0, 0.1, 1]}), Equation.of_risk_column()
    assert equation.terms == ("intercept", "logit(risk)")
    assert not equation.can_refit
    assert equation.risk(rows).tolist() == [0, 0.1, 1]
    updated = Equation.from_dict(equation.with_coefficients([math.log(9), 1]).to_dict())
    assert_allclose(updated.risk(rows), [0, 0.5, 1], atol=1e-6)


def test_names_are_never_code():
    name, levels = "x) + __import__('os').abort() + (y", ("`a`", "{0}", "b:c")
    equation = Equation(Design((Category(column=name, levels=levels),)), [0, 1, 2])
    assert equation.design(pd.DataFrame({name: levels})).tolist() == [[1, 0, 0], [1, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("variable", "values", "message"),
    [
        (WARD, ["A", "SECRET"], "level that the model does not know in 1 rows"),
        (WARD, ["A", None], "no fill value"),
        (Number(column="ward"), ["SECRET", "1"], "must hold numbers"),
        (Number(column="ward", transform="log"), [0, 1], "use log1p"),
        (Number(column="ward"), [np.inf, 1], "no finite value"),
        (Flag(column="ward"), [1, 2], "neither 0 nor 1"),
        (Flag(column="other"), [1, 0], "other, which these rows lack"),
    ],
)
def test_what_cannot_be_scored_is_refused_without_quoting_it(variable, values, message):
    layout = Design((variable,))
    with pytest.raises(DataRefused, match=message) as refusal:
        Equation(layout, np.ones(len(layout.terms))).risk(pd.DataFrame({"ward": values}))
    assert "SECRET" not in str(refusal.value)
    assert refusal.value.__cause__ is None


def test_a_spline_needs_distinct_knots():
    with pytest.raises(DataRefused, match="tied values"):
        fit_model(Design((Number(column="smoker", spline=4),)), PATIENTS, PATIENTS["event"])


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Design(()),
        lambda: Design((WARD, WARD)),
        lambda: Design((WARD,), (("ward", "age"),)),
        lambda: Design((WARD, Flag(column="a")), (("ward", "a"), ("a", "ward"))),
        lambda: Number(column="a", spline=2),
        lambda: Number(column="a", spline=(3, 2, 1)),
        lambda: Number(column="a", transform="exp"),
        lambda: Number(column="a", cap=(2, 1)),
        lambda: Category(column="a", levels=("x",)),
        lambda: Equation(Design((WARD,)), [0, 1]),
    ],
)
def test_wrong_declarations(declare):
    with pytest.raises(UsageError):
        declare()


def test_lists_and_numbers_may_be_used_in_a_declaration():
    variables = [Number(column="a", cap=[0, 9], spline=[1, 2, 3]), Category(column="b", levels=[1, 2])]
    equation = Equation(Design(variables, [["a", "b"]]), np.ones(6))
    assert equation.design(pd.DataFrame({"a": [1], "b": [2]})).tolist() == [[1, 1, 0, 1, 1, 0]]
    assert {Equation.from_dict(equation.to_dict())} == {equation}


def test_scoring_imports_nothing_heavy():
    code = (
        "import json, sys, pandas, tasks.development; from calcore.modelling import Equation;"
        "Equation.from_dict(json.loads(sys.argv[1])).risk(pandas.DataFrame({'age': [1], 'ward': ['A']}));"
        "assert not {'statsmodels', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, STORED], check=True)
