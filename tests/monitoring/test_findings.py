"""What stands beside a nightly verdict: seasons, lost discrimination, the curve and subgroups."""

import numpy as np
import pytest
from scipy.special import expit, logit

from calcore import monitor
from calcore.evaluation import auc
from calcore.monitoring import (
    Rows,
    Rules,
    SiteState,
    Watch,
    lost_discrimination,
    monitor_subgroups,
    site_findings,
)
from tests.monitoring.helpers import AS_GIVEN, THRESHOLD, TREATING, arrays, each_night, met, site

YEAR = 365


def wave(years, phase=0.0, height=0.4):
    return height * np.sin(2 * np.pi * (np.arange(years * YEAR) / YEAR + phase))


def after_a_year(rows):
    history = SiteState(met(rows.take(rows.night < YEAR)))
    return list(each_night(rows.since(YEAR), every=15, state=history))


@pytest.mark.parametrize("phase", [0, 0.25, 0.5, 0.75])
def test_given_a_year_of_history_a_season_makes_no_update(phase):
    decisions = after_a_year(site(0, 3 * YEAR, 80, shift=wave(3, phase, 0.3)))
    assert any(it.in_use.verdict == "warning" for it in decisions)
    assert not any(it.update for it in decisions)


def test_a_season_is_a_finding_in_its_second_year_and_a_breach_in_its_first():
    winter = 0.6 * (np.arange(2 * YEAR) % YEAR // 90 == 1)
    rows = site(0, 2 * YEAR, 60, shift=winter)
    first, second = (met(rows.take(rows.night < end)) for end in (170, 170 + YEAR))
    assert (first.verdict, site_findings(first, {})) == ("breach", [])
    assert (second.verdict, [it.kind for it in site_findings(second, {})]) == ("warning", ["season"])
    assert monitor(*arrays(rows.take(rows.night < 170 + YEAR))).seasonal


@pytest.mark.parametrize("step", [0.8, -0.8])
def test_a_step_on_top_of_a_season_is_corrected_and_the_season_is_not(step):
    shift = wave(3) + step * (np.arange(3 * YEAR) >= 400)
    updates = [it.update for it in after_a_year(site(0, 3 * YEAR, 80, shift=shift)) if it.cleared]
    assert updates[0].since < 600
    assert updates[-1].coefficients[0] == pytest.approx(step, abs=0.25)


def test_an_outbreak_last_year_does_not_excuse_a_much_larger_fault():
    night = np.arange(2 * YEAR)
    rows = site(0, 2 * YEAR, 60, shift=0.4 * (night // 90 == 1) + 1.2 * (night >= YEAR + 90))
    assert met(rows.take(rows.night < YEAR + 170)).verdict == "breach"


def ranked(seed, nights, noisy_from=np.inf, noisy_until=np.inf, narrow=1.0):
    """Half of the score is noise on some nights. Both columns of the design are its log-odds."""
    rng, night = np.random.default_rng(seed), np.arange(nights).repeat(25)
    true = rng.normal(0, 1.2 * narrow, night.size)
    noisy = (night >= noisy_from) & (night < noisy_until)
    score = np.where(noisy, true / 2 + rng.normal(0, 1.04, night.size), true) - 3
    outcome = rng.random(night.size) < expit(true - 3)
    return Rows(outcome, night, np.column_stack([score, score]), np.arange(night.size))


def test_a_score_that_turns_to_noise_is_found_and_dated_however_it_is_recalibrated():
    rows = ranked(0, 400, 180)
    lost = lost_discrimination(rows, Rules())
    assert (lost.before, lost.since) == pytest.approx((0.79, 0.65), abs=0.04)
    assert lost.night == 180
    rows.design[:, 1] = rows.design[:, 1] / 2 - 1
    assert lost_discrimination(rows, Rules()) == lost


def test_that_finding_ends_when_the_score_is_mended_and_is_rare_at_sound_sites():
    assert lost_discrimination(ranked(0, 800, 180, 400), Rules(), standing=True) is None
    assert not any(lost_discrimination(ranked(seed, 400), Rules()) for seed in range(30))


def test_a_new_site_is_set_beside_the_reference_unless_its_patients_are_more_alike():
    made_on = ranked(1, 200)
    reference = auc(made_on.outcome, expit(made_on.design[:, 0]))
    assert lost_discrimination(ranked(0, 200, 0), Rules(), reference).night == 0
    assert lost_discrimination(ranked(0, 400, narrow=0.5), Rules(), reference) is None


def curve_findings(seed, dip):
    rows = site(seed, YEAR, 40)
    true = rows.design[:, 1] + dip * (np.exp(-((rows.design[:, 1] - logit(THRESHOLD)) ** 2) / 0.5) - 0.25)
    rows.outcome[:] = np.random.default_rng([seed, 1]).random(len(rows)) < expit(true)
    watch, standing, found = Watch(AS_GIVEN, TREATING), [], []
    for week in range(YEAR // 7):
        watch = watch.extended(rows.take(rows.night // 7 == week), TREATING)
        standing = [f"{it.kind}/{it.subgroup}" for it in site_findings(watch, {}, standing)]
        found.append("curve/all" in standing)
    return found


@pytest.mark.parametrize("seed", range(4))
def test_the_curves_finding_is_steady_where_it_is_real_and_absent_where_it_is_not(seed):
    found = curve_findings(seed, 0.7)
    assert found[-1]
    assert found == sorted(found)
    assert not any(curve_findings(seed, 0))


def test_at_a_site_in_breach_only_a_subgroup_that_differs_is_a_finding():
    outcome, risk, night = arrays(site(0, 300, 100, shift=0.7))
    rng = np.random.default_rng(1)
    groups = {"sex": rng.choice(["F", "M"], night.size), "renal": rng.random(night.size) < 0.05}
    assert monitor_subgroups(outcome, risk, night, groups) == []
    outcome[groups["renal"] & (rng.random(night.size) < 0.2)] = 1
    assert {it.subgroup for it in monitor_subgroups(outcome, risk, night, groups)} == {
        "renal=True",
        "renal=False",
    }


def test_the_interval_since_a_change_allows_for_the_date_having_been_chosen():
    covered = []
    for seed in range(150):
        outcome, risk, night = arrays(site(seed, 900, shift=0.3, start=100))
        until = night <= monitor(outcome, risk, night).first_breach
        found = monitor(outcome[until], risk[until], night[until]).intercept
        covered.append(found.low <= 0.3 <= found.high)
    assert np.mean(covered) >= 0.9
