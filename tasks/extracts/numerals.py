"""The ways in which numbers are written."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calcore.inputs import Floats
from tasks.extracts.cells import Cells, Mask, mask, matches


def _pattern(mark: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"


WITH_MARK = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# 1.234 and 1,234 are each a little over one, or over a thousand.
DOUBTFUL = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def in_ascii(text: pa.Array) -> pa.Array:
    """The text with full-width digits, typographic minus signs and no-break spaces made plain."""
    odd = pc.invert(pc.string_is_ascii(text))
    if not odd.true_count:
        return text
    signs = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\u00b2": "^2", "\u00b3": "^3"})
    made = [unicodedata.normalize("NFKC", it.translate(signs)) for it in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(made, text.type))


def valid_with(text: pa.Array, typed: Mask | None) -> tuple[Mask, Mask]:
    """Which texts are numbers if the decimal mark is a point, and which if it is a comma."""
    point, comma = matches(text, WITH_MARK["."]), matches(text, WITH_MARK[","])
    return point, comma if typed is None else comma & ~typed


def marks_shown(point: Mask, comma: Mask, typed: Mask | None) -> set[str]:
    """The decimal marks that some value typed in as text can only be read with."""
    written = True if typed is None else ~typed
    return {
        mark for mark, only in {".": point & ~comma, ",": comma & ~point}.items() if (only & written).any()
    }


def decimal_marks(cells: Cells) -> set[str]:
    return set() if cells.is_numeric else marks_shown(*valid_with(cells.text, cells.typed), cells.typed)


def as_floats(text: pa.Array, point: Mask, comma: Mask) -> Floats:
    """Read each text with the decimal mark that it is listed under. The others are NaN."""
    values = np.full(len(text), np.nan)
    for chosen, thousands in ((point, "[, ']"), (comma, "[. ']")):
        if chosen.any():
            digits = pc.replace_substring_regex(text.filter(chosen), thousands, "")
            values[chosen] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return values


def plain_floats(text: pa.Array) -> Floats | None:
    """The quick way, for a column in which every cell is empty or a number that leaves no doubt."""
    try:
        values = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    pointed = text.filter(mask(pc.match_substring(text, ".")))[:100]
    if len(pointed) and matches(pointed, DOUBTFUL).all():
        return None
    return np.array(values.to_numpy(zero_copy_only=False), dtype=np.float64)
