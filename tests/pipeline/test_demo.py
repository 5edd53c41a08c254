"""The demo, from a wheel, with someone else's tasks.py first on the path, on its own Prefect server."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tasks.audit.verify import verify
from tasks.status.sentences import VERDICTS, one_line
from tasks.workspace.chain import manifests
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import calwatch, table
from tests.serving.helpers import environment, history

pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, installed = tmp_path_factory.mktemp("elsewhere"), tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", installed]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(installed.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    for name in ("tasks", "flows", "expectations", "pandas"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the wrong {name}')")
    printed = calwatch("demo", cwd=folder, env=environment(PYTHONPATH=f"{folder}:{installed}"))
    root = folder / "calwatch-demo"
    return root, [manifest for manifest in manifests(Workspace(root)) if manifest.kind == "run"], printed


def test_the_first_act_fits_a_sound_model_on_a_messy_extract(demo):
    root, runs, printed = demo
    metrics = table(root, runs[0], "metrics", site="Central", subgroup="all").set_index("metric")["estimate"]
    assert metrics["auc"] == pytest.approx(0.8, abs=0.04) and 0.03 < metrics["observed_rate"] < 0.05
    assert runs[0].rows.duplicates and runs[0].rows.excluded and runs[0].sites[0].verdict == "ok"
    assert printed.index("Site Central: OK") < printed.index("Rows:")


def test_the_challengers_earn_nothing(demo):
    root, runs, _ = demo
    inflated = table(root, runs[0], "challengers", challenger="inflated").set_index("metric")
    month = table(root, runs[0], "challengers", challenger="with_month").set_index("metric")
    deviance = table(root, runs[0], "training_fit").set_index("candidate")["deviance"]
    assert deviance["with_month"] < deviance["main"]
    for same in ("auc", "slope"):
        assert inflated.at[same, "estimate"] == pytest.approx(inflated.at[same, "main"], abs=1e-6)
    assert inflated.at["net_benefit", "estimate"] < inflated.at["net_benefit", "main"]
    assert month.at["auc_difference", "low"] < 0 and month.at["net_benefit_difference", "low"] < 0


def test_the_second_site_is_corrected_and_then_only_the_drifting_one_breaches(demo):
    root, runs, _ = demo
    assert [(site.site, site.verdict, site.update) for site in runs[1].sites] == [
        ("Riverside", "breach", "intercept")
    ]
    told = {
        name: [it.verdict == "breach" for run in runs[2:-1] for it in run.sites if it.site == name]
        for name in ("Central", "Riverside", "Hillcrest")
    }
    assert not any(told["Central"] + told["Riverside"] + told["Hillcrest"][:3])
    # Nobody releases Hillcrest's correction, so its breach never ends.
    assert told["Hillcrest"][-1] and told["Hillcrest"] == sorted(told["Hillcrest"])
    assert verify(Workspace(root)).faults == [] and (root / "index.html").exists()


def test_the_last_act_says_not_to_release_where_admission_prevents_events(demo):
    _, runs, printed = demo
    (lakeside,) = (it for it in runs[-1].sites if it.site == "Lakeside")
    assert (lakeside.verdict, lakeside.proposal.cleared) == ("breach", False)
    assert [it.name for it in lakeside.proposal.checks if not it.passed] == ["untreated_agree"]
    assert "should not be released" in " ".join(printed.partition("4. Lakeside")[2].split())


def test_prefect_holds_every_task_run_log_line_and_artifact(demo):
    root, runs, _ = demo
    flows = history(root, "select state_type, state_name from flow_run order by start_time")
    assert flows == [
        ("COMPLETED", "Breach" if any(it.verdict == "breach" for it in run.sites) else "Completed")
        for run in runs
    ]
    for run in runs:
        own, name = f"flow_run_id = '{run.prefect_run}'", run.extracts[0].name
        expected = dict.fromkeys(
            (f"{step} {name}" for step in ("keep", "read", "clean", "enter")), "Completed"
        )
        expected |= {f"gate {name}": "Passed", "publish": "Recorded"}
        whole = [
            "gather the sites",
            "assemble the record",
            "refresh the pages",
            *(["split", "fit"] if run is runs[0] else ["pool the sites"]),
        ]
        expected |= dict.fromkeys(whole, "Completed")
        expected["judge the network"] = VERDICTS[run.network.verdict].label if run.network else "Completed"
        for site, found in run.judgements.items():
            expected |= dict.fromkeys([f"select {site}", f"evaluate {site}"], "Completed")
            expected[f"decide {site}"] = VERDICTS[found.evidence.verdict].label
            expected |= {f"update {site}": "Proposed"} if found.update else {}
        assert sorted(history(root, f"select name, state_name from task_run where {own}")) == sorted(
            expected.items()
        )
        lines = [line for (line,) in history(root, f"select message from log where {own}")]
        assert sum(line.startswith("Finished in state") for line in lines) == len(expected) + 1
        assert {f"{one_line(site.site, site.verdict)} {site.action}" for site in run.sites} <= set(lines)
        artifacts = dict(history(root, f"select key, data from artifact where {own}"))
        assert (
            run.sites[0].site in artifacts["calwatch-verdicts"] and "slope" in artifacts["calwatch-metrics"]
        )


def test_prefects_graph_has_an_edge_from_each_step_to_those_that_take_its_result(demo):
    root, runs, _ = demo
    tasks = history(
        root, f"select id, name, task_inputs from task_run where flow_run_id = '{runs[0].prefect_run}'"
    )
    steps = {id_: name.split()[0] for id_, name, _ in tasks}
    edges = {
        steps[id_]: {steps[it["id"]] for inputs in json.loads(found).values() for it in inputs}
        for id_, _, found in tasks
    }
    assert edges == {
        "keep": set(),
        "read": {"keep"},
        "clean": {"keep", "read"},
        "gate": {"keep", "clean"},
        "enter": {"keep", "gate"},
        "split": {"enter"},
        "fit": {"split"},
        "gather": {"enter", "fit"},
        "select": {"gather"},
        "evaluate": {"select"},
        "decide": {"select", "evaluate"},
        "judge": {"gather", "select", "evaluate", "decide"},
        "assemble": {"gather", "decide", "judge"},
        "publish": {"assemble"},
        "refresh": {"publish"},
    }
