"""Read, clean and gate extracts. Only `tasks.extracts.gate` loads Great Expectations."""

from tasks.extracts.cleaning import Cleaned, clean
from tasks.extracts.dates import date_in_name
from tasks.extracts.extract import DEFAULT_SITE, RawExtract, read_extract
from tasks.extracts.problems import spreadsheet_safe, write_problems
from tasks.extracts.table import RawTable, read_table

__all__ = [
    "DEFAULT_SITE",
    "Cleaned",
    "RawExtract",
    "RawTable",
    "clean",
    "date_in_name",
    "read_extract",
    "read_table",
    "spreadsheet_safe",
    "write_problems",
]
