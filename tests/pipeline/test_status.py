"""Every output tells one story, about the version that patients are scored by."""

import html
import json
import re
import shlex
import shutil
from contextlib import nullcontext
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import typer

import calcore
from flows.artifacts import artifacts
from flows.commands.summary import finish
from tasks.demo.patients import known_on
from tasks.reports import site_page_name
from tasks.reports.digest import current_digest
from tasks.status import status_of
from tasks.status.sentences import VERDICTS
from tasks.workspace.chain import manifests
from tasks.workspace.effects import CACHE, apply
from tasks.workspace.layout import Workspace
from tasks.workspace.plans import plan_in_force
from tasks.workspace.state import State
from tests.pipeline.helpers import (
    FEED,
    FITTED,
    MODEL,
    MONTHLY as PLAN,
    SCORED,
    START,
    STUDY,
    adopt,
    calwatch,
    decide,
    month,
    months,
    notified,
    patients,
    run,
    saved,
    send,
    state_of,
    table,
    words,
)
from tests.serving.helpers import environment

BY_LABEL = {said.label.upper(): verdict for verdict, said in VERDICTS.items()}


def badge(text):
    return BY_LABEL[re.search(r'class="badge \w+">([^<]+)', text)[1].upper()]


def everywhere(root, command, capsys, name):
    """One site's status, once every output has been found to agree on it."""
    workspace = Workspace(root)
    (status,) = (it for it in command("status", "--json")["sites"] if it["site"] == name)
    record = next(it for it in manifests(workspace, newest_first=True) if name in [s.site for s in it.sites])
    folder, version = root / "runs" / record.run_id, f"version {status['in_use'][1:].partition('-')[0]}"
    with pytest.raises(typer.Exit) if record.refused else nullcontext():
        finish(root, record, as_json=False)
    terminal = capsys.readouterr().out
    history = command("history", "--site", name, "--json")["runs"][-1]
    with pytest.raises(typer.Exit) if record.refused else nullcontext():
        finish(root, record, as_json=True)
    for listed in (json.loads(capsys.readouterr().out)["sites"], history["sites"]):
        assert next(it for it in listed if it["site"] == name).items() >= status.items()

    overview, own = (root / "index.html").read_text(), (root / site_page_name(name)).read_text()
    row = overview.partition(f">{name}</a>")[2].partition("</tr>")[0]
    card = (folder / "report.html").read_text().partition(f"<header><h2>{name}</h2>")[2]
    heading = rf"Sites? [\w, ]*{name}[\w, ]*: ([A-Z ]+),"
    told = [key.split("/")[1] for key in notified(root) if key.startswith(f"{name}/")]
    verdicts = {
        "status": BY_LABEL[re.search(heading, command("status"))[1]],
        "terminal": BY_LABEL[re.search(heading, terminal)[1]],
        "story": BY_LABEL[re.search(rf"\n{name}: ([a-z ]+),", command("history", record.run_id))[1].upper()],
        "list": BY_LABEL[
            re.findall(
                rf"(breach|stalled|warning|too few events|ok): [\w, ]*{name}\b",
                command("history", "--site", name),
            )[-1].upper()
        ],
        "overview": badge(row),
        "site's page": badge(own),
        "record's page": badge(card),
        "artifact": html.unescape(
            re.search(rf"\| {name} \| (\S+)", artifacts(workspace, record)["verdicts"])[1]
        ),
    }
    if name in record.judgements:
        line = table(root, record, "sites", site=name)
        verdicts["table"] = line["verdict"].item()
        assert line["model"].item() == status["in_use"]
    assert verdicts == dict.fromkeys(verdicts, status["verdict"])
    assert ("refused" in told) == ("Extract refused" in row) == bool(status["refused"])
    assert [key for key in told if key in VERDICTS.keys() - {"refused"}] == [
        it for it in ("breach", "stalled", "warning") if it == status["verdict"]
    ]
    assert ("update" in told or "proposal" in told) == ("Proposal" in row) == bool(status["proposal"])
    assert version.capitalize() in row
    for page in (words(own), words("<body>" + card)):
        assert f"Patients are scored by {version}. {status['evidence']}" in page and status["action"] in page
    fates = command("models", "--site", name, "--json")["models"]
    assert [it["model"] for it in fates if it["status"] == "in use"] == [status["in_use"]]
    assert command("export", "--site", name, "--json")["model"] == status["in_use"]
    return status


@pytest.fixture
def north(root, command, capsys):
    return lambda: everywhere(root, command, capsys, "North")


@pytest.mark.parametrize("seed", range(4))
def test_after_any_sequence_every_output_has_the_same_status(root, command, capsys, seed):
    rng, shifts = np.random.default_rng(seed), {"North": 0.9, "South": 0.0}
    plan = PLAN + "updates: {release: automatic}\n" * (seed == 3)
    sent, used, done = {name: [] for name in shifts}, {}, set()
    for number in range(9):
        senders = [name for name in shifts if not number or rng.random() < 0.75]
        for name in senders:
            shifts[name] = rng.choice([-0.9, 0, 0.3, 0.9]) if number and rng.random() < 0.3 else shifts[name]
            sent[name].append(month(number, shifts[name], name, rng.choice([300, 2500, 2500]), seed))
        records = [
            send(root, number, *(sent[it][-1] for it in senders), plan=plan) if senders else run(root, plan)
        ]
        for name in records[0].refusals:  # events that fall at once can look like a stopped feed
            sent[name].pop()
        for name, found in records[0].judgements.items():
            used.setdefault(name, [records[0].first_model])
            used[name] += [found.proposal.version] if found.released else []
        for name in shifts:
            status = everywhere(root, command, capsys, name)
            assert status["in_use"] == used[name][-1]
            evidence, rows = state_of(root).sites[name].evidence, pd.concat(sent[name])
            all_count = not state_of(root).sites[name].feed.suspect and status["verdict"] != "stalled"
            if len(used[name]) == 1 and evidence.rule == "nightly" and all_count:
                night = (rows["arrived_on"] - pd.Timestamp(START)).dt.days
                assert (
                    status["verdict"]
                    == calcore.monitor(rows["major_event_30d"], rows["usual_risk"], night).verdict
                )
            open_to = ["release", "reject"] * bool(status["proposal"]) + ["rollback"] * (len(used[name]) > 1)
            if open_to and (not done or rng.random() < 0.6):
                kind = str(rng.choice(open_to))
                decide(root, kind, name, **{"override": True} if kind == "release" else {})
                used[name] = {
                    "release": [*used[name], (status["proposal"] or {}).get("version")],
                    "reject": used[name],
                    "rollback": used[name][:-1],
                }[kind]
                after = everywhere(root, command, capsys, name)
                assert after["in_use"] == used[name][-1] and (
                    kind != "reject" or after["verdict"] == status["verdict"]
                )
                done.add(kind)
    state = State()
    for record in manifests(Workspace(root)):
        state = apply(state, record)
    numbers = [version.partition("-")[0] for version in state.versions]
    assert state == state_of(root) and len(set(numbers)) == len(numbers) > 1 and done
    assert command("verify", "--json")["ok"] and command("reproduce", "last", "--json")["ok"]


def test_a_proposal_that_nobody_releases_ends_no_breach(root, north):
    last = months(root, [0, 0.7, 0.7, 0.7])
    status = north()
    assert (status["verdict"], status["in_use"]) == ("breach", state_of(root).first_model)
    assert status["proposal"]["cleared"] and status["state"] == "active"
    assert [(it["name"], it["passed"]) for it in status["proposal"]["checks"]] == [
        ("not_in_breach", True),
        ("predicts_better", True),
    ]
    trend = current_digest(Workspace(root)).sites["North"]
    assert [point.intercept[0] > 0.5 for point in trend.in_use] == [False, True, True, True]
    assert abs(trend.proposed[-1].intercept[0]) < 0.3
    assert "Proposal, not in use" in words(root / site_page_name("North"))
    assert set(table(root, last, "metrics", cohort="validation")["model"]) == {status["in_use"]}

    decide(root, "release", "North")
    assert (
        "Release" in re.search(r'class="legend">(.*?)</p>', (root / site_page_name("North")).read_text())[1]
    )


def test_a_rejection_ends_no_breach_and_no_number_is_used_twice(root, north):
    rejected = months(root, [0, 0.8]).sites[0].model
    decide(root, "reject", "North")
    assert "rejected by lead" in north()["action"]
    run(root, PLAN)
    assert (north()["verdict"], north()["proposal"]) == ("breach", None)
    send(root, 2, month(2, 0.8, n=150))
    assert (north()["verdict"], north()["proposal"]) == ("breach", None)
    send(root, 3, month(3, 0.8))
    assert (rejected[:3], north()["proposal"]["version"][:3]) == ("v2-", "v3-")


def test_a_rollback_brings_the_breach_back_and_stops_automatic_releases(root, north):
    plan = PLAN + "updates: {release: automatic}"
    months(root, [0, 0.8], plan=plan)
    assert north()["in_use"].startswith("v2") and "by itself" in north()["action"]
    decide(root, "rollback", "North")
    assert north()["verdict"] == "breach"
    months(root, [0.8], first=2, plan=plan)
    assert north()["in_use"].startswith("v1") and "since a person turned" in north()["action"]


@pytest.mark.parametrize("rejected", [False, True])
def test_when_an_outbreak_ends_the_proposal_lapses_and_the_breach_ends(root, command, north, rejected):
    months(root, [0, 1.1, 1.1])
    assert north()["proposal"]["cleared"]
    if rejected:
        decide(root, "reject", "North")
    months(root, [0], first=3)
    assert north()["proposal"] is None and north()["verdict"] != "breach"
    assert rejected or "has lapsed" in north()["action"]
    assert "No version awaits" in command("release", "North", "--reason", "x", "--override", status=2)
    months(root, [0], first=4)
    assert north()["verdict"] == "ok"


def test_a_proposal_that_fails_a_check_needs_an_override_which_is_recorded(root, command, north):
    months(root, [1.1, 1.1])
    send(root, 1, month(1, 1.1, "South"))
    ended = month(2)
    for day in range(1, 10):  # until the newest patients have turned against it
        if state_of(root).sites["North"].proposal.cleared:
            run(root, PLAN, ended[: 80 * day], as_of=START + timedelta(days=60 + day))
    assert not north()["proposal"]["cleared"] and "should not be released yet" in north()["action"]
    assert "--override" in command("release", "North", "South", "--reason", "Both", status=2)
    assert [it["site"] for it in command("release", "--all", "--reason", "Cleared", "--json")["sites"]] == [
        "South"
    ]
    record = command("release", "North", "--reason", "We know better", "--override", "--json")
    assert record["decision"]["overridden"] == ["North"]
    assert "overriding a failed check" in command("history")
    assert "although it had not passed its checks" in words(root / site_page_name("North"))


def test_a_proposal_that_lowers_risks_first_asks_that_recording_be_checked(root):
    low, high = send(root, 0, month(0, -1, "Low", 6000), month(0, 1, "Raised")).sites
    assert low.action.index("outcomes are being recorded") < low.action.index("passed its checks")
    assert high.proposal and "recorded" not in high.action


def test_corrected_outcomes_make_the_proposal_lapse(root, north):
    rows = month(0, n=6000)
    send(root, 0, rows.assign(major_event_30d=rows["major_event_30d"].mask(rows.index % 2 == 0, 0)))
    assert north()["proposal"]
    send(root, 1, rows)
    assert (north()["verdict"], north()["proposal"]) == ("ok", None)


def test_a_breach_on_held_out_rows_outlasts_the_next_small_extract(root, north):
    plan, shift = PLAN.replace(SCORED, MODEL) + "split: {by: time}\n", np.repeat([0, 0.6], [4200, 1800])
    plan += "columns:" + STUDY.partition("columns:")[2].partition("decision")[0]
    assert send(root, 0, month(0, shift, n=6000), plan=plan).sites[0].verdict == "breach"
    send(root, 1, month(1, 0.6, n=100), plan=plan)
    assert north()["verdict"] == "breach" and north()["proposal"]


def test_a_site_that_sends_each_row_once_stalls_and_is_notified(root, north):
    plan = FEED + SCORED + "monitoring: {silent_days: 45}"
    rows = patients(9000, site="North", days=360, shift=np.where(np.arange(9000) < 4500, 0, 1.1))
    run(root, plan, known_on(rows, START + timedelta(days=180)), as_of=START + timedelta(days=180))
    assert north()["verdict"] == "ok"
    for today in (START + timedelta(days=days) for days in (200, 220)):
        recent = rows[rows["arrived_on"] > pd.Timestamp(today - timedelta(days=20))]
        run(root, plan, known_on(recent, today), as_of=today)
    assert north()["verdict"] == "stalled" and "never counted" in notified(root)["North/stalled"]
    run(root, plan, known_on(rows, today), as_of=today + timedelta(days=1))
    assert north()["verdict"] == "ok"


def test_a_feed_stalls_by_the_calendar_but_a_study_and_a_breach_keep_their_verdicts(root):
    def next_year():
        state, today = state_of(root), max(manifests(Workspace(root)), key=lambda it: it.at).today
        status = status_of(state, plan_in_force(Workspace(root), state), today + timedelta(days=365))
        return [status.network.verdict, *(it.verdict for it in status.sites.values())]

    send(root, 0, month(0, n=9000), month(0, 1, "South", 600))
    assert next_year() == ["ok", "breach", "ok"]
    send(root, 1, month(1))
    assert next_year() == ["stalled", "breach", "stalled"]


def test_a_refused_extract_hides_no_breach(root, command):
    months(root, [0.9])
    (site,) = send(root, 1, month(1).assign(usual_risk=7)).sites
    (status,) = command("status", "--json")["sites"]
    assert site.verdict == status["verdict"] == "breach" and site.refused == status["refused"] != []
    assert {"North/breach", "North/refused"} <= set(notified(root))


def test_versions_are_compared_on_the_same_patients_and_a_correction_keeps_the_auc(root):
    last = months(root, [0, 0, 0.8])
    compared = table(root, last, "comparison").pivot(index="metric", columns="role")
    assert compared["n"].stack().nunique() == 1
    assert compared["estimate"].loc["auc", "proposal"] == compared["estimate"].loc["auc", "in_use"]
    since = pd.Timestamp(last.judgements["North"].evidence.change_date)
    rows = pd.concat([month(0), month(1), month(2, 0.8)]).loc[lambda it: it["arrived_on"] >= since]
    missed = 1000 * ((rows["usual_risk"] < 1 / 41) & (rows["major_event_30d"] == 1)).mean()
    page = words(root / "runs" / last.run_id / "report.html")
    assert re.search(
        rf"on the same {len(rows):,} patients .*? Version 1 \S+ \S+ {missed:.1f} Version 2", page
    )


def test_all_sites_together_are_under_their_versions_in_use(root, command):
    parts = [[month(at, 0.7), month(at, site="South")] for at in range(3)]
    last = [send(root, at, *both) for at, both in enumerate(parts)][-1]
    rows = pd.concat([part for both in parts for part in both])
    events, expected = rows["major_event_30d"].sum(), rows["usual_risk"].sum()
    together = table(root, last, "metrics", site="all", subgroup="all", metric="oe_ratio")
    assert together["estimate"].item() == pytest.approx(events / expected) and events > expected
    network = command("status", "--json")["network"]
    assert network["verdict"] == "breach" and "understates" in network["evidence"]
    decide(root, "release", "North")
    assert command("status", "--json")["network"]["verdict"] == "ok"


def test_a_first_run_whose_rows_all_await_follow_up_is_not_damaged(root, north):
    run(root, FEED + SCORED, known_on(month(0), START + timedelta(days=20)), as_of=START + timedelta(days=20))
    assert north()["verdict"] == "too_few_events"
    assert not re.search("(?i)damaged|verify", words(root / "index.html"))


def test_each_decision_has_a_page_and_a_stop_after_its_commit_is_mended(root, command, monkeypatch, north):
    months(root, [0.9])

    def killed(*args):
        raise KeyboardInterrupt

    for kind in ("release", "rollback"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("tasks.run.publish.write_current_pages", killed)
            decide(root, kind, "North", reason=f"The reason for the {kind}")
        assert ("awaits release" in words(root / "index.html")) == (kind == "release")
        assert north()["proposal"] is None
        link = re.search(rf'href="([^"]+)">{kind.capitalize()} \d', (root / "index.html").read_text())[1]
        assert f"The reason for the {kind}" in words(root / link)
        assert f"The reason for the {kind}" in words(root / site_page_name("North"))


def test_the_state_cache_cannot_change_the_state(root):
    months(root, [0.9])
    state, proposal = state_of(root), state_of(root).sites["North"].proposal.version
    (root / CACHE).write_text((root / CACHE).read_text().replace(state.first_model, proposal))
    assert state_of(root) == state
    shutil.rmtree(root / "cache")
    assert state_of(root) == state


def test_no_status_is_given_from_a_chain_that_lacks_a_decision(root, command):
    months(root, [0.9])
    release = decide(root, "release", "North")
    run(root, PLAN)
    for lost in (root / "cache", root / "runs" / release.run_id):
        shutil.rmtree(lost)
    assert "does not follow" in command("status", status=5)


def test_a_column_of_sentinels_is_named_with_both_ways_forward(root):
    run(root, STUDY + FITTED, patients(4000))
    manifest = run(root, STUDY + FITTED, patients(500, site="South").assign(systolic_bp=0))
    page = words(root / "runs" / manifest.run_id / "report.html")
    assert "sentinel for not recorded in each of" in page and "never recorded" not in page
    assert "take it out of the column's sentinels" in page and "calwatch accept 2 --site=South" in page


def test_each_printed_command_works_as_it_is_from_any_folder(tmp_path):
    root, name = tmp_path / "a ward's workspace", "-St Mary's; East"
    run(root, PLAN, month(0, 0.9, name))
    last = run(
        root,
        PLAN,
        month(1, site=name).assign(usual_risk=lambda it: it["usual_risk"].mask(it.index % 3 == 0, 7)),
    )
    page = (root / "runs" / last.run_id / "report.html").read_text()
    commands = {
        typed[1]: typed[1:]
        for text in re.findall(r'class="command">(.*?)<', page)
        if (typed := shlex.split(html.unescape(text)))
    }
    assert "Nothing was released" in calwatch(*commands.pop("release"), cwd=tmp_path, input="")
    assert "reproduces" in calwatch(*commands.pop("reproduce"), cwd=tmp_path)
    assert "accepted what run 2 refused" in calwatch(*commands.pop("accept"), cwd=tmp_path, env=environment())
    assert not commands and "accepted what run 2 refused" in words(root / site_page_name(name))


def test_scores_come_from_the_version_that_the_status_names(root, command, tmp_path):
    months(root, [0.9])
    for kind in (None, "release", "rollback"):
        if kind:
            decide(root, kind, "North")
        scored = command("score", saved(month(1, n=30), tmp_path / "new.csv"), "--json")
        assert scored["models"] == {it["site"]: it["in_use"] for it in command("status", "--json")["sites"]}


def test_a_changed_tolerance_ends_the_breach_and_its_proposal_and_the_old_one_brings_both_back(root, north):
    months(root, [0.7, 0.7])
    adopt(root, PLAN + "tolerance: {intercept: 2, slope: 0.9}")
    assert (north()["verdict"], north()["proposal"]) == ("ok", None)
    adopt(root, PLAN)
    assert north()["verdict"] == "breach" and north()["proposal"]["cleared"]


def test_a_late_file_from_before_the_change_does_not_judge_the_released_version(root, north):
    plan = PLAN + "columns: {sex: {type: category, levels: [F, M]}}\nsubgroups: [sex]"
    months(root, [0, 0, 0.9], first=1, plan=plan)
    decide(root, "release", "North")
    send(root, 4, month(0), plan=plan)
    assert north()["verdict"] == "too_few_events" and "not been tested" in north()["evidence"]


@pytest.mark.parametrize("awkward", ["rounded", "constant", "repeated", "tiny", "undated"])
def test_an_outbreak_has_one_story_on_awkward_data(root, north, awkward):
    def sent(number, shift):
        rows = month(number, shift, n=4 if awkward == "tiny" else 2500)
        risk = {"rounded": rows["usual_risk"].round(2).clip(0.01), "constant": 0.042}.get(awkward)
        again = rows[::5].assign(encounter_id=lambda it: it["encounter_id"] + "b")
        return (
            pd.concat([rows, again])
            if awkward == "repeated"
            else rows.assign(usual_risk=rows["usual_risk"] if risk is None else risk)
        )

    plan, told = PLAN.replace(", date: arrived_on", "") if awkward == "undated" else PLAN, []
    for number, shift in enumerate([1.2, 1.2, 0, 0]):
        send(root, number, sent(number, shift), plan=plan)
        status = north()
        told.append((status["verdict"] == "breach", bool(status["proposal"])))
    sick = awkward != "tiny"
    assert told[1::2] == [(sick, sick), (False, False)]
