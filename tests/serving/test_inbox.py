import os
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, strategies as st

from flows.serving.watcher import GATHER_SECONDS, Batcher
from tasks import inbox
from tasks.inbox import CUT_SHORT_QUIET_SECONDS, QUIET_SECONDS, UNFINISHED_QUIET_SECONDS

ROWS = pd.DataFrame({"risk": [0.1, 0.2], "event": [0, 1]})


def waiting_files(workspace, after=600):
    """What is ready when so many seconds have passed."""
    with mock.patch("time.time", return_value=time.time() + after):
        return inbox.waiting_files(workspace)


def put(workspace, name, content=b"risk,event\n0.1,0\n", age=0):
    path = workspace / "inbox" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def test_the_site_is_the_folder_under_the_inbox(tmp_path):
    for name in ("loose.csv", "St Mary's/a.csv", "north/2025/b.csv"):
        put(tmp_path, name)
    found = {arrival.path.name: arrival.site for arrival in waiting_files(tmp_path)}
    assert found == {"loose.csv": None, "a.csv": "St Mary's", "b.csv": "north"}


def test_a_file_arrives_on_the_day_it_lands_however_old_it_is(tmp_path):
    before = datetime.now().astimezone().date()
    put(tmp_path, "north/a.csv", age=400 * 86_400)
    assert waiting_files(tmp_path)[0].arrived >= before


def test_a_site_folder_may_be_a_link_to_a_share(tmp_path):
    share = put(tmp_path / "share", "a.csv").parent
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "north").symlink_to(share)
    assert [arrival.site for arrival in waiting_files(tmp_path)] == ["north"]


def test_a_workspace_without_an_inbox_has_nothing_waiting(tmp_path):
    assert waiting_files(tmp_path) == []


@pytest.mark.parametrize(
    "name",
    [
        *("~$a.xlsx", ".~lock.a.csv#", ".a.csv.Xk3f9a", "._a.csv", ".snapshot/a.csv", "a.csv~", "Thumbs.db"),
        *("a.csv.part", "a.csv.filepart", "a.csv.crdownload", "A.TMP", "a.csv.download/a.csv", "a.csv.md5"),
    ],
)
def test_lock_files_and_partial_uploads_are_ignored(tmp_path, name):
    put(tmp_path, f"north/{name}")
    assert waiting_files(tmp_path) == []


def test_a_browsers_empty_placeholder_waits_for_its_download(tmp_path):
    put(tmp_path, "north/a.csv", b"")
    download = put(tmp_path, "north/a.csv.part")
    assert waiting_files(tmp_path) == []
    download.unlink()
    assert len(waiting_files(tmp_path)) == 1


@pytest.mark.parametrize("age", [0, 86_400])
def test_a_file_that_has_just_changed_waits_whatever_date_its_sender_gave_it(tmp_path, age):
    put(tmp_path, "north/a.csv", age=age)
    assert waiting_files(tmp_path, after=0) == []


def test_a_file_that_robocopy_has_not_finished_waits(tmp_path):
    path = put(tmp_path, "north/a.csv")
    os.utime(path, (datetime(1980, 1, 2, tzinfo=UTC).timestamp(),) * 2)
    assert waiting_files(tmp_path) == []
    assert len(waiting_files(tmp_path, after=UNFINISHED_QUIET_SECONDS)) == 1


def test_a_file_that_is_still_open_for_writing_waits_through_a_long_pause(tmp_path):
    path = put(tmp_path, "north/a.csv")
    with path.open("ab"):
        assert waiting_files(tmp_path) == []
    assert len(waiting_files(tmp_path)) == 1


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", ROWS.to_csv),
        ("a.txt", lambda path: ROWS.to_csv(path, encoding="utf-16")),
        ("a.parquet", ROWS.to_parquet),
        ("a.xlsx", ROWS.to_excel),
    ],
)
def test_a_file_that_is_cut_short_waits_longer_than_a_whole_one(tmp_path, name, write):
    write(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    put(tmp_path, name, whole)
    assert len(waiting_files(tmp_path, after=QUIET_SECONDS + 1)) == 1
    put(tmp_path, name, whole[:-4])
    assert waiting_files(tmp_path, after=QUIET_SECONDS + 1) == []
    assert len(waiting_files(tmp_path, after=CUT_SHORT_QUIET_SECONDS + 1)) == 1


def announcements(arrivals):
    """The seconds at which a run is asked for, when so many files land each second and none is taken."""
    batcher, files, seconds = Batcher(), set(), []
    for second, count in enumerate([*arrivals, 0, 0, 0]):
        files |= {(Path(f"{second}-{number}"), 0) for number in range(count)}
        if batcher.is_due(set(files), second):
            batcher.announced()
            seconds.append(second)
    return seconds


def test_two_hundred_files_ask_for_one_run():
    assert announcements([50, 50, 50, 50]) == [4]


@given(st.lists(st.integers(0, 2), max_size=60))
def test_every_file_is_announced_in_time_and_none_twice(arrivals):
    seconds = announcements(arrivals)
    landed = [second for second, count in enumerate(arrivals) if count]
    assert all(any(0 <= second - landing <= GATHER_SECONDS for second in seconds) for landing in landed)
    assert len(seconds) <= len(landed)


def test_a_run_is_asked_for_again_until_one_is_promised():
    batcher, files = Batcher(), {(Path("a.csv"), 0)}
    assert [batcher.is_due(files, second) for second in range(3)] == [False, True, True]
