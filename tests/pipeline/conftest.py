import json
import multiprocessing
import sys

import pytest

from flows.cli import main


@pytest.fixture
def root(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def command(monkeypatch, capsys, root):
    """Call a command that needs no Prefect server, in this process, on the test's workspace."""

    def call(*words, status=0, at=root):
        monkeypatch.setattr(sys, "argv", ["calwatch", *map(str, words), "--workspace", str(at)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert (stopped.value.code or 0) == status, printed.out + printed.err
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return call


@pytest.fixture(scope="session")
def processes():
    """Each process starts as a fork of one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.pipeline.helpers", "tasks.steps", "openpyxl"])
    return context
