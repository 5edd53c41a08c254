"""Each presentation counts once, with its newest values, and only once its outcome is due."""

import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies as st

from calcore.errors import UsageError
from expectations.plan import parse_plan
from tasks.demo.patients import known_on
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import fold, merge, stamp
from tasks.workspace.ledgers import load_ledgers
from tests.pipeline.helpers import FEED, SCORED, STUDY, notified, patients, run, saved, state_of, table

PLAN = FEED + SCORED
START = date(2024, 1, 1)


def day(number):
    return START + timedelta(days=int(number))


def ordered(ledger):
    return ledger.sort_values("_id", ignore_index=True)


def ledger_of(root, plan=PLAN):
    return ordered(load_ledgers(Workspace(root), state_of(root), ["Central"], parse_plan(plan))["Central"])


def entries(sent, rows, dated):
    night = np.array([row[0] if dated else sent for row in rows.values()], dtype=np.int32)
    values = pd.DataFrame([row[1:] for row in rows.values()], columns=["_outcome", "_kept"]).astype(
        {"_outcome": "float32"}
    )
    return values.assign(
        _id=pd.array(list(rows), dtype="str"),
        _night=night,
        _due=night + 2 * dated <= sent,
        _stamp=stamp(day(sent), 0, 0),
    )


row = st.tuples(st.integers(0, 2), st.sampled_from([0.0, 1.0, np.nan]), st.booleans())
extract = st.tuples(st.integers(2, 4), st.dictionaries(st.sampled_from("abcde"), row, min_size=1))


@settings(max_examples=80)
@given(st.lists(extract, min_size=1, max_size=4), st.booleans(), st.data())
def test_any_order_and_repeats_give_one_ledger_and_account_for_every_row(extracts, dated, data):
    batches = [entries(sent, rows, dated) for sent, rows in extracts]
    repeats = data.draw(st.lists(st.sampled_from(range(len(batches))), max_size=2))
    ledger = None
    for at in data.draw(st.permutations([*range(len(batches)), *repeats])):
        merged = merge(ledger, batches[at], dated=dated)
        assert (
            merged.new + merged.corrected + merged.already_known + merged.clashing
            == batches[at]["_kept"].sum()
        )
        ledger = merged.ledger
    pd.testing.assert_frame_equal(
        ordered(ledger), ordered(fold(pd.concat(batches, ignore_index=True), dated=dated))
    )


@settings(max_examples=3, phases=[Phase.generate])
@given(st.permutations([0, 1, 2, 3, 1, 3]))
def test_the_same_dated_extracts_in_any_order_give_the_same_evidence(tmp_path_factory, order):
    folder, rows = tmp_path_factory.mktemp("order"), patients(4000, days=160, shift=0.15)
    corrected = rows.assign(major_event_30d=rows["major_event_30d"].mask(rows.index % 400 == 0, 1))
    window = known_on(rows, day(130))
    sent = {
        60: known_on(rows, day(60)),
        130: window[window.index >= 300],
        170: known_on(corrected, day(170)),
        210: corrected[2000:],
    }
    files = [saved(part, folder / f"export_{day(when)}.csv") for when, part in sent.items()]

    plan = PLAN + "tolerance: {intercept: 1, slope: 0.9}\n"  # so wide that the model stays fixed

    def outcome(root, *runs):
        for paths in runs:
            run(root, plan, *paths)
        # A changed setting has every site judged again, so that the last run shows the evidence.
        last = run(root, plan + "monitoring: {silent_days: 5}")
        return ledger_of(root), table(root, last, "sites").drop(columns=["run_id", "model"])

    expected = outcome(folder / "in-order", files[:1], files[1:])
    found = outcome(folder / "shuffled", *([files[at]] for at in order))
    pd.testing.assert_frame_equal(found[0], expected[0])
    assert found[0]["_outcome"].sum() == corrected["major_event_30d"].sum()
    assert found[1]["rule"].item() == "nightly" and found[1]["warning_evidence"].notna().item()
    pd.testing.assert_frame_equal(found[1], expected[1])


def test_the_same_extract_again_changes_nothing(root, tmp_path):
    path = saved(patients(6000, shift=0.8), tmp_path / "export.csv")
    first = run(root, PLAN, path)
    before, ledger = state_of(root).sites, ledger_of(root)
    again = run(root, PLAN, path)
    assert (again.rows.kept, again.rows.already_known) == (0, 6000)
    assert state_of(root).sites == before and first.sites[0].update
    pd.testing.assert_frame_equal(ledger_of(root), ledger)
    assert len(list((root / "models").iterdir())) == 2


def test_an_old_undated_file_sent_again_does_not_undo_a_correction(root, tmp_path):
    rows = patients(800)
    original = saved(rows, tmp_path / "export.csv")
    run(root, STUDY + SCORED, original)
    corrected = run(
        root, STUDY + SCORED, rows.assign(major_event_30d=rows["major_event_30d"].mask(rows.index < 3, 1))
    )
    assert corrected.rows.kept == 3
    run(root, STUDY + SCORED, original)
    assert ledger_of(root, STUDY + SCORED)["_outcome"].sum() == rows["major_event_30d"].sum() + 3


def test_two_extracts_of_one_stated_date_that_disagree_set_the_row_aside(root):
    rows = patients(800, days=30)
    run(root, PLAN, rows, as_of=day(100))
    manifest = run(root, PLAN, rows.assign(age=rows["age"].mask(rows.index < 2, 17)), as_of=day(100))
    assert manifest.rows.excluded == 2
    assert "later --as-of" in table(root, manifest, "notes", kind="ledger")["text"].item()
    assert run(root, PLAN, rows, as_of=day(101)).rows.kept == 2


def test_a_row_that_a_newer_extract_makes_unusable_stops_counting(root):
    rows = patients(800, days=30)
    run(root, PLAN, rows, as_of=day(100))
    manifest = run(
        root, PLAN, rows.assign(systolic_bp=rows["systolic_bp"].mask(rows.index < 4, 0)), as_of=day(101)
    )
    assert table(root, manifest, "ledger")["counted"].item() == 796


@pytest.mark.parametrize("recording", ["events first", "events late"])
def test_outcomes_that_are_not_yet_due_raise_no_signal(root, recording):
    rows = patients(40_000, days=200, seed=3)
    event = rows["major_event_30d"] == 1
    for today in range(50, 250, 40):
        age = (pd.Timestamp(day(today)) - rows["arrived_on"]).dt.days
        if recording == "events first":
            outcome = rows["major_event_30d"].where(event | (age >= 30))
        else:
            outcome = rows["major_event_30d"].where(age >= 44, 0)
        manifest = run(root, PLAN, rows.assign(major_event_30d=outcome)[age.between(0, 90)], as_of=day(today))
        assert manifest.sites[0].verdict in ("ok", "too_few_events")
        assert table(root, manifest, "sites")[["n", "events"]].to_numpy().tolist() == [
            [(age >= 44).sum(), event[age >= 44].sum()]
        ]
        assert manifest.rows.awaiting_follow_up > 0


def test_late_corrections_and_rows_never_sent_again_are_reported(root):
    rows = patients(2500, days=100)
    run(root, PLAN, known_on(rows, day(60)), as_of=day(60))
    resent = rows[:100].assign(
        major_event_30d=lambda it: it["major_event_30d"].mask(
            it.index.isin(it.index[it["major_event_30d"] == 0][:2]), 1
        )
    )
    manifest = run(root, PLAN, resent, as_of=day(110))
    assert table(root, manifest, "ledger")["overdue"].item() == 44 * 25
    notes = " ".join(table(root, manifest, "notes")["text"])
    assert "were due: under 10" in notes and table(root, manifest, "ledger")["late_outcomes"].isna().item()
    assert "reporting_lag_days is too short" in notes and "never re-sent" in notes


def test_a_site_that_sends_mostly_its_events_again_gets_no_update(root):
    rows = patients(9000, days=30)
    run(root, PLAN, known_on(rows, day(29)), as_of=day(29))
    resent = rows[(rows["major_event_30d"] == 1) | (rows.index % 2 == 0)]
    site = run(root, PLAN, resent, as_of=day(90)).sites[0]
    assert (site.verdict, site.update) == ("breach", None)
    assert "never re-sent" in site.action


def test_zeros_from_a_feed_that_had_stopped_do_not_count_until_they_are_sent_again(root):
    rows = patients(10_000, days=400, seed=2)
    stopped = rows.assign(major_event_30d=rows["major_event_30d"].mask(rows.index >= 5000, 0))
    run(root, PLAN, stopped[:5000], as_of=day(244))
    run(root, PLAN, stopped[5000:5200], as_of=day(252))
    assert run(root, PLAN, stopped[5200:6000], as_of=day(284)).refused

    last_event = stopped["arrived_on"][stopped["major_event_30d"] == 1].max()
    doubted = (stopped["arrived_on"][:5200] > last_event).sum()
    resumed = run(root, PLAN, rows[6000:7000], as_of=day(324))
    assert table(root, resumed, "ledger")["overdue"].item() == doubted >= 200
    assert table(root, resumed, "sites")["n"].item() == 6200 - doubted
    assert table(root, run(root, PLAN, rows[4000:7000], as_of=day(325)), "sites")["n"].item() == 7000


def test_a_refusal_is_not_forgotten_because_a_good_file_came_with_it(root):
    run(root, PLAN, patients(50).drop(columns="age"), patients(500))
    assert list(notified(root)).count("/refused") == 1


def test_a_drift_is_dated_corrected_and_re_estimated_as_events_double(root):
    shift = np.where(np.arange(20_000) >= 6000, 0.7, 0.0)
    rows, plan = patients(20_000, days=400, shift=shift, seed=5), PLAN
    updates = []
    for today in (120, 200, 250, 320):
        manifest = run(root, plan, known_on(rows, day(today)), as_of=day(today))
        if manifest.sites[0].update:
            updates.append(table(root, manifest, "updates").iloc[0])
    assert [bool(it["reestimate"]) for it in updates[:2]] == [False, True]
    assert updates[0]["provisional"] and updates[1]["events"] >= 2 * updates[0]["events"]
    assert abs((date.fromisoformat(updates[0]["since"]) - day(120)).days) <= 20
    estimates = table(root, manifest, "coefficients", model=manifest.sites[0].model).set_index("term")[
        "estimate"
    ]
    assert estimates.tolist() == pytest.approx([0.7, 1], abs=0.2)


def test_a_silent_site_is_reported_until_it_sends_again(root):
    north, south = (patients(500, days=20, site=site) for site in ("North", "South"))
    run(root, PLAN, pd.concat([known_on(north, day(9)), known_on(south, day(9))]), as_of=day(9))
    manifest = run(root, PLAN, known_on(north, day(19)), as_of=day(19))
    assert list(notified(root)) == ["South/stalled"]
    assert "No new patients have come since" in manifest.sites[1].action
    run(root, PLAN, known_on(south, day(19)), as_of=day(19))
    assert not notified(root)


def test_the_cache_is_rebuilt_when_it_is_lost_or_changed(root):
    rows = patients(2000, days=80)
    run(root, PLAN, known_on(rows, day(60)), as_of=day(60))
    run(root, PLAN, rows[500:], as_of=day(130))
    cached = ledger_of(root)
    (file,) = (root / "private" / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    pd.testing.assert_frame_equal(ledger_of(root), cached)
    shutil.rmtree(file.parent)
    assert run(root, PLAN, rows[500:], as_of=day(130)).rows.already_known == 1500


def test_a_date_in_the_future_is_not_believed(root, tmp_path):
    with pytest.raises(UsageError, match="in the future"):
        run(root, PLAN, patients(50), as_of="2999-01-01")
    manifest = run(root, PLAN, saved(patients(50), tmp_path / "export_2099-01-01.csv"))
    assert manifest.extracts[0].as_of == manifest.today
