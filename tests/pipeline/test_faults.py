"""Killed runs, a full disk and simultaneous runs leave what running in turn would have."""

import resource
import time
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from calcore.errors import WorkspaceError
from expectations.plan import parse_plan
from tasks.audit.verify import verify
from tasks.demo.patients import known_on
from tasks.workspace.chain import manifests
from tasks.workspace.effects import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.ledgers import load_ledgers
from tasks.workspace.versions import read_version
from tests.pipeline.helpers import FEED, SCORED, patients, run, saved

PLAN = FEED + SCORED
KILLS = 50


@pytest.fixture(scope="module")
def extracts(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("extracts"), patients(3000, days=120, shift=1.0)
    days = [date(2024, 1, 1) + timedelta(days=offset) for offset in (80, 110, 140, 170)]
    return [saved(known_on(rows, day), folder / f"export_{day}.csv") for day in days]


def outcome(root):
    """The ledger, and every version's coefficients."""
    workspace = Workspace(root)
    state = current_state(workspace)
    ledger = load_ledgers(workspace, state, ["Central"], parse_plan(PLAN))["Central"]
    versions = [
        read_version(workspace, it).version.equation["coefficients"] for it in state.sites["Central"].versions
    ]
    return ledger.sort_values("_id", ignore_index=True), pd.DataFrame(versions)


def assert_as_in_turn(root, extracts):
    assert verify(Workspace(root)).faults == []
    for path in extracts:
        run(root.with_name("in-turn"), PLAN, path)
    for found, expected in zip(outcome(root), outcome(root.with_name("in-turn")), strict=True):
        assert len(expected)
        pd.testing.assert_frame_equal(found, expected)


def test_kill_9_at_any_moment_loses_nothing_and_counts_nothing_twice(root, extracts, processes):
    def start(folder, path):
        process = processes.Process(target=run, args=(folder, PLAN, path))
        process.start()
        return process

    start(root.with_name("warm-up"), extracts[0]).join()
    started = time.monotonic()
    start(root.with_name("timed"), extracts[0]).join()
    duration, rng, killed = time.monotonic() - started, np.random.default_rng(0), 0
    for attempt in range(KILLS):
        process = start(root, extracts[attempt * len(extracts) // KILLS])
        process.join(rng.uniform(0, duration))
        process.kill()
        process.join()
        killed += process.exitcode == -9
        assert process.exitcode in (0, -9)
        assert not (root / "runs").exists() or verify(Workspace(root)).faults == []
        if (attempt + 1) * len(extracts) // KILLS > attempt * len(extracts) // KILLS:
            run(root, PLAN, extracts[attempt * len(extracts) // KILLS])
    assert killed >= 10
    assert_as_in_turn(root, extracts)


@pytest.mark.parametrize("call", ["replace", "unlink"])
def test_a_stop_at_each_rename_or_removal_leaves_a_record_that_verifies(root, extracts, monkeypatch, call):
    """Random kills seldom land in the milliseconds of the commit, so stop at each of its moves in turn."""
    original, stops = getattr(type(root), call), 0
    run(root, PLAN, extracts[0])
    while True:
        calls = iter(range(stops))

        def stopping(*args, calls=calls, **options):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return original(*args, **options)

        with monkeypatch.context() as patch:
            patch.setattr(type(root), call, stopping)
            try:
                run(root, PLAN, extracts[1])
                break
            except KeyboardInterrupt:
                stops += 1
        assert verify(Workspace(root)).faults == []
    assert stops >= 2
    assert_as_in_turn(root, extracts[:2])


def test_a_full_disk_is_named_and_the_next_run_finishes_the_work(root, extracts):
    run(root, PLAN, extracts[0])
    # Small enough to be copied and cleaned, so that the disk fills at later and later steps.
    small = saved(pd.read_csv(extracts[1])[900:960], root.with_name(extracts[1].name))
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (10, 1_000, 5_500, 20_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, unlimited[1]))
        try:
            with pytest.raises(WorkspaceError, match="Free some space"):
                run(root, PLAN, small)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        assert verify(Workspace(root)).faults == [] and len(list(manifests(Workspace(root)))) == 1
    run(root, PLAN, small)
    assert_as_in_turn(root, [extracts[0], small])


def test_four_runs_at_once_give_the_result_of_running_them_in_turn(root, extracts, processes):
    running = [processes.Process(target=run, args=(root, PLAN, path)) for path in extracts]
    for process in running:
        process.start()
    for process in running:
        process.join()
    assert [process.exitcode for process in running] == [0] * 4
    order = [manifest.extracts[0].name for manifest in manifests(Workspace(root))]
    assert sorted(order) == [path.name for path in extracts]
    assert_as_in_turn(root, [extracts[0].with_name(name) for name in order])
