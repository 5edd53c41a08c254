"""Which files in `inbox/` are extracts, and completely written."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import psutil

QUIET_SECONDS = 3
# A file that stops in mid-row or lacks its footer is more likely a stalled upload than a finished one.
CUT_SHORT_QUIET_SECONDS = 60

PARTIAL_ENDINGS = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp", ".temp", ".aria2")
OTHER_ENDINGS = ("~", ".swp", ".lock", ".md5", ".sha256", ".done", ".ok", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Arrival:
    path: Path
    site: str | None
    arrived: date


def waiting_files(workspace: Path) -> list[Arrival]:
    """The extracts that are ready, oldest first. The site is the folder directly under `inbox/`."""
    inbox = workspace / "inbox"
    folders = [folder for folder in inbox.glob("*") if folder.is_dir()]
    paths = [*inbox.glob("*"), *(path for folder in folders for path in folder.rglob("*"))]
    settled = []
    for path in paths:
        with suppress(OSError):  # taken while we look, or out of reach: no reason to hold up the others
            if _is_extract(path, inbox) and _has_settled(path):
                settled.append((path.stat().st_ctime, path))
    being_written = _open_for_writing() if settled else set()
    return [
        Arrival(
            path,
            site=None if path.parent == inbox else path.relative_to(inbox).parts[0],
            arrived=datetime.fromtimestamp(changed, UTC).astimezone().date(),
        )
        for changed, path in sorted(settled)
        if str(path.resolve()) not in being_written
    ]


def _is_extract(path: Path, inbox: Path) -> bool:
    """Leave out hidden files, Office's lock files, partial uploads and the placeholders beside them."""
    parts = path.relative_to(inbox).parts
    return (
        path.is_file()
        and not any(part.startswith((".", "~")) or part.lower().endswith(PARTIAL_ENDINGS) for part in parts)
        and not path.name.lower().endswith(OTHER_ENDINGS)
        and (path.stat().st_size > 0 or not any(Path(f"{path}{end}").exists() for end in PARTIAL_ENDINGS))
    )


def _has_settled(path: Path) -> bool:
    status = path.stat()
    # A sender whose clock is ahead can set mtime, but never ctime.
    quiet = time.time() - min(status.st_mtime, status.st_ctime)
    return quiet >= CUT_SHORT_QUIET_SECONDS or (quiet >= QUIET_SECONDS and _ends_whole(path))


def _ends_whole(path: Path) -> bool:
    """Whether it ends as text (in UTF-16 too), Parquet or a workbook's zip archive does."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 22))
            tail = file.read(22)
    except PermissionError:  # some senders open a file to others only when they are done
        return False
    return tail.endswith((b"\n", b"\r", b"\n\0", b"PAR1")) or tail.startswith(b"PK\x05\x06")


def _open_for_writing() -> set[str]:
    """As far as this user may see. macOS does not tell readers from writers, so there both count."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", None) != "r"
    }
