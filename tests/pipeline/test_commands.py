"""The installed command on a real Prefect server: its output, its exit statuses, and what it lets out."""

import os
import subprocess
import sys
import textwrap

import pandas as pd
import pytest

from tasks.failures import InternalError, attempt, or_raise
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import FEED, FITTED, calwatch, patients, saved
from tests.serving.helpers import Process, Receiver, environment, history

pytestmark = pytest.mark.xdist_group("commands")

MARKER = "ZQXJ"
ODD_AGE = 63.73915  # a number can give a patient away too
HOLD_SERVER = """
import sys, pathlib, flows.server
with flows.server.prefect_session(pathlib.Path(sys.argv[1])):
    print("held")
    sys.stdin.read()
"""


def marked(rows):
    """Markers in every id, and in bad cells of each kind of column."""
    rows = rows.astype(object).assign(encounter_id=MARKER + rows["encounter_id"], notes=MARKER)
    for at, column in enumerate(
        ["age", "sex", "ecg_ischemia", "major_event_30d", "arrived_on", "troponin_ng_l"]
    ):
        rows.loc[at, column] = f"{MARKER}{at}"
    # A shifted cell. One text on several rows is taken for a small site, as docs/extracts.md says.
    rows.loc[9, "site"] = f"{MARKER}{len(rows)}"
    rows.loc[10, "age"], rows.loc[11, "systolic_bp"] = ODD_AGE, 1000 + ODD_AGE
    return pd.concat([rows, rows.iloc[[20]].assign(age=17)])


def age_last_run(root):
    """Make it a run of long ago, as far as Prefect knows, and give its id there."""
    ((run_id,),) = history(root, "select id from flow_run order by start_time desc limit 1")
    history(
        root, f"update flow_run set expected_start_time = '2020-01-01 00:00:00.000000' where id = '{run_id}'"
    )
    return run_id


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Good and failing extracts, run in turn on one server. A fault in the code is the last."""
    folder, printed = tmp_path_factory.mktemp("commands"), {}
    root, plan = folder / "workspace", folder / "plan.yaml"
    plan.write_text(FEED + FITTED + "notify: {webhook_env: HOOK}")
    good, other = marked(patients(5000)), marked(patients(4000, seed=1, site="Other", shift=1))
    leaked = good.assign(ecg_ischemia=good["major_event_30d"])
    wrong_unit = patients(600, seed=2, site="Third").assign(
        troponin_ng_l=lambda it: it["troponin_ng_l"] / 1000
    )
    garbled = marked(patients(300, site="Fourth")).assign(sex=MARKER)
    (folder / "headless.csv").write_text(good.to_csv(index=False, header=False))
    with (
        Receiver() as receiver,
        Process(folder / "server.txt", sys.executable, "-uc", HOLD_SERVER, root) as server,
    ):
        server.wait_for("held")
        env = environment(HOOK=receiver.url)

        def call(name, *words, status=0):
            printed[name] = calwatch(*words, "--workspace", root, status=status, env=env)

        call("separated", "run", plan, saved(leaked, folder / "leaked.csv"), status=4)
        call("fitted", "run", plan, saved(good, folder / "good.csv"), "--json")
        mixed = saved(pd.concat([other, marked(wrong_unit), garbled]), folder / "mixed.csv")
        call("mixed", "run", plan, mixed, folder / "headless.csv", "--json", status=3)
        call("accepted", "accept", "last", "--site", "Third", "--reason", "A new assay", "--json", status=3)
        crash = f"""
            import errno, shutil, tasks.run.decision, flows.cli
            copy, errors = shutil.copyfileobj, [OSError(errno.ESTALE, "Stale file handle")]
            def flaky(*paths):
                if errors: raise errors.pop()
                return copy(*paths)
            shutil.copyfileobj = flaky
            def broken(*args, **options): raise ValueError("{MARKER[:2]}" + "{MARKER[2:]}")
            tasks.run.decision.review = broken
            flows.cli.main()
        """
        later = saved(marked(patients(500, site="Fifth")), folder / "later.csv")
        printed["old"] = printed["accepted"]["run_id"], age_last_run(root)
        words = [sys.executable, "-c", textwrap.dedent(crash), "run", plan, later, "--workspace", root]
        printed["crashed"] = subprocess.run(words, capture_output=True, text=True, env=env, check=False)
        server.finish()
    return root, printed, receiver.bodies


def test_json_is_one_object_that_accounts_for_every_row(story):
    root, printed, _ = story
    fitted = printed["fitted"]
    rows = fitted["rows"]
    assert rows["read"] == 5001 == rows["duplicates"] + rows["excluded"] + rows["kept"]
    assert {"site", "verdict", "action", "model"} <= set(fitted["sites"][0])
    assert fitted["run_dir"] == str(root / "runs" / fitted["run_id"])
    assert {"manifest.json", "report.html", "metrics.parquet"} <= {
        it.name for it in (root / "runs" / fitted["run_id"]).iterdir()
    }


def test_a_refusal_is_per_site_and_a_person_can_accept_one(story):
    root, printed, bodies = story
    verdicts = {site["site"]: site["verdict"] for site in printed["mixed"]["sites"]}
    assert verdicts == {"Fourth": "refused", "Other": "breach", "Third": "refused"}
    after = {site["site"]: site["verdict"] for site in printed["accepted"]["sites"]}
    assert after["Third"] != "refused" and after["Fourth"] == "refused"
    assert "A new assay" in calwatch("history", "--changes", "--workspace", root)
    assert calwatch("reproduce", 4, "--workspace", root, "--json")["ok"]
    told = [key for body in bodies for key in body["conditions"]]
    assert told.count("Other/breach") == told.count("Third/refused") == told.count("no-model") == 1


def test_a_failed_fit_and_a_fault_in_the_code_say_what_happened(story):
    root, printed, _ = story
    assert "ecg_ischemia" in printed["separated"]
    assert printed["crashed"].returncode == 8 and "private/errors" in printed["crashed"].stderr
    assert history(root, "select state_type, state_name from flow_run order by start_time") == [
        ("COMPLETED", name) for name in ("Fault", "Completed", "Refused", "Fault")
    ]
    assert history(root, "select name from task_run_state where message = 'at Fourth, Third'") == [
        ("Refused",)
    ]
    failed = history(root, "select name, state_name from task_run where state_type = 'FAILED'")
    assert {("decide Fifth", "Fault"), ("decide Other", "Breach"), ("gate mixed.csv", "Refused")} <= set(
        failed
    )
    assert ("clean headless.csv", "Refused") in failed and ("fit", "Fault") in failed
    assert calwatch("verify", "--workspace", root, "--json")["records"] == 5


def test_a_file_that_is_out_of_reach_for_a_moment_is_read_again_and_a_refused_one_is_not(story):
    tries = dict(history(story[0], "select name, run_count from task_run where state_type != 'PENDING'"))
    assert tries.pop("keep later.csv") == 2 and set(tries.values()) == {1}


def test_prefect_forgets_an_old_run_and_the_record_does_not(story):
    root, (run_id, old) = story[0], story[1]["old"]
    assert (root / "runs" / run_id).is_dir()
    assert history(root, f"select id from flow_run where id = '{old}'") == []
    for table in ("task_run", "log", "artifact"):
        assert history(root, f"select count(*) from {table} where flow_run_id = '{old}'") == [(0,)], table


def test_no_patient_value_is_found_outside_private(story):
    root, printed, bodies = story
    texts = {"terminal": str(printed | {"crashed": printed["crashed"].stderr}), "notifications": str(bodies)}
    for path in root.rglob("*"):
        if path.is_file() and not path.is_relative_to(root / "private"):
            is_table = path.suffix == ".parquet"
            texts[path] = pd.read_parquet(path).to_csv() if is_table else path.read_bytes().decode("latin-1")
    assert root / "prefect" / "prefect.db" in texts
    assert [where for where, text in texts.items() if MARKER in text or str(ODD_AGE)[1:] in text] == []
    for folder in ("problems", "errors"):
        assert any(MARKER in path.read_text() for path in (root / "private" / folder).iterdir())


def test_a_wrong_plan_or_call_exits_2_before_anything_is_made(tmp_path):
    (tmp_path / "plan.yaml").write_text((FEED + FITTED).replace("subgroups", "subgroop"))
    extract = saved(patients(5), tmp_path / "extract.csv")
    assert "subgroups" in calwatch("run", "plan.yaml", extract, "--json", cwd=tmp_path, status=2)["error"]
    assert "does not exist" in calwatch("run", "plan.yaml", "absent.csv", cwd=tmp_path, status=2)
    odd = saved(patients(5), tmp_path / os.fsdecode(b"Z\xfcrich.csv"))
    assert "Rename it" in calwatch("run", "plan.yaml", odd, cwd=tmp_path, status=2)
    assert "not a workspace" in calwatch("history", cwd=tmp_path, status=2)
    assert not (tmp_path / "workspace").exists()


def test_an_unexpected_error_carries_nothing_of_its_cause(tmp_path):
    with pytest.raises(InternalError) as raised:
        or_raise(attempt(Workspace(tmp_path), lambda: float(MARKER)))
    assert MARKER not in str(raised.value) and raised.value.__context__ is raised.value.__cause__ is None
