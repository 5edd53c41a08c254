"""History, verification and reproduction."""

import hashlib
import json
import shutil
from datetime import date

import pandas as pd
import pytest

from calcore.errors import WorkspaceError
from tasks.demo.patients import known_on
from tests.pipeline.helpers import FEED, FITTED, patients, run, saved

PLAN = FEED + FITTED


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A fit, an update, a refusal, a nightly run and a backtest."""
    root = tmp_path_factory.mktemp("recorded") / "workspace"
    north = patients(9000, seed=1, site="North", start=date(2025, 1, 1), days=200, shift=0.9)
    run(root, PLAN, patients(6000), as_of="2025-03-01")
    run(root, PLAN, known_on(north, date(2025, 4, 1)), as_of="2025-04-01")
    run(root, PLAN, patients(500, site="South").assign(age=None), as_of="2025-04-02")
    run(root, PLAN, north[1000:], as_of="2025-10-01")
    run(root, PLAN, north, kind="backtest")
    return root


@pytest.fixture
def runs(recorded, root):
    shutil.copytree(recorded, root)
    return sorted((root / "runs").iterdir())


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def reseal(folder, **changes):
    content = json.dumps(json.loads((folder / "manifest.json").read_text()) | changes).encode()
    (folder / "manifest.json").write_bytes(content)
    (folder / "manifest.sha256").write_text(f"{hashlib.sha256(content).hexdigest()}  manifest.json\n")


def append(path):
    path.write_bytes(path.read_bytes() + b" ")


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_a_manifest_records_what_an_auditor_needs(runs):
    manifest = json.loads((runs[1] / "manifest.json").read_text())
    sha256 = lambda path: hashlib.sha256(path.read_bytes()).hexdigest()  # noqa: E731
    assert manifest["previous"] == sha256(runs[0] / "manifest.json")
    assert (
        manifest["plan"]["sha256"]
        == sha256(runs[1] / "plan.yaml")
        == hashlib.sha256(PLAN.encode()).hexdigest()
    )
    assert manifest["outputs"]["metrics.parquet"] == sha256(runs[1] / "metrics.parquet")
    assert manifest["packages"]["pandas"] == pd.__version__ and manifest["plan"]["seed"] == 1
    assert len(manifest["models"]) == 2 and manifest["user"] and manifest["trigger"] == "manual"


def test_history_filters(command, runs):
    def listed(*words):
        return [int(it["run_id"][:6]) for it in command("history", "--json", *words)["runs"]]

    assert listed() == [1, 2, 3, 4, 5]
    assert listed("--verdict", "refused") == listed("--site", "South") == [3]
    assert listed("--site", "North", "--verdict", "breach") == [2, 4]
    assert listed("--limit", "2") == [4, 5]
    assert listed("--until", "2020-01-01") == listed("--since", "2999-01-01") == []
    assert "breach: North" in command("history")
    assert "Refused South" in command("history", "3")
    assert "Nightly evidence" in command("history", runs[3].name)
    assert "no run 9" in command("history", "9", status=2)


TAMPERING = {
    "a table changed": (
        lambda root, runs: append(runs[0] / "metrics.parquet"),
        "metrics.parquet was changed",
    ),
    "a plan removed": (lambda root, runs: (runs[1] / "plan.yaml").unlink(), "plan.yaml is missing"),
    "a file added": (lambda root, runs: (runs[1] / "extra.parquet").touch(), "extra.parquet was added"),
    "a manifest changed": (
        lambda root, runs: append(runs[1] / "manifest.json"),
        "changed after it was sealed",
    ),
    "a manifest resealed": (lambda root, runs: reseal(runs[1], user="x"), "does not follow"),
    "the last resealed": (lambda root, runs: reseal(runs[-1], user="x"), "not the one recorded"),
    "the first run removed": (lambda root, runs: shutil.rmtree(runs[0]), "number 1 is missing"),
    "a run removed": (lambda root, runs: shutil.rmtree(runs[2]), "number 3 is missing"),
    "the last run removed": (lambda root, runs: shutil.rmtree(runs[-1]), "was recorded, and is missing"),
    "the head removed": (lambda root, runs: (root / "head.txt").unlink(), "head.txt was removed"),
    "runs reordered": (lambda root, runs: swap(runs[1], runs[2]), "holds the record of"),
    "a model changed": (lambda root, runs: append(next(root.glob("models/v2*"))), ".json was changed"),
    "an extract changed": (
        lambda root, runs: append(next(root.glob("private/extracts/*/*"))),
        ".csv was changed",
    ),
    "rows removed": (lambda root, runs: next(root.glob("private/rows/*")).unlink(), ".parquet is missing"),
}


@pytest.mark.parametrize("case", TAMPERING)
def test_verify_finds(case, root, runs, command):
    tamper, expected = TAMPERING[case]
    assert command("verify", "--json")["ok"]
    tamper(root, runs)
    assert expected in command("verify", status=7)


def test_a_noted_head_shows_a_record_that_was_cut_short_with_care(root, runs, command):
    head = command("verify", "--json")["head"]
    command("verify", "--expect", head)
    shutil.rmtree(runs[-1])
    (root / "head.txt").write_text(f"{runs[-2].name} {(runs[-2] / 'manifest.sha256').read_text()[:64]}")
    assert "expected head" in command("verify", "--expect", head, status=7)


def test_an_auditor_can_verify_without_the_patients_rows(root, runs, command):
    shutil.rmtree(root / "private")
    assert "intact" in command("verify", "--no-private")


def test_nothing_is_added_to_a_record_whose_end_is_lost(root, runs):
    shutil.rmtree(runs[-1])
    with pytest.raises(WorkspaceError, match="calwatch verify"):
        run(root, PLAN)


def test_every_run_reproduces_and_nothing_changes(root, runs, command):
    before = snapshot(root)
    for folder in runs:
        assert command("reproduce", folder.name, "--json")["differences"] == []
    assert snapshot(root) == before


def test_reproduce_finds_a_result_that_the_data_does_not_give(runs, command):
    metrics = pd.read_parquet(runs[1] / "metrics.parquet")
    metrics.assign(estimate=metrics["estimate"] + 0.001).to_parquet(runs[1] / "metrics.parquet")
    assert "metrics.parquet differs in estimate" in command("reproduce", "2", status=7)


def test_a_backtest_changes_no_state(runs):
    before, after = (
        json.loads((folder / "manifest.json").read_text())["state_cache"] for folder in runs[-2:]
    )
    assert before == after
    assert set(pd.read_parquet(runs[-1] / "backtest_sites.parquet")["site"]) == {"all", "North"}


def test_check_gates_against_the_workspace_and_records_nothing(root, runs, command, tmp_path):
    (plan := tmp_path / "plan.yaml").write_text(PLAN)
    rows = patients(400, seed=4, site="West")
    assert command("check", plan, saved(rows, tmp_path / "good.csv"), "--json")["rows"]["kept"] == 400
    wrong_unit = saved(rows.assign(troponin_ng_l=rows["troponin_ng_l"] / 1000), tmp_path / "bad.csv")
    printed = command("check", plan, wrong_unit, status=3)
    assert "troponin_ng_l" in printed and "private/problems/check-1.csv" in printed
    assert sorted((root / "runs").iterdir()) == runs
