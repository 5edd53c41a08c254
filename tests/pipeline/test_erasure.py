"""An erased patient is nowhere in the workspace, old extracts go, and the record still verifies."""

import gzip
import io
import os
import shutil
import signal
import sys
import zipfile
from datetime import timedelta
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from flows.cli import main
from flows.commands.options import today
from tasks.audit.verify import verify
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import (
    FEED,
    FITTED,
    MONTHLY,
    START,
    adopt,
    counted_rows,
    decide,
    month,
    patients,
    run,
    saved,
    scores,
    send,
    table,
)

WHY = ("--reason", "On request")
PLANTED, VISIT = "ZQX-73914", "ZQV-55821"
PLAN = FEED.replace("site: site,", "site: site, patient: mrn,") + FITTED


def unpacked(content):
    yield content
    if content.startswith(b"PAR1"):
        yield pq.read_table(io.BytesIO(content)).to_pandas().to_csv().encode()
    elif content.startswith(b"\x1f\x8b"):
        yield from unpacked(gzip.decompress(content))
    elif content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from (part for name in archive.namelist() for part in unpacked(archive.read(name)))


def holding(root, *ids):
    def holds(path):
        parts = (it.replace(b"\0", b"").lower() for it in unpacked(path.read_bytes()))
        return any(it.lower().encode() in part for part in parts for it in ids)

    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and holds(path))


def planted(n, seed=0, **options):
    rows = patients(n, seed, **options)
    rows = rows.assign(mrn="P" + rows["encounter_id"], previous_visit="")
    rows.loc[[3, 4], "mrn"], rows.loc[3, "encounter_id"] = PLANTED, VISIT
    rows.loc[9, "previous_visit"] = VISIT
    return rows


def test_after_erasure_the_id_is_nowhere_and_stays_out(root, command, tmp_path):
    rows, north = planted(3000), patients(1200, 1, site="North", shift=1.3).assign(mrn=range(1200))
    rows.loc[3, "systolic_bp"] = 9999  # so that it is on a list of problems
    rows.to_excel(tmp_path / "a.xlsx", index=False)
    rows.to_parquet(tmp_path / "b.parquet")
    rows.to_csv(tmp_path / "c.csv.gz", index=False, sep=";", decimal=",")
    (tmp_path / "d.csv").write_text(rows[10:].to_csv(index=False) + f"{VISIT},Central,cut short\n", "utf-16")
    (tmp_path / "e.csv").write_text(f"An export failed at {PLANTED}\n")
    for name in ("a.xlsx", "b.parquet", "c.csv.gz", "d.csv", "e.csv"):
        run(root, PLAN, tmp_path / name)
    run(root, PLAN, north)
    decide(root, "release", "North")
    scores(command, root, rows[:200])
    adopt(root, PLAN.replace("cost_ratio: 40", "cost_ratio: 30"))
    (root / "private" / "errors").mkdir()
    (root / "private" / "errors" / "1.txt").write_text(f"ValueError: {PLANTED}")
    before, found = counted_rows(root), holding(root, PLANTED, VISIT)
    assert {it.split("/")[1] for it in found} == {"cache", "errors", "extracts", "problems", "rows", "scores"}

    erase = ("erase", PLANTED.lower(), "--site", "Central")
    assert "cannot be undone" in command(*erase) and holding(root, PLANTED, VISIT) == found
    assert "keep it out of --reason" in command(*erase, "--reason", f"{PLANTED} asked", status=2)
    command(*erase, *WHY)
    assert holding(root, PLANTED, VISIT) == []
    result = command("verify", "--json")
    assert (
        result["ok"]
        and {it["why"] for it in result["tombstones"]} == {"erased"}
        and "Files erased: " in command("verify")
    )
    assert "was erased in record" in command("reproduce", "1", status=9)
    assert "erased already" in command(*erase, *WHY, status=2)
    expected = before[before["_patient"] != PLANTED].reset_index(drop=True)
    shutil.rmtree(root / "private" / "cache")
    pd.testing.assert_frame_equal(counted_rows(root), expected)

    plan = PLAN.replace("cost_ratio: 40", "cost_ratio: 30")
    again = run(
        root,
        plan,
        rows.assign(encounter_id=rows["encounter_id"].replace(VISIT, "ZQN-10001"), previous_visit=""),
    )
    assert table(root, again, "rows", reason="erased")["rows"].item() == 2 and again.rows.read == 3000
    assert scores(command, root, rows[:200])["risk"].notna()[4]
    assert holding(root, PLANTED, VISIT, "ZQN-10001") == [] and command("verify", "--json")["ok"]

    # Everyone else in those files is still there for a new model.
    adopt(
        root,
        plan.replace("  sex: {", "  heart_rate: {type: number}\n  sex: {").replace(
            "[age,", "[age, heart_rate,"
        ),
    )
    assert counted_rows(root)["_id"].tolist() == expected["_id"].tolist()
    pd.testing.assert_series_equal(counted_rows(root)["troponin_ng_l"], expected["troponin_ng_l"])


def test_another_sites_presentation_with_that_id_stays(root, command):
    send(root, 0, month(0, n=300), month(0, site="South", n=300))
    whose = month(0, n=300)["encounter_id"][123]
    assert "No file here holds" in command("erase", "nobody", "--site", "North", *WHY, status=2)
    assert "The same id stays at South" in command("erase", whose, "--site", "North", *WHY)
    assert len(list(root.glob("private/cache/*"))) == 2
    command("site", "rename", "North", "Northern", *WHY)
    send(root, 1, month(0, n=300), month(0, site="South", n=300))
    rows = counted_rows(root)
    assert rows["_site"][rows["_id"] == whose].tolist() == ["South"] and len(rows) == 599


def test_a_patient_whose_file_once_went_to_the_wrong_site_is_erased_there_too(root, command):
    north = planted(600, site="North", shift=2)
    send(root, 12, month(0, site="South", n=300), north[:3])
    wrong = send(root, 12, north[3:].assign(site="South"))
    command("withdraw", wrong.run_id, *WHY)
    send(root, 12, north)
    command("erase", VISIT, "--site", "North", *WHY)
    assert holding(root, VISIT) == [] and len(counted_rows(root)) == 899


def test_a_workspace_in_format_1_can_have_a_patient_erased(root, command):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), root)
    whose = "E240101-1234"
    assert any("rows" in it for it in holding(root, whose))
    command("erase", whose, "--site", "Central", *WHY)
    assert holding(root, whose) == [] and command("verify", "--json")["ok"]
    assert (
        run(root, FEED + FITTED, patients(300, start=START + timedelta(days=400)))
        .judgements["Central"]
        .evidence.n
    )


def test_an_id_that_is_a_presentations_and_a_patients_must_be_told_apart(root, command):
    rows = month(0, n=300).assign(encounter_id=range(300), mrn=[it // 3 for it in range(300)])
    send(root, 0, rows, plan=MONTHLY.replace("site: site,", "site: site, patient: mrn,"))
    assert "--of patient" in command("erase", "7", "--site", "North", *WHY, status=2)
    command("erase", "7", "--site", "North", "--of", "patient", *WHY)
    assert set(map(str, range(300))) - set(counted_rows(root)["_id"]) == {"21", "22", "23"}


def test_outcomes_that_came_apart_and_files_that_wait_are_covered(root, command):
    plan, rows = PLAN.replace("30d,", "30d, feed: separate,"), planted(3000)
    outcomes = rows[["encounter_id", "major_event_30d"]]
    assert run(root, plan, rows.drop(columns="major_event_30d")).waiting
    command("erase", VISIT, "--site", "Central", *WHY)
    assert run(root, plan, outcomes=[outcomes]).first_model and len(counted_rows(root)) == 2999
    assert holding(root, VISIT) == []
    last = rows["encounter_id"][2999]
    command("erase", last, "--site", "Central", *WHY)
    assert holding(root, last) == [] and command("verify", "--json")["ok"] and len(counted_rows(root)) == 2998


def test_a_file_that_comes_back_from_a_backup_is_found(root, command):
    send(root, 0, planted(300))
    backup = shutil.copytree(root / "private", root.with_name("backup"))
    command("erase", VISIT, "--site", "Central", *WHY)
    run(root, MONTHLY)
    shutil.copytree(backup, root / "private", dirs_exist_ok=True)
    assert "is here again" in command("verify", status=7)


def test_retention_deletes_what_is_old_and_spares_what_was_sent_again(root, command, tmp_path):
    plan, then = MONTHLY + "retention: {extract_days: 30}", today() - timedelta(days=50)
    old, again, recent = (saved(month(at, n=300), tmp_path / f"{at}.csv") for at in range(3))
    run(root, plan, old, again, today=then)
    run(root, plan, again, recent, today=then + timedelta(days=25))
    rows, record = counted_rows(root), run(root, plan)
    assert sorted(it.name for it in root.glob("private/extracts/*/*")) == ["1.csv", "2.csv"]
    assert [it["run_id"] for it in command("verify", "--json")["tombstones"]] == [record.run_id]
    assert "0.csv was pruned in record 3" in command("reproduce", "1", status=9)
    assert command("reproduce", "2", "--json")["ok"]
    assert "2 files under private/ will be deleted" in command("prune", "--older-than", "10")
    command("prune", "--older-than", "10", *WHY)
    shutil.rmtree(root / "private" / "cache")
    assert not list(root.glob("private/extracts/*/*")) and counted_rows(root).equals(rows)
    run(root, plan, old)
    next(root.glob("private/extracts/*/0.csv")).unlink()
    assert "0.csv is missing" in command("verify", status=7)


def killed_at(move, words):
    """Die without warning at that rename or removal, the only moments at which the workspace changes."""
    moves = count()

    def dying(original):
        def call(*args, **options):
            if next(moves) == move:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args, **options)

        return call

    Path.replace, Path.unlink = dying(Path.replace), dying(Path.unlink)
    sys.argv, sys.stdout = ["calwatch", *map(str, words)], io.StringIO()
    main()


@pytest.fixture(scope="module")
def to_decide_on(tmp_path_factory):
    root = tmp_path_factory.mktemp("kills") / "workspace"
    send(root, 0, planted(400, site="North", days=30, shift=2))
    send(root, 1, month(1, 2, n=100))
    root.with_name("plan.yaml").write_text(
        MONTHLY.replace("usual_risk}", "usual_risk, version_column: site}")
    )
    saved(month(2, n=20), root.with_name("new.csv"))
    return root


@pytest.mark.parametrize(
    "line",
    [
        "withdraw 2",
        "exclude North --from 2024-01-01 --to 2024-01-09",
        "site rename North Northern",
        "site close North",
        f"acknowledge North --until {today() + timedelta(days=9)}",
        "suspend North",
        "adopt {}/plan.yaml",
        f"erase {VISIT} --site North",
        "prune --older-than 0",
        "score {}/new.csv",
    ],
    ids=lambda line: line.split()[line.startswith("site")],
)
def test_a_kill_at_any_move_leaves_a_workspace_that_verifies_and_goes_on(
    to_decide_on, processes, command, tmp_path, line
):
    words, recorded = (
        [*line.format(to_decide_on.parent).split(), *WHY * (not line.startswith("score"))],
        set(),
    )
    # The others differ from a run only in what their manifests say, and are tried at every fourth move.
    for move in count(1, 1 if words[0] in ("erase", "prune", "score") else 4):
        root = shutil.copytree(to_decide_on, tmp_path / str(move))
        process = processes.Process(target=killed_at, args=(move, [*words, "--workspace", root]))
        process.start()
        process.join()
        result = verify(Workspace(root))
        assert result.faults == [] and process.exitcode in (0, -9)
        if result.records == 2 and (2 not in recorded or line.startswith("erase")):
            command(*words, at=root)
        recorded.add(result.records)
        assert command("status", "--json", at=root)["sites"] and verify(Workspace(root)).undeleted == []
        assert not line.startswith("erase") or holding(root, VISIT) == []
        if process.exitcode == 0:
            break
    assert recorded == {2, 3}
