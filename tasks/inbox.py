"""Which files in `inbox/` are extracts and completely written, and their removal once they are kept."""

import fcntl
import shutil
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import accumulate
from pathlib import Path

from tasks.extracts.formats.archives import files_of, source_digest
from tasks.workspace.files import digest, legible
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Holds, Manifest

IN_HAND = "in_hand"  # under private/: marks the files that runs have died on
QUIET_SECONDS = 3
# A file that stops in mid-row or lacks its footer is more likely a stalled upload than a finished one.
CUT_SHORT_QUIET_SECONDS = 60
# One that is open for writing, or still has the date that Robocopy gives it while it copies.
UNFINISHED_QUIET_SECONDS = 3600
ROBOCOPY_STAMPS = range(315_446_400, 315_705_600)  # the first days of 1980, in any time zone

PARTIAL_ENDINGS = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp", ".temp", ".aria2")
OTHER_ENDINGS = ("~", ".swp", ".lock", ".md5", ".sha256", ".done", ".ok", "thumbs.db", "desktop.ini")
OUTCOMES, FINISHED = "outcomes", "_SUCCESS"
SPARKS_OWN = (FINISHED, "_temporary", "_started_", "_committed_", "_metadata", "_common_metadata")


@dataclass(frozen=True)
class Source:
    """A file to take in, with what is known about it."""

    path: Path
    site: str | None = None
    as_of: date | None = None
    arrived: date | None = None
    holds: Holds = "rows"
    since: date | None = None  # if it was pulled from a database

    @property
    def name(self) -> str:
        name = legible(self.path.name)
        return name if name == self.path.name else name[-80:]  # or it might now be too long for a file


def named_files(
    rows: Sequence[Path | str] | None,
    outcomes: Sequence[Path | str] | None,
    site: str | None,
    as_of: date | None,
) -> list[Source]:
    feeds: dict[Holds, Sequence[Path | str]] = {"rows": rows or (), "outcomes": outcomes or ()}
    return [Source(Path(it), site, as_of, holds=holds) for holds, paths in feeds.items() for it in paths]


def in_its_feed(source: Source, workspace: Path) -> Source:
    """Where outcomes come apart, they wait in `inbox/outcomes/` or `inbox/SITE/outcomes/`."""
    folders = source.path.relative_to(workspace / "inbox").parts[:-1] if source.arrived else ()
    others = [name for name in folders if name.casefold() != OUTCOMES]
    if len(others) == len(folders):
        return source
    return replace(source, holds="outcomes", site=next(iter(others), None))


def waiting_files(workspace: Path) -> list[Source]:
    """The extracts that are ready, in the order that they were written. A folder names its files' site."""
    inbox = workspace / "inbox"
    folders = [folder for folder in inbox.glob("*") if folder.is_dir()]
    paths, ready = [*inbox.glob("*"), *(path for folder in folders for path in folder.rglob("*"))], []
    wholes = {path.parent for path in paths if path.name == FINISHED and _in_parts(path.parent, inbox)}
    for path in [*wholes, *(path for path in paths if wholes.isdisjoint((path, *path.parents)))]:
        with suppress(OSError):  # taken while we look, or out of reach: no reason to hold up the others
            files = files_of(path) if path in wholes else [path]
            settled = all(_is_extract(it, inbox) and _has_settled(it, workspace) for it in files)
            if settled and not _receipt(workspace, path).exists():
                ready.append((path.stat().st_mtime, path.stat().st_ctime, path))
    ready.sort(reverse=True)
    # A chmod makes a file seem to have just arrived, and must not put it after one that was written later.
    arrivals = accumulate((changed for _, changed, _ in ready), min)
    return [
        Source(
            path,
            site=None if path.parent == inbox else path.relative_to(inbox).parts[0],
            arrived=datetime.fromtimestamp(min(changed, time.time()), UTC).astimezone().date(),
        )
        for (_, _, path), changed in zip(ready, arrivals, strict=True)
    ][::-1]


def remove_kept(workspace: Workspace, sources: Collection[Source], manifest: Manifest) -> dict[str, str]:
    """Remove the files that a committed run has kept, and say why any of them stays. One that was written
    again meanwhile waits for the next run."""
    kept, faults = {(it.name, it.sha256) for it in manifest.extracts if it.sha256}, {}
    for source in (it for it in sources if it.name in dict(kept)):
        try:
            path, receipt = source.path, _receipt(workspace.root, source.path)
            if (source.name, source_digest(path)) in kept and not _being_written(path, workspace.root):
                (workspace.private_folder("taken") / receipt.name).touch()
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                receipt.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            name = legible(str(source.path.relative_to(workspace.root)))
            faults[name] = f"It was taken, and could not be removed: {error.strerror}."
    shutil.rmtree(workspace.private / IN_HAND, ignore_errors=True)
    return faults


def _receipt(workspace: Path, path: Path) -> Path:
    """Marks a file that was taken and could not be removed, for as long as it stays as it is."""
    as_it_is = f"{path!a} {path.stat().st_size} {path.stat().st_ctime_ns}"
    return workspace / "private" / "taken" / digest(as_it_is.encode())


def _in_parts(folder: Path, inbox: Path) -> bool:
    """Whether a finished folder is one table. A site's own folder is not, and its files are taken in turn."""
    own = (
        folder == inbox
        or (folder.parent == inbox and folder.suffix != ".parquet")
        or folder.name.casefold() == OUTCOMES
    )
    return not own and {it.suffix for it in files_of(folder)} == {".parquet"}


def _is_extract(path: Path, inbox: Path) -> bool:
    """Leave out hidden files, Office's lock files, partial uploads and the placeholders beside them."""
    parts = path.relative_to(inbox).parts
    return (
        path.is_file()
        and not any(part.startswith((".", "~")) or part.lower().endswith(PARTIAL_ENDINGS) for part in parts)
        and not path.name.lower().endswith(OTHER_ENDINGS)
        and not any(part.startswith(SPARKS_OWN) for part in parts)
        and (path.stat().st_size > 0 or not any(Path(f"{path}{end}").exists() for end in PARTIAL_ENDINGS))
    )


def _has_settled(path: Path, workspace: Path) -> bool:
    status, now = path.stat(), time.time()
    # A sender can set mtime to anything, but not ctime, which is in the future only where clocks disagree.
    quiet = now - (status.st_ctime if status.st_ctime <= now + 1 else status.st_mtime)
    if int(status.st_mtime) in ROBOCOPY_STAMPS or _being_written(path, workspace):
        return quiet >= UNFINISHED_QUIET_SECONDS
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


def _being_written(path: Path, workspace: Path) -> bool:
    """Linux refuses a read lease on a file of ours that is open for writing. A share may refuse any."""
    if not hasattr(fcntl, "F_SETLEASE") or path.stat().st_dev != workspace.stat().st_dev:
        return False
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # if a writer comes now, SIGIO would end us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
