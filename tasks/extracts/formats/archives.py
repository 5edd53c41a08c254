"""Files inside others: gzip, zip, and a folder of parts, which is kept and read as a zip archive."""

import gzip
import hashlib
import io
import zipfile
from pathlib import Path, PurePath
from typing import IO

from calcore.errors import DataRefused
from tasks.extracts import limits

BLOCK = 1 << 23


def is_data(name: PurePath) -> bool:
    """Spark, Hive and macOS leave their own files beside the data, under names that start with _ or a dot."""
    return not any(part.startswith((".", "_")) for part in name.parts)


def files_of(path: Path) -> list[Path]:
    """A file itself, or the data in a folder."""
    if not path.is_dir():
        return [path]
    return sorted(it for it in path.rglob("*") if it.is_file() and is_data(it.relative_to(path)))


def size_of(path: Path) -> int:
    return sum(it.stat().st_size for it in files_of(path))


def opened(path: Path) -> IO[bytes]:
    limits.check_limit(size_of(path), limits.MOST_BYTES, "bytes")
    return _packed(path) if path.is_dir() else path.open("rb")


def _packed(path: Path) -> io.BytesIO:
    """A folder gives the same bytes for as long as it holds the same files."""
    if (path / "_delta_log").exists():
        raise DataRefused(
            "The folder is a Delta table, whose files hold deleted rows too. Export it as Parquet."
        )
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in files_of(path):
            archive.writestr(zipfile.ZipInfo(file.relative_to(path).as_posix()), file.read_bytes())
    packed.seek(0)
    return packed


def source_digest(path: Path) -> str:
    with _packed(path) if path.is_dir() else path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def from_gzip(file: IO[bytes], most: int) -> IO[bytes]:
    unpacked = io.BytesIO()
    with gzip.open(file) as packed:
        while block := packed.read(BLOCK):
            unpacked.write(block)
            limits.check_limit(unpacked.tell(), most, "bytes once unpacked")
    unpacked.seek(0)
    return unpacked


def from_zip(file: IO[bytes], most: int) -> dict[str, IO[bytes]] | None:
    """The archive's files by name, or None if it is a workbook."""
    with zipfile.ZipFile(file) as archive:
        limits.check_limit(sum(it.file_size for it in archive.infolist()), most, "bytes once unpacked")
        if {"[Content_Types].xml", "mimetype"}.intersection(archive.namelist()):
            return None
        members = [it for it in archive.infolist() if not it.is_dir() and is_data(PurePath(it.filename))]
        if any(it.flag_bits & 1 or it.compress_type not in (0, 8, 12, 14) for it in members):
            raise DataRefused("The zip archive has a password, or an unusual compression. Unpack it first.")
        return {it.filename: io.BytesIO(archive.read(it)) for it in members}
