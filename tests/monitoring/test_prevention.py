"""Treatment that prevents events makes a sound model look too high, but only among the treated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from calcore.monitoring import Proposal, Provisional, Rows, SiteState, Watch, site_findings, step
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


def test_a_rise_that_overshot_is_taken_back_unless_the_untreated_speak_against_it():
    in_use, rows = np.array([0.9, 1]), site(1, 50, shift=0.5)
    earlier = Provisional(AS_GIVEN, rows.take(rows.night < 12), 0)
    state = SiteState(Watch(in_use, TREATING), provisional=earlier)
    state, decision = step(state, rows.since(12), TREATING, rng=np.random.default_rng(0))
    assert decision.cleared and decision.update.coefficients == pytest.approx([0.5, 1], abs=0.15)
    assert not state.proposal.checks(in_use)["untreated_agree"]  # by the full standard

    prevented = site(1, 200, shift=1, prevented=0.4)
    lower = Watch(np.array([0.5, 1]), TREATING)
    proposal = Proposal(lower, prevented, expit(prevented.design @ lower.coefficients), 0, prevented.events)
    checks = proposal.checks(in_use, AS_GIVEN)
    assert checks["predicts_better"] and not checks["untreated_agree"]
