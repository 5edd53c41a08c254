import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit

from calcore.errors import InvalidPredictions, UsageError
from calcore.monitoring import Monitoring, Rules, Watch, monitor, monitor_subgroups
from calcore.monitoring.evidence import HEAD_START
from calcore.verdict import Tolerance
from tests.monitoring.helpers import AS_GIVEN, arrays, site


def story(result):
    return (
        result.verdict,
        result.n,
        result.first_warning,
        result.first_breach,
        result.change_night,
        result.moved,
    )


def test_expected_evidence_is_the_number_of_nights_passed():
    # Summed exactly over every possible outcome: this is the identity that the guarantee rests on.
    risk, night = np.array([0.1, 0.4, 0.7, 0.2, 0.05, 0.5]), [3, 3, 4, 40, 40, 41]
    mean = sum(
        np.where(outcome, risk, 1 - risk).prod() * np.exp(monitor(outcome, risk, night).warning_evidence)
        for outcome in itertools.product([0, 1], repeat=6)
    )
    assert mean == pytest.approx(HEAD_START + 41 - 3)


def test_breach_evidence_grows_no_faster_than_time_inside_half_the_tolerance():
    logit, night = np.array([-2.0, -0.5, 1.0, -1.5, -3.0, 0.0]), [0, 0, 0, 1, 1, 1]
    evidence = {
        outcome: np.exp(monitor(outcome, expit(logit), night).breach_evidence)
        for outcome in itertools.product([0, 1], repeat=6)
    }
    for shift, slope in itertools.product([-0.1, 0, 0.1], [0.9, 1, 1.1]):
        truth = expit(shift - 0.5 + slope * (logit + 0.5))
        assert sum(np.where(y, truth, 1 - truth).prod() * r for y, r in evidence.items()) <= HEAD_START + 1


@pytest.mark.parametrize(
    ("shift", "slope", "moved"),
    [(0.7, 1, "level"), (-0.7, 1, "level"), (0, 0.5, "spread"), (0.9, 0.5, "both")],
)
def test_a_drift_is_found_dated_and_named(shift, slope, moved):
    result = monitor(*arrays(site(1, 300, 60, shift=shift, slope=slope, start=200)))
    assert (result.verdict, result.moved) == ("breach", moved)
    assert 200 <= result.first_warning <= result.first_breach < 250
    assert abs(result.change_night - 200) <= 12
    assert result.slope.low < slope < result.slope.high


def test_a_signal_ends_when_its_evidence_falls_back_but_its_date_is_kept():
    rows = site(2, 500, shift=1, start=100, end=140)
    assert monitor(*arrays(rows.take(rows.night < 140))).verdict == "breach"
    later = monitor(*arrays(rows))
    assert (later.verdict, later.change_night, later.moved) == ("ok", None, None)
    assert 100 <= later.first_breach < 140


def test_a_sure_fault_inside_tolerance_warns_and_never_breaches():
    result = monitor(*arrays(site(3, 5, 100_000, shift=0.19)))
    assert result.breach_evidence > result.signal_level
    assert (result.verdict, result.first_breach) == ("warning", None)


def test_the_tolerance_decides_what_is_a_breach():
    patients = arrays(site(3, 4, 20_000, shift=0.3))
    verdicts = [monitor(*patients, tolerance=Tolerance(size, 0.2)).verdict for size in (0.02, 0.2, 0.6)]
    assert verdicts == ["breach", "breach", "ok"]


def test_no_events_where_40_were_expected_is_a_breach():
    result = monitor(np.zeros(400), np.full(400, 0.1), np.arange(400) // 20)
    assert (result.verdict, result.moved, result.intercept.value) == ("breach", "level", None)


def test_silence_is_not_evidence():
    assert monitor([0, 0, 1], [0.1, 0.1, 0.2], [0, 20_000, 40_000]).first_warning is None


def test_monthly_rows_lose_little_to_nightly_ones():
    outcome, risk, night = arrays(site(4, 360, shift=0.5, start=240))
    monthly, nightly = monitor(outcome, risk, night // 30 * 30), monitor(outcome, risk, night)
    assert monthly.change_night == 240
    assert monthly.breach_evidence == pytest.approx(nightly.breach_evidence, abs=2)


@given(
    seed=st.integers(0, 10_000),
    shift=st.sampled_from([0, 0.2, -1, 1]),
    slope=st.sampled_from([1, 0.4]),
    gap=st.sampled_from([1, 30]),
    cuts=st.lists(st.integers(0, 6000), max_size=8),
    shuffled=st.booleans(),
)
def test_neither_batches_nor_row_order_change_the_result(seed, shift, slope, gap, cuts, shuffled):
    rows = site(seed, 60, 100, shift=shift, slope=slope, start=20, end=45)
    rows.night[:] = rows.night * gap - 100
    whole = monitor(*arrays(rows))
    if shuffled:
        rows = rows.take(np.random.default_rng(seed).permutation(len(rows)))
    watch = Watch(AS_GIVEN, Rules())
    for part in np.split(np.arange(len(rows)), sorted(cuts)):
        watch = watch.extended(rows.take(part), Rules())
    assert story(Monitoring(watch)) == story(whole)
    assert watch.strength == pytest.approx((whole.warning_evidence, whole.breach_evidence))


@pytest.mark.parametrize("shift", [0, 0.2, 0.8])
def test_each_night_agrees_with_one_pass_up_to_that_night(shift):
    rows = site(5, 90, 300, shift=shift, start=10, end=70)
    watch = Watch(AS_GIVEN, Rules())
    for night in range(90):
        watch = watch.extended(rows.take(rows.night == night), Rules())
        if night % 8 == 1:
            assert story(Monitoring(watch)) == story(monitor(*arrays(rows.take(rows.night <= night))))


def test_no_rows_and_certain_risks_are_taken():
    assert story(monitor([], [], [])) == ("too_few_events", 0, None, None, None, None)
    assert monitor([0, 1, 0], [0.0, 1.0, 1.0], [0.0, 0.0, 1.0]).verdict == "too_few_events"


@pytest.mark.parametrize(
    "night", [[0.5, 1], [0, np.nan], ["a", "b"], pd.to_datetime(["2020-01-01"] * 2), [0]]
)
def test_bad_nights_are_refused(night):
    with pytest.raises(InvalidPredictions, match="night"):
        monitor([0, 1], [0.1, 0.2], night)


def test_a_false_alarm_rate_in_percent_is_refused():
    with pytest.raises(UsageError, match="false_alarm"):
        monitor([0], [0.1], [0], false_alarm=5)


def test_subgroups_that_cancel_out_are_found_under_a_sound_whole():
    parts = arrays(site(6, 300, shift=0.45)), arrays(site(7, 300, shift=-0.6))
    patients = [np.concatenate(pair) for pair in zip(*parts, strict=True)]
    groups = {
        "sex": np.repeat(["F", "M"], 7500),
        "ward": pd.Categorical(["a", "b", None] * 5000, ["a", "b", "c"]),
    }
    assert monitor(*patients).first_breach is None
    findings = monitor_subgroups(*patients, groups)
    assert [it.text for it in findings] == [
        "Where sex is F, risks are too low.",
        "Where sex is M, risks are too high.",
    ]
    assert findings[0].result.signal_level == pytest.approx(monitor(*patients).signal_level + np.log(4))


def test_false_signals_and_delays_meet_the_outside_check(shared):
    check = subprocess.run([sys.executable, shared / "checks/monitoring.py"], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr
