"""Hashes, and writes that are whole or absent after a crash."""

import hashlib
import os
import tempfile
from pathlib import Path

PRIVATE_FILE, PUBLIC_FILE, PRIVATE_FOLDER = 0o600, 0o644, 0o700


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into_place(source: Path, target: Path) -> None:
    sync(source)
    source.replace(target)
    sync(target.parent)


def write_whole(target: Path, content: bytes, *, staging: Path, mode: int) -> None:
    """Write in `staging`, then rename: no reader ever sees part of the file."""
    descriptor, name = tempfile.mkstemp(dir=staging)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    Path(name).chmod(mode)
    move_into_place(Path(name), target)


def legible(name: str) -> str:
    """A name from the file system, where it may hold bytes that are not text."""
    return os.fsencode(name).decode(errors="replace")
