"""What each column of an extract seems to hold, judged by its values."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from calcore.disclosure import too_few
from calcore.inputs import Floats
from calcore.screening.series import Whole
from tasks.extracts.cells import Cells, Fault, Mask, Parsed
from tasks.extracts.codes import NOT_RECORDED, loosely, parse_flags, parse_levels
from tasks.extracts.dates import AmbiguousDates, parse_dates
from tasks.extracts.draft import names
from tasks.extracts.numbers import AmbiguousNumbers, parse_numbers
from tasks.extracts.table import RawTable

MOST_LEVELS = 20
MOST_NUMBERED_LEVELS = 5
PLACEHOLDERS = ("?", "--")
# Only these can become sentinels, so no patient's own value is written into a plan.
USUAL_SENTINELS = (0, -1, -9, -99, -999, -9999, 99, 888, 998, 999, 999.9, 8888, 9999, 99999, 999999)


@dataclass(eq=False)
class Profile:
    name: str
    cells: Cells
    kind: str
    """number, category, flag, date or text."""
    values: Floats
    """One for each row. NaN where it has none."""
    settings: dict[str, object] = field(default_factory=dict)
    """The column's keys in a plan, or for a date those of `extract`."""
    placeholders: tuple[str, ...] = ()
    """Texts that seem to mean "not recorded"."""
    doubt: str = ""
    """Why the column cannot be used as it is."""

    @property
    def distinct(self) -> int:
        return len(self.cells.values)

    @property
    def levels(self) -> list[str]:
        listed = self.settings.get("levels")
        return listed if isinstance(listed, list) else []

    @property
    def missing(self) -> Mask:
        return np.isnan(self.values)


def profile(name: str, written: Cells, table: RawTable) -> Profile:
    cells = written if written.typed is not None else written.distinct()
    rows = np.bincount(cells.index, minlength=len(cells.values))
    few = len(cells.values) <= 10 * MOST_LEVELS
    if few and _share_read(flags := parse_flags(cells, missing=PLACEHOLDERS), rows) >= 0.99:
        return Profile(name, cells, "flag", flags.values[cells.index], {}, _placeholders_in(cells))
    try:
        numbers = parse_numbers(cells, table, name)
    except AmbiguousNumbers:
        return _unusable(name, cells, "its decimal mark is unclear: set extract.decimal")
    numeric = not cells.labels and _share_read(numbers, rows) >= 0.5
    if (names.like_a_time(name) or not numeric) and (dated := _as_date(name, cells, rows)):
        return dated
    values = numbers.values[~np.isnan(numbers.values)]
    numbered = 0 < len(np.unique(values)) <= MOST_NUMBERED_LEVELS and (values % 1 == 0).all()
    if few and (numbered or not numeric) and (category := _as_category(name, cells, rows)):
        return category
    if numeric and (number := _as_number(name, cells, numbers, rows)):
        return number
    if rows[numbers.faults == Fault.TEXT_BESIDE_THE_NUMBER].sum() > rows.sum() / 2:
        return _unusable(name, cells, "text with digits: if they are numbers with a unit, state the unit")
    return _unusable(name, cells, "free text, or too many rare levels")


def _unusable(name: str, cells: Cells, doubt: str, kind: str = "text") -> Profile:
    return Profile(name, cells, kind, np.zeros(len(cells.index)), doubt=doubt)


def _share_read(parsed: Parsed, rows: Whole) -> float:
    """Of the cells that are not empty, the share that gave a value."""
    return float(
        rows[parsed.faults < Fault.MISSING].sum() / max(int(rows[parsed.faults != Fault.MISSING].sum()), 1)
    )


def _placeholders_in(cells: Cells) -> tuple[str, ...]:
    return tuple(text for text in cells.text.to_pylist() if text in PLACEHOLDERS)


def _as_date(name: str, cells: Cells, rows: Whole) -> Profile | None:
    try:
        start = cells.take(slice(200))  # spares parsing a million ids as dates
        if _share_read(parse_dates(start, name, date_format="day_first")[0], np.bincount(start.index)) == 0:
            return None
        days, order = parse_dates(cells, name)
    except AmbiguousDates:
        return _unusable(name, cells, "a date: set extract.date_format to day_first or month_first", "date")
    if _share_read(days, rows) < 0.9:
        return None
    return Profile(name, cells, "date", days.values[cells.index], {"date_format": order} if order else {})


def _as_category(name: str, cells: Cells, rows: Whole) -> Profile | None:
    """Levels are listed commonest first, and only where enough patients share them."""
    spellings: dict[str, Counter[str]] = {}
    for code, count in zip(cells.text.to_pylist(), rows.tolist(), strict=True):
        text = cells.labels.get(code, code)
        if loosely(text) not in (*NOT_RECORDED, *PLACEHOLDERS):
            written = loosely(text) if loosely(text).isdecimal() and "." in text else text
            spellings.setdefault(loosely(text), Counter())[written] += count
    ranked = sorted(spellings.values(), key=lambda level: (-level.total(), min(level)))
    common = [level for level in ranked if not too_few(level.total())]
    levels = [level.most_common(1)[0][0] for level in common]
    covered = sum(level.total() for level in common) >= 0.97 * sum(level.total() for level in ranked)
    if not (2 <= len(levels) <= MOST_LEVELS and covered and max(map(len, levels)) <= 60):
        return None
    values = parse_levels(cells, dict.fromkeys(levels, ())).values[cells.index]
    return Profile(name, cells, "category", values, {"levels": levels}, _placeholders_in(cells))


def _as_number(name: str, cells: Cells, numbers: Parsed, rows: Whole) -> Profile | None:
    unread = numbers.faults >= Fault.UNKNOWN_CODE
    common = unread & ~too_few(rows) & (numbers.faults == Fault.NOT_A_NUMBER)
    if common.sum() > 5 or rows[unread & ~common].sum() > 0.05 * rows.sum():
        return None
    values = numbers.values[cells.index]
    settings: dict[str, object] = {}
    if sentinels := _sentinels(values):
        settings["sentinels"] = sentinels
        values[np.isin(values, sentinels)] = np.nan
    low, middle, high = np.nanquantile(values, [0.01, 0.5, 0.99])
    # Untransformed, the few highest results of a laboratory test would decide its coefficient.
    if np.nanmin(values) >= 0 and len(cells.values) > 30 and high - middle > 6 * (middle - low):
        settings["transform"] = "log" if np.nanmin(values) > 0 and middle < 1 else "log1p"
    return Profile(name, cells, "number", values, settings, tuple(cells.text.filter(common).to_pylist()))


def _sentinels(values: Floats) -> list[float]:
    """The customary codes that occur repeatedly, and well outside the other values."""
    others = values[~np.isnan(values) & ~np.isin(values, USUAL_SENTINELS)]
    if len(np.unique(others)) < 15:
        return []
    low, lower, upper, high = np.quantile(others, [0.002, 0.25, 0.75, 0.998])
    gap = upper - lower
    outside = (code for code in USUAL_SENTINELS if not low - gap <= code <= high + gap or code < 0 < low)
    return [code for code in outside if np.count_nonzero(values == code) >= 3]
