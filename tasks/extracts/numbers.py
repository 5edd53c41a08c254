"""Cells as numbers."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calcore.errors import DataRefused
from calcore.inputs import Floats
from expectations.fields import plain
from tasks.extracts.cells import Cells, Fault, Mask, Parsed, mask, matches
from tasks.extracts.codes import NOT_RECORDED
from tasks.extracts.numerals import DOUBTFUL, as_floats, in_ascii, marks_shown, plain_floats, valid_with
from tasks.extracts.table import RawTable

# In a column of codes, these might be codes.
NO_NUMBER = NOT_RECORDED | {"none", "-", "--", "?"}


class AmbiguousNumbers(DataRefused):
    """Nothing in the file says which of point and comma is the decimal mark."""


def parse_numbers(
    cells: Cells,
    table: RawTable,
    name: str,
    *,
    missing: Collection[str] = (),
    sentinels: Collection[str] = (),
    decimal: str | None = None,
    unit: str | None = None,
    censored: str = "limit",
) -> Parsed:
    """The number that each of `cells.values` stands for."""
    if cells.is_numeric:
        values = np.array(cells.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        parsed = _from_floats(values)
    elif decimal != "," and (quick := plain_floats(cells.text)) is not None:
        parsed = _from_floats(quick)
    else:
        parsed = _from_text(cells, table, name, decimal, unit, censored)
    parsed.reject(np.isinf(parsed.values), Fault.NOT_A_NUMBER)
    for codes, fault in ((missing, Fault.MISSING), (sentinels, Fault.SENTINEL)):
        if codes:
            parsed.reject(_among(codes, cells, parsed), fault)
    return parsed


def as_proportions(parsed: Parsed, cells: Cells, *, percent: bool) -> Parsed:
    """Risks from 0 to 1, where all of `cells.values` are percentages or some carry the sign."""
    signed = percent or (not cells.is_numeric and matches(cells.text, ".*%"))
    return Parsed(parsed.values / np.where(signed, 100, 1), parsed.faults)


def risk_of_event(risks: Floats, risk_of: str) -> Floats:
    """Unrounded, 1 - 0.79 is just under a threshold of 0.21."""
    return risks if risk_of == "event" else np.round(1 - risks, 15)


def _from_floats(values: Floats) -> Parsed:
    return Parsed(values, np.isnan(values) * np.int8(Fault.MISSING))


def _from_text(
    cells: Cells, table: RawTable, name: str, decimal: str | None, unit: str | None, censored: str
) -> Parsed:
    text = in_ascii(cells.text)
    if unit:
        written = re.escape(in_ascii(pa.array([unit]))[0].as_py()).replace("\\ ", " ")
        text = pc.replace_substring_regex(text, rf"(?i)(\d) ?{written}$", r"\1")
    below, above = matches(text, "[<≤].+"), matches(text, "[>≥].+")
    if (below | above).any():
        text = pc.replace_substring_regex(text, "^[<≤>≥]=? *", "")

    point, comma = valid_with(text, cells.typed)
    doubtful = point & comma & matches(text, DOUBTFUL)
    if doubtful.any():
        shown = {decimal} if decimal else marks_shown(point, comma, cells.typed) or table.decimal_marks
        point &= ~doubtful | (_settled(shown, text.filter(doubtful), table, name) == ".")
    parsed = _from_floats(as_floats(text, point, comma & ~point))

    unread = np.flatnonzero(~point & ~comma)
    beside = matches(text.take(unread), r"[-+]?[\d.,]*\d ?[^\d.,/: -].*|\pL.* [\d.,]*\d")
    parsed.faults[unread] = np.where(beside, Fault.TEXT_BESIDE_THE_NUMBER, Fault.NOT_A_NUMBER)
    parsed.faults[unread[_in_words(NO_NUMBER, cells.text.take(unread))]] = Fault.MISSING

    beyond = (below | above) & (point | comma)
    parsed.faults[beyond] = Fault.CENSORED
    if censored == "half_limit":
        parsed.values[below] /= 2
    elif censored == "missing":
        parsed.reject(beyond, Fault.BEYOND_DETECTION)
    return parsed


def _settled(shown: set[str], doubtful: pa.Array, table: RawTable, name: str) -> str:
    if len(shown) == 1:
        return min(shown)
    # Spreadsheets that write decimal commas separate by semicolons.
    if not shown and table.separator != ";" and not pc.match_substring(doubtful, ",").true_count:
        return "."
    raise AmbiguousNumbers(
        f"{name} has numbers written like 1,234 or 1.234, and the file does not show which mark is the "
        'decimal one. Set extract.decimal in the plan to "." or ",".'
    )


def _in_words(words: Collection[str], text: pa.Array) -> Mask:
    return mask(pc.is_in(pc.utf8_lower(text), pa.array(sorted(words), text.type)))


def _among(codes: Collection[str], cells: Cells, parsed: Parsed) -> Mask:
    """Which values are one of the codes: 999 is also 999.0, and <999 is neither."""
    listed = pa.array([code.strip() for code in codes], pa.string())
    point, comma = valid_with(listed, None)
    found: Mask = np.isin(parsed.values, as_floats(listed, point, comma & ~point)) & (
        parsed.faults == Fault.NONE
    )
    odd = np.flatnonzero(parsed.faults)
    if not cells.is_numeric and len(odd):
        found[odd] = _in_words({plain(code) for code in codes}, in_ascii(cells.text.take(odd)))
    return found
