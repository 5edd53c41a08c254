"""Multiply imputed rows, pooled by Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks.study_follow_up import imputed
from calcore import compare, evaluate
from calcore.errors import InvalidPredictions
from calcore.words import TABLES
from tests.evaluation.helpers import patients
from tests.evaluation.test_follow_up import EVENT, IN_R, ROWS

RISKS = [ROWS.risk, ROWS.other, (ROWS.risk + ROWS.other) / 2]


def stacked(outcome, risks, **about):
    columns = {name: np.tile(it, len(risks)) if np.ndim(it) else it for name, it in about.items()}
    number = np.arange(len(risks)).repeat(len(outcome))
    return evaluate(np.tile(outcome, len(risks)), np.concatenate(risks), imputation=number, **columns)


def test_beside_mitools():
    found = stacked(EVENT, RISKS)
    for name, expected in IN_R["rubin"].items():
        assert [found[name].value, found[name].low, found[name].high] == pytest.approx(expected, rel=1e-6)
    assert (found.n, found.events, found.imputations) == (900, EVENT.sum(), 3)
    assert "3 imputations are pooled" in str(found)


def test_equal_copies_tell_what_one_does():
    about = {
        "time": ROWS.months,
        "horizon": 24,
        "weights": ROWS.weight,
        "patient": ROWS.patient,
        "resamples": 0,
    }
    one, three = (
        evaluate(ROWS.status, ROWS.risk, threshold=0.25, **about),
        stacked(ROWS.status, [ROWS.risk] * 3, threshold=0.25, **about),
    )
    pd.testing.assert_frame_equal(one.to_frame(), three.to_frame())
    assert (one.verdict, one.look.sizes, one.counts) == (
        three.verdict,
        pytest.approx(three.look.sizes),
        pytest.approx(three.counts),
    )
    for name in ("decision_curve", "thresholds", "strata"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(three, name))
    assert one.curve.high.tolist() == pytest.approx(three.curve.high.tolist())


def test_tables_and_subgroups_widen_by_how_much_the_copies_differ():
    outcome, risk = patients(4000, centre=-1.5)
    risks = [expit(logit(risk) + shift) for shift in (-0.5, 0, 0.5)]
    options = {"threshold": 0.2, "smallest_group": 10}
    groups = np.tile(np.arange(4000) % 2, 3)
    pooled = evaluate(
        np.tile(outcome, 3),
        np.concatenate(risks),
        imputation=np.repeat([*"abc"], 4000),
        subgroups={"odd": groups},
        **options,
    )
    one = evaluate(outcome, risk, **options)
    assert (pooled.curve.high - pooled.curve.low).median() > 3 * (one.curve.high - one.curve.low).median()
    assert pooled.subgroups["odd=1"].n == 2000 and pooled.subgroups["odd=1"]["intercept"].se > 0.5
    assert pooled.distribution.n.min() >= 10 and abs(pooled.distribution.n.sum() - 4000) < 10
    assert all(list(getattr(pooled, name)) == list(getattr(one, name)) for name in TABLES)
    assert pooled["sensitivity"].low >= 0 and pooled["sensitivity"].high <= 1
    assert pooled.verdict == "too_few_events"


def test_a_fault_that_the_copies_agree_on_is_a_breach_and_one_that_they_dispute_is_not():
    outcome, risk = patients(4000, centre=-1.5)
    agree, differ = (
        stacked(outcome, [expit(logit(risk) + it) for it in shifts])
        for shifts in ((0.5, 0.52, 0.55), (0, 0.5, 1))
    )
    assert (agree.verdict, differ.verdict) == ("breach", "warning")


def test_intervals_cover_where_those_of_one_copy_do_not():
    found = imputed(np.random.default_rng(0), 100, 600)["intercept"]
    assert found["Pooled"] >= 89 > 85 > found["One copy"]


def test_a_comparison_is_pooled_too():
    each = [compare(EVENT, ROWS.risk, it)["auc_difference"] for it in RISKS[1:]]
    both = compare(
        np.tile(EVENT, 2), np.tile(ROWS.risk, 2), np.concatenate(RISKS[1:]), imputation=np.repeat([1, 2], 900)
    )
    values = [it.value for it in each]
    assert both.n == 900 and both["auc_difference"].value == pytest.approx(np.mean(values))
    assert both["auc_difference"].se ** 2 == pytest.approx(
        np.mean([it.se**2 for it in each]) + 1.5 * np.var(values, ddof=1)
    )


@pytest.mark.parametrize("number", [[0, 1, 1, 2, 2], [1, 1, None, 2, 2]])
def test_copies_of_unequal_size_are_refused(number):
    with pytest.raises(InvalidPredictions, match="needs all the rows"):
        evaluate([0, 1, 0, 1, 0], [0.2] * 5, imputation=number)
