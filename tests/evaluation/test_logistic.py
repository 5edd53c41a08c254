import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from calcore.logistic import fit_logistic


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    design = np.column_stack((np.ones(20_000), rng.normal(size=(20_000, 3)) * [1, 1000, 0.001]))
    return design, (rng.random((6, 20_000)) < expit(design[:, 1] - 2)).astype(float)


def test_counts_and_an_offset_match_statsmodels(data):
    design, outcomes = data
    events, offset = outcomes.sum(axis=0), np.linspace(-1, 1, len(design))
    fit = fit_logistic(design, events, np.full(events.size, 6), offset=offset)
    peer = GLM(np.column_stack((events, 6 - events)), design, Binomial(), offset=offset).fit(tol=1e-12)
    assert fit.converged
    assert fit.coefficients == pytest.approx(peer.params, rel=1e-6)
    assert np.diag(fit.covariance) == pytest.approx(peer.bse**2, rel=1e-5)


def test_a_batch_equals_its_members_though_one_is_separated(data):
    design, outcomes = data[0][:500], data[1][:, :500].copy()
    outcomes[2] = design[:, 1] > 0
    batch = fit_logistic(design, outcomes)
    assert batch.converged.tolist() == [True, True, False, True, True, True]
    assert batch.deviance[2] == pytest.approx(0, abs=1e-6)
    for member in (0, 5):
        alone = fit_logistic(design, outcomes[member])
        assert batch.coefficients[member] == pytest.approx(alone.coefficients)
        assert batch.deviance[member] == pytest.approx(alone.deviance)


def test_ridge_matches_scikit_learn(data):
    design, outcome = data[0][:500, :2], data[1][0, :500]
    peer = LogisticRegression(alpha=20, tol=1e-10).fit(design[:, 1:], outcome)
    fit = fit_logistic(design, outcome, ridge=[0, 20])
    assert fit.coefficients == pytest.approx([*peer.intercept_, *peer.coef_[0]], rel=1e-5)


@pytest.mark.parametrize("fault", ["zero", "repeat", "rare level", "rare reference"])
def test_a_column_that_cannot_be_estimated_does_not_converge(data, fault):
    design, outcome = data[0][:3000, :2], data[1][0, :3000]
    rare = np.isin(np.arange(3000), np.flatnonzero(outcome == 0)[:3])
    extra = {"zero": 0 * rare, "repeat": design[:, 1] + 1, "rare level": rare, "rare reference": ~rare}[fault]
    fit = fit_logistic(np.column_stack((design, extra)), outcome)
    rest = ~rare if "rare" in fault else slice(None)
    assert not fit.converged
    assert fit.deviance == pytest.approx(fit_logistic(design[rest], outcome[rest]).deviance)


def test_a_start_far_from_the_optimum():
    fit = fit_logistic([[1.0]], [30], [100], offset=[-16.0], start=[-20])
    assert fit.converged
    assert expit(fit.coefficients[0] - 16) == pytest.approx(0.3)
