"""Cells as names: of presentations, patients and sites. They stay the text that was written."""

import unicodedata
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calcore.errors import DataRefused
from tasks.extracts.cells import Cells, Fault, mask, matches
from tasks.extracts.formats.grid import NUMERIC

# NA is not among them: it is as likely to be a site.
NO_NAME = ("", "NULL", "null", "NaN", "nan", "None", "#N/A", "\\N")
# What Windows-1252 makes of an accented letter in UTF-8.
GARBLED = "[ÃÄÅÐÑ][" + bytes(range(0xA1, 0xC0)).decode("cp1252") + "]|Ã[€‚ƒ„…†‡ˆ‰‹‘“”•–—˜™›œŸ]"  # noqa: RUF001


def names_in(cells: Cells, missing: Collection[str]) -> pa.Array:
    text = cells.text
    if (odd := pc.invert(pc.string_is_ascii(text))).true_count:
        if pc.match_substring_regex(text.filter(odd), GARBLED).true_count:
            raise DataRefused(
                "The accents in the file's ids or sites are garbled, so they would pass for new ones. One "
                "broken character can do that, as when a cell is cut off in mid-letter, and so can two "
                "encodings in one file. Export it again as UTF-8."
            )
        composed = [unicodedata.normalize("NFC", it) for it in text.filter(odd).to_pylist()]
        text = pc.replace_with_mask(text, odd, pa.array(composed, text.type))
    missing = [code for code in missing if not NUMERIC.fullmatch(code)]  # patient 999 is a patient
    if (absent := pc.is_in(text, pa.array([*NO_NAME, *missing], text.type))).true_count:
        text = pc.if_else(absent, None, text)
    # One empty cell makes many programs write a whole column of 7 as 7.0.
    if pc.all(pc.ends_with(text, ".0")).as_py() and matches(text.drop_null(), r"\d+\.0").all():
        text = pc.utf8_slice_codeunits(text, 0, -2)
    return text


def parse_ids(cells: Cells, missing: Collection[str] = ()) -> tuple[pa.Array, NDArray[np.int8]]:
    """Each row's id, null where it has none, and its fault."""
    ids = names_in(cells, (*missing, "NA"))
    faults = mask(ids.is_null()) * np.int8(Fault.MISSING)
    if (suspects := pc.match_substring(ids, "E+")).true_count:
        rounded = matches(ids.fill_null(""), r"\d[.,]\d+E\+\d+") & mask(suspects.fill_null(False))
        faults[rounded] = Fault.ROUNDED_BY_A_SPREADSHEET
        ids = pc.if_else(rounded, None, ids)
    in_order = len(ids) == len(cells.index) and (cells.index[1:] > cells.index[:-1]).all()
    return ids if in_order else ids.take(cells.index), faults[cells.index]
