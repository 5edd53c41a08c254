"""Write an evaluation to a folder, replacing only what an earlier evaluation wrote."""

import itertools
import json
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from calcore.errors import UsageError
from tasks.extracts.cells import spreadsheet_safe
from tasks.extracts.formats.archives import source_digest
from tasks.reports import REPORT
from tasks.reports.evaluation import evaluation_page
from tasks.results.store import Tables, read_tables, write_tables
from tasks.workspace.files import file_digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Lists each file that was written, with its hash: one that was edited since is no longer ours to replace.
RECEIPT = "evaluation.json"
FORMAT = 1


def _replaceable(folder: Path) -> list[Path] | None:
    """The folder's files, if they are all an earlier evaluation's and unchanged."""
    if not folder.is_dir():
        return None if folder.exists() else []
    # A file manager leaves hidden files in a folder that is merely looked at.
    files = [path for path in folder.iterdir() if not path.name.startswith(".")]
    try:
        written = dict(json.loads((folder / RECEIPT).read_bytes())["calwatch_files"])
    except OSError, ValueError, KeyError, TypeError:
        return None if files else []
    ours = (
        path.name == RECEIPT or (path.is_file() and written.get(path.name) == file_digest(path))
        for path in files
    )
    return files if all(ours) else None


def output_folder(source: Path, stated: Path | None) -> Path:
    """The folder that was asked for, or else the first free one named after the file."""
    if stated is None:
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        folders = (Path(f"{source.stem}-evaluation{suffix}") for suffix in suffixes)
        return next(folder for folder in folders if _replaceable(folder) is not None)
    if _replaceable(stated) is None:
        raise UsageError(
            f"{stated} holds files that `calwatch evaluate` did not write, or that were edited since. "
            "Give --out a new or empty folder."
        )
    return stated


def _draw(folder: Path, tables: Tables, formats: Sequence[str], dpi: int) -> None:
    from calcore import plots

    figures = {
        "calibration": plots.calibration_plot(tables),
        "reliability": plots.reliability_plot(tables),
        "reliability_width": plots.reliability_plot(tables, binning="width"),
        "decision_curve": plots.decision_plot(tables),
        "roc": plots.roc_plot(tables),
    }
    if others := [name for name in tables if name.startswith("other_")]:
        models = {tables["sites"]["risk_column"].item(): tables} | {
            other: {
                name.removeprefix("other_"): tables[name][tables[name]["other"] == other] for name in others
            }
            for other in tables["other_metrics"]["other"].unique()
        }
        figures["calibration_models"] = plots.calibration_plot(models)
        figures["decision_curve_models"] = plots.decision_plot(models)

    def save(name: str, figure: Figure, dpi: float) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a letter that the font lacks
            for suffix in formats:
                figure.savefig(folder / f"{name}.{suffix}", dpi=dpi)

    for name, figure in figures.items():
        save(name, figure, dpi)
    # A level is the user's text, so it goes in the title and never in a path.
    for number, subgroup in enumerate(tables["metrics"]["subgroup"].unique()[1:], start=1):
        # It is twice as wide as the others, so on a page it is as fine.
        save(f"subgroup_{number}", plots.overview_plot(tables, subgroup=subgroup), dpi / 2)


def write_output(
    folder: Path, tables: Tables, source: Path, *, formats: Sequence[str], dpi: int, csv: bool
) -> None:
    """Stage everything first, so that a failure leaves the earlier results whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        staged = Path(name)
        write_tables(staged, tables, run_id=f"evaluate-{source_digest(source)[:12]}")
        # What is drawn and copied is what was stored, with its small groups suppressed.
        stored = read_tables(staged)
        (staged / REPORT).write_bytes(evaluation_page(staged, source.name).html())
        if formats:
            _draw(staged, stored, formats, dpi)
        for title, table in stored.items() if csv else ():
            text: pd.DataFrame = table.select_dtypes("str").map(spreadsheet_safe, na_action="ignore")
            table.assign(**text).to_csv(staged / f"{title}.csv", index=False)
        written = {path.name: file_digest(path) for path in sorted(staged.iterdir())}
        (staged / RECEIPT).write_text(json.dumps({"format": FORMAT, "calwatch_files": written}, indent=1))
        for path in _replaceable(output_folder(source, folder)) or ():
            path.unlink()
        for file in (RECEIPT, *written):
            (staged / file).replace(folder / file)
