"""SAS, Stata and SPSS files. A column's metadata says whether it holds dates, and how precise it is."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from calcore.errors import DataRefused
from calcore.inputs import Floats
from tasks.extracts import limits
from tasks.extracts.formats.grid import Grid, Request
from tasks.extracts.formats.parquet import cells_of

SECONDS, LAST_DAY = 86_400, 2_932_896  # the last is 9999-12-31
# The families of display formats that hold a date, each with the units in a day. pyreadstat knows only some
# of each family's spellings.
SAS_DATES = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[NTXZ]|LX)|"
    r"NLDATM[A-Z]*|...DFDT": SECONDS,
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JULDAY|JULIAN|MON(NAME|TH|YY)|"
    r"QTRR?|YEAR|YYMON|WEEKDAY|WEEK[UVW]|(WEEK|WORD)DAT[EX]|(E|B|IS)8601DA|"
    r"NLDATE[A-Z]*|...DF(D[DEN]|DWN|M[NY]|W[DK]X)": 1,
}
DATES = {
    "sas7bdat": ("1960-01-01", SAS_DATES),
    "xport": ("1960-01-01", SAS_DATES),
    "dta": ("1960-01-01", {r"%-?TC.*": 1000 * SECONDS, r"%-?T?D.*": 1}),
    "sav": ("1582-10-14", {r"[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR": SECONDS}),
}


def read_statistical(kind: str) -> Callable[[IO[bytes], Request], Grid]:
    """A reader for one of pyreadstat's formats."""

    def read(file: IO[bytes], request: Request) -> Grid:
        import pyreadstat

        def call(**options: Any) -> Any:
            reader, options["disable_datetime_conversion"] = getattr(pyreadstat, f"read_{kind}"), True
            file.seek(0)
            try:
                return reader(file, output_format="dict", encoding=request.encoding, **options)
            except pyreadstat.ReadstatError, pyreadstat.PyreadstatError:
                raise DataRefused(
                    "The file is damaged or cut short, or its text is in an encoding that it does not "
                    "state. Export it again, or name the encoding as extract.encoding in the plan."
                ) from None

        _, metadata = call(metadataonly=True)
        limits.check_limit(metadata.number_rows or 0, limits.MOST_ROWS, "rows")
        names = list(metadata.column_names)
        positions = request.positions(names)
        values, _ = call(usecols=[names[at] for at in positions or [0]])
        columns = {}
        for at in positions:
            column = _as_stored(pa.array(values[names[at]], from_pandas=True), names[at], metadata, kind)
            labels = metadata.variable_value_labels.get(names[at], {})
            cells = cells_of([pa.chunked_array([column])], names[at])
            columns[at] = replace(cells, labels={str(k).removesuffix(".0"): v for k, v in labels.items()})
        return Grid(names, columns, np.arange(len(next(iter(values.values())))) + 1)

    return read


def _as_stored(column: pa.Array, name: str, metadata: Any, kind: str) -> pa.Array:
    """pyreadstat widens every number to a double."""
    if (stored := metadata.readstat_variable_types[name]) == "string":
        return column
    (origin, families), shown = DATES[kind], metadata.original_variable_types[name] or ""
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    for family, units in families.items():
        if re.fullmatch(rf"({family})[\d.]*", shown.upper()):
            days = (values // units + np.datetime64(origin).astype(int)).clip(-LAST_DAY // 5, LAST_DAY)
            return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())
    if stored == "float":
        return column.cast(pa.float32())
    if families is SAS_DATES and (length := metadata.variable_storage_width[name]) < 8:
        return pa.array(_shortest(values, bits=8 * length - 12), from_pandas=True)
    return column


def _shortest(values: Floats, bits: int) -> Floats:
    """SAS cuts off the last bytes of a number with a short LENGTH. This is the briefest it can have been."""
    found = values.copy()
    for places in range(15, -1, -1):
        rounded = values.round(places)
        lost = np.abs(rounded) - np.abs(values)
        found = np.where((lost >= 0) & (lost <= np.abs(values) * 2.0**-bits), rounded, found)
    return found
