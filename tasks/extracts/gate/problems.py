"""The file that lists an extract's offending rows. It holds patients' values, so it belongs in private/."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calcore.screening.series import Whole
from tasks.extracts.cells import Fault, spreadsheet_safe
from tasks.extracts.cleaning import CONFLICT, RAGGED, Cleaned
from tasks.extracts.gate.report import GateReport

MOST_ROWS_OF_A_KIND = 10_000


def write_problems(report: GateReport, path: Path) -> int:
    """Write each offending cell with its line, for the owner alone. With none, write no file.

    Returns the number of cells listed.
    """
    cleaned, rows = report.cleaned, report.cleaned.rows
    listed = []
    for name, problem, every in _problems(report):
        chosen = np.sort(every)[:MOST_ROWS_OF_A_KIND]
        if len(chosen) < len(every):
            problem += f" (the first {len(chosen):,} of {len(every):,})"
        part = rows[["_line", "_site", "_id"]].iloc[chosen].fillna({"_id": ""})
        for (line, site, id_), value in zip(part.to_numpy(), _written(cleaned, name, chosen), strict=True):
            listed.append((line, site, id_, name, problem, value))
    if listed:
        # The byte-order mark is what makes Excel read UTF-8.
        with open(path, "w", encoding="utf-8-sig", newline="", opener=_private) as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(("line", "site", "id", "column", "problem", "value"))
            writer.writerows((line, *map(spreadsheet_safe, texts)) for line, *texts in sorted(listed))
    return len(listed)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _problems(report: GateReport) -> Iterator[tuple[str, str, Whole]]:
    cleaned, status = report.cleaned, report.cleaned.rows["_status"]
    ragged = (status == RAGGED).to_numpy()
    yield "", RAGGED, np.flatnonzero(ragged)
    for reason in status.cat.categories:
        name, _, words = reason.rpartition(": ")
        if words in (CONFLICT, *(fault.words for fault in Fault if fault < Fault.UNKNOWN_CODE)):
            yield name, words, np.flatnonzero(status == reason)
    for name, faults in cleaned.faults.items():
        for fault in np.unique(faults[faults >= Fault.UNKNOWN_CODE]).tolist():
            yield name, Fault(fault).words, np.flatnonzero(faults == fault)
    # The gate's other findings are about rows that are each in order, and so not listed yet.
    for it in report.failed:
        if it.check not in ("bad_values", "excluded_rows"):
            yield it.column, f"{it.status}: {it.check.replace('_', ' ')}", it.rows


def _written(cleaned: Cleaned, name: str, rows: Whole) -> list[str]:
    """The cells of these rows as the file has them."""
    texts = np.full(len(rows), "", object)
    for reader in cleaned.readers:
        own = slice(None) if reader.rows is None else np.isin(rows, reader.rows)
        if name and (cells := reader.find(name)) is not None:
            part = cells.take(rows[own])
            texts[own] = part.text.take(part.index).to_pylist()
    return list(texts)
