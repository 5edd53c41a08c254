"""With nobody watching, a fault stays with its file, site or page: the rest is published, the next run
works, and the notification names it."""

import errno
import gzip
import io
import json
import os
import shutil
import signal
import tracemalloc
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calcore.errors import CalwatchError, UsageError, WorkspaceError
from expectations.plan import PlanError, parse_plan
from flows.judging import conclude
from flows.order import work
from flows.steps import Steps
from tasks import inbox
from tasks.audit.verify import verify
from tasks.reports import site_page_name
from tasks.run.job import begin
from tasks.status.conditions import conditions_after
from tasks.steps import TASKS
from tasks.workspace.chain import next_record, run_ids
from tasks.workspace.layout import Workspace
from tasks.workspace.ledgers import load_ledgers
from tests.pipeline.helpers import decide, patients, run, saved, state_of, table, words

PLAN = """
name: unattended
extract: {id: encounter_id, site: site, date: arrived_on}
outcome: {column: major_event_30d}
decision: {cost_ratio: 40}
"""
FITTED = PLAN + "columns: {age: {type: number}}\nmodel: {predictors: [age]}\nsplit: {resamples: 0}"
PLAN += "model: {risk_column: usual_risk}"
ODD = patients(60, 1, site="Odd")
SECRET = "ZQXJ"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    for name in ("QUIET_SECONDS", "CUT_SHORT_QUIET_SECONDS"):
        monkeypatch.setattr(inbox, name, -1)


def drop(root, name, content):
    path = root / "inbox" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.to_csv(index=False).encode())
    return path


def night(root, steps=None, plan=PLAN, today=None):
    """Take the inbox as the flow does. Gives the manifest, and the notification's conditions."""
    home, steps = Workspace(root), steps or Steps()
    with home.locked():
        record = next_record(home, "run", "schedule")
        job = begin(home, record.but(today=today or record.today), plan, inbox.waiting_files(root))
        job = job.pulling(root / "plan.yaml")
        manifest, faults = conclude(job, work(job, steps), steps)
    return manifest, conditions_after(job.state, manifest, job.plan, faults)


def beside_a_sound_file(root):
    drop(root, "sound.csv", patients(60, site="Sound"))
    manifest, told = night(root)
    assert "Sound" in manifest.judgements and len(table(root, manifest, "metrics", site="Sound"))
    assert "Sound" in words(root / "index.html") and "calwatch failed" not in str(told)
    assert night(root)[0].faults == {} and verify(Workspace(root)).faults == []
    return manifest, " ".join(told.values())


def parquet(**columns):
    rows = pa.Table.from_pandas(ODD.drop(columns=list(columns)), preserve_index=False)
    for name, column in columns.items():
        rows = rows.append_column(name, column)
    pq.write_table(rows, file := io.BytesIO())
    return file.getvalue()


def workbook_with_a_stray_cell():
    book = openpyxl.Workbook()
    for line in [list(ODD), *ODD.astype(str).to_numpy().tolist()]:
        book.active.append(line)
    book.active["XFD6000"] = "x"
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_bytes(values, kind):
    return pa.array(values, pa.binary()).view(kind)


UNREADABLE = {
    "latin_1.parquet": (lambda: parquet(site=as_bytes([b"Z\xfcrich"] * 60, pa.string())), "site holds bytes"),
    "binary.parquet": (
        lambda: parquet(encounter_id=pa.array([bytes([200, at]) * 8 for at in range(60)], pa.binary(16))),
        "encounter_id holds bytes.*hexadecimal",
    ),
    "zone.parquet": (
        lambda: parquet(arrived_on=pa.array(range(60), pa.timestamp("s", "W. Europe Standard Time"))),
        "unknown time zone W. Europe",
    ),
    "blank.csv.gz": (lambda: gzip.compress(ODD.to_csv().encode() + b"\n" * 45_000_000), "empty lines"),
    "stray.xlsx": (workbook_with_a_stray_cell, "stray cell"),
    " /blank_folder.csv": (lambda: ODD, "does not name a site"),
    "all/folder.csv": (lambda: ODD, "does not name a site"),
    os.fsdecode(b"Z\xfcrich/folder.csv"): (lambda: ODD, "does not name a site"),
}


@pytest.mark.parametrize("name", UNREADABLE, ids=ascii)
def test_an_odd_file_is_refused_by_name_with_its_cause_and_leaves_the_inbox(root, name):
    content, cause = UNREADABLE[name]
    path = drop(root, name, content())
    manifest, told = beside_a_sound_file(root)
    assert pd.Series([told]).str.contains(f"{path.name} was refused in run 1.*{cause}").item(), told
    assert [it.site for it in manifest.sites] == ["Sound"] and not path.exists()


def night_that_dies_on_large_files(root):
    class Killed(Steps):
        def call(self, step, calls, side_by_side=False):
            if step.__name__ == "gate" and calls[0][1].name.startswith("large"):
                os.kill(os.getpid(), signal.SIGKILL)
            return super().call(step, calls, side_by_side)

    inbox.QUIET_SECONDS = -1
    night(root, Killed())


def test_files_that_end_the_process_are_turned_away_at_the_third_try(root, processes):
    large = [drop(root, f"large {at}.csv", patients(60, at + 1, site="Odd")) for at in range(2)]
    drop(root, "sound.csv", patients(60, site="Sound"))
    ends = []
    for _ in range(5):
        (process := processes.Process(target=night_that_dies_on_large_files, args=(root,))).start()
        process.join()
        ends.append(process.exitcode)
    assert ends == [-9, -9, -9, -9, 0] and not list((root / "inbox").iterdir())
    assert list(state_of(root).sites) == ["Sound"]
    told = str(night(root)[1])
    assert "large 0.csv, large 1.csv were refused in run 1. Two runs died" in told and "is kept as" in told
    drop(root, large[0].name, patients(60, 1, site="Odd"))  # the machine has been given more memory
    assert "Odd" in night(root)[0].judgements


def test_millions_of_empty_lines_are_refused_in_little_memory(root):
    drop(root, "blank.csv.gz", UNREADABLE["blank.csv.gz"][0]())
    tracemalloc.start()
    assert night(root)[0].refused
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6


@pytest.mark.parametrize("cell", ["\u3000", "all", "x" * 5000], ids=["blank", "all", "long"])
def test_a_stray_site_cell_costs_only_its_row(root, cell):
    drop(root, "odd.csv", ODD.assign(site=["Odd"] * 58 + [cell] * 2))
    manifest, _ = beside_a_sound_file(root)
    assert set(manifest.judgements) == {"Odd", "Sound"} and not manifest.refused
    assert table(root, manifest, "rows", fate="excluded")["rows"].tolist() == [2]


def test_a_blank_site_on_the_command_line_is_refused(root):
    assert "does not name a site" in str(run(root, PLAN, ODD.drop(columns="site"), site=" ").refusals)
    beside_a_sound_file(root)


def test_a_file_whose_name_is_not_text_is_taken(root):
    path = drop(root, os.fsdecode(b"Z\xfcrich" + b"\xff" * 200 + b".csv"), ODD)
    assert "Odd" in beside_a_sound_file(root)[0].judgements and not path.exists()


def test_a_file_past_the_limit_is_refused_without_being_copied_or_removed(root, command):
    os.truncate(path := drop(root, "huge.csv", ODD), 4_100_000_000)
    assert "huge.csv was refused in run 1. The file has more than 4,000" in beside_a_sound_file(root)[1]
    assert path.exists() and not list(root.glob("private/extracts/*/huge.csv"))
    assert command("reproduce", 1, "--json")["ok"]


def test_each_unreadable_file_is_news_though_the_last_refusal_still_stands(root):
    keys = []
    for name in ("monday.csv", "tuesday.csv"):
        drop(root, f"North/{name}", b"\0" * 100)
        keys.append(set(night(root)[1]))
    assert keys[1] - keys[0] == {"North/refused/tuesday.csv"}


def test_a_file_that_cannot_be_removed_is_named_and_taken_once(root, monkeypatch):
    path, unlink = drop(root, "Odd/stuck.csv", ODD), Path.unlink

    def read_only(self, **options):
        if self == path:
            raise OSError(errno.EROFS, "Read-only file system")
        unlink(self, **options)

    monkeypatch.setattr(Path, "unlink", read_only)
    assert "inbox/Odd/stuck.csv: It was taken, and could not be removed" in beside_a_sound_file(root)[1]
    assert inbox.waiting_files(root) == []
    drop(root, "Odd/stuck.csv", patients(70, 1, site="Odd"))
    assert len(inbox.waiting_files(root)) == 1


def test_a_file_that_is_still_open_when_it_has_been_taken_is_not_removed(root, monkeypatch):
    monkeypatch.setattr(inbox, "UNFINISHED_QUIET_SECONDS", -1)
    with (path := drop(root, "slow.csv", ODD)).open("ab"):
        assert night(root)[0].passed == ["Odd"] and path.exists()


def events(root):
    return load_ledgers(Workspace(root), state_of(root), ["Odd"], parse_plan(PLAN))["Odd"]["_outcome"].sum()


CORRECTED = ODD.assign(major_event_30d=[int(at % 7 == 0) for at in range(60)])


def test_a_chmod_does_not_put_an_older_file_after_its_correction(root):
    older, newer = drop(root, "b.csv", ODD), drop(root, "a.csv", CORRECTED)
    os.utime(older, (newer.stat().st_mtime - 60,) * 2)
    older.chmod(0o600)
    assert older.stat().st_ctime >= newer.stat().st_ctime
    night(root)
    assert events(root) == 9 != ODD["major_event_30d"].sum()


def test_a_correction_wins_after_the_clock_was_set_back_and_no_outcome_is_due_early(root, monkeypatch):
    def on(day, rows):
        source = inbox.Source(drop(root, "export.csv", rows), arrived=day)
        monkeypatch.setattr(inbox, "waiting_files", lambda _: [source])
        return night(root, today=day)[0].extracts[0]

    on(date(2026, 3, 1), ODD)
    assert on(date(2026, 3, 1) - timedelta(days=40), CORRECTED).as_of == date(2026, 1, 20)
    assert events(root) == 9
    on(date(2026, 1, 21), ODD)  # the first file again, which is no newer than it was
    assert events(root) == 9


def test_two_runs_with_one_number_stop_the_next(root, command):
    for _ in range(4):
        run(root, PLAN)
    first = run_ids(Workspace(root))[0]
    shutil.copytree(root / "runs" / first, root / "runs" / "000001-20200101T000000Z")
    with pytest.raises(WorkspaceError, match="have one number, as when a backup"):
        run(root, PLAN, ODD)
    assert "have one number" in command("verify", status=7)


def test_a_plan_in_an_unknown_version_of_yaml_is_told_so():
    with pytest.raises(PlanError, match="%YAML"):
        parse_plan("%YAML 1.3\n---" + PLAN)


def test_a_user_with_no_name_is_recorded_by_number(root, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["getpwuid(): uid not found"])
    assert run(root, PLAN, ODD).user == f"user {os.getuid()}"


def test_scores_for_a_folder_that_is_not_there(root, command):
    run(root, PLAN, path := saved(ODD, root.with_name("odd.csv")))
    said = command("score", path, "--out", root / "nodir" / "x.csv", status=2)
    assert "There is no folder" in said and "some space" not in said


def test_a_row_that_names_no_site_is_not_scored_and_says_so(root, command):
    run(root, PLAN, ODD)
    path = saved(ODD.assign(site=["Odd"] * 59 + [""]), root.with_name("new.csv"))
    scored = command("score", path, "--json")
    assert (scored["scored"], scored["unscored"]) == (59, {"site: missing": 1})


class Breaking(Steps):
    """One step raises, with a patient's value in its message, whenever Odd's file or site is in hand."""

    def __init__(self, broken):
        self.broken, self.raised = broken, 0

    def call(self, step, calls, side_by_side=False):
        def breaking(*args):
            names = [it if isinstance(it, str) else getattr(it, "name", None) for it in args]
            if step.__name__ == self.broken and not {"Sound", "sound.csv"} & set(names):
                self.raised += 1
                raise ValueError(SECRET)
            return step(*args)

        return super().call(breaking, calls)


FILE_STEPS, SITE_STEPS = (
    ["keep", "read", "clean", "gate", "enter"],
    ["select", "evaluate", "decide", "update"],
)
MODEL_STEPS, RUN_STEPS = ["split", "fit", "adopt"], ["gather", "assemble", "publish"]
FEED_STEPS, PLAN_STEPS = ["reach", "match"], ["revise", "add_challengers"]
LATER_STEPS = ["judge_network", "refresh", "clear_inbox"]


def with_a_fault_in(step, root, plan=PLAN):
    drop(root, "odd.csv", patients(1200, 1, site="Odd", shift=1.2))
    drop(root, "sound.csv", patients(300, site="Sound"))
    manifest, told = night(root, steps := Breaking(step), plan)
    assert steps.raised == 1 and verify(Workspace(root)).faults == []
    assert SECRET not in str(told) + manifest.model_dump_json()
    assert SECRET in next(root.glob("private/errors/*")).read_text()
    return manifest, told


def test_a_fault_is_injected_into_every_step():
    tested = {*FILE_STEPS, *SITE_STEPS, *MODEL_STEPS, *RUN_STEPS, *LATER_STEPS, "split_by_date", "backtest"}
    assert tested | {"pool", "pull", *FEED_STEPS, *PLAN_STEPS} == {task.name for task in TASKS}


@pytest.mark.parametrize("step", FILE_STEPS)
def test_a_fault_in_a_files_step_stays_with_the_file_and_loses_nothing(root, step):
    manifest, told = with_a_fault_in(step, root)
    assert list(manifest.judgements) == ["Sound"] and "odd.csv was refused" in told["/refused"]
    (kept,) = [*root.glob("inbox/odd.csv"), *root.glob("private/extracts/*/odd.csv")]
    assert run(root, PLAN, kept).sites[0].verdict == "breach"


@pytest.mark.parametrize("step", SITE_STEPS)
def test_a_fault_in_a_sites_step_stalls_that_site_until_the_next_run_judges_it(root, step, command):
    manifest, told = with_a_fault_in(step, root)
    assert list(manifest.judgements) == ["Sound"] and list(manifest.faults) == ["Odd"]
    assert "Odd could not be judged" in told["Odd/fault"]
    assert {it["site"]: it["verdict"] for it in command("status", "--json")["sites"]}["Odd"] == "stalled"
    assert "could not be judged" in words(root / site_page_name("Odd"))
    manifest, told = night(root)
    assert manifest.judgements["Odd"].update and "Odd/breach" in told and "Odd/fault" not in told


@pytest.mark.parametrize("step", MODEL_STEPS)
def test_a_fault_in_making_the_model_is_recorded_and_the_files_wait(root, step):
    plan = PLAN if step == "adopt" else FITTED
    assert "calwatch failed with ValueError" in with_a_fault_in(step, root, plan)[1]["no-model"]
    assert night(root, plan=plan)[0].passed == ["Odd", "Sound"]


@pytest.mark.parametrize("step", RUN_STEPS)
def test_a_fault_in_a_step_of_the_whole_run_records_nothing_and_the_files_wait(root, step):
    with pytest.raises(CalwatchError, match="calwatch failed with ValueError"):
        with_a_fault_in(step, root)
    assert run_ids(Workspace(root)) == [] and night(root)[0].passed == ["Odd", "Sound"]


@pytest.mark.parametrize("step", PLAN_STEPS)
def test_a_fault_in_taking_up_a_changed_plan_records_nothing(root, step):
    run(root, PLAN, patients(100, site="First"))
    plan = PLAN + "\nchallengers: {other: {risk_column: usual_risk}}"
    with pytest.raises(CalwatchError, match="calwatch failed with ValueError"):
        with_a_fault_in(step, root, plan)
    assert len(run_ids(Workspace(root))) == 1 and night(root, plan=plan)[0].passed == ["Odd", "Sound"]


TWO_FEEDS = (
    PLAN.replace("30d}", "30d, feed: separate}") + "\nsources: {outcomes: {url_env: DB, query: SELECT 1}}"
)


def test_a_fault_in_a_pull_stays_with_it(root):
    manifest, told = with_a_fault_in("pull", root, TWO_FEEDS)
    assert manifest.passed == ["Odd", "Sound"] and "calwatch failed" in told["source/outcomes"]


@pytest.mark.parametrize("step", FEED_STEPS)
def test_a_fault_in_bringing_the_feeds_together_records_nothing_and_the_files_wait(root, step):
    with pytest.raises(CalwatchError, match="calwatch failed with ValueError"):
        with_a_fault_in(step, root, TWO_FEEDS)
    assert run_ids(Workspace(root)) == [] and night(root, plan=TWO_FEEDS)[0].passed == ["Odd", "Sound"]


@pytest.mark.parametrize("step", LATER_STEPS)
def test_a_fault_after_the_sites_are_judged_takes_none_of_their_results(root, step, command):
    manifest, told = with_a_fault_in(step, root)
    assert set(manifest.judgements) == {"Odd", "Sound"} and "Odd/breach" in told
    assert ("all/fault" if step == "judge_network" else f"fault/{step}") in told
    assert (command("status", "--json")["network"]["verdict"] == "stalled") == (step == "judge_network")
    assert not [key for key in night(root)[1] if "fault" in key] and not list(root.glob("inbox/*"))


def test_a_fault_in_pooling_takes_no_sites_own_result(root, command):
    manifest, told = with_a_fault_in("pool", root)
    assert set(manifest.judgements) == {"Odd", "Sound"} and {"Odd/breach", "all/fault"} <= set(told)
    assert command("status", "--json")["network"]["verdict"] == "stalled"
    assert not [key for key in night(root)[1] if "fault" in key]


@pytest.mark.parametrize("step", ["split_by_date", "backtest"])
def test_a_fault_in_a_backtest_records_nothing(root, step, monkeypatch):
    monkeypatch.setattr("tests.pipeline.helpers.Steps", lambda: Breaking(step))
    with pytest.raises(CalwatchError, match="calwatch failed with ValueError"):
        run(root, PLAN, ODD, kind="backtest")
    assert run_ids(Workspace(root)) == []


@pytest.mark.parametrize("page", ["tasks.run.publish.run_page", "tasks.reports.site.site_page"])
def test_a_page_that_cannot_be_drawn_says_so_and_is_notified_by_name(root, monkeypatch, page):
    drop(root, "odd.csv", ODD)
    with monkeypatch.context() as patch:
        patch.setattr(page, lambda *args, **options: float(SECRET))
        manifest, told = night(root)
    name = site_page_name("Odd") if "site" in page else f"runs/{manifest.run_id}/report.html"
    assert "could not be drawn" in words(root / name) and SECRET not in words(root / name)
    assert f"fault/{name}" in told and "Odd" in words(root / "index.html")
    assert len(table(root, manifest, "metrics")) and verify(Workspace(root)).faults == []
    night(root)
    assert "could not be drawn" not in words(root / site_page_name("Odd"))


def test_a_rejection_holds_though_the_site_could_not_be_judged_when_it_was_made(root, monkeypatch):
    run(root, PLAN, patients(1200, 1, site="Odd", shift=1.2))
    with monkeypatch.context() as patch:
        patch.setattr("flows.decisions.Steps", lambda: Breaking("decide"))
        assert list(decide(root, "reject", "Odd").faults) == ["Odd"]
    (site,) = run(root, PLAN).sites
    assert (site.verdict, site.proposal, state_of(root).faults) == ("breach", None, {})
    with pytest.raises(UsageError, match="No version awaits"):
        decide(root, "release", "Odd")


def test_a_run_stores_its_suites_and_their_counts(root):
    manifest = run(root, PLAN, ODD.assign(usual_risk=[7.654321, *ODD["usual_risk"][1:]]))
    suites = (root / "runs" / manifest.run_id / "suites.json").read_text()
    assert [it["name"] for it in json.loads(suites)] == ["rows", "sites"] and "654321" not in suites
    counts = table(root, manifest, "expectations").query("unexpected > 0")
    assert counts[["site", "column", "n", "unexpected"]].to_numpy().tolist() == [["Odd", "usual_risk", 60, 1]]
