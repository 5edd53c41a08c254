"""Listing, releasing, rejecting, rolling back, scoring and exporting model versions."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from tasks.run.job import package_versions
from tests.pipeline.helpers import FITTED, SCORED, STUDY, calwatch, patients, run, saved, state_of, table

PLAN = STUDY + SCORED


@pytest.fixture
def breached(root):
    return run(root, PLAN, pd.concat([patients(8000, shift=-0.8), patients(3000, seed=1, site="Sound")]))


def statuses(command):
    return [line["status"] for line in command("models", "--site", "Central", "--json")["models"]]


def scores(command, rows, path):
    return pd.read_csv(command("score", saved(rows, path), "--json")["path"])


def test_a_release_shows_its_effect_first_and_is_recorded(root, command, breached):
    impact = table(root, breached, "release_impact").set_index("metric")["estimate"]
    shown = command("release", "Central")
    assert (
        f"{impact['extra_discharges_per_1000']:.0f} fewer would be treated" in shown
        and "who are not treated under version 1" in shown
    )
    assert statuses(command) == ["in use", "awaits release"]

    command("release", "Central", "--reason", "Agreed at the safety meeting", "--by", "lead")
    assert statuses(command) == ["superseded", "in use"]
    story = command("history", breached.sites[0].model)
    assert all(
        part in story for part in ("Evidence:", "Rule:", "Decision:", "released by lead", "safety meeting")
    )
    assert "No version awaits" in command("release", "Central", "--reason", "again", status=2)
    command("verify")


def test_a_version_that_was_not_looked_at_is_not_released(command, breached):
    assert "Look at it first" in command("release", "Central", "--reason", "x", "--version", "v2-0", status=2)
    assert "Did you mean Central" in command("release", "Centrl", status=2)


def test_scoring_applies_the_version_in_use_at_each_site(root, command, breached, tmp_path):
    rows = pd.concat([patients(40, seed=7), patients(40, seed=8, site="Sound")], ignore_index=True)
    rows = rows.drop(columns="major_event_30d").assign(
        usual_risk=lambda it: it["usual_risk"].mask(it.index == 3)
    )
    np.testing.assert_allclose(scores(command, rows, tmp_path / "new.csv")["risk"], rows["usual_risk"])

    command("release", "Central", "--reason", "agreed")
    shift = command("export", "--site", "Central", "--json")["equation"]["coefficients"]["intercept"]
    assert f"{shift:.6f}"[:7] in command("export", breached.sites[0].model)
    scored = scores(command, rows, tmp_path / "new.csv")
    expected = expit(logit(rows["usual_risk"]) + shift * (rows["site"] == "Central"))
    np.testing.assert_allclose(scored["risk"], expected)
    assert scored["not_scored"].dropna().to_dict() == {3: "usual_risk: missing"}
    assert scored["at_or_above_threshold"].dropna().tolist() == (expected.dropna() >= 1 / 41).tolist()
    assert "--site" in command("score", saved(rows.drop(columns="site"), tmp_path / "new.csv"), status=2)
    assert "--site" in command("export", status=2)


def test_scores_keep_an_id_from_running_in_a_spreadsheet(command, breached, tmp_path):
    assert (
        scores(command, patients(1).assign(encounter_id="=1+1"), tmp_path / "new.csv")["id"].item() == "'=1+1"
    )


def test_a_rejected_update_is_not_made_again_from_the_same_rows(root, command, breached):
    command("reject", "Central", "--reason", "The outcome feed was incomplete")
    assert statuses(command) == ["in use", "withdrawn"]
    site = run(root, PLAN, patients(3000, seed=2, start=date(2025, 1, 1))).sites[0]
    assert (site.update, site.model) == (None, breached.sites[0].in_use)


def test_a_rollback_returns_to_the_version_before(root, command, breached):
    assert "No version was in use" in command("rollback", "Central", "--reason", "x", status=2)
    command("release", "Central", "--reason", "agreed")
    command("rollback", "Central", "--reason", "Admission had prevented the events")
    site = state_of(root).sites["Central"]
    assert (site.proposal, site.in_use) == (None, breached.sites[0].in_use)
    assert statuses(command) == ["in use", "withdrawn"]
    assert [it["kind"] for it in command("history", "--changes", "--json")["runs"]] == [
        "run",
        "release",
        "rollback",
    ]


def test_rows_in_a_wrong_unit_get_no_risk(root, command, tmp_path):
    run(root, STUDY + FITTED, patients(5000))
    sound, wrong = patients(60, seed=1), patients(60, seed=2, site="Other")
    rows = pd.concat([sound, wrong.assign(troponin_ng_l=wrong["troponin_ng_l"] / 1000)])
    path = saved(rows.drop(columns=["major_event_30d", "encounter_id"]), tmp_path / "new.csv")
    result = command("score", path, "--json", status=3)
    assert "troponin_ng_l" in result["refused"]["Other"][0]
    assert pd.read_csv(result["path"]).groupby("site")["risk"].count().to_dict() == {
        "Central": 60,
        "Other": 0,
    }


def test_calwatch_gives_its_own_version():
    assert calwatch("--version") == f"calwatch {package_versions()['calwatch']}\n"
