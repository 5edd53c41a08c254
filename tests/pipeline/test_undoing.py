"""A mistake in the data can be taken back, and a site can be renamed, suspended or closed."""

import shutil
from datetime import timedelta
from functools import partial

import numpy as np
import pandas as pd
import pytest

from flows.commands.options import today
from tasks.reports import site_page_name
from tests.pipeline.helpers import (
    FITTED,
    MONTHLY,
    START,
    STUDY,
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
    words,
)

WHY = ("--reason", "Agreed")
APART = MONTHLY.replace("30d}", "30d, feed: separate}")


def standing(command, root):
    """The status, the evidence behind it and some scores. A proposal's number is all that may differ."""
    call = partial(command, at=root)
    status, state = call("status", "--json"), state_of(root)
    sites = {
        it["site"]: {key: it[key] for key in ("verdict", "state", "evidence", "refused")}
        | {"in_use": it["in_use"][:2], "proposal": it["verdict"] == "breach" and bool(it["proposal"])}
        for it in status["sites"]
    }
    evidence = {name: it.evidence.model_dump(exclude={"run_id", "model"}) for name, it in state.sites.items()}
    assert call("verify", "--json")["ok"]
    scored = scores(call, root, pd.concat([month(9, site=name, n=20) for name in sorted(sites)]))
    scored["model"] = scored["model"].str[:2]  # its hash is of the second in which it was made
    return sites, evidence, status["network"], scored, counted_rows(root)


def assert_alike(command, root, right):
    (*found, scored, rows), (*expected, right_scores, right_rows) = (
        standing(command, it) for it in (root, right)
    )
    assert (found[0], found[2]) == (expected[0], expected[2])
    pd.testing.assert_frame_equal(
        pd.DataFrame(found[1]).T.infer_objects(), pd.DataFrame(expected[1]).T.infer_objects()
    )
    pd.testing.assert_frame_equal(scored, right_scores)
    pd.testing.assert_frame_equal(rows, right_rows, check_like=True)


def deliver(root, number, parts, plan):
    rows, as_of = pd.concat(parts), START + timedelta(days=30 * number + 30)
    if plan == MONTHLY:
        return send(root, number, rows)
    outcomes = rows[["encounter_id", "site", "major_event_30d"]]
    return run(root, plan, rows.drop(columns="major_event_30d"), outcomes=[outcomes], as_of=as_of)


MISTAKES = ["wrong file", "wrong rows for one site", "outbreak", "new name"]


@pytest.mark.parametrize(("seed", "mistake"), [*enumerate(MISTAKES), (5, "wrong file"), (34, "outbreak")])
def test_once_it_is_undone_all_is_as_if_the_right_data_had_come(root, command, mistake, seed):
    """With seed 34, the other site's first look is a breach only if it shares its 5% with no one."""
    rng, right = np.random.default_rng([seed, len(mistake)]), root.with_name("right")
    plan, at = APART if seed % 3 == 2 else MONTHLY, int(rng.integers(3))
    shifts = {"North": rng.choice([0, 0, 0.55]), "South": rng.choice([0, 0.3, 0.9])}
    for number in range(4):
        parts = [
            month(number, shift, name, int(rng.choice([500, 1500])), seed) for name, shift in shifts.items()
        ]
        wrong = month(number, 1.5, "North", 700, seed + 10)
        if mistake == "new name":
            deliver(root, number, [parts[0].assign(site="Old" if number <= at else "North"), parts[1]], plan)
        elif number != at:
            deliver(root, number, parts, plan)
        elif mistake == "wrong file":  # its ids are those of real patients, whose values it overrules
            deliver(root, number, parts, plan)
            wrong = wrong.assign(arrived_on=parts[0]["arrived_on"])[: len(parts[0])]
            record = run(root, plan, wrong, as_of=START + timedelta(days=30 * number + 31))
        else:
            parts = parts[1:]
            record = deliver(root, number, [wrong, *parts], plan)
        deliver(right, number, parts, plan)
    first = START + timedelta(days=30 * at)
    match mistake:
        case "wrong file":
            undo = ["withdraw", record.run_id]
        case "wrong rows for one site":
            undo = ["withdraw", record.run_id, "--site", "North"]
        case "outbreak":
            undo = ["exclude", "North", "--from", first, "--to", first + timedelta(days=29)]
        case "new name":
            undo = ["site", "rename", "Old", "North"]
    before = shutil.copytree(root, root.with_name("before"))
    assert command(*undo, "--json")["effect"] and state_of(root) == state_of(before)
    made = command(*undo, *WHY, "--json")
    assert any(key.startswith("decision/") for key in notified(root))
    assert command("reproduce", made["run_id"], "--json")["ok"]
    assert_alike(command, root, right)

    if seed % 3 == 0:  # it lasts, without the caches too
        shutil.rmtree(root / "private" / "cache")
        for each in (root, right, before):
            deliver(each, 4, [month(4, shift, name, 800) for name, shift in shifts.items()], plan)
        assert_alike(command, root, right)
    if seed % 3 == 1:
        command(*undo, "--undo", *WHY)
        assert_alike(command, root, before)


def test_a_file_in_the_wrong_folder_makes_a_breach_until_it_is_withdrawn(root, command):
    months(root, [0, 0])
    wrong = send(root, 2, month(2, 1.2))
    assert site_status(command)["verdict"] == "breach" and site_status(command)["proposal"]
    said = command("withdraw", wrong.run_id)
    assert "North: Breach becomes ok." in said and "The proposal of version 2 ends" in said
    assert "7,500 until now, and 5,000 from now on" in said and "Nothing was changed" in said
    command("withdraw", wrong.run_id, "--reason", "South's file", "--by", "Lead")
    assert (site_status(command)["verdict"], site_status(command)["proposal"]) == ("ok", None)
    assert "Lead withdrew workspace-extract-0.csv of run 3 at North" in words(root / site_page_name("North"))
    assert "The effect North: Presentations that count" in words(max(root.glob("runs/*/report.html")))
    for site in ("Nroth", ""):
        assert "took in no rows of" in command("withdraw", "2", "--site", site, *WHY, status=2)
    assert "withdrawn already" in command("withdraw", wrong.run_id, *WHY, status=2)
    assert send(root, 2, month(2, 1.2)).sites[0].model.startswith("v3-")  # sent again, it counts again


def test_an_outbreak_that_has_passed_gets_no_new_proposal_when_other_rows_are_excluded(root, command):
    send(root, 0, month(0, n=1500))
    send(root, 1, month(1, 1.5, n=700))
    last = send(root, 2, month(2, n=400))
    assert (last.sites[0].verdict, last.sites[0].proposal) == ("breach", None)
    command("exclude", "North", "--from", "2024-01-01", "--to", "2024-01-05", *WHY)
    assert (site_status(command)["verdict"], site_status(command)["proposal"]) == ("breach", None)


def test_a_released_version_that_rested_on_them_is_flagged_until_the_rows_return(root, command):
    months(root, [0])
    wrong = send(root, 1, month(1, 1.2))
    decide(root, "release", "North")
    command("withdraw", wrong.run_id, *WHY)
    status = site_status(command)
    assert (
        status["in_use"].startswith("v2") and "Version 2 was fitted on patients that" in status["findings"][0]
    )
    assert any("rested" in key for key in notified(root))
    assert "Roll it back" in command("score", saved(month(2, n=50), root.with_name("new.csv")))
    command("withdraw", wrong.run_id, "--undo", *WHY)
    assert site_status(command)["findings"] == []


def test_a_model_that_was_fitted_on_them_is_flagged_and_can_be_fitted_again(root, command):
    run(root, plan := STUDY + FITTED, patients(4000), patients(1500, 1, site="Stray"))
    command("withdraw", "1", "--file", "workspace-extract-1.csv", *WHY)
    assert (
        list(state_of(root).sites) == ["Central"]
        and "--refit" in site_status(command, "Central")["findings"][0]
    )
    root.with_name("plan.yaml").write_text(plan)
    command("adopt", root.with_name("plan.yaml"), "--refit", *WHY)
    assert not any("--refit" in it for it in site_status(command, "Central")["findings"])
    run(right := root.with_name("right"), plan, patients(4000))
    found, expected = (command("export", "--json", at=it)["equation"] for it in (root, right))
    assert found == expected


def test_the_only_extract_can_be_withdrawn_and_so_can_a_refused_one(root, command):
    months(root, [1])
    command("withdraw", "1", *WHY)
    assert command("status", "--json")["sites"] == [] and command("export", "--json")["model"].startswith(
        "v1"
    )
    assert months(root, [1]).sites[0].model.startswith("v3")
    refused = send(root, 1, month(1).assign(usual_risk="high"))
    assert site_status(command)["refused"]
    command("withdraw", refused.run_id, *WHY)
    assert not site_status(command)["refused"]


def test_an_excluded_strike_is_not_refused_when_it_is_sent_and_stays_out(root, command):
    months(root, [0, 0])
    strike = month(2).assign(major_event_30d=0)
    refused = send(root, 2, strike)
    assert refused.refused
    command("exclude", "North", "--from", "2024-03-01", "--to", "2024-03-30", *WHY)
    assert not send(root, 3, strike, month(3)).refused
    assert state_of(root).sites["North"].evidence.n == 7500 and site_status(command)["verdict"] == "ok"
    assert "from 1 March 2024 to 30 March 2024 are excluded" in command("status")
    assert "is before" in command("exclude", "North", "--from", "2024-03-02", "--to", "2024-03-01", status=2)


@pytest.mark.parametrize("new_name_came_first", [False, True])
def test_a_renamed_site_keeps_its_correction_under_either_name(root, command, new_name_came_first):
    months(root, [1, 1])
    corrected = decide(root, "release", "North").sites[0].in_use
    if new_name_came_first:
        send(root, 2, month(2, 1, "Northern"))
    command("site", "rename", "North", "Northern", *WHY)
    assert [(name, it.in_use) for name, it in state_of(root).sites.items()] == [("Northern", corrected)]
    new = pd.concat([month(5, n=20), month(6, site="northern", n=20)])
    assert set(map(tuple, scores(command, root, new)[["site", "model"]].to_numpy())) == {
        ("Northern", corrected)
    }
    found = send(root, 3, month(3, 1)).judgements["Northern"].evidence
    assert (found.model, found.n) == (corrected, 2500 * (2 + new_name_came_first))
    assert "released version 2 at North" in command("history", "--site", "Northern")
    assert "is now Northern" in command("suspend", "North", status=2)
    command("site", "rename", "North", "Northern", "--undo", *WHY)
    assert state_of(root).sites["North"].in_use == corrected and command("verify", "--json")["ok"]


def test_a_renamed_site_keeps_its_units(root, command):
    plan = MONTHLY + "sites: {North: {columns: {usual_risk: {multiply: 0.01}}}}"
    rows = month(0)
    send(root, 0, rows.assign(usual_risk=100 * rows["usual_risk"]), plan=plan)
    command("site", "rename", "North", "Northern", *WHY)
    later = rows[:50].assign(site="Northern", usual_risk=100 * rows["usual_risk"])
    np.testing.assert_allclose(scores(command, root, later)["risk"], rows["usual_risk"][:50])


def test_a_held_new_site_is_mended_by_a_rename(root, command):
    months(root, [0])
    held = send(root, 1, month(1).assign(site="Norrth"))
    assert "calwatch site rename" in held.refusals["Norrth"][0]
    command("site", "rename", "Norrth", "North", *WHY)
    assert send(root, 1, month(1).assign(site="Norrth")).passed == ["North"]
    assert [it["site"] for it in command("status", "--json")["sites"]] == ["North"]


def test_sites_that_number_their_rows_alike_are_not_merged(root, command):
    send(root, 0, month(0), month(0, site="South", n=900))
    assert "would overwrite" in command("site", "rename", "South", "North", *WHY, status=2)


def test_an_acknowledged_breach_stays_one_and_leads_again_when_the_date_has_passed(root, command):
    send(root, 0, month(0, 1), month(0, site="South"))
    assert "not in breach" in command("acknowledge", "South", "--until", today(), status=2)
    assert "--until must be" in command("acknowledge", "North", "--until", "2207-01-01", status=2)
    command("acknowledge", "North", "--until", today(), *WHY)
    sites = command("status", "--json")["sites"]
    assert [(it["site"], it["verdict"]) for it in sites] == [("South", "ok"), ("North", "breach")]
    assert "The risks are close to right at South. A breach is acknowledged at North" in words(
        root / "index.html"
    )
    assert run(root, MONTHLY, today=today() + timedelta(days=1)).sites[0].acknowledged_until is None
    command("acknowledge", "North", "--undo", *WHY)
    assert command("status").startswith("The risks are off at North")


def test_a_suspended_site_is_checked_and_gets_no_scores(root, command):
    send(root, 0, month(0), month(0, site="South"))
    command("suspend", "North", *WHY)
    new = pd.concat([month(1, n=30), month(1, site="South", n=30)])
    scored = scores(command, root, new)
    assert (
        scored["risk"].notna().tolist() == [False] * 30 + [True] * 30
        and "suspended" in scored["not_scored"][0]
    )
    assert "Add --site" in command(
        "score", saved(new[:30].drop(columns="site"), root.with_name("x.csv")), status=2
    )
    send(root, 1, month(1, 1), month(1, site="South"))
    decide(root, "release", "North")
    assert site_status(command)["state"] == "suspended" and "Suspended" in words(root / "index.html")
    command("resume", "North", *WHY)
    assert scores(command, root, new)["risk"].notna().all()


def test_a_closed_site_no_longer_stalls_or_notifies_and_can_be_opened(root, command):
    send(root, 0, month(0), month(0, 1, "South"))
    months(root, [0, 0], first=1)
    assert "South/silent" in notified(root)
    command("site", "close", "South", *WHY)
    months(root, [0], first=3)
    assert notified(root) == {} and command("status").startswith("The risks are close to right at North")
    assert [site_status(command, "South")[key] for key in ("state", "proposal")] == ["closed", None]
    assert not send(root, 3, month(3, 1, "South")).judgements
    command("resume", "South", *WHY)
    assert (
        site_status(command, "South")["verdict"] == "breach"
        and state_of(root).sites["South"].evidence.n == 5000
    )
