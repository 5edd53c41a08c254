"""A person's decisions on versions: `calwatch release`, `reject`, `rollback` and `adopt`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calcore.errors import UsageError
from flows.commands.deciding import Site, Why, asked_why, decide, opened, record
from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    Person,
    PlanFile,
    Reason,
    WorkspaceDir,
    person,
    today,
)
from flows.commands.terminal import say, show_json

if TYPE_CHECKING:
    from expectations.plan import Plan
    from tasks.workspace.decisions import Release
    from tasks.workspace.state import State

Looked = Annotated[str | None, typer.Option(help="Go on only if this is still the site's proposal.")]


def release(
    sites: Annotated[list[str] | None, typer.Argument(help="The sites.", show_default=False)] = None,
    every: Annotated[bool, typer.Option("--all", help="Every site whose proposal is cleared.")] = False,
    reason: Annotated[
        str | None, typer.Option(help="Why. Without it, the effect is shown and nothing is released.")
    ] = None,
    override: Annotated[
        bool, typer.Option("--override", help="Release a proposal that has not passed its checks.")
    ] = False,
    version: Looked = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Show what a site's proposal would change; with --reason, put it into use."""
    from expectations.fields import plain
    from flows.decisions import Choice
    from tasks import releases
    from tasks.status import sentences
    from tasks.workspace.layout import Workspace
    from tasks.workspace.plans import current_plan

    if bool(sites) == every or (version and len(sites or ()) != 1):
        raise UsageError("Name one or more sites, or give --all. With --version, name just one.")
    state = opened(workspace)
    waiting = {name: it.proposal for name, it in state.sites.items() if it.proposal}
    approved = [name for name in waiting if plain(person(by)) in map(plain, state.sites[name].approved_by)]
    chosen = sites or [
        name for name, proposal in waiting.items() if (proposal.cleared or override) and name not in approved
    ]
    if not chosen:
        left = [name for name in waiting if name not in approved]
        failing = f" Those at {', '.join(left)} have not passed their checks." if left else ""
        raise UsageError(f"No cleared proposal awaits release.{failing}")
    looked_at = {site: releases.proposal_at(state, site, version).version for site in chosen}
    plan = current_plan(Workspace(workspace), state)
    shown = _proposals(workspace, state, plan, list(looked_at))
    if not as_json:
        for site in shown:
            say(
                f"{site['site']}: {sentences.named(site['version'])} in place of "
                f"{sentences.named(site['in_use'])}",
                "bold",
            )
            say("\n".join(f"  {line}" for line in site["effect"]))
        if every and (left := [name for name in waiting if name not in (*chosen, *approved)]):
            say(f"Left out, as they have not passed their checks: {', '.join(left)}.", "yellow")
    if why := asked_why(reason, as_json):

        def releasing(now: State) -> Release:
            approvals = current_plan(Workspace(workspace), now).updates.approvals
            return releases.release(
                now,
                looked_at,
                by=person(by),
                reason=why,
                override=override,
                words=plan.said,
                approvals=approvals,
            )

        record(workspace, Choice(releasing), as_json, [])
    elif as_json:
        show_json({"run_id": None, "proposals": shown})
    else:
        say("Nothing was released. To release, give this command again with --reason and your reason.")
        say("To turn a proposal down, give it with reject in place of release.")


def reject(
    site: Site,
    reason: Reason,
    version: Looked = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Turn down a site's proposal. A breach stands all the same."""
    from tasks import releases

    decide(workspace, partial(releases.reject, site=site, looked_at=version), by, reason, as_json)


def rollback(
    site: Site,
    reason: Reason,
    to: Annotated[str | None, typer.Option(help="A version that was in use. By default, the last.")] = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Put an earlier version back into use at a site."""
    from tasks import releases

    decide(workspace, partial(releases.rollback, site=site, to=to), by, reason, as_json)


def _proposals(workspace: Path, state: State, plan: Plan, sites: list[str]) -> list[dict[str, Any]]:
    """Each site's proposal, its checks and what it would change, in the sentences of its page."""
    from tasks.reports.view import View
    from tasks.status import sentences, status_of
    from tasks.workspace.layout import Workspace

    view = View(Workspace(workspace), state, plan, status_of(state, plan, today()))
    found = []
    for name in sites:
        site, compared = view.status.sites[name], view.compared(name)
        assert site.proposal is not None
        effect = [f"On {compared.patients}:", compared.effect, *compared.sides] if compared else []
        effect += compared.band_lines if compared else []
        checks = [sentences.checked(it) for it in site.proposal.checks]
        doubts = [f"{sentences.WHAT_ELSE}:", *(f"- {text}" for text in site.proposal.explanations)]
        described = {"site": name, "in_use": site.in_use, "effect": [site.action, *checks, *doubts, *effect]}
        found.append(described | site.proposal.model_dump())
    return found


def adopt(
    plan: PlanFile,
    refit: Annotated[
        bool, typer.Option("--refit", help="Make the model afresh, even if the plan has the same.")
    ] = False,
    reason: Why = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Put a plan's new threshold, tolerance, rules or model into force."""
    from expectations.plan import read_plan_text
    from tasks import choices
    from tasks.workspace.layout import Workspace

    text = read_plan_text(plan)
    make = partial(choices.adopt, Workspace(workspace), plan_text=text, refit=refit)
    decide(workspace, make, by, reason, as_json, plan_text=text)
