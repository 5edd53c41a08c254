"""A column as the file holds it, and as calwatch understands it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calcore.inputs import Floats
from calcore.screening.series import Whole

Mask = NDArray[np.bool_]
# A spreadsheet set to another separator splits cells there, whatever the quotes.
FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[ \"]*[=+@\uff1d\uff0b\uff20\uff0d-])")
INVISIBLE = r"[\p{Cf}\x00-\x08\x0b\x0c\x0e-\x1f\x7f\x{fe00}-\x{fe0f}]"


class Fault(IntEnum):
    """Why a cell gives no value. Those from MISSING on give none; those from UNKNOWN_CODE on are bad."""

    NONE = 0
    CENSORED = 1
    MISSING = 2
    SENTINEL = 3
    BEYOND_DETECTION = 4
    UNKNOWN_CODE = 5
    OUT_OF_RANGE = 6
    NOT_A_NUMBER = 7
    TEXT_BESIDE_THE_NUMBER = 8
    NOT_A_DATE = 9
    AFTER_THE_EXTRACT_WAS_TAKEN = 10
    ROUNDED_BY_A_SPREADSHEET = 11
    NAMED_BY_ONE_ROW_ONLY = 12
    NOT_A_SITE_NAME = 13
    NOT_MET = 14
    FAR_FROM_THE_OTHERS = 15
    LONG_BEFORE_THE_OTHERS = 16
    BEFORE_THE_PRESENTATION = 17

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Cells:
    """Row i holds `values[index[i]]`, so that work is done once per value and not once per cell.

    A column with few repeats keeps every cell among its values, since finding the repeats would cost more.
    """

    values: pa.Array
    index: Whole
    typed: Mask | None = None
    """Which values of a spreadsheet's mixed column were stored as numbers, and not typed in as text."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The value labels of a Stata or SPSS file, by code."""

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Cells:
        if not pa.types.is_dictionary(column.type):
            if pa.types.is_string(column.type):
                column = column.cast(pa.large_string())
            values = column.combine_chunks()
            cells = cls(values, np.arange(len(values), dtype=np.int32))
            return cells.distinct() if _repeats(values) else cells
        array = column.combine_chunks()
        values, index = array.dictionary, array.indices.cast(pa.int32())
        if index.null_count:
            index = index.fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return cls(values, _narrow(index, len(values)))

    def distinct(self) -> Cells:
        """The same column, with each value once."""
        encoded = pc.dictionary_encode(self.values, null_encoding="encode")
        index = _narrow(encoded.indices, len(encoded.dictionary))[self.index]
        return Cells(encoded.dictionary, index, labels=self.labels)

    def take(self, rows: Whole | slice) -> Cells:
        """Some of the rows, with only the values that they hold."""
        index = self.index[rows]
        if len(index) < len(self.values):
            used, index = np.unique(index, return_inverse=True)
        else:
            used = np.flatnonzero(present := np.bincount(index, minlength=len(self.values)) > 0)
            index = (np.cumsum(present) - 1).astype(index.dtype)[index]
        typed = None if self.typed is None else self.typed[used]
        return replace(self, values=self.values.take(used), index=index, typed=typed)

    @property
    def is_numeric(self) -> bool:
        return bool(pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type))

    @cached_property
    def text(self) -> pa.Array:
        """The values as text, without padding or invisible characters. A null is the empty text."""
        values = self.values
        if pa.types.is_floating(values.type):
            # Long ids that are stored as floats must not turn into 1.2345e+10.
            whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**62))
            digits = pc.if_else(whole, values, None).cast(pa.int64(), safe=False).cast(pa.string())
            values = pc.coalesce(digits, pc.if_else(pc.is_nan(values), None, values).cast(pa.string()))
        values = values.cast(pa.large_string())
        values = values.fill_null("") if values.null_count else values
        if (odd := pc.invert(pc.ascii_is_printable(values))).true_count:
            seen = pc.replace_substring_regex(values.filter(odd), INVISIBLE, "")
            values = pc.replace_with_mask(values, odd, pc.replace_substring_regex(seen, r"\pZ", " "))
        trimmed = pc.utf8_trim(values, " \t\r\n")
        return values if trimmed.equals(values) else trimmed  # spares holding every id twice


@dataclass(frozen=True)
class Parsed:
    """A column's values, NaN where there is none, and the `Fault` of each."""

    values: Floats
    faults: NDArray[np.int8]

    def take(self, index: Whole) -> Parsed:
        return Parsed(self.values[index], self.faults[index])

    def reject(self, wrong: Mask, fault: Fault) -> None:
        self.values[wrong] = np.nan
        self.faults[wrong] = fault


def positions(ids: pd.Series[str], among: pd.Series[str]) -> NDArray[np.int64]:
    """Where each id stands among others, or -1."""
    found = pc.index_in(
        pa.array(ids, pa.large_string()), value_set=pa.array(among, pa.large_string()), skip_nulls=True
    )
    return np.asarray(found.fill_null(-1), dtype=np.int64)


def mask(array: pa.Array) -> Mask:
    return np.asarray(array.to_numpy(zero_copy_only=False), dtype=bool)


def matches(text: pa.Array, pattern: str) -> Mask:
    """Which texts the pattern matches in full."""
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def spreadsheet_safe(text: str) -> str:
    """The text with an apostrophe wherever a spreadsheet could take it for the start of a formula."""
    return FORMULA.sub(r"\1'", text)


def _repeats(values: pa.Array) -> bool:
    sample = values[:4096]
    return pa.types.is_null(values.type) or 2 * len(pc.unique(sample)) < len(sample)


def _narrow(index: pa.Array, values: int) -> Whole:
    return np.asarray(index.to_numpy(), dtype=np.min_scalar_type(-values - 1))
