"""What holds for every metric, whatever the data."""

import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.metrics import roc_auc_score

from benchmarks.study_coverage import gaps, pooled_bootstrap, row_bootstrap
from calcore import evaluation as ev
from calcore.evaluation.metrics import FUNCTION_NAMES
from tests.evaluation.helpers import patients

risks = st.one_of(st.floats(0, 1), st.sampled_from([0, 0.1, 0.3, 0.5, 1]))
cohorts = st.lists(st.tuples(st.booleans(), risks), min_size=1, max_size=40)


@given(cohorts, st.randoms())
def test_any_cohort_is_evaluated_alike_in_any_order(rows, random):
    first = ev.evaluate(*zip(*rows, strict=True), threshold=0.3, resamples=40)
    random.shuffle(rows)
    second = ev.evaluate(*zip(*rows, strict=True), threshold=0.3, resamples=40)
    assert first.metrics == second.metrics
    assert first.curve.equals(second.curve)
    for name, estimate in first.metrics.items():
        assert estimate.reason if estimate.value is None else np.isfinite(estimate.value), name
        assert estimate.low is None or estimate.low <= estimate.value <= estimate.high, name
    for table in (first.distribution, first.strata, *(bins for _, bins in first.bins.groupby("binning"))):
        assert (table.n.sum(), table.events.sum()) == (first.n, first.events)
    assert first.verdict in str(first)


@given(cohorts.filter(lambda rows: len({outcome for outcome, _ in rows}) == 2))
def test_identities(rows):
    outcome, risk = map(np.array, zip(*rows, strict=True))
    value = ev.evaluate(outcome, risk, resamples=0).to_frame().estimate
    assert value.auc == pytest.approx(roc_auc_score(outcome, risk))
    roc = ev.roc_curve(outcome, np.round(risk, 6))
    assert np.trapezoid(roc.sensitivity, roc.specificity) == pytest.approx(
        ev.auc(outcome, np.round(risk, 6)).value
    )
    parts = value.brier_miscalibration - value.brier_discrimination + value.brier_uncertainty
    assert value.brier == pytest.approx(parts, abs=1e-9)
    assert value.e50 <= value.e90 + 1e-12 <= value.emax + 2e-12


def test_each_metric_has_a_function_that_gives_the_same():
    outcome, risk = patients(1500)
    options = {"threshold": 0.04, "resamples": 60, "level": 0.9, "rng": 7}
    for name, estimate in ev.evaluate(outcome, risk, **options).metrics.items():
        function = getattr(ev, FUNCTION_NAMES.get(name, name))
        assert function(outcome, risk, **options) == estimate
        assert pickle.loads(pickle.dumps(function)) is function
        assert estimate.low is not None or name.endswith(("_p", "_z")), name


def test_pooled_resamples_agree_with_a_plain_row_bootstrap():
    # With 400 row resamples, an end's own noise is about 4% of the interval's width, and more if skewed.
    rows = patients(2000, centre=-2.5, intercept=0.3)
    apart = gaps(pooled_bootstrap(*rows, 0.1, 2000), row_bootstrap(*rows, 0.1, 400, seed=1))
    assert len(apart) == 22
    assert apart.max() < 0.15, apart.idxmax()
    assert apart.mean() < 0.05


def test_the_callers_arrays_are_left_alone():
    outcome, risk = (np.array(values, dtype=float) for values in patients(500))
    outcome.flags.writeable = risk.flags.writeable = False
    assert ev.evaluate(outcome, risk[::-1], threshold=0.1).n == 500
