"""A proposal's life: its checks, its re-estimates, and the ways in which it lapses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit
from sklearn.metrics import log_loss

from calcore.monitoring import Monitoring, Rules, SiteState, Watch, monitor, review, step
from calcore.monitoring.rows import joined
from calcore.verdict import one_look
from tests.monitoring.helpers import AS_GIVEN, arrays, each_night, met, site

RNG = np.random.default_rng


def later(rows, nights):
    rows.night[:] += nights
    return rows


def proposed(shift=0.8, nights=100):
    state, decision = review(SiteState(met(site(1, nights, shift=shift))), rng=RNG(0))
    assert decision.cleared
    return state


def test_the_second_check_is_the_log_loss_on_the_same_patients():
    state, decision = step(proposed(), later(site(2, 20, shift=0.8), 100), Rules(), rng=RNG(0))
    proposal, rows = state.proposal, state.proposal.rows
    assert len(rows) == len(proposal.fitted) + 500 and decision.update is None
    assert log_loss(rows.outcome, proposal.risk) < log_loss(rows.outcome, expit(rows.design @ AS_GIVEN))
    assert decision.checks == {"not_in_breach": True, "predicts_better": True}
    assert not proposal.checks(proposal.watch.coefficients)["predicts_better"]  # it has seen its own rows


def test_a_proposal_is_uncleared_soon_after_its_fault_ends_and_then_lapses():
    decisions = list(each_night(site(4, 300, shift=1, start=60, end=120), release=False))
    cleared, standing = (
        max(night for night, it in enumerate(decisions) if holds(it))
        for holds in (lambda it: it.cleared, lambda it: it.checks)
    )
    assert 120 <= cleared < standing < 140
    assert not any(it.update for it in decisions[standing:])
    assert decisions[119].in_use.verdict == "breach" and decisions[-1].in_use.verdict == "ok"


def test_a_lasting_fault_keeps_its_breach_and_its_proposal_for_years():
    state = proposed(0.5, 200)
    for month in range(36):
        state, decision = step(
            state, later(site(month, 30, shift=0.5), 200 + 30 * month), Rules(), rng=RNG(0)
        )
        assert decision.in_use.verdict == "breach" and state.proposal
    assert state.proposal.watch.coefficients == pytest.approx([0.5, 1], abs=0.1)


def test_a_second_change_is_estimated_on_its_own_rows():
    state = proposed(0.6, 200)
    for month in range(8):
        state, _ = step(state, later(site(month, 30, shift=1.6), 200 + 30 * month), Rules(), rng=RNG(0))
    assert state.proposal.since == pytest.approx(200, abs=10)
    assert state.proposal.watch.coefficients == pytest.approx([1.6, 1], abs=0.2)


def test_an_intercept_that_leaves_the_slope_in_breach_is_not_cleared():
    _, decision = review(SiteState(met(site(1, 10, slope=0.2, shift=1))), rng=RNG(0))
    assert decision.update.kind == "intercept"
    assert decision.checks == {"not_in_breach": False, "predicts_better": True}


def test_rows_that_are_set_aside_make_no_proposal_and_end_no_breach():
    state = replace(proposed(), proposal=None, fresh=Watch(AS_GIVEN, Rules()))
    state, decision = step(state, later(site(2, 2, shift=0.8), 100), Rules(), rng=RNG(0))
    assert (decision.in_use.verdict, decision.update) == ("breach", None)
    _, decision = step(state, later(site(3, 60, shift=0.8), 102), Rules(), rng=RNG(0))
    assert decision.update.since >= 100


@pytest.mark.parametrize(("truth", "refined"), [(1.0, False), (0.6, True)])
def test_a_provisional_version_in_use_is_refined_only_where_that_matters(truth, refined):
    state = proposed(1.0, 15).released()
    shift = state.watch.coefficients[0] - 1 + truth
    state, decision = step(state, later(site(5, 25, shift=shift), 15), Rules(), rng=RNG(0))
    assert decision.in_use.verdict != "breach"
    assert bool(decision.update) == decision.cleared == refined
    assert not refined or (state.proposal.refines and state.proposal.fitted.night.min() >= 15)


def test_a_breach_found_by_one_look_stands_until_the_estimate_is_inside_tolerance():
    breached = (
        it for seed in range(50) if one_look(*arrays(it := site(seed, 60, shift=0.3))[:2]).verdict == "breach"
    )
    first = next(it for it in breached if monitor(*arrays(it)).first_warning is None)
    watch = Watch(AS_GIVEN, Rules(), breached_once=True).extended(first, Rules())
    assert watch.extended(later(site(9, 2, shift=0.3), 60), Rules()).verdict == "breach"
    assert watch.extended(later(site(9, 200), 60), Rules()).verdict == "ok"


def test_a_fault_that_reverses_is_dated_from_the_reversal():
    result = monitor(*arrays(joined([site(1, 200, shift=0.8), later(site(2, 100, shift=-0.8), 200)])))
    assert result.verdict == "breach" and result.intercept.high < -0.5
    assert result.change_night == pytest.approx(200, abs=10) and result.first_breach < 50


@given(st.integers(0, 10_000), st.lists(st.integers(0, 12_000), max_size=6))
def test_batches_do_not_change_when_a_fault_is_over(seed, cuts):
    rows = joined(
        [site(seed, 60, 100, shift=1, end=15), later(site(seed + 1, 60, 100, shift=-1, end=20), 60)]
    )
    watch, whole = Watch(AS_GIVEN, Rules()), met(rows)
    for part in np.split(np.arange(len(rows)), sorted(cuts)):
        watch = watch.extended(rows.take(part), Rules())
    assert whole.start > 60 and (watch.start, repr(Monitoring(watch))) == (
        whole.start,
        repr(Monitoring(whole)),
    )


def test_ok_needs_intervals_within_twice_the_tolerance():
    # At a true intercept of 0.5, about 60 events could hide it from the nightly evidence.
    verdicts = [monitor(*arrays(site(seed, 19, shift=0.5))).verdict for seed in range(200)]
    assert verdicts.count("ok") <= 10 and "too_few_events" in verdicts
