"""Cells as days, counted from 1970-01-01."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused
from calcore.inputs import Floats
from calcore.screening.series import Whole
from expectations.fields import plain
from tasks.extracts.cells import Cells, Fault, Parsed, matches
from tasks.extracts.codes import NOT_RECORDED
from tasks.extracts.times_of_day import without_time_of_day

EPOCH = date(1970, 1, 1)
BEGINNING = date(1900, 1, 1)  # the `:since` of a pull that takes everything
# Databases write 1899-12-30 or 1900-01-01 for "no date".
EARLIEST = (date(1901, 1, 1) - EPOCH).days
# A spreadsheet's day numbers for 1970 and 2100. SAS and Stata count from 1960, and fall below these.
SERIALS = range(25_569, 73_051)
FRACTION_OF_A_DAY = r"^(\d{1,6})[.,]\d+$|^(-\d{1,6})\.0+$"
YEAR_FIRST = re.compile(r"(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)|(\d{4})(\d\d)(\d\d)(?:\d{4}|\d{6})?(?:\.\d+)?")
YEAR_LAST = re.compile(r"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)")
WITH_MONTH_NAME = [
    pattern.replace("%b", month).replace("%Y", year)
    for year in ("%Y", "%y")
    for month in ("%b", "%B")
    for pattern in ("%d %b %Y", "%b %d %Y", "%d%b%Y")
] + ["%Y %b %d"]


class AmbiguousDates(DataRefused):
    """The column does not show whether the day or the month comes first."""


def day_number(day: date) -> int:
    return day.toordinal() - EPOCH.toordinal()


def day_of(number: int) -> date:
    return date.fromordinal(EPOCH.toordinal() + number)


def date_in_name(path: Path | str) -> date | None:
    """The latest date in a file's name, written year first: 2025-01-31, 2025_01_31 or 20250131."""
    pattern = r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?:\d{4}|\d{6})?(?!\d)"
    days = [_day(year, month, day) for year, _, month, day in re.findall(pattern, Path(path).name)]
    latest = max((day for day in days if not np.isnan(day)), default=None)
    return None if latest is None else day_of(int(latest))


def mostly_iso(cells: Cells) -> bool:
    """Whether the dates sort as text as they do in time."""
    text = cells.take(slice(1_000)).text
    return bool(2 * matches(text, r"\d{4}-\d\d-\d\d.*").sum() >= matches(text, r".*\d.*").sum())


def parse_dates(
    cells: Cells,
    name: str,
    *,
    date_format: str | None = None,
    origin: date | None = None,
    missing: Collection[str] = (),
) -> tuple[Parsed, str | None]:
    """The day of each of `cells.values`, and the order of day and month where the column showed one.

    A time of day is dropped, so a row's day is the one on the site's own clock. With an `origin`, a
    plain number is so many days after that.
    """
    if pa.types.is_timestamp(cells.values.type):
        text = pc.local_timestamp(cells.values).cast(pa.date32(), safe=False).cast(pa.string()).fill_null("")
    else:
        text = pc.replace_substring_regex(cells.text, FRACTION_OF_A_DAY, r"\1\2")
    encoded = without_time_of_day(text)
    index, texts = encoded.indices.to_numpy(), [plain(it) for it in encoded.dictionary.to_pylist()]

    days = np.array([_unambiguous(text, date_format, origin) for text in texts], float)
    order = None
    parts = [
        YEAR_LAST.fullmatch(text) if np.isnan(day) else None for text, day in zip(texts, days, strict=True)
    ]
    if any(parts) and "%" not in (date_format or ""):
        readings = {
            "day_first": np.array([_day(it[3], it[2], it[1]) if it else np.nan for it in parts]),
            "month_first": np.array([_day(it[3], it[1], it[2]) if it else np.nan for it in parts]),
        }
        order = date_format or _order(readings, np.bincount(index[cells.index], minlength=len(texts)), name)
        days = np.fmax(days, readings[order])

    parsed = Parsed(days, np.isnan(days) * np.int8(Fault.NOT_A_DATE))
    parsed.reject(days < EARLIEST, Fault.OUT_OF_RANGE)
    absent = NOT_RECORDED | set(map(plain, missing))
    parsed.reject(np.array([text in absent for text in texts], bool), Fault.MISSING)
    return parsed.take(index), order


def _order(readings: dict[str, Floats], rows: Whole, name: str) -> str:
    """One order for the whole column: that of the dates which can be read in only one way."""
    by_day, by_month = readings.values()
    only_day = rows[~np.isnan(by_day) & np.isnan(by_month)].sum()
    only_month = rows[np.isnan(by_day) & ~np.isnan(by_month)].sum()
    if not (np.abs(by_day - by_month) > 0).any() and not (only_day and only_month):
        return "month_first" if only_month else "day_first"
    if only_day > 100 * only_month or only_month > 100 * only_day:  # a rare slip is one unreadable date
        return "day_first" if only_day > only_month else "month_first"
    cause = (
        f"{only_day:,} dates have the day first and {only_month:,} the month first"
        if only_day
        else "every date could have the day or the month first"
    )
    raise AmbiguousDates(
        f"In {name}, {cause}. Set extract.date_format in the plan to day_first or month_first, "
        "or give a site its own date_format under sites."
    )


def _unambiguous(text: str, date_format: str | None, origin: date | None) -> float:
    if origin and re.fullmatch(r"-?\d{1,6}", text):
        return day_number(origin) + int(text)
    if date_format and "%" in date_format:
        for pattern in (date_format, re.sub(r"[ T:,_]*%[HI].*", "", date_format)):
            if not np.isnan(day := _by_pattern(text, pattern)):
                return day
    if found := YEAR_FIRST.fullmatch(text):
        return _day(*filter(None, found.groups()))
    if text.isdecimal() and len(text) == 5:
        return int(text) - SERIALS.start if int(text) in SERIALS else np.nan
    if re.search(r"\d", text) and re.search("jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec", text):
        words = " ".join(re.sub(r"[-/.,]|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", " ", text).split())
        days = (_by_pattern(words, pattern) for pattern in WITH_MONTH_NAME)
        return next((day for day in days if not np.isnan(day)), np.nan)
    return np.nan


def _by_pattern(text: str, pattern: str) -> float:
    with suppress(ValueError, re.error):
        return day_number(datetime.strptime(text, pattern).date())  # noqa: DTZ007
    return np.nan


def _day(year: str, month: str, day: str) -> float:
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    with suppress(ValueError):
        return day_number(date(century + int(year), int(month), int(day)))
    return np.nan
