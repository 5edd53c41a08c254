"""The columns of a file of predictions, each read for its role."""

import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.errors import DataRefused
from calcore.inputs import LARGEST_AMOUNT, ROUNDING, Floats, Indices, looks_censored, patient_numbers
from calcore.verdict import FEWEST_PATIENTS
from expectations.fields import plain
from tasks.extracts.cells import Cells, Fault, Mask
from tasks.extracts.codes import NOT_RECORDED, parse_flags
from tasks.extracts.draft.names import like_a_follow_up, like_a_patients_id
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.numbers import as_proportions, parse_numbers, risk_of_event
from tasks.extracts.table import RawTable
from tasks.predictions.options import FileOptions


@dataclass(frozen=True)
class ColumnReader:
    """Each method gives a column's values, NaN where one is missing, and refuses any other fault."""

    table: RawTable
    layout: FileOptions

    def cells(self, name: str, option: str) -> Cells:
        if (cells := self.table.find(name, beside=self.layout.columns)) is None:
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
        parsed = parse_numbers(
            cells, self.table, name, missing=self.layout.missing_values, decimal=self.layout.decimal, unit="%"
        )
        parsed = as_proportions(parsed, cells, percent=percent).take(cells.index)
        unread = ~np.isin(parsed.faults, (Fault.NONE, Fault.MISSING))
        self.refuse(unread, f"{name} is not a plain number", "Correct them, or use --missing-values.")
        return parsed.values

    def risk(self, name: str, option: str = "--risk") -> Floats:
        risk = self.numbers(name, option, percent=self.layout.percent)
        percentages = not self.layout.percent and not ((risk < -ROUNDING) | (risk > 100)).any()
        mend = "If these are percentages, add --percent." if percentages else "A risk is a probability."
        self.refuse((risk < -ROUNDING) | (risk > 1 + ROUNDING), f"{name} is outside 0 to 1", mend)
        return risk_of_event(risk, self.layout.risk_of)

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
        missing = self.layout.missing_values
        parsed = parse_flags(cells, events, no_event, competing=competing, missing=missing)
        unknown = parsed.faults == Fault.UNKNOWN_CODE
        if (
            events
            and not (no_event or self.layout.time)
            and unknown.any()
            and (parsed.values == 1).any()
            and 0 not in parsed.values
        ):
            # The event's code is known, so a single other code can only mean that there was none.
            parsed = parse_flags(cells, events, [cells.text[int(unknown.argmax())].as_py()], missing=missing)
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

    def labels(self, name: str, option: str = "--subgroup") -> pd.Series[str]:
        cells = self.cells(name, option)
        text = pd.Series(cells.text.to_pandas()).replace(dict(cells.labels))
        # Labels that differ only in case or spacing are one level, under its commonest spelling.
        commonest_last = text.take(cells.index).value_counts(ascending=True).index
        spellings = {plain(label): label for label in commonest_last}
        spellings |= dict.fromkeys((*NOT_RECORDED, *map(plain, self.layout.missing_values)))
        levels = pd.Categorical(text.map({label: spellings[plain(label)] for label in commonest_last}))
        return pd.Series(levels.take(cells.index))

    def patients(self, name: str, kept: Mask) -> Indices | None:
        ids, faults = parse_ids(self.cells(name, "--patient"), self.layout.missing_values)
        rounded = (faults == Fault.ROUNDED_BY_A_SPREADSHEET) & bool(self.layout.patient)
        self.refuse(rounded, f"{name} was rounded by a spreadsheet", "Export the file again.")
        return patient_numbers(pd.Series(pd.array(ids, dtype="str"))[kept], int(kept.sum()))

    def caution(self, kept: Mask) -> str:
        """Of columns that the options do not name. With imputations, `kept` are the rows of one."""
        times = [] if self.layout.time else list(filter(like_a_follow_up, self.table.names))
        said = [
            f"The column {name} looks like a follow-up time. Each outcome was taken as final, which is "
            f"wrong if follow-up varies. Then add --time {shlex.quote(name)} and --horizon."
            for name in times[:1]
        ]
        for name in () if self.layout.patient else filter(like_a_patients_id, self.table.names):
            if (numbers := self.patients(name, kept)) is not None and numbers.max() >= FEWEST_PATIENTS:
                said.append(
                    f"The column {name} looks like a patient's id, and has {numbers.max() + 1:,} values in "
                    f"{numbers.size:,} rows. Each row was taken for a patient, so the intervals may "
                    f"be too narrow and the verdict wrong. Add --patient {shlex.quote(name)}."
                )
                break
        return " ".join(said)

    def complete(self, columns: dict[str, Floats], wanted: Mask) -> Mask:
        """The wanted rows that have a value in every one of these columns. The first is the outcome."""
        self.refuse(self.table.ragged, "The number of fields is not the header's", "Export the file again.")
        missing = {name: np.isnan(values) & wanted for name, values in columns.items()}
        if why := looks_censored(int(next(iter(missing.values())).sum()), int(wanted.sum())):
            timed = "" if self.layout.time else ", with --time and --horizon"
            raise DataRefused(
                f'{why} Add --no-event "" if an empty cell means censored{timed}. '
                "If the gaps have nothing to do with the outcome, delete those rows."
            )
        if not self.layout.drop_missing:
            for name, rows in missing.items():
                self.refuse(rows, f"{name} is missing", "To leave those rows out, add --drop-missing.")
        kept: Mask = wanted & ~np.any(list(missing.values()), axis=0)
        if not kept.any():
            raise DataRefused(f"No row has a value for each of {', '.join(columns)}.")
        return kept
