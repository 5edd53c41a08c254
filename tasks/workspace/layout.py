"""Where things are in a workspace, and the one lock over it."""

import errno
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from calcore.errors import UsageError, WorkspaceError
from tasks.workspace.files import PRIVATE_FILE, PRIVATE_FOLDER, PUBLIC_FILE, write_whole

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def existing(cls, root: Path) -> Workspace:
        if not (root / "runs").is_dir():
            raise UsageError(
                f"{root} is not a workspace: it has no runs folder. "
                "Name one with --workspace, or make one with `calwatch run`."
            )
        return cls(root)

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def staging(self) -> Path:
        return self.private / "staging"

    @property
    def cache(self) -> Path:
        return self.private / "cache"

    @property
    def head(self) -> Path:
        """Names the newest record, so that the loss of the chain's end shows."""
        return self.root / "head.txt"

    def private_folder(self, *parts: str) -> Path:
        """Whatever makes a workspace starts here. It is closed to other users until its owner opens it."""
        folder = self.private
        if not folder.exists() and not self.runs.exists():
            self.root.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
            with suppress(PermissionError):  # another user's folder, and so theirs to close
                self.root.chmod(self.root.stat().st_mode & ~0o007)
        folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
        for part in parts:
            folder /= part
            folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
        return folder

    def write(self, name: str, content: bytes) -> None:
        """Write a file by its path within the workspace."""
        target = self.root / name
        mode = PRIVATE_FILE if target.is_relative_to(self.private) else PUBLIC_FILE
        target.parent.mkdir(exist_ok=True)
        write_whole(target, content, staging=self.staging, mode=mode)

    def prune_cache(self, kept: Collection[str]) -> None:
        for path in self.cache.iterdir():
            if path.name not in kept:
                path.unlink()

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[None]:
        """Hold the workspace from reading its state to committing, and make it if it is new."""
        try:
            self.private_folder().chmod(PRIVATE_FOLDER)
            for name in ("runs", "models"):
                (self.root / name).mkdir(exist_ok=True)
            (self.root / "inbox").mkdir(mode=0o770, exist_ok=True)
            with FileLock(self.private / "lock", mode=PRIVATE_FILE, blocking=wait):
                shutil.rmtree(self.staging, ignore_errors=True)  # what a crash left
                for name in ("staging", "cache", "rows"):
                    self.private_folder(name)
                try:
                    yield
                finally:
                    shutil.rmtree(self.staging, ignore_errors=True)
        except OSError as error:
            raise unwritable(error) from None


def unwritable(error: OSError) -> WorkspaceError:
    where = f" ({error.filename})" if error.filename else ""
    mend = "Free some space" if error.errno in NO_ROOM else "Check that path and its permissions"
    return WorkspaceError(
        f"A file could not be used: {error.strerror or type(error).__name__}{where}. "
        f"What was recorded before is intact. {mend}, then run again."
    )
