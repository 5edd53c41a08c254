"""A person's decisions on a site: acknowledge its breach, suspend or resume its model, rename or close it."""

from functools import partial
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.deciding import Site, Undo, Why, decide
from flows.commands.options import DEFAULT_WORKSPACE, AsJson, Person, WorkspaceDir, iso_date, today


def acknowledge(
    site: Site,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day, as YYYY-MM-DD.")] = None,
    undo: Undo = False,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Say that a breach is known. It stays a breach, and stops leading the page."""
    from tasks import choices

    if not (until or undo):
        raise UsageError("Give --until, the day on which to look at this breach again.")
    last = None if undo else iso_date(until, "--until")
    decide(workspace, partial(choices.acknowledge, site=site, until=last, today=today()), by, reason, as_json)


def suspend(
    site: Site,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Stop `score` from giving risks at a site. Checking goes on."""
    from tasks import choices

    decide(workspace, partial(choices.set_state, site=site, kind="suspend"), by, reason, as_json)


def resume(
    site: Site,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """End a suspension, or open a closed site again."""
    from tasks import choices

    decide(workspace, partial(choices.set_state, site=site, kind="resume"), by, reason, as_json)


def close(
    site: Site,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Stop checking a site, and scoring its patients."""
    from tasks import choices

    decide(workspace, partial(choices.set_state, site=site, kind="close"), by, reason, as_json)


def rename(
    old: Annotated[str, typer.Argument(help="The name until now.")],
    new: Annotated[str, typer.Argument(help="The new name, or another site to merge it into.")],
    undo: Undo = False,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Give a site a new name, with its evidence and its correction; or merge it into another."""
    from tasks import choices
    from tasks.workspace.layout import Workspace

    decide(
        workspace,
        partial(choices.rename, Workspace(workspace), old=old, new=new, undo=undo),
        by,
        reason,
        as_json,
    )
