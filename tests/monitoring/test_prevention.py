"""Treatment that prevents events makes a sound model look too high, but only among the treated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from calcore.monitoring import Rows, SiteState, Watch, site_findings, step
from tests.monitoring.helpers import AS_GIVEN, THRESHOLD, TREATING, each_night, site


def last(rows, rules=TREATING):
    return list(each_night(rows, rules, release=False, every=1000))[-1]


def test_prevented_events_make_a_proposal_that_is_seldom_cleared_in_two_years():
    years = [list(each_night(site(seed, 730, prevented=0.5), TREATING, every=30)) for seed in range(30)]
    held = [decisions[-1] for decisions in years if not any(it.cleared for it in decisions)]
    assert len(held) >= 27
    assert all(it.in_use.verdict == "breach" and not it.checks["untreated_agree"] for it in held)


def test_a_true_fall_in_risk_is_cleared():
    decision = last(site(0, 200, shift=-1))
    assert decision.checks == {"not_in_breach": True, "predicts_better": True, "untreated_agree": True}


def test_the_check_is_not_made_of_a_diagnosis_or_of_a_proposal_that_treats_more():
    diagnosis = last(site(0, 365, prevented=0.5), replace(TREATING, affects_outcome=False))
    for decision in (diagnosis, last(site(0, 200, shift=1))):
        assert decision.checks == {"not_in_breach": True, "predicts_better": True}


def test_who_was_in_fact_treated_counts_for_more_than_the_threshold():
    """Most patients below the threshold are treated too, and have their events prevented."""
    rows, rng = site(0, 365, 50), np.random.default_rng(1)
    treated = (expit(rows.design[:, 1]) >= THRESHOLD) | (rng.random(len(rows)) < 0.8)
    columns = rows.outcome * ~(treated & (rng.random(len(rows)) < 0.6)), rows.night, rows.design, rows.index
    assert last(Rows(*columns)).cleared
    assert last(Rows(*columns, treated=treated)).checks["untreated_agree"] is False
    assert last(Rows(*columns, treated=np.full(len(rows), np.nan))).cleared


def test_a_rise_that_prevention_hides_is_found_among_the_untreated():
    def found(rules=TREATING, **truth):
        watch = Watch(AS_GIVEN, rules).extended(site(0, 365, **truth), rules)
        return watch.verdict, [it.text for it in site_findings(watch, {}) if it.kind == "untreated"]

    _, (text,) = found(shift=0.45, prevented=0.35)
    assert "Among patients who are not treated, risks are too low" in text
    assert found() == ("ok", [])
    assert found(shift=0.8) == ("breach", [])  # the verdict has said it
    assert found(replace(TREATING, affects_outcome=False), shift=0.45, prevented=0.35)[1] == []


@pytest.mark.parametrize(
    ("truth", "cleared"), [({"shift": 0.5}, True), ({"shift": 1, "prevented": 0.4}, False)]
)
def test_a_rise_that_overshot_is_taken_back_unless_the_untreated_speak_against_it(truth, cleared):
    rng = np.random.default_rng(0)
    state = step(SiteState.start(AS_GIVEN), site(1, 12, shift=1), TREATING, rng=rng)[0].released()
    first, later = state.watch.coefficients[0], site(2, 40, **truth)
    later.night[:] += 12
    state, decision = step(state, later, TREATING, rng=rng)
    assert decision.cleared == cleared
    if cleared:
        assert 0.4 < decision.update.coefficients[0] < first - 0.1
        assert not state.proposal.checks(state.watch.coefficients)["untreated_agree"]  # by the full standard
