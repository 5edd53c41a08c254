"""Know a file by its first bytes, because its name is often wrong: many an .xls is tab-separated text."""

import re
from collections.abc import Callable
from typing import IO

from calcore.errors import DataRefused
from tasks.extracts.formats.archives import from_gzip, from_zip
from tasks.extracts.formats.delimited import read_delimited
from tasks.extracts.formats.grid import Grid, Request
from tasks.extracts.formats.parquet import read_parquet
from tasks.extracts.formats.statistical import read_statistical
from tasks.extracts.formats.workbook import read_workbook

PARQUET, GZIP, ZIP = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
READERS: dict[bytes, Callable[[IO[bytes], Request], Grid]] = {
    PARQUET: lambda file, request: read_parquet({"": file}, request),
    ZIP[0]: read_workbook,
    b"\xd0\xcf\x11\xe0": read_workbook,
    bytes(12) + b"\xc2\xea\x81\x60": read_statistical("sas7bdat"),
    b"HEADER RECORD*******LIB": read_statistical("xport"),
    b"<stata_dta>": read_statistical("dta"),
    **{
        bytes([version, order, 1]): read_statistical("dta") for version in range(104, 116) for order in (1, 2)
    },
    b"$FL2": read_statistical("sav"),
    b"$FL3": read_statistical("sav"),
}
AS_CSV = "Export its table as CSV or Parquet."
NOT_READ = {
    rb"RD[XA]\d\n|X\n\0\0\0[\2\3]": "an R data file. Save the table with write.csv or arrow::write_parquet.",
    rb"SQLite format 3\0": "an SQLite database. Give the plan sources, as `init --url-env` drafts them.",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": (
        "packed, or packed twice, in a way that is not read. Unpack it first. If R saved it, use write.csv."
    ),
    rb"ARROW1\0|FEA1": f"an Arrow or Feather file. {AS_CSV}",
    rb"%PDF-": f"a PDF document. {AS_CSV}",
}


def read_grid(file: IO[bytes], request: Request) -> Grid:
    if _start(file).startswith(GZIP):
        file = from_gzip(file, request.most_unpacked)
    elif _start(file).startswith(ZIP) and (members := from_zip(file, request.most_unpacked)) is not None:
        if members and all(_start(it).startswith(PARQUET) for it in members.values()):
            return read_parquet(members, request)
        if len(members) != 1:
            raise DataRefused(
                f"The folder or zip archive holds {len(members):,} files. It must hold one table, or the "
                "parts of one in Parquet. Give each file on its own."
            )
        (file,) = members.values()
    start = _start(file)
    for mark, what in NOT_READ.items():
        if re.match(mark, start):
            raise DataRefused(f"The file is {what}")
    return next((it for mark, it in READERS.items() if start.startswith(mark)), read_delimited)(file, request)


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return start
