"""Real processes and a real webhook receiver, for the tests of serving."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from scipy.special import expit

PATIENCE_SECONDS = 180
CALWATCH = Path(sys.executable).with_name("calwatch")


def environment(**variables):
    """Ours, without whatever Prefect the developer has set up."""
    own = {
        name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "CALWATCH_"))
    }
    return own | {name: str(value) for name, value in variables.items()}


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
    return result


def history(workspace, query):
    with closing(sqlite3.connect(workspace / "prefect" / "prefect.db", timeout=60)) as database, database:
        return database.execute(query).fetchall()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def listening_hosts(*processes):
    connections = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # a run's process may end while we look
            connections += process.net_connections("tcp")
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


@contextmanager
def refusing_port():
    """A port that is ours and takes no connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Process:
    """A command in the background, whose output can be read while it runs."""

    def __init__(self, log, *words, cwd=None, **variables):
        self.log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=cwd or log.parent,
                env=environment(**variables),
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        family = self.family()
        with self.popen:
            self.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(60)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        until(lambda: text in self.output or self.popen.poll() is not None)
        assert text in self.output, self.output

    def finish(self):
        self.popen.stdin.close()
        return self.popen.wait(PATIENCE_SECONDS)

    def family(self):
        if self.popen.poll() is not None:
            return []
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def child(self, word):
        """The descendant whose command line holds this word, if there is one yet."""
        for process in self.family()[1:]:
            with suppress(psutil.Error):
                if word in process.cmdline():
                    return process
        return None


def small_flow(log, workspace, *options, **variables):
    script = Path(__file__).with_name("small_flow.py")
    return Process(log, sys.executable, script, workspace, *options, **variables)


class Receiver(ThreadingHTTPServer):
    """Keeps the JSON bodies that it accepts."""

    def __init__(self):
        self.bodies, self.status = [], 200
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-token"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def keys(self):
        return [key for body in self.bodies for key in body["conditions"]]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.bodies.append(body)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *words):
        pass


class Api:
    """Prefect's REST API, as a browser or another client would call it."""

    def __init__(self, url, password):
        self.url, self._auth = url, tuple(password.strip().split(":"))

    def call(self, method, path, body=None):
        with httpx.Client(base_url=self.url, auth=self._auth, trust_env=False, timeout=60) as client:
            token = client.get("/csrf-token", params={"client": "test"}).json().get("token", "")
            headers = {"Prefect-Csrf-Client": "test", "Prefect-Csrf-Token": token}
            request = client.build_request(method, path, json=body, headers=headers)
            while (response := client.send(request)).status_code == 503:  # SQLite was busy: ask again
                time.sleep(0.1)
        response.raise_for_status()
        return response.json() if response.content else None

    def runs(self, *states):
        conditions = {"flow_runs": {"state": {"type": {"any_": states}}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.call("POST", "/flow_runs/filter", conditions)

    def tasks(self, run_id):
        return self.call("POST", "/task_runs/filter", {"flow_runs": {"id": {"any_": [run_id]}}})


def drop(workspace, name, *, shift=0.0, rows=1500):
    """Put an extract for PLAN in the inbox, as one that was written a while ago."""
    rng = np.random.default_rng(list(name.encode()))
    logit = rng.normal(-2, 1, rows)
    event = (rng.random(rows) < expit(logit + shift)).astype(int)
    path = workspace / "inbox" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"id": [f"{name}-{n}" for n in range(rows)], "risk": expit(logit), "event": event}).to_csv(
        path, index=False
    )
    os.utime(path, (time.time() - 60,) * 2)
    return path


def manifests(workspace):
    return [json.loads(path.read_text()) for path in sorted(workspace.glob("runs/*/manifest.json"))]
