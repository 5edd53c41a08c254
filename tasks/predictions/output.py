"""Write an evaluation to a folder, replacing only what an earlier evaluation wrote."""

import itertools
import json
import tempfile
import warnings
from pathlib import Path

import pandas as pd

from calcore.errors import UsageError
from tasks.extracts.cells import spreadsheet_safe
from tasks.reports import REPORT
from tasks.reports.evaluation import evaluation_page
from tasks.results.store import Tables, read_tables, write_tables
from tasks.workspace.files import file_digest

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
    except (OSError, ValueError, KeyError, TypeError):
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


def _draw(folder: Path, tables: Tables) -> None:
    from calcore import plots

    figures = {
        "calibration": plots.calibration_plot(tables),
        "reliability": plots.reliability_plot(tables),
        "reliability_width": plots.reliability_plot(tables, binning="width"),
        "decision_curve": plots.decision_plot(tables),
        "roc": plots.roc_plot(tables),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")
    # A level is the user's text, so it goes in the title and never in a path.
    for number, subgroup in enumerate(tables["metrics"]["subgroup"].unique()[1:], start=1):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a letter that the font lacks
            plots.overview_plot(tables, subgroup=subgroup).savefig(folder / f"subgroup_{number}.png")


def write_output(folder: Path, tables: Tables, source: Path, *, plots: bool, csv: bool) -> None:
    """Stage everything first, so that a failure leaves the earlier results whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        staged = Path(name)
        write_tables(staged, tables, run_id=f"evaluate-{file_digest(source)[:12]}")
        # What is drawn and copied is what was stored, with its small groups suppressed.
        stored = read_tables(staged)
        (staged / REPORT).write_bytes(evaluation_page(staged, source.name).html())
        if plots:
            _draw(staged, stored)
        for title, table in stored.items() if csv else ():
            text: pd.DataFrame = table.select_dtypes("str").map(spreadsheet_safe, na_action="ignore")
            table.assign(**text).to_csv(staged / f"{title}.csv", index=False)
        written = {path.name: file_digest(path) for path in sorted(staged.iterdir())}
        (staged / RECEIPT).write_text(json.dumps({"format": FORMAT, "calwatch_files": written}, indent=1))
        for path in _replaceable(output_folder(source, folder)) or ():
            path.unlink()
        for file in (RECEIPT, *written):
            (staged / file).replace(folder / file)
