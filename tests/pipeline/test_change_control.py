"""Whatever changes who is treated waits for a person, and a model can be replaced within its workspace."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calcore.errors import UsageError
from tasks.workspace.layout import Workspace
from tasks.workspace.plans import plan_in_force
from tests.pipeline.helpers import (
    FITTED,
    MONTHLY,
    START,
    STUDY,
    adopt,
    counted_rows,
    decide,
    month,
    months,
    notified,
    patients,
    run,
    saved,
    scores,
    send,
    site_status,
    state_of,
    table,
    words,
)

WHY = ("--reason", "Agreed")
VERSIONED = MONTHLY.replace("usual_risk}", "usual_risk, version_column: vendor}")
WITH_PULSE = (STUDY + FITTED).replace("  ecg_ischemia: {", "  heart_rate: {type: number}\n  ecg_ischemia: {")


def plan_file(root, text):
    (path := root.with_name("plan.yaml")).write_text(text)
    return path


def in_force(root):
    return plan_in_force(Workspace(root), state_of(root))


def raised(rows, by=1.0):
    """The vendor's new version, which has put right what the site's correction was for."""
    return rows.assign(usual_risk=expit(logit(rows["usual_risk"]) + by).round(6))


def test_a_new_threshold_waits_is_notified_and_shows_who_it_changes(root, command):
    months(root, [0])
    edited, new = MONTHLY.replace("40", "4") + "subgroups: []\nwords: {treated: admitted}", month(3)
    flagged = scores(command, root, new)["at_or_above_threshold"].sum()
    record = send(root, 1, month(1), plan=edited)
    assert (
        record.plan.waiting == ["decision.cost_ratio: 40.0 -> 4.0"]
        and in_force(root).words.treated == "admitted"
    )
    assert scores(command, root, new)["at_or_above_threshold"].sum() == flagged
    for told in (command("status"), words(root / "index.html"), str(notified(root))):
        assert "wait for `calwatch adopt`" in told and "40.0 -> 4.0" in told
    assert command("reproduce", record.run_id, "--json")["ok"]

    risks = pd.concat([month(0), month(1)])["usual_risk"]
    was, will = (5 * round((risks >= it).sum() / 5) for it in (1 / 41, 1 / 5))
    said = command("adopt", plan_file(root, edited))
    assert f"{was:,} are admitted under the old plan and its versions in use, and {will:,} under" in said
    assert in_force(root).cost_ratio == 40
    command("adopt", plan_file(root, edited), *WHY)
    assert scores(command, root, new)["at_or_above_threshold"].sum() == (new["usual_risk"] >= 0.2).sum()
    assert "wait for" not in command("status") and "plan in force" in command(
        "adopt", plan_file(root, edited), status=2
    )
    assert send(root, 2, month(2)).plan.waiting == [
        "decision.cost_ratio: 4.0 -> 40.0"
    ]  # the old file, left in place
    adopt(root, MONTHLY)
    assert scores(command, root, new)["at_or_above_threshold"].sum() == flagged


@pytest.mark.parametrize(
    "edit, waits",
    [
        ("tolerance: {slope: 0.5}", True),
        ("updates: {release: automatic}", True),
        ("gate: {lost_events: {warn: 0.8, refuse: 2}}", True),
        ("gate: {lost_events: {warn: 0.5, refuse: 0.6}}", False),
        ("schedule: {time: '03:00'}", False),
    ],
)
def test_what_loosens_the_rules_waits(root, edit, waits):
    send(root, 0, month(0, n=300))
    plan = run(root, MONTHLY + edit).plan
    assert (bool(plan.waiting), bool(plan.changes)) == (waits, not waits)


def test_those_treated_under_an_old_threshold_do_not_pass_for_untreated(root, command):
    """Care prevented their events. Under a higher threshold they would seem to show a real fault."""
    run(root, MONTHLY, patients(30_000, site="North", prevented=0.6))
    adopt(root, MONTHLY.replace("40", "6"))
    checks = {it["name"]: it["passed"] for it in site_status(command)["proposal"]["checks"]}
    assert checks["untreated_agree"] is False


def test_a_release_and_an_adoption_each_take_that_many_different_people(root, command):
    months(root, [1], plan=(plan := MONTHLY + "updates: {approvals: 2}"))
    command("release", "North", "--by", "Lead", *WHY)
    status = site_status(command)
    assert status["in_use"].startswith("v1") and status["proposal"]["approved_by"] == ["Lead"]
    assert "Lead approved version 2 at North" in str(notified(root))
    assert "2 different people" in command("release", "North", "--by", " lead", *WHY, status=2)
    months(root, [1, 1], first=1, plan=plan)  # it is re-estimated, and what was approved is gone
    assert site_status(command)["proposal"]["approved_by"] == []
    for person in ("Deputy", "Lead"):
        assert site_status(command)["in_use"].startswith("v1")
        command("release", "North", "--by", person, *WHY)
    assert site_status(command)["in_use"].startswith("v3")

    assert "updates.approvals: 2 -> 1" in command("adopt", plan_file(root, MONTHLY), "--by", "Lead", *WHY)
    with pytest.raises(UsageError, match="2 different people"):
        adopt(root, MONTHLY, by="Lead")
    assert in_force(root).updates.approvals == 2
    adopt(root, MONTHLY, by="Deputy")
    assert in_force(root).updates.approvals == 1


def test_a_new_predictor_starts_a_generation_on_the_rows_held_and_can_be_taken_back(root, command):
    central, north = patients(4000), patients(1500, 1, site="North", shift=1.2)
    run(root, STUDY + FITTED, central)
    run(root, STUDY + FITTED, north)
    decide(root, "release", "North")
    plan = WITH_PULSE.replace("[age,", "[age, heart_rate,")
    assert any("model.predictors" in it for it in run(root, plan).plan.waiting)
    assert "North: Version 3 will be in use, in place of version 2" in command("adopt", plan_file(root, plan))
    record = adopt(root, plan)
    run(fresh := root.with_name("fresh"), plan, central, north)
    assert (
        command("export", "v3", "--json")["equation"]
        == command("export", "v1", "--json", at=fresh)["equation"]
    )
    assert [it.evidence.intercept for it in state_of(root).sites.values()] == pytest.approx(
        [it.evidence.intercept for it in state_of(fresh).sites.values()]
    )
    fates = {it["model"][:2]: it["status"] for it in command("models", "--site", "North", "--json")["models"]}
    assert fates.items() >= {"v1": "superseded", "v2": "superseded", "v3": "in use"}.items()
    assert "No version was in use" in command("rollback", "North", *WHY, status=2)
    assert command("reproduce", record.run_id, "--json")["ok"]
    for cache in root.glob("private/cache/*"):
        cache.unlink()
    pd.testing.assert_frame_equal(counted_rows(root), counted_rows(fresh), check_like=True)

    adopt(root, STUDY + FITTED)
    assert len(counted_rows(root)) == 5500 and "heart_rate" not in command("export", "--site", "Central")
    assert command("verify", "--json")["ok"]


def test_a_new_level_brings_in_the_rows_that_had_it(root):
    rows = patients(5000)
    rows.loc[::12, "sex"] = "X"
    run(root, STUDY + FITTED, rows)
    assert len(counted_rows(root)) == (rows["sex"] != "X").sum()
    adopt(root, (STUDY + FITTED).replace("Male: [M]}", "Male: [M], Other: [X]}"))
    assert (counted_rows(root)["sex"] == "Other").sum() == (rows["sex"] == "X").sum()


def test_old_extracts_are_read_again_in_the_units_that_they_came_in(root):
    first, later = patients(3000), patients(1000, 1, start=START + timedelta(days=400))
    units = "sites: {Central: {columns: {troponin_ng_l: {multiply: 1000}}}}\n"
    run(root, STUDY + FITTED, first)
    run(root, STUDY + FITTED + units, later.assign(troponin_ng_l=later["troponin_ng_l"] / 1000))
    adopt(root, WITH_PULSE.replace("[age,", "[age, heart_rate,") + units)
    expected = pd.concat([first, later]).sort_values("encounter_id")
    for name in ("troponin_ng_l", "heart_rate"):
        np.testing.assert_allclose(counted_rows(root)[name], expected[name])


@pytest.mark.parametrize("gone", ["never sent", "pruned"])
def test_rows_without_the_new_models_column_are_left_out_and_return_with_the_old(root, command, gone):
    send(root, 0, month(0).assign(new_risk=0.04) if gone == "pruned" else month(0))
    if gone == "pruned":
        command("prune", "--older-than", "0", *WHY)
    send(root, 1, (rows := month(1)).assign(new_risk=raised(rows)["usual_risk"]))
    adopt(root, MONTHLY.replace("usual_risk", "new_risk"))
    evidence = state_of(root).sites["North"].evidence
    assert (evidence.n, evidence.verdict) == (2500, "breach") and evidence.intercept == pytest.approx(
        -1, abs=0.3
    )
    adopt(root, MONTHLY)
    assert (state_of(root).sites["North"].evidence.n, site_status(command)["verdict"]) == (5000, "ok")


def test_a_model_that_cannot_be_fitted_is_not_adopted(root, command):
    run(root, STUDY + FITTED, patients(3000).drop(columns="heart_rate"))
    before = state_of(root)
    said = command("adopt", plan_file(root, WITH_PULSE.replace("[age,", "[age, heart_rate,")), *WHY, status=3)
    assert "heart_rate" in said and state_of(root) == before


def test_a_challenger_can_be_added_at_any_time(root, command):
    rival = "challengers: {pulse: {predictors: [age, heart_rate]}, usual: {risk_column: usual_risk}}"
    run(root, STUDY + FITTED, patients(4000))
    record = run(root, WITH_PULSE + rival)
    fresh = run(other := root.with_name("fresh"), WITH_PULSE + rival, patients(4000))
    assert not record.plan.waiting and state_of(root).versions == [state_of(root).first_model]
    found, expected = (table(*it, "challengers", metric="auc") for it in ((root, record), (other, fresh)))
    assert found["estimate"].tolist() == pytest.approx(expected["estimate"].tolist()) and len(found) == 2
    assert command("reproduce", "last", "--json")["ok"]


def test_a_challenger_that_is_fitted_late_is_judged_only_on_later_patients(root):
    months(root, [0])
    plan = MONTHLY + "columns: {age: {type: number}}\nchallengers: {own: {predictors: [age]}}"
    assert table(root, run(root, plan), "challengers")["estimate"].isna().all()
    record = send(root, 1, month(1, n=2000), plan=plan)
    assert set(table(root, record, "challengers", metric="auc")["n"]) == {2000}


def test_a_correction_never_applies_to_another_of_the_vendors_versions(root, command):
    send(root, 0, month(0, 1).assign(vendor="1.0"), month(0, 1, "South").assign(vendor="1.0"), plan=VERSIONED)
    corrected = decide(root, "release", "North").sites[0].in_use
    decide(root, "release", "South")
    assert "only for the vendor's version 1" in command("export", "--site", "North")
    old, new = month(1, 1).assign(vendor="1"), raised(month(2, 1)).assign(vendor="2.1")
    scored = scores(command, root, pd.concat([old, new, old[:5].assign(vendor="", encounter_id=range(5))]))
    assert (scored["model"][:2500] == corrected).all() and (scored["risk"][:2500] > old["usual_risk"]).all()
    np.testing.assert_array_equal(scored["risk"][2500:5000], new["usual_risk"])
    assert set(scored["not_scored"][5000:]) == {"vendor: missing"}

    record = send(root, 2, old, new, month(2, 1, "South").assign(vendor="1"), plan=VERSIONED)
    north, south = state_of(root).sites.values()
    assert (north.in_use[:2], north.evidence.n, north.evidence.verdict) == ("v1", 2500, "ok")
    assert south.in_use[:2] == "v3" and "vendor's version 2.1" in str(notified(root))
    command("withdraw", record.run_id, *WHY)
    assert site_status(command)["in_use"] == corrected


def test_without_that_column_a_jump_in_risks_is_told_before_any_outcome(root, command):
    plan = MONTHLY.replace("30d}", "30d, follow_up_days: 30}")
    run(root, plan, patients(9000, site="North", days=120, shift=1), as_of="2024-06-01")
    decide(root, "release", "North")
    nights = patients(300, 5, site="North", start=START + timedelta(days=152), days=4).assign(
        major_event_30d=np.nan
    )
    assert command("score", saved(nights, root.with_name("same.csv")), "--json")["warnings"] == []
    (warning,) = command("score", saved(raised(nights), root.with_name("new.csv")), "--json")["warnings"]
    assert (
        "have jumped up" in warning
        and "roll it back" in warning
        and "North/finding/jump/all" in notified(root)
    )
    command("score", root.with_name("same.csv"))
    assert "North/finding/jump/all" not in notified(root)
    record = run(root, plan, raised(nights), as_of="2024-06-05")
    assert not record.judgements and "have jumped up" in record.sites[0].findings[0]


def test_an_auditor_can_prove_who_was_scored_by_which_version(root, command):
    months(root, [1])
    rows = month(1, n=40)
    risks = [scores(command, root, rows)["risk"][7]]
    decide(root, "release", "North")
    risks.append(scores(command, root, rows)["risk"][7])
    times = command("history", "--scored", rows["encounter_id"][7], "--json")["scored"]
    assert [(it["model"][:2], it["risk"]) for it in times] == list(
        zip(["v1", "v2"], map(pytest.approx, risks), strict=True)
    )
    assert "to-score.csv scored by version 2" in command("history", "--site", "North")
    (name,) = (it["scoring"]["scores"] for it in command("history", "--limit", "1", "--json")["runs"])
    (root / name).write_bytes(b"")
    assert f"{name} was changed" in command("verify", status=7)
