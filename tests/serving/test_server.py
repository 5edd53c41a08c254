"""The server that a command starts for itself."""

import re
import stat
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.serving.helpers import (
    Receiver,
    history,
    is_gone,
    listening_hosts,
    refusing_port,
    small_flow,
    until,
)
from tests.serving.small_flow import TASKS

pytestmark = pytest.mark.xdist_group("server")


def recorded(workspace):
    ((tasks,),) = history(workspace, "select count(*) from task_run where state_type = 'COMPLETED'")
    ((lines,),) = history(workspace, "select count(*) from log where message like 'line %'")
    return tasks, lines


def test_four_runs_at_once_on_a_new_workspace_lose_no_task_or_log_line(tmp_path):
    workspace = tmp_path / "ward 7? 100%"
    with ExitStack() as stack:
        runs = [
            stack.enter_context(
                small_flow(tmp_path / f"{n}.log", workspace, XDG_CACHE_HOME=tmp_path / "cache")
            )
            for n in range(4)
        ]
        assert [run.finish() for run in runs] == [0] * 4, [run.output for run in runs]
    assert recorded(workspace) == (4 * TASKS, 4 * TASKS)


def test_a_killed_run_takes_its_server_along_and_blocks_nobody(tmp_path):
    workspace = tmp_path / "workspace"
    with small_flow(tmp_path / "first.log", workspace, "hold") as first:
        first.wait_for("Holding")
        server = first.child("flows.server.api")
        first.popen.kill()
        with small_flow(tmp_path / "second.log", workspace) as second:
            assert second.finish() == 0, second.output
        until(lambda: is_gone(server))


def test_the_server_outlives_the_run_that_started_it_while_another_needs_it(tmp_path):
    workspace = tmp_path / "workspace"
    with small_flow(tmp_path / "first.log", workspace, "hold") as first:
        first.wait_for("Holding")
        server = first.child("flows.server.api")
        with small_flow(tmp_path / "second.log", workspace, "hold") as second:
            second.wait_for("Holding")
            assert second.child("flows.server.api") is None
            assert first.finish() == 0
            assert not is_gone(server)
            assert second.finish() == 0, second.output
            assert recorded(workspace) == (2 * TASKS, 2 * TASKS)
            until(lambda: is_gone(server))


def test_the_users_own_prefect_settings_and_proxy_redirect_nothing(tmp_path):
    with refusing_port() as port:
        elsewhere = f"http://127.0.0.1:{port}"
        (tmp_path / ".env").write_text(f"PREFECT_API_URL={elsewhere}\nPREFECT_LOGGING_LEVEL=ERROR\n")
        (tmp_path / "prefect.toml").write_text('[logging.to_api]\nenabled = false\n[api]\nkey = "theirs"\n')
        (tmp_path / "pyproject.toml").write_text(
            "[tool.prefect.server.services.task_run_recorder]\nenabled=false"
        )
        (tmp_path / "profiles.toml").write_text(
            f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "{elsewhere}"'
        )
        for name in ("tasks", "flows"):
            (tmp_path / f"{name}.py").write_text("raise SystemExit('This is not calwatch.')")
        variables = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy"), elsewhere)
        variables["ALL_PROXY"] = f"socks5://127.0.0.1:{port}"
        variables |= {"no_proxy": "", "NO_PROXY": "", "PREFECT_HOME": tmp_path, "PREFECT_PROFILE": "a"}
        variables["PREFECT_API_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{tmp_path}/theirs.db"
        with small_flow(tmp_path / "run.log", "workspace", **variables) as run:
            assert run.finish() == 0, run.output
    assert recorded(tmp_path / "workspace") == (TASKS, TASKS)
    assert not (tmp_path / "theirs.db").exists()


def test_a_users_server_that_is_down_is_named_as_the_cause(tmp_path):
    with refusing_port() as port:
        variables = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_HOME": tmp_path / "home"}
        with small_flow(tmp_path / "run.log", tmp_path / "workspace", **variables) as run:
            assert run.finish() != 0
    assert "named by PREFECT_API_URL cannot be used (ConnectError)" in run.output


def test_a_damaged_database_is_reported_with_the_way_out(tmp_path):
    (tmp_path / "prefect").mkdir()
    (tmp_path / "prefect" / "prefect.db").write_text("not a database" * 100)
    with small_flow(tmp_path / "run.log", tmp_path) as run:
        assert run.finish() != 0
    assert "If its database is damaged, move" in run.output


def test_the_server_and_dask_are_closed_to_others_and_keep_all_history(tmp_path):
    workspace = tmp_path / "workspace"
    with Receiver() as receiver:
        with small_flow(tmp_path / "run.log", workspace, "hold", "dask", f"blocks={receiver.url}") as run:
            run.wait_for("Holding")
            assert "Elsewhere: True" in run.output
            assert listening_hosts(*run.family()) == {"127.0.0.1"}
            assert_closed(re.search(r"Holding (\S+)", run.output)[1], workspace)
            assert list((workspace / "private" / "dask").glob("*/worker-*"))
            assert run.finish() == 0, run.output
        by_webhook, by_notification = receiver.bodies
    assert recorded(workspace) == (TASKS, TASKS)
    assert by_webhook["conditions"] == {"webhook/ward": "By webhook/ward."}
    assert "Prefect's server has no block webhook/absent" in run.output
    assert by_notification == {
        "subject": "calwatch: 2 changes in Chest pain",
        "body": "By webhook/absent.\nBy custom-webhook/ward.",
    }


def assert_closed(url, workspace):
    password_file = workspace / "private" / "prefect-password"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (password_file, *workspace.glob("pr*"))]
    assert modes == [0o600, 0o700, 0o700]
    password = tuple(password_file.read_text().strip().split(":"))
    with httpx.Client(base_url=url, trust_env=False) as api:
        assert api.get("/admin/version").status_code == 401
        assert api.get("/admin/version", auth=("calwatch", "wrong")).status_code == 401
        assert api.get("/admin/version", auth=password).status_code == 200
        assert api.post("/flows/filter", auth=password).status_code == 403  # no CSRF token
        from_elsewhere = api.get("/health", headers={"Origin": "http://example.invalid"})
        assert "access-control-allow-origin" not in from_elsewhere.headers
        assert api.get("/admin/settings", auth=password).json()["server"]["analytics_enabled"] is False
    with (
        pytest.raises(WebSocketException),
        connect(f"ws{url.removeprefix('http')}/events/out", proxy=None) as events,
    ):
        events.recv(timeout=10)
