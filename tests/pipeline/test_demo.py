"""The demo, from a wheel, beside someone else's tasks.py, on the Prefect server that it starts."""

import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tasks.audit.verify import verify
from tasks.status.sentences import one_line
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
    (folder / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    printed = calwatch("demo", cwd=folder, env=environment(PYTHONPATH=installed))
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
        name: [it.verdict == "breach" for run in runs[2:] for it in run.sites if it.site == name]
        for name in ("Central", "Riverside", "Hillcrest")
    }
    assert not any(told["Central"] + told["Riverside"] + told["Hillcrest"][:3])
    # Nobody releases Hillcrest's correction, so its breach never ends.
    assert told["Hillcrest"][-1] and told["Hillcrest"] == sorted(told["Hillcrest"])
    assert verify(Workspace(root)).faults == [] and (root / "index.html").exists()


def test_prefect_holds_every_task_run_log_line_and_artifact(demo):
    root, runs, _ = demo
    assert history(root, "select state_type, count(*) from flow_run group by 1") == [("COMPLETED", len(runs))]
    for run in runs:
        own = f"flow_run_id = '{run.prefect_run}'"
        judged = [site for site in run.sites if site.judged]
        expected = Counter(["read", "clean", "gate", "enter", "evaluate_whole", "publish"])
        expected.update(f"{step} {site.site}" for site in judged for step in ("evaluate", "decide"))
        expected.update(
            ["update"] * sum(bool(site.update) for site in judged) + ["split", "fit"] * (run is runs[0])
        )
        expected.update(["judge_network"] * (run is not runs[0]))
        tasks = history(root, f"select name from task_run where {own} and state_type = 'COMPLETED'")
        assert Counter(name for (name,) in tasks) == expected
        lines = [line for (line,) in history(root, f"select message from log where {own}")]
        assert sum(line.startswith("Finished in state Completed") for line in lines) == expected.total() + 1
        assert {f"{one_line(site.site, site.verdict)} {site.action}" for site in run.sites} <= set(lines)
        artifacts = dict(history(root, f"select key, data from artifact where {own}"))
        assert judged[0].site in artifacts["calwatch-verdicts"] and "slope" in artifacts["calwatch-metrics"]
