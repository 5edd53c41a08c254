"""The deployments on a Prefect server that is somebody else's, set up as docs/production.md says."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from expectations.plan import parse_plan
from flows.serving.deployments import deployments_for
from tests.serving.helpers import CALWATCH, Api, Process, drop, environment, manifests, refusing_port, until
from tests.serving.small_flow import PLAN

pytestmark = pytest.mark.xdist_group("team-server")

PREFECT = (sys.executable, "-m", "prefect", "--no-prompt")
PASSWORD = "team:their-password"
OFFLINE = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A client's variables for that server."""
    home = tmp_path_factory.mktemp("team")
    with refusing_port() as port:
        client = OFFLINE | {"PREFECT_HOME": home, "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    client |= {"PREFECT_API_AUTH_STRING": PASSWORD, "no_proxy": "127.0.0.1"}
    start = ("server", "start", "--no-ui", "--port", port)
    with Process(home / "server.log", *PREFECT, *start, **client, PREFECT_SERVER_API_AUTH_STRING=PASSWORD):
        until(lambda: answers(client["PREFECT_API_URL"]))
        yield client


def answers(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_prefect_deploy_gives_deployments_that_run_on_the_plans_dask(tmp_path, team):
    def call(*words):
        done = subprocess.run(words, cwd=tmp_path, env=environment(**team), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    api, workspace = Api(team["PREFECT_API_URL"], PASSWORD), tmp_path / "workspace"
    (tmp_path / "plan.yaml").write_text(PLAN + "parallel: {runner: dask, workers: 2}\n")
    (tmp_path / "prefect.yaml").write_text(call(CALWATCH, "serve", "plan.yaml", "--print-deployments"))
    on_arrival = YAML(typ="safe").load(tmp_path / "prefect.yaml")["deployments"][1]
    pool, trigger = on_arrival["work_pool"]["name"], on_arrival["triggers"][0]
    start = ("worker", "start", "--pool", pool, "--type", "process", "--install-policy", "never")
    with Process(tmp_path / "worker.log", *PREFECT, *start, **team, PREFECT_WORKER_QUERY_SECONDS=1) as worker:
        worker.wait_for("started!")
        call(*PREFECT, "deploy", "--all")
        for site in ("north", "south"):
            drop(workspace, f"{site}/a.csv")
        call(
            *PREFECT,
            "event",
            "emit",
            trigger["expect"][0],
            "--resource-id",
            trigger["match"]["prefect.resource.id"],
        )
        (run,) = until(lambda: api.runs("COMPLETED", "FAILED", "CRASHED"))
    assert run["state_type"] == "COMPLETED", worker.output
    assert "Creating a new Dask cluster" in worker.output
    (manifest,) = manifests(workspace)
    assert (manifest["prefect_run"], len(manifest["sites"])) == (run["id"], 2)
    until(lambda: {task["state_type"] for task in api.tasks(run["id"])} - {"FAILED"} == {"COMPLETED"})


def test_serve_uses_that_server_and_its_password_and_starts_none(tmp_path, team):
    (tmp_path / "plan.yaml").write_text(PLAN)
    serve = (CALWATCH, "serve", "plan.yaml")
    with Process(tmp_path / "wrong.log", *serve, **team | {"PREFECT_API_AUTH_STRING": "team:wrong"}) as wrong:
        assert wrong.finish() == 2
    assert "status 401" in wrong.output
    drop(tmp_path / "workspace", "north/a.csv")
    with Process(tmp_path / "serve.log", *serve, **team) as process:
        process.wait_for("Serving")
        until(lambda: manifests(tmp_path / "workspace"))
        assert process.child("flows.server.api") is None
    assert process.popen.returncode == 0, process.output


def test_two_workspaces_on_one_server_share_no_name():
    one, other = (
        deployments_for(parse_plan(PLAN), Path("/srv/plan.yaml"), Path(folder), shared_server=True)
        for folder in ("/srv/test", "/srv/live")
    )
    assert not {*one.names, one.pool, one.trigger["name"]} & {*other.names, other.pool, other.trigger["name"]}
    assert one.trigger["match"] != other.trigger["match"]
