"""Nightly evidence and updates on censored and sampled rows."""

import numpy as np
import pytest

from benchmarks.study_follow_up import HALF, OVER_TIME, SETTINGS, Setting, draw, year
from calcore import monitor, monitor_subgroups, release_impact
from calcore.monitoring import NetworkState, Rules, SiteState, Watch, step_network
from calcore.monitoring.counting import counted
from tests.monitoring.helpers import AS_GIVEN, each_night, met

ALL = SETTINGS | OVER_TIME
del ALL["Censoring that differs by site"]


@pytest.mark.parametrize("name", ALL)
def test_a_sound_model_seldom_signals(name):
    rng = np.random.default_rng(0)
    # At a true 5%, over 5 of 40 would come once in 70.
    assert sum(met(year(rng, ALL[name])).first_warning is not None for _ in range(40)) <= 5


@pytest.mark.parametrize("name", ["All three", "Weights from 1 to 10", "Censoring rises at mid-year"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_a_sound_models_likelihood_ratio_has_a_mean_of_at_most_1(name, shift):
    rows = year(np.random.default_rng(0), ALL[name], each_night=600)
    logit = rows.design[:, 1]
    ratios = np.exp(counted(rows, 365, 100).gains(rows.outcome, logit, logit + shift))
    assert ratios.mean() < 1 + 2.5 * ratios.std() / np.sqrt(ratios.size)


@pytest.mark.parametrize(
    "name", ["All three", "Censoring rises at mid-year", "Sampling goes from 1 in 5 to all"]
)
def test_a_drift_is_found_alike_at_once_and_night_by_night(name):
    rows = year(np.random.default_rng(1), ALL[name], shift=0.8)
    whole, nightly = met(rows), Watch(AS_GIVEN, Rules())
    for night in range(365):
        nightly = nightly.extended(rows.take(rows.night == night), Rules())
    assert whole.verdict == nightly.verdict == "breach" and 120 < whole.first_breach < 250
    assert (whole.first_warning, whole.change_night) == (nightly.first_warning, nightly.change_night)
    assert whole.strength == pytest.approx(nightly.strength)
    assert whole.since_change.intercept.value == pytest.approx(0.8, abs=0.2)


def test_a_fault_that_ends_is_forgotten_and_a_late_night_is_counted():
    night = np.arange(700).repeat(30)
    status, risk, about, _ = draw(
        np.random.default_rng(0), night.size, HALF, 1.0 * ((night > 50) & (night < 130))
    )
    found = monitor(status, risk, night, **about)
    assert found.first_breach < 130 and found.verdict == "ok"
    rows = found._watch.rows_since(None)
    late = met(rows.take(rows.night != 60)).extended(rows.take(rows.night == 60), Rules())
    assert late.strength == pytest.approx(found._watch.strength)


def test_the_newest_patients_early_events_are_no_drift():
    """Those who came lately have had an event or are censored, and none has reached the horizon."""
    night = np.arange(3650).repeat(3)
    status, risk, about, _ = draw(np.random.default_rng(0), night.size, Setting(0.1, still_open=True))
    whole, due = monitor(status, risk, night, **about), night < 1825
    alone = monitor(status[due], risk[due], night[due], time=about["time"][due], horizon=5)
    assert status[~due].sum() > 300 and whole.verdict != "breach"
    assert whole.warning_evidence == pytest.approx(alone.warning_evidence)


@pytest.mark.parametrize("name", ["Half censored", "All three"])
def test_an_update_corrects_the_cohort_and_not_the_sample(name):
    rows = year(np.random.default_rng(2), SETTINGS[name], shift=0.8, each_night=60)
    *_, last = decisions = list(each_night(rows, Rules(threshold=0.15), every=7))
    assert any(it.cleared for it in decisions) and last.in_use.verdict == "ok"
    a, b = last.in_use._watch.coefficients
    assert a - 1.3 * (b - 1) == pytest.approx(0.8, abs=0.2)


def test_sites_that_sample_and_censor_differently_borrow_one_correction():
    rng, rules = np.random.default_rng(0), Rules()
    sites = [year(rng, Setting(0.2 + at / 8, 0.25, (0.2, 0.5)[at % 2]), 0.7, 4) for at in range(10)]
    state = NetworkState.of([SiteState(Watch(AS_GIVEN, rules))] * 10, rules)
    for month in range(13):
        tonight = {at: it.take(it.night // 30 == month) for at, it in enumerate(sites)}
        state, decisions = step_network(state, tonight, rules, rng=rng)
        state = state.released([at for at, it in decisions.items() if it.cleared])
    levels = [a - 1.3 * (b - 1) for a, b in (it.watch.coefficients for it in state.sites)]
    assert np.abs(np.subtract(levels, 0.7)).mean() < 0.2


def test_subgroups_and_a_releases_impact_are_weighted():
    rng, night = np.random.default_rng(0), np.arange(365).repeat(100)
    sex = rng.choice(["F", "M"], night.size)
    status, risk, about, at = draw(rng, night.size, SETTINGS["All three"], 0.7 * (sex == "F"))
    (found,) = monitor_subgroups(status, risk, night[at], {"sex": sex[at]}, **about)
    assert found.text == "Where sex is F, risks are too low."
    outcome, every_risk, *_ = draw(rng, 400_000, Setting(), 0.7 * (np.arange(400_000) % 2))
    true = release_impact(outcome, every_risk, every_risk / 2, threshold=0.15)
    seen = release_impact(status, risk, risk / 2, threshold=0.15, **about)
    for name in ("extra_discharges", "extra_missed"):
        assert getattr(seen, name).low < getattr(true, name).value < getattr(seen, name).high
