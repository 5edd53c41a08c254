"""Repeat visits, prevented events, slips in the data and many small sites, through the real steps."""

import re

import numpy as np
import pandas as pd
import pytest

from calcore.errors import UsageError
from tasks.reports import site_page_name
from tests.pipeline.helpers import (
    FITTED,
    SCORED,
    STUDY,
    decide,
    notified,
    patients,
    run,
    saved,
    state_of,
    table,
    words,
)
from tests.pipeline.test_status import PLAN, everywhere, month, send


def with_key(plan, section, key):
    return plan.replace(f"{section}: {{", f"{section}: {{{key}, ")


def stays(rows, each=8):
    rows = rows.loc[rows.index.repeat(each)].rename(columns={"encounter_id": "mrn"})
    return rows.assign(encounter_id=rows["mrn"].astype(str) + "/" + (np.arange(len(rows)) % each).astype(str))


def pages_of(root, manifest, *sites):
    paths = [root / "index.html", root / "runs" / manifest.run_id / "report.html"]
    return [words(path) for path in (*paths, *(root / site_page_name(it) for it in sites))]


@pytest.mark.parametrize("model", [SCORED, FITTED])
def test_rows_are_called_patients_only_when_they_are(root, model, command):
    rows = pd.concat([stays(patients(3001, site="North")), stays(patients(2503, 1, site="South", shift=1))])
    manifest = run(root, with_key(STUDY, "extract", "patient: mrn") + model, rows)
    sites = table(root, manifest, "sites").set_index("site")
    assert (sites["n"] == 8 * sites["patients"]).all() and (sites["observed"] == 8 * sites["events"]).all()
    assert sites.loc["South", "verdict"] == "breach" or model == FITTED
    told = [
        *pages_of(root, manifest, "North", "South"),
        command("status"),
        command("models"),
        command("history", "1"),
    ]
    told += [command("release", name) for name, it in state_of(root).sites.items() if it.proposal]
    counts = {*table(root, manifest, "metrics")["n"], len(rows), 8 * 3001, 8 * 2503}
    for text in told:
        called = {int(it.replace(",", "")) for it in re.findall(r"(\d[\d,]*) (?:\S+ )?patients", text)}
        assert not called & (counts - set(table(root, manifest, "metrics")["patients"]))
    assert f"The rows are of {sites.loc['North', 'patients']:,} patients" in told[1]


def test_a_sound_site_with_many_rows_a_stay_is_quiet_only_because_the_plan_names_the_patient(tmp_path):
    def verdicts(root, plan):
        for at in range(5):
            yield send(root, at, stays(month(at, n=500), 20), plan=plan).sites[0].verdict

    assert "breach" in verdicts(tmp_path / "rows", PLAN)
    assert set(verdicts(tmp_path / "patients", with_key(PLAN, "extract", "patient: mrn"))) <= {
        "ok",
        "too_few_events",
    }


def test_a_patients_id_that_the_plan_lacks_is_pointed_out_and_naming_it_ends_a_false_breach(root):
    rows = stays(patients(700), 20)
    manifest = run(root, STUDY + SCORED, rows)
    assert manifest.sites[0].verdict == "breach" and manifest.sites[0].proposal
    assert "The column mrn looks like a patient's id" in pages_of(root, manifest)[1]
    manifest = run(root, with_key(STUDY, "extract", "patient: mrn") + SCORED, rows)
    assert (manifest.sites[0].verdict, manifest.sites[0].proposal) == ("too_few_events", None)
    assert "looks like" not in pages_of(root, manifest)[1]


def test_prevented_events_hold_back_a_release_and_the_brief_says_so_before_its_figures(root, command):
    plan = (
        STUDY + SCORED + "updates: {release: automatic}\nwords: {treated: admitted, untreated: sent home}\n"
    )
    manifest = run(root, plan, patients(9000, prevented=0.5))
    (site,) = manifest.sites
    assert (site.verdict, site.in_use, site.proposal.cleared) == ("breach", manifest.first_model, False)
    assert "sent home have not shown" in command("release", "Central", "--reason", "Better", status=2)
    for text in (*pages_of(root, manifest, "Central")[1:], " ".join(command("release", "Central").split())):
        order = [
            "Passed: It is not itself",
            "Failed: Fewer patients",
            "What else could explain",
            "fewer would be admitted",
        ]
        assert sorted(order, key=text.index) == order
        assert "than was meant" not in text
    assert decide(root, "release", "Central", override=True).decision.overridden == ["Central"]


def test_a_model_that_nobody_acts_on_needs_no_third_check(root):
    plan = with_key(STUDY, "decision", "affects_outcome: false") + SCORED
    proposal = run(root, plan, patients(9000, prevented=0.5)).sites[0].proposal
    assert proposal.cleared and len(proposal.checks) == 2


def test_the_extract_may_say_who_was_treated(tmp_path):
    rows, rng = patients(30_000), np.random.default_rng(1)
    admitted = (rows["usual_risk"] >= 1 / 41) | (rng.random(len(rows)) < 0.8)
    rows["major_event_30d"] *= ~(admitted & (rng.random(len(rows)) < 0.6))
    rows["Admitted"] = np.where(admitted, "Yes", "no")
    rows.loc[:50, "Admitted"] = ""
    assert run(tmp_path / "a", STUDY + SCORED, rows).sites[0].proposal.cleared
    plan = with_key(STUDY, "extract", "treated: admitted") + SCORED
    assert run(tmp_path / "a", plan).sites[0].proposal.cleared  # the stored rows do not say
    for name in "ab":
        manifest = run(tmp_path / name, plan, rows)
        assert not manifest.sites[0].proposal.cleared and manifest.rows.excluded == 0


@pytest.mark.parametrize("ages", [[99999, 99999], [580], [1e308, -1e308]])
def test_an_impossible_age_is_a_fault_in_the_data_and_not_in_the_model(root, ages):
    plan = STUDY.replace("age: {type: number, range: [16, 115]}", "age: {type: number}") + FITTED
    run(root, plan, patients(9000))
    rows = patients(1000, 1, site="North").astype({"age": float})
    rows.loc[rows.index[rows["major_event_30d"] == 0][: len(ages)], "age"] = ages
    manifest = run(root, plan, rows)
    (site,) = (it for it in manifest.sites if it.site == "North")
    assert site.verdict != "breach" and not site.findings
    assert manifest.rows.excluded == len(ages)
    assert "far from the others" in pages_of(root, manifest)[1]


def test_a_workspace_fixes_what_a_risk_of_0_stands_for(root):
    rows = patients(20_000).round({"usual_risk": 2})
    assert rows.query("usual_risk == 0")["major_event_30d"].any()
    assert run(root, STUDY + SCORED, rows).sites[0].verdict == "ok"
    exact = patients(50, 1).assign(encounter_id=range(50), usual_risk=1e-6, major_event_30d=0)
    assert run(root, STUDY + SCORED, exact).sites[0].verdict == "ok"


def test_a_score_that_turns_to_noise_stays_a_finding_after_it_is_recalibrated(root):
    plan = PLAN + "updates: {release: automatic}\n"
    for at in range(9):
        rows = month(at)
        if at >= 3:
            odds = rows["usual_risk"] / (1 - rows["usual_risk"])
            odds = np.sqrt(odds * np.random.default_rng(at).permutation(odds))
            rows["usual_risk"] = odds / (1 + odds)
        manifest = send(root, at, rows, plan=plan)
        assert not manifest.sites[0].findings or at >= 3
    assert state_of(root).sites["North"].in_use != state_of(root).first_model
    assert any("Recalibration cannot mend this" in text for text in manifest.sites[0].findings)
    assert "North/finding/discrimination/all" in notified(root)


def test_among_many_sound_small_sites_the_page_leads_with_the_network(root):
    manifest = run(
        root, STUDY + SCORED, pd.concat([patients(150, at, site=f"Site {at}") for at in range(40)])
    )
    assert "breach" not in {site.verdict for site in manifest.sites}
    for text in pages_of(root, manifest):
        assert 0 < text.index("Across 40 sites taken together, the risks are close to right") < 200


SITES = ["North", "South", "East", "West", "Upper", "Lower"]


def all_send(root, at, shift, plan=PLAN):
    return send(root, at, *(month(at, shift, name, n=130) for name in SITES), plan=plan)


def proposals(root):
    return {name: it.proposal for name, it in state_of(root).sites.items() if it.proposal}


@pytest.fixture
def shared_fault(root):
    """Six small sites whose events have more than doubled. None has the events for an update of its own."""
    all_send(root, 0, 0)
    for at in (1, 2):
        manifest = all_send(root, at, 0.9)
    assert manifest.network.verdict == "breach" and set(proposals(root)) == set(SITES)
    return manifest


def test_sites_borrow_a_correction_and_none_reads_ok_meanwhile(root, shared_fault, command, capsys):
    assert all(it.borrowed and it.cleared for it in proposals(root).values())
    status = everywhere(root, command, capsys, "North")
    assert status["verdict"] in ("warning", "breach") and "draws on the other sites" in status["action"]
    assert "all/breach" in notified(root)
    command("reproduce", shared_fault.run_id)

    decide(root, "release", "North")
    decide(root, "reject", "South")
    assert set(proposals(root)) == set(SITES[2:]) and all(it.cleared for it in proposals(root).values())
    assert everywhere(root, command, capsys, "South")["verdict"] != "ok"
    run(root, PLAN)
    assert "South" not in proposals(root)
    command("release", "--all", "--reason", "Agreed")
    released = {name: it.in_use for name, it in state_of(root).sites.items()}

    # Into its second year: the site that said no gets a proposal from its newer rows, and no other does.
    for at in range(3, 15, 3):
        later = [month(at + more, 0.9, name, n=130) for name in SITES for more in range(3)]
        manifest = send(root, at + 2, *later)
    assert set(proposals(root)) == {"South"} and manifest.network.verdict != "breach"
    assert {name: it.in_use for name, it in state_of(root).sites.items()} == released


def test_a_released_correction_is_refined_where_the_sites_turn_out_to_differ(root, shared_fault, command):
    command("release", "--all", "--reason", "Agreed")
    truth = dict.fromkeys(SITES, 0.9) | {"North": 1.2, "South": 0.5, "East": 0.7}
    manifest = send(root, 8, *(month(at, truth[name], name, n=130) for name in SITES for at in range(3, 9)))
    north = proposals(root)["North"]
    assert north.refines and north.cleared and not state_of(root).sites["North"].shares_fault
    assert table(root, manifest, "updates", site="North")["borrowed"].item()
    decide(root, "release", "North")
    assert (
        0.95
        < table(root, manifest, "coefficients", model=north.version, term="intercept")["estimate"].item()
        < 1.3
    )
    command("reproduce", manifest.run_id)


def test_borrowed_proposals_lapse_when_the_shared_fault_ends(root, shared_fault):
    send(root, 6, *(month(at, 0, name, n=130) for name in SITES for at in range(3, 7)))
    assert proposals(root) == {} and not any(it.shares_fault for it in state_of(root).sites.values())
    with pytest.raises(UsageError, match="No version awaits"):
        decide(root, "release", "North")


def test_a_site_that_sent_nothing_since_the_change_does_not_read_ok_and_is_corrected_when_it_does(root):
    send(root, 0, month(0, n=4000), *(month(0, 0, name, n=130) for name in SITES[1:]))
    assert run(root, PLAN).faults == {} and state_of(root).sites["North"].evidence.verdict == "ok"
    manifest = send(root, 1, *(month(1, 0.9, name, n=400) for name in SITES[1:]))
    assert manifest.network.verdict == "breach" and "North" not in manifest.passed
    (north,) = (it for it in manifest.sites if it.site == "North")
    assert north.verdict == "warning" and "waiting for 10 patients here" in north.action
    assert send(root, 1, month(1, 0.9, n=40)).judgements["North"].proposal.borrowed


def test_an_option_that_is_given_twice_is_refused(root, command):
    path = saved(patients(50), root.with_name("rows.csv"))
    assert "--site is given 2 times" in command("score", path, "--site", "A", "--site", "B", status=2)
