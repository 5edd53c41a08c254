"""Arguments and options that several commands share."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError

DEFAULT_WORKSPACE = Path("workspace")

PlanFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The analysis plan (YAML).")]
ExtractFile = Annotated[Path, typer.Argument(exists=True, help="A file of patient rows.")]
OutcomeFiles = Annotated[
    list[Path] | None,
    typer.Option(exists=True, metavar="FILE", help="A file of outcomes, where the plan has them come apart."),
]
WorkspaceDir = Annotated[
    Path, typer.Option(file_okay=False, envvar="CALWATCH_WORKSPACE", help="Where runs and models are kept.")
]
SiteName = Annotated[str | None, typer.Option(help="The site of rows that do not name their own.")]
AsOf = Annotated[
    str | None, typer.Option(metavar="DATE", help="The day the extract was taken, as YYYY-MM-DD.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def _said(text: str) -> str:
    if not text.strip():
        raise typer.BadParameter("say why, for whoever reads the record.")
    return text.strip()


RunId = Annotated[str, typer.Argument(help="A run's id, its number, or `last`.")]
Reason = Annotated[str, typer.Option(callback=_said, help="Why. It goes on the record, so name no patient.")]
Person = Annotated[str | None, typer.Option(help="Who decided. By default, this login.")]


def person(by: str | None) -> str:
    from tasks.workspace.chain import login

    return by or login()


def absolute(paths: list[Path] | None) -> list[str] | None:
    return [str(path.absolute()) for path in paths] if paths else None


def today() -> date:
    return datetime.now().astimezone().date()


def iso_date(text: str | None, option: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise UsageError(f"{option} must be a date written as YYYY-MM-DD, such as 2025-03-31.") from None
