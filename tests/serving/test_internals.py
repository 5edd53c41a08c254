"""What `flows.server.internals` assumes of Prefect beyond its documented API."""

import re
import subprocess
import sys
from pathlib import Path

from tests.serving.helpers import environment

SCRIPT = """
import asyncio, os, httpx
from flows.server import internals
from prefect.server.api.collections import get_collection_view
from prefect.settings import get_current_settings

os.environ["PREFECT_CLIENT_MAX_RETRIES"] = "17"
assert get_current_settings().client.max_retries != 17
internals.reread_settings()
assert get_current_settings().client.max_retries == 17

assert callable(internals.server_app(serving=False))
asked = []
async def get(self, url):
    asked.append(url)
    raise httpx.ConnectError("The test has no network.")
httpx.AsyncClient.get = get
assert "process" in asyncio.run(get_collection_view("aggregate-worker-metadata"))["prefect"]
assert asked == [""], asked

internals.flush_history()
"""


def test_prefect_still_works_as_the_module_assumes(tmp_path):
    env = environment(PREFECT_HOME=tmp_path, DO_NOT_TRACK=1, PREFECT_SERVER_ANALYTICS_ENABLED="false")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_no_other_module_reaches_inside_prefect():
    inside = re.compile(
        r"prefect\.(_|server|context|events\.worker|logging\.handlers|utilities\.async)|os\._exit"
    )
    root = Path(__file__).parents[2]
    sources = (path for package in ("flows", "tasks") for path in (root / package).rglob("*.py"))
    assert [path.name for path in sources if inside.search(path.read_text())] == ["internals.py"]
