"""How large an extract may be. Each limit is checked before the work that it guards."""

from calcore.errors import DataRefused

MOST_BYTES = 4_000_000_000
MOST_ROWS = 50_000_000
MOST_COLUMNS = 10_000
MOST_EMPTY_LINES = 2_000_000  # a spreadsheet may export a million
MOST_SHEET_CELLS, MOST_SPARSE_CELLS = 100_000_000, 5_000_000
MOST_SITES = 5_000
LONGEST_SITE_NAME = 200
# Tables of patients pack to between a third and a fiftieth of their size.
MOST_PACKING = 200
ALWAYS_UNPACKED = 100_000_000


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise DataRefused(
            f"The file has more than {most:,} {what}, which is the limit. Export less, or split the file."
        )


def most_unpacked(packed_bytes: int) -> int:
    """How many bytes a compressed file of this size may unpack to."""
    return min(MOST_BYTES, max(ALWAYS_UNPACKED, MOST_PACKING * packed_bytes))
