"""A file of predictions as arrays: named columns, or calzone's ``proba_0,proba_1,...,subgroup_*,label``."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from calcore.charts.models import MOST_MODELS
from calcore.cohort import Cohort
from calcore.errors import DataRefused, UsageError
from calcore.evaluation import one_against_rest, top_class
from calcore.inputs import LARGEST_AMOUNT, ROUNDING, Floats, Indices, looks_censored, patient_numbers
from calcore.verdict import FEWEST_PATIENTS
from expectations.fields import header_key, plain
from tasks.extracts.cells import Cells, Fault, Mask
from tasks.extracts.codes import NOT_RECORDED, loosely, parse_flags
from tasks.extracts.draft.names import like_a_follow_up, like_a_patients_id
from tasks.extracts.formats.grid import NUMERIC
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.numbers import as_proportions, parse_numbers
from tasks.extracts.table import RawTable, read_table

HEADERS = "Give it a first line such as outcome,risk or proba_0,proba_1,subgroup_1,label."


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What the user has said about the file, in the options of `calwatch evaluate`."""

    outcome: str | None = None
    risk: str | None = None
    compare: tuple[str, ...] = ()
    patient: str | None = None
    weight: str | None = None
    time: str | None = None
    horizon: float | None = None
    competing: tuple[str, ...] = ()
    site: str | None = None
    imputation: str | None = None
    subgroups: tuple[str, ...] = ()
    event: str | None = None
    no_event: tuple[str, ...] = ()
    top_class: bool = False
    percent: bool = False
    drop_missing: bool = False
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if (self.time is None) != (self.horizon is None) or (
            self.horizon is not None and not self.horizon > 0
        ):
            raise UsageError(
                "Give both --time and a --horizon above 0: the time that the risk is for, in its unit."
            )
        if (self.competing or self.site) and not self.time:
            raise UsageError(
                "--competing and --site need --time and --horizon. To split by site, use --subgroup."
            )
        if len(self.compare) >= MOST_MODELS:
            raise UsageError(f"--compare takes up to {MOST_MODELS - 1} columns.")
        if {loosely(it) for it in (self.event or "1", *self.no_event)} & set(map(loosely, self.competing)):
            raise UsageError(
                "A code cannot be --competing and have another meaning. Check --event, which is 1 by default."
            )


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
    subgroups: dict[str, "pd.Series[str]"]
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
    roles = (
        layout.outcome,
        layout.risk,
        layout.patient,
        layout.weight,
        layout.time,
        layout.site,
        layout.imputation,
    )
    stated = filter(None, (*roles, *layout.compare, *layout.subgroups))
    wanted = {*stated, *([] if layout.risk else ["risk", "proba_0", "proba_1"])}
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


@dataclass(frozen=True)
class _Columns:
    """Each method gives a column's values, NaN where one is missing, and refuses any other fault."""

    table: RawTable
    layout: FileOptions

    def cells(self, name: str, option: str) -> Cells:
        if (cells := self.table.find(name)) is None:
            raise DataRefused(
                f"The file has no column {self.table.absent(name)}. Name the column with {option}."
            )
        return cells

    def refuse(self, wrong: Mask, fault: str, mend: str) -> None:
        if wrong.any():
            where = f"{wrong.sum():,} of {wrong.size:,} rows, first on line {self.table.lines[wrong].min():,}"
            raise DataRefused(f"{fault} in {where}. {mend}")

    def numbers(self, name: str, option: str, *, percent: bool = False) -> Floats:
        cells = self.cells(name, option)
        parsed = parse_numbers(cells, self.table, name, decimal=self.layout.decimal, unit="%")
        parsed = as_proportions(parsed, cells, percent=percent).take(cells.index)
        unread = ~np.isin(parsed.faults, (Fault.NONE, Fault.MISSING))
        self.refuse(unread, f"{name} is not a plain number", "Correct those cells.")
        return parsed.values

    def risk(self, name: str, option: str = "--risk") -> Floats:
        risk = self.numbers(name, option, percent=self.layout.percent)
        percentages = not self.layout.percent and not ((risk < -ROUNDING) | (risk > 100)).any()
        mend = "If these are percentages, add --percent." if percentages else "A risk is a probability."
        self.refuse((risk < -ROUNDING) | (risk > 1 + ROUNDING), f"{name} is outside 0 to 1", mend)
        return risk

    def amounts(self, name: str, option: str) -> Floats:
        values = self.numbers(name, option)
        self.refuse(
            (values < 0) | (values > LARGEST_AMOUNT),
            f"{name} is below 0 or has no bound",
            "Correct those cells.",
        )
        return values

    def outcome(self, name: str) -> Floats:
        cells, event, no_event = self.cells(name, "--outcome"), self.layout.event, self.layout.no_event
        events = () if event is None else (event,)
        competing = self.layout.competing if self.layout.time else None
        parsed = parse_flags(cells, events, no_event, competing=competing)
        unknown = parsed.faults == Fault.UNKNOWN_CODE
        if (
            events
            and not (no_event or self.layout.time)
            and unknown.any()
            and (parsed.values == 1).any()
            and 0 not in parsed.values
        ):
            # The event's code is known, so a single other code can only mean that there was none.
            parsed = parse_flags(cells, events, [cells.text[int(unknown.argmax())].as_py()])
        parsed = parsed.take(cells.index)
        mend = (
            "Check --event, and list every other code with --no-event."
            if events
            else "Say which code is the event: if it is coded 1 and 2, add --event 2 or --event 1."
        )
        if self.layout.time:
            mend = "Name each code: --event for the event, --no-event for censored, or --competing."
        elif not events:
            mend += " If 2 is a competing event, add --time, --horizon and --competing 2."
        self.refuse(parsed.faults == Fault.UNKNOWN_CODE, f"{name} is neither an event nor no event", mend)
        return parsed.values

    def labels(self, name: str, option: str = "--subgroup") -> "pd.Series[str]":
        cells = self.cells(name, option)
        text = pd.Series(cells.text.to_pandas()).replace(dict(cells.labels))
        # Labels that differ only in case or spacing are one level, under its commonest spelling.
        commonest_last = text.take(cells.index).value_counts(ascending=True).index
        spellings = {plain(label): label for label in commonest_last} | dict.fromkeys(NOT_RECORDED)
        levels = pd.Categorical(text.map({label: spellings[plain(label)] for label in commonest_last}))
        return pd.Series(levels.take(cells.index))

    def patients(self, name: str, kept: Mask) -> Indices | None:
        ids, faults = parse_ids(self.cells(name, "--patient"))
        rounded = (faults == Fault.ROUNDED_BY_A_SPREADSHEET) & bool(self.layout.patient)
        self.refuse(rounded, f"{name} was rounded by a spreadsheet", "Export the file again.")
        return patient_numbers(pd.Series(pd.array(ids, dtype="str"))[kept], int(kept.sum()))

    def caution(self, kept: Mask) -> str:
        """Of a column that the options do not name. With imputations, `kept` are the rows of one."""
        for name in () if self.layout.time else filter(like_a_follow_up, self.table.names):
            return (
                f"The column {name} looks like a follow-up time. Each outcome was taken as final, which is "
                f"wrong if follow-up varies. Then add --time {shlex.quote(name)} and --horizon."
            )
        for name in () if self.layout.patient else filter(like_a_patients_id, self.table.names):
            if (numbers := self.patients(name, kept)) is not None and numbers.max() >= FEWEST_PATIENTS:
                return (
                    f"The column {name} looks like a patient's id, and has {numbers.max() + 1:,} values in "
                    f"{numbers.size:,} rows. Each row was taken for a patient, so the intervals may "
                    f"be too narrow and the verdict wrong. Add --patient {shlex.quote(name)}."
                )
        return ""

    def complete(self, columns: dict[str, Floats], wanted: Mask) -> Mask:
        """The wanted rows that have a value in every one of these columns. The first is the outcome."""
        self.refuse(self.table.ragged, "The number of fields is not the header's", "Export the file again.")
        missing = {name: np.isnan(values) & wanted for name, values in columns.items()}
        if why := looks_censored(int(next(iter(missing.values())).sum()), int(wanted.sum())):
            mend = 'Add --no-event "" if an empty cell means censored' + ", with --time and --horizon" * (
                not self.layout.time
            )
            raise DataRefused(
                f"{why} {mend}. If the gaps have nothing to do with the outcome, delete those rows."
            )
        if not self.layout.drop_missing:
            for name, rows in missing.items():
                self.refuse(rows, f"{name} is missing", "To leave those rows out, add --drop-missing.")
        kept: Mask = wanted & ~np.any(list(missing.values()), axis=0)
        if not kept.any():
            raise DataRefused(f"No row has a value for each of {', '.join(columns)}.")
        return kept


def _one_question(labels: Floats, probabilities: Floats, layout: FileOptions) -> tuple[Floats, Floats]:
    if layout.top_class:
        return top_class(labels, probabilities)
    if not (event := layout.event or "1").isdecimal():
        raise UsageError("With class probabilities, --event is the number of a class, such as 1.")
    return one_against_rest(labels, probabilities, int(event))


def _predictions(table: RawTable, layout: FileOptions) -> Predictions:
    read = _Columns(table, layout)
    label = layout.outcome or ("label" if table.find("label") and not table.find("outcome") else "outcome")
    classes = [] if layout.risk or table.find("risk") else _numbered(table, "proba")
    if len(classes) > 1:
        columns = {label: read.numbers(label, "--outcome")} | {name: read.risk(name) for name in classes}
    elif layout.top_class:
        raise UsageError("--top-class needs a column for each class: proba_0, proba_1 and so on.")
    else:
        columns = {"the outcome": read.outcome(label), "the risk": read.risk(layout.risk or "risk")}
    if len(classes) > 1 and layout.time:
        raise UsageError("With --time, name the one column of risks by the horizon, with --risk.")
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
    left_out = {
        "rows with a missing value": (~kept & ~unimputed).sum(),
        "rows from before imputing": unimputed.sum(),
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
        rows_read=len(table),
        skipped={kind: int(count) for kind, count in left_out.items()} | table.skipped,
    )


def _unimputed(imputation: Floats | None, columns: dict[str, Floats]) -> Mask:
    """mice, Stata and SPSS save the data as it was too, numbered 0. It has gaps that the others lack."""
    gaps = np.asarray(np.isnan(list(columns.values())).any(axis=0))
    first: Mask = np.zeros(gaps.size, bool) if imputation is None else imputation == 0
    return first & bool(first.any() and not first.all() and gaps[first].mean() > gaps[~first].mean())


def read_predictions(path: Path, layout: FileOptions) -> Predictions:
    """Read every row, or refuse the file with the option that would mend it."""
    try:
        return _predictions(_read(path, layout), layout)
    except DataRefused as error:
        # The reader words its mends for a plan, and this command has options in its place.
        raise DataRefused(re.sub(r"extract\.(\w+) in the plan", r"--\1", str(error))) from None
