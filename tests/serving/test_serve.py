"""`calwatch serve`, with the real flow. The tests share one service, and each uses a site of its own."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect, sync_playwright

from tasks.workspace.layout import Workspace
from tests.serving.helpers import (
    CALWATCH,
    Api,
    Process,
    Receiver,
    drop,
    history,
    is_gone,
    listening_hosts,
    manifests,
    refusing_port,
    small_flow,
    until,
)
from tests.serving.small_flow import PLAN

pytestmark = pytest.mark.xdist_group("serve")

ZONE = ZoneInfo("Asia/Kathmandu")
NIGHT = (datetime.now(ZONE) + timedelta(hours=12)).replace(second=0, microsecond=0)

# Loaded by every Python process of the service. It notes each host that is asked for, and lets only ours by.
NOTE_HOSTS = """
import sys

def note(event, details):
    if event in ("socket.getaddrinfo", "socket.connect"):
        target = details[event == "socket.connect"]
        host = target[0] if isinstance(target, tuple) else target
        host = host.decode() if isinstance(host, bytes) else host
        with open({log!r}, "a") as log:
            print(host, file=log)
        if host != "127.0.0.1":
            raise OSError("This test allows no other host.")

sys.addaudithook(note)
"""


@dataclass
class Served:
    folder: Path
    receiver: Receiver

    @property
    def workspace(self):
        return self.folder / "workspace"

    @property
    def password(self):
        return (self.workspace / "private" / "prefect-password").read_text().strip()

    @property
    def api(self):
        return Api(f"http://127.0.0.1:{(self.workspace / 'prefect' / 'port').read_text()}/api", self.password)

    def command(self, log, *words):
        variables = {"WARD_HOOK": self.receiver.url, "no_proxy": "127.0.0.1"}
        variables["PYTHONPATH"] = self.folder / "site"
        return Process(self.folder / log, CALWATCH, *words, **variables)

    def start(self, log="serve.log"):
        return self.command(log, "serve", "plan.yaml", "--port", 0)

    def published(self, site):
        """The manifest of the run that took the site's files, once Prefect shows that run as complete."""

        def found():
            done = {run["id"] for run in self.api.runs("COMPLETED")}
            finished = [run for run in manifests(self.workspace) if run["prefect_run"] in done]
            return [run for run in finished if site in [each["site"] for each in run["sites"]]]

        return until(found)[0]


@contextmanager
def prepared(folder):
    settings = f'schedule: {{time: "{NIGHT:%H:%M}", zone: {ZONE}}}\nnotify: {{webhook_env: WARD_HOOK}}\n'
    (folder / "plan.yaml").write_text(PLAN + settings)
    (folder / "tasks.py").write_text("raise SystemExit('This is not calwatch.')")
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(NOTE_HOSTS.format(log=str(folder / "hosts.txt")))
    with Receiver() as receiver:
        yield Served(folder, receiver)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with prepared(tmp_path_factory.mktemp("served")) as served, served.start() as served.process:
        served.process.wait_for("Serving Chest pain")
        yield served


@pytest.fixture(scope="module")
def first_run(served):
    drop(served.workspace, "north/~$open.xlsx")
    drop(served.workspace, "north/next.csv.part")
    for number in range(3):
        drop(served.workspace, f"north/{number}.csv", shift=-1)
    return served.published("north")


def test_dropped_files_give_one_run_and_its_breach_is_told_once(served, first_run):
    assert (first_run["trigger"], len(first_run["extracts"])) == ("inbox", 3)
    assert [site["verdict"] for site in first_run["sites"] if site["site"] == "north"] == ["breach"]
    left = sorted(path.name for path in (served.workspace / "inbox" / "north").iterdir())
    assert left == ["next.csv.part", "~$open.xlsx"]
    assert served.receiver.keys.count("north/breach") == 1
    assert (
        served.api.call("GET", f"/flow_runs/{first_run['prefect_run']}")["created_by"]["type"] == "AUTOMATION"
    )
    assert listening_hosts(*served.process.family()) == {"127.0.0.1"}


def test_a_killed_run_is_told_and_the_cron_schedule_finishes_its_work(served, first_run):
    with Workspace(served.workspace).locked():  # the run then waits, for as long as the test needs
        waiting = drop(served.workspace, "south/a.csv")
        (doomed,) = until(lambda: served.api.runs("RUNNING"))
        served.process.child("flows.serving.engine").kill()
        until(lambda: "run/crashed" in served.receiver.keys)
    assert [run["id"] for run in served.api.runs("CRASHED")] == [doomed["id"]]
    assert waiting.exists()

    tonight = until(lambda: served.api.runs("SCHEDULED"))[0]
    assert datetime.fromisoformat(tonight["expected_start_time"]) == NIGHT
    # The plan's own time is hours away, so the deployment is given one that comes at once.
    schedules = f"/deployments/{tonight['deployment_id']}/schedules"
    (added,) = served.api.call(
        "POST", schedules, [{"schedule": {"cron": "* * * * * */10"}, "max_scheduled_runs": 1}]
    )
    served.api.call("POST", f"/deployments/{tonight['deployment_id']}/schedule", {"max_runs": 1})
    until(lambda: served.api.runs("PENDING", "RUNNING"))
    served.api.call("DELETE", f"{schedules}/{added['id']}")

    assert served.published("south")["trigger"] == "schedule"
    assert not waiting.exists()
    assert served.receiver.keys.count("north/breach") == served.receiver.keys.count("run/crashed") == 1


def test_a_second_service_is_refused_but_a_command_shares_the_server(served):
    with served.start("second.log") as second:
        assert second.finish() == 2
    assert "already running" in second.output
    with small_flow(served.folder / "small.log", served.workspace, "hold") as run:
        run.wait_for(f"Holding {served.api.url}")
        assert run.finish() == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_ui_asks_for_the_password_and_shows_the_run_and_nothing_calls_out(served, first_run):
    url, elsewhere = served.api.url.removesuffix("/api"), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(
            lambda to: not to.startswith(url),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto(url)
        page.locator("input[type=password]").fill(served.password)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        page.goto(f"{url}/runs/flow-run/{first_run['prefect_run']}")
        expect(page.get_by_text("Reading, cleaning and gating 0.csv")).to_be_visible(timeout=60_000)
        page.get_by_role("tab", name="Artifacts").click()
        expect(page.get_by_text("verdicts").first).to_be_visible(timeout=60_000)
        page.goto(f"{url}/blocks/catalog")  # its logos are on the internet
        expect(page.get_by_text("Custom Webhook").first).to_be_visible(timeout=60_000)
    assert elsewhere == []
    assert "prefect" in served.api.call("GET", "/collections/views/aggregate-worker-metadata")
    assert set((served.folder / "hosts.txt").read_text().split()) == {"127.0.0.1"}


def test_a_port_that_is_taken_is_named(tmp_path):
    serve = ("serve.log", "serve", "plan.yaml", "--port")
    with prepared(tmp_path) as served, refusing_port() as port, served.command(*serve, port) as process:
        assert process.finish() == 2
    assert f"Cannot listen on port {port}" in process.output


def test_a_killed_service_leaves_nothing_running_and_the_next_catches_up_and_stops_cleanly(served, first_run):
    """This ends the shared service, so it comes last."""
    until(lambda: not served.api.runs("PENDING", "RUNNING"))
    runs_before, crashes_before = len(manifests(served.workspace)), served.receiver.keys.count("run/crashed")
    with Workspace(served.workspace).locked():
        waiting = drop(served.workspace, "east/a.csv")
        until(lambda: served.api.runs("PENDING", "RUNNING"))
        nightly = served.api.call("GET", "/deployments/name/calwatch/nightly")["id"]
        for days in (1, 2):
            due = {"scheduled_time": (datetime.now(UTC) - timedelta(days=days)).isoformat()}
            state = {"type": "SCHEDULED", "state_details": due}
            served.api.call("POST", f"/deployments/{nightly}/create_flow_run", {"state": state})
        until(lambda: served.process.child("flows.serving.engine"))
        family = served.process.family()
        served.process.popen.kill()
        until(lambda: all(map(is_gone, family)))

    with small_flow(served.folder / "small.log", served.workspace, "hold") as command:
        command.wait_for("Holding")
        with served.start("again.log") as again:
            again.wait_for("Waiting for the runs")
            assert command.finish() == 0
            again.wait_for("Serving Chest pain")
            served.published("east")
            family = again.family()
            again.popen.terminate()
            assert again.finish() == 0, again.output
            assert all(map(is_gone, family))

    assert not waiting.exists()
    assert served.receiver.keys.count("run/crashed") == crashes_before + 1
    assert [run["trigger"] for run in manifests(served.workspace)[runs_before:]] == ["schedule"]
    assert (
        history(served.workspace, "select 1 from flow_run where state_type in ('PENDING', 'RUNNING')") == []
    )
