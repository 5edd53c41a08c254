import numpy as np
import pytest

from calcore.monitoring import release_impact


def test_a_release_is_counted_in_patients_on_each_side_of_the_threshold():
    # 100 stay admitted, 60 are newly sent home, 10 newly admitted, 830 stay at home.
    sizes = [100, 60, 10, 830]
    outcome = np.concatenate(
        [np.arange(size) < events for size, events in zip(sizes, [20, 3, 1, 8], strict=True)]
    )
    in_use, new = np.repeat([0.4, 0.1, 0.05, 0.01], sizes), np.repeat([0.2, 0.05, 0.1, 0.01], sizes)
    table = release_impact(outcome, in_use, new, threshold=0.1).to_frame().set_index("metric")
    assert table["estimate"].to_dict() == pytest.approx(
        {
            "extra_discharges_per_1000": 50,
            "extra_missed_per_1000": 2,
            "oe_above_in_use": 23 / 46,
            "oe_below_in_use": 9 / 8.8,
            "oe_above_new": 23 / 23,
            "oe_below_new": 9 / 9.3,
        }
    )
    assert table["n"].tolist() == [1000, 1000, 160, 840, 160, 840]
    assert (table["low"] < table["estimate"]).all() and (table["estimate"] < table["high"]).all()


def test_no_missed_event_in_a_small_sample_does_not_rule_them_out():
    missed = release_impact([0] * 50, [0.2] * 50, [0.01] * 50, threshold=0.1).extra_missed
    assert missed.value == 0
    assert missed.high > 50


def test_no_patients_give_an_empty_result():
    assert release_impact([], [], [], threshold=0.1).to_frame()["estimate"].isna().all()
