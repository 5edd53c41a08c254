"""Evidence that is pooled over the sites, and corrections that they borrow from each other."""

import numpy as np
import pytest

from calcore.monitoring import NetworkState, Rules, SiteState, step_network
from tests.monitoring.helpers import AS_GIVEN, TREATING, each_night, site


def network(shifts, nights=120, **options):
    return [site([at, 1], nights, 4, shift=shift, **options) for at, shift in enumerate(shifts)]


def run(sites, rules=None, *, release=lambda *_: False, every=30):
    """The last state, and each step's decisions. `release` says which cleared proposals go into use."""
    rules, rng, steps = rules or Rules(), np.random.default_rng(0), []
    state = NetworkState.of([SiteState.start(AS_GIVEN)] * len(sites), rules)
    for batch in range(int(sites[0].night.max()) // every + 1):
        rows = {at: it.take(it.night // every == batch) for at, it in enumerate(sites)}
        state, decisions = step_network(state, rows, rules, rng=rng)
        state = state.released([at for at, it in decisions.items() if it.cleared and release(at, batch)])
        steps.append(decisions)
    return state, steps


def proposed(state):
    return np.array([it.proposal.watch.coefficients[0] if it.proposal else np.nan for it in state.sites])


def test_small_sites_that_share_a_shift_are_corrected_before_any_could_be_alone():
    sites = network([-0.5] * 20)
    assert not any(it.update for rows in sites for it in each_night(rows, every=30))
    state, steps = run(sites)
    assert state.watch.in_breach
    assert all(it.cleared for it in steps[-1].values())
    assert proposed(state) == pytest.approx(-0.5, abs=0.15)
    state, _ = run(network([-0.5] * 20, 360), release=lambda *_: True)
    assert state.watch.verdict == "ok"
    assert [it.watch.coefficients[0] for it in state.sites] == pytest.approx([-0.5] * 20, abs=0.2)


def test_a_sound_network_gets_nothing():
    state, steps = run(network([0] * 20, 360))
    assert state.watch.verdict == "ok"
    assert not any(it.update for decisions in steps for it in decisions.values())


@pytest.mark.parametrize("large", [1, 2])
def test_a_breach_that_comes_through_one_or_two_sites_is_theirs_alone(large):
    state, _ = run([*(site(at, 120, 100, shift=0.8) for at in range(large)), *network([0] * 10)])
    assert state.watch.in_breach
    assert np.isnan(proposed(state)[large:]).all()
    assert not any(it.proposal.borrowed for it in state.sites[:large])


def test_a_site_whose_own_rows_say_otherwise_is_left_alone():
    state, _ = run([site(0, 120, 15), *network([0.8] * 15)])
    assert state.sites[0].proposal is None
    assert (proposed(state)[1:] > 0.4).all()


def test_the_more_the_sites_differ_the_less_each_is_shrunk():
    alike, unlike = (
        proposed(run(network(0.7 + spread * np.linspace(-1, 1, 16), 200), every=200)[0])
        for spread in (0, 0.5)
    )
    assert np.nanstd(alike) < 0.05 < 0.15 < np.nanstd(unlike)
    assert np.nanmean(unlike[:4]) + 0.4 < np.nanmean(unlike[-4:])


def test_proposals_can_be_released_one_by_one_and_no_site_is_corrected_twice():
    state, steps = run(network([0.6] * 10, 450), release=lambda at, month: month >= 3 + at)
    assert not state.watch.in_breach
    assert all(steps[3 + at][at].cleared for at in range(10))
    assert [it.watch.coefficients[0] for it in state.sites] == pytest.approx([0.6] * 10, abs=0.25)


def test_a_shared_change_is_added_to_each_sites_own_earlier_correction():
    own = np.linspace(-0.8, 0.8, 12)
    state = NetworkState.of([SiteState.start([level, 1]) for level in own], Rules())
    state, _ = step_network(state, dict(enumerate(network(own + 0.6))), Rules(), rng=np.random.default_rng(0))
    assert proposed(state) == pytest.approx(own + 0.6, abs=0.2)


def test_a_sound_site_that_was_swept_along_is_put_right_as_its_events_come_in():
    state, steps = run(network([0] * 3 + [0.8] * 12, 360), release=lambda *_: True, every=10)
    made = [[it[at].update.coefficients[0] for it in steps if it[at].cleared] for at in range(3)]
    swept = [it for it in made if it]
    assert swept and all(it[0] > 0.4 for it in swept)
    refined = [
        it[at] for it in steps for at in range(3) if it[at].cleared and it[at].in_use.verdict != "breach"
    ]
    assert any(it.update.coefficients[0] < 0.4 and it.update.network_events for it in refined)
    assert [it.watch.coefficients[0] for it in state.sites[:3]] == pytest.approx([0] * 3, abs=0.3)
    assert [it.watch.coefficients[0] for it in state.sites[3:]] == pytest.approx([0.8] * 12, abs=0.3)


def test_borrowed_proposals_lapse_when_the_fault_ends():
    state, steps = run(network([0.8] * 15, 240, end=60))
    assert sum(it.cleared for it in steps[1].values()) >= 12
    assert np.isnan(proposed(state)).all()
    assert not state.watch.in_breach


def test_prevention_across_the_network_clears_nothing():
    state, steps = run(network([0] * 15, 360, prevented=0.5), TREATING)
    assert state.watch.in_breach
    assert not any(it.cleared for decisions in steps for it in decisions.values())
    assert all(it.checks["untreated_agree"] is False for it in steps[-1].values() if it.checks)
    assert sum(bool(it.checks) for it in steps[-1].values()) >= 12
