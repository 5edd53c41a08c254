"""A file of predictions as arrays: named columns, or calzone's ``proba_0,proba_1,...,subgroup_*,label``."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from calcore.cohort import Cohort
from calcore.errors import DataRefused, UsageError
from calcore.evaluation import one_against_rest, top_class
from calcore.inputs import Floats
from expectations.fields import header_key
from tasks.extracts.cells import Cells, Mask
from tasks.extracts.draft.names import like_a_patients_id
from tasks.extracts.formats.grid import NUMERIC
from tasks.extracts.selection import in_the_study, none_left, with_values
from tasks.extracts.table import RawTable, read_table
from tasks.predictions.columns import ColumnReader
from tasks.predictions.options import FileOptions

HEADERS = "Give it a first line such as outcome,risk or proba_0,proba_1,subgroup_1,label."


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """`classes` holds labels and class probabilities, where the file has them."""

    layout: FileOptions
    cohort: Cohort
    risk: Floats
    model: str  # which column that is
    other_risks: dict[str, Floats]
    imputation: Floats | None
    caution: str  # about a column that looks like the patient's id or a follow-up time, where none was named
    subgroups: dict[str, pd.Series[str]]
    classes: tuple[Floats, Floats] | None
    rows_read: int
    skipped: dict[str, int]


def _numbered(table: RawTable, prefix: str) -> list[str]:
    """The headers such as proba_0 and proba_1, in the order of their numbers."""
    found = {name: re.fullmatch(rf"{prefix}(\d+)", header_key(name)) for name in table.names}
    numbers = {name: int(match[1]) for name, match in found.items() if match}
    return sorted(numbers, key=numbers.__getitem__)


def _subgroup_columns(table: RawTable) -> list[str]:
    return [name for name in table.names if header_key(name).startswith("subgroup")]


def _is_headerless(table: RawTable) -> bool:
    names = [name for name in table.names if name]
    return len(names) > 1 and all(NUMERIC.fullmatch(name) for name in (*names[:2], names[-1]))


def _with_calzone_header(table: RawTable) -> RawTable:
    """The reader took the first patient for a header, and any equal rows for repeats of it."""
    first = [name for name, _ in table.columns]
    classes = next((at for at, name in enumerate(first[:-1]) if not NUMERIC.fullmatch(name)), len(first) - 1)
    # Lines above the row that was taken for a header would be patients too.
    if classes < 2 or "lines above the header" in table.skipped:
        raise DataRefused(f"The file has no header, and its columns cannot be told without one. {HEADERS}")
    names = [f"proba_{at}" for at in range(classes)]
    names += [*(f"subgroup_{at}" for at in range(1, len(first) - classes)), "label"]
    skipped = dict(table.skipped)
    lost = 1 + skipped.pop("repeated headers", 0)
    columns = [
        Cells(
            pa.concat_arrays([cells.text, pa.array([value], cells.text.type)]),
            np.append(cells.index.astype(np.int64), [len(cells.text)] * lost),
        )
        for value, cells in table.columns
    ]
    return replace(
        table,
        names=tuple(names),
        columns=tuple(zip(names, columns, strict=True)),
        lines=np.append(table.lines, [1] * lost),
        ragged=np.append(table.ragged, [False] * lost),
        skipped=skipped,
    )


def _read(path: Path, layout: FileOptions) -> RawTable:
    """Only the columns that are needed, which the header has to tell."""
    wanted = {*layout.columns, *layout.keep, *([] if layout.risk else ["risk", "proba_0", "proba_1"])}
    wanted |= set() if layout.outcome else {"outcome", "label"}
    table = read_table(path, wanted, sheet=layout.sheet, encoding=layout.encoding)
    if not table.columns and _is_headerless(table):
        return _with_calzone_header(read_table(path, sheet=layout.sheet, encoding=layout.encoding))
    if not table.columns:
        raise DataRefused(
            f"The file has no column {table.absent(layout.outcome or 'outcome')} and no column "
            f"{table.absent(layout.risk or 'risk')}. Name them with --outcome and --risk. "
            f"Has it no header? {HEADERS}"
        )
    more = {*_subgroup_columns(table), *([] if layout.risk else _numbered(table, "proba"))}
    more |= set() if layout.patient else set(filter(like_a_patients_id, table.names))
    if more <= wanted:
        return table
    return read_table(path, wanted | more, sheet=layout.sheet, encoding=layout.encoding)


def _selected(table: RawTable, layout: FileOptions) -> RawTable:
    naming = {*filter(like_a_patients_id, table.names), *filter(None, [layout.patient])}
    table = in_the_study(table, layout.keep)
    if naming:
        table = with_values(table, [it for name in (*naming, *layout.keep) if (it := table.find(name))])
    if not len(table):
        raise none_left(table)
    return table


def _one_question(labels: Floats, probabilities: Floats, layout: FileOptions) -> tuple[Floats, Floats]:
    if layout.top_class:
        return top_class(labels, probabilities)
    if not (event := layout.event or "1").isdecimal():
        raise UsageError("With class probabilities, --event is the number of a class, such as 1.")
    return one_against_rest(labels, probabilities, int(event))


def _predictions(table: RawTable, layout: FileOptions) -> Predictions:
    read = ColumnReader(table, layout)
    label = layout.outcome or ("label" if table.find("label") and not table.find("outcome") else "outcome")
    classes = [] if layout.risk or table.find("risk") else _numbered(table, "proba")
    if len(classes) > 1:
        columns = {label: read.numbers(label, "--outcome")} | {name: read.risk(name) for name in classes}
    elif layout.top_class:
        raise UsageError("--top-class needs a column for each class: proba_0, proba_1 and so on.")
    else:
        columns = {"the outcome": read.outcome(label), "the risk": read.risk(layout.risk or "risk")}
    if len(classes) > 1 and (layout.time or layout.risk_of != "event"):
        raise UsageError("With --time or --risk-of, name the one column of risks, with --risk.")
    others = {name: read.risk(name, "--compare") for name in layout.compare}
    named = {"time": layout.time, "weight": layout.weight, "imputation": layout.imputation}
    more = {f"the {role}": read.amounts(name, f"--{role}") for role, name in named.items() if name}
    needed = columns | {f"the other risk, {name},": it for name, it in others.items()} | more
    unimputed = _unimputed(more.get("the imputation"), needed)
    kept = read.complete(needed, ~unimputed)
    first, *rest = (values[kept] for values in columns.values())
    by_class = (first, np.column_stack(rest)) if len(classes) > 1 else None
    outcome, risk = _one_question(*by_class, layout) if by_class else (first, rest[0])
    time, weights, imputation = (more[f"the {role}"][kept] if name else None for role, name in named.items())
    cohort = Cohort.of(
        outcome,
        patient=read.patients(layout.patient, kept) if layout.patient else None,
        weights=weights,
        time=time,
        horizon=layout.horizon,
        site=read.labels(layout.site, "--site")[kept] if layout.site else None,
    )
    left_out: dict[str, int | np.integer] = {
        "rows with a missing value": (~kept & ~unimputed).sum(),
        "rows from before imputing": unimputed.sum(),
        **{why: len(part) for why, part in table.aside.items()},
    }
    return Predictions(
        layout=layout,
        cohort=cohort,
        risk=risk,
        model="proba" if by_class else layout.risk or "risk",
        other_risks={name: it[kept] for name, it in others.items()},
        imputation=imputation,
        caution=read.caution(
            kept if imputation is None else kept & (more["the imputation"] == imputation[0])
        ),
        subgroups={name: read.labels(name)[kept] for name in layout.subgroups or _subgroup_columns(table)},
        classes=by_class,
        rows_read=len(table) + sum(map(len, table.aside.values())),
        skipped={kind: int(count) for kind, count in left_out.items()} | table.skipped,
    )


def _unimputed(imputation: Floats | None, columns: dict[str, Floats]) -> Mask:
    """mice, Stata and SPSS save the data as it was too, numbered 0. It has gaps that the others lack."""
    gaps = np.asarray(np.isnan(np.array([*columns.values()])).any(axis=0))
    first: Mask = np.zeros(gaps.size, bool) if imputation is None else imputation == 0
    return first & bool(first.any() and not first.all() and gaps[first].mean() > gaps[~first].mean())


def read_predictions(path: Path, layout: FileOptions) -> Predictions:
    """Read every row, or refuse the file with the option that would mend it."""
    try:
        return _predictions(_selected(_read(path, layout), layout), layout)
    except DataRefused as error:
        # The reader words its mends for a plan, and this command has options in its place.
        raise DataRefused(re.sub(r"extract\.(\w+) in the plan", r"--\1", str(error))) from None
