"""A person's decisions on the data: `calwatch withdraw`, `exclude`, `erase` and `prune`."""

from functools import partial
from typing import Annotated, Literal

import typer

from calcore.errors import UsageError
from flows.commands.deciding import Site, Undo, Why, decide
from flows.commands.options import DEFAULT_WORKSPACE, AsJson, Person, RunId, WorkspaceDir, iso_date


def withdraw(
    run_id: RunId,
    site: Annotated[str | None, typer.Option(help="Only this site's rows.")] = None,
    file: Annotated[str | None, typer.Option(metavar="NAME", help="Only the file of this name.")] = None,
    undo: Undo = False,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Take a run's extracts back out, as if they had never come."""
    from tasks import choices
    from tasks.workspace.layout import Workspace

    make = partial(choices.withdraw, Workspace(workspace), run=run_id, site=site, file=file, undo=undo)
    decide(workspace, make, by, reason, as_json)


def exclude(
    site: Site,
    first: Annotated[str, typer.Option("--from", metavar="DATE", help="The first day, as YYYY-MM-DD.")],
    last: Annotated[str, typer.Option("--to", metavar="DATE", help="The last day.")],
    undo: Undo = False,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Leave a site's patients of one period out of the evidence."""
    from tasks import choices
    from tasks.workspace.layout import Workspace

    start, end = iso_date(first, "--from"), iso_date(last, "--to")
    if not (start and end):
        raise UsageError("Give both --from and --to, as YYYY-MM-DD.")
    make = partial(choices.exclude, Workspace(workspace), site=site, first=start, last=end, undo=undo)
    decide(workspace, make, by, reason, as_json)


def erase(
    whose: Annotated[str, typer.Argument(metavar="ID", help="A presentation's id, or a patient's.")],
    site: Annotated[str, typer.Option(help="The site whose id it is.")],
    of: Annotated[
        Literal["presentation", "patient"] | None, typer.Option(help="Which it is, if it could be either.")
    ] = None,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Remove a presentation or a patient for good, and keep them out of later extracts."""
    from tasks import choices
    from tasks.workspace.erased import Subject

    subject = Subject(site, whose.strip(), "id" if of == "presentation" else of)
    decide(workspace, partial(choices.erase, subject=subject), by, reason, as_json, subject=subject)


def prune(
    older_than: Annotated[
        int | None, typer.Option(min=0, metavar="DAYS", help="By default, the plan's retention.extract_days.")
    ] = None,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Delete the raw copies of old extracts. Their cleaned rows stay."""
    from tasks import choices
    from tasks.workspace.layout import Workspace

    decide(workspace, partial(choices.prune, Workspace(workspace), days=older_than), by, reason, as_json)
