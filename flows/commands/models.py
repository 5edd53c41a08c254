"""The commands on model versions: list, release, reject, roll back, score and export."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from calcore.errors import UsageError
from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    ExtractFile,
    Person,
    Reason,
    SiteName,
    WorkspaceDir,
    person,
)
from flows.commands.terminal import say, show_json, show_table

Site = Annotated[str, typer.Argument(help="The site.")]
Looked = Annotated[str | None, typer.Option(help="Go on only if this is still the latest version.")]


def models(
    site: SiteName = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """List each site's model versions, and which is in use."""
    from tasks.audit.lineage import version_lines
    from tasks.workspace.layout import Workspace

    lines = version_lines(Workspace.existing(workspace), site)
    if as_json:
        show_json({"models": lines})
    elif lines:
        show_table(list(lines[0]), (list(line.values()) for line in lines))
    else:
        say("There is no model yet.")


def release(
    site: Site,
    reason: Annotated[
        str | None, typer.Option(help="Why. Without it, the effect is shown and nothing is released.")
    ] = None,
    version: Looked = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
) -> None:
    """Show what a site's latest version would change; with --reason, put it into use."""
    from tasks.releases import impact_lines, impact_of_release, pending
    from tasks.workspace.chain import current_state
    from tasks.workspace.layout import Workspace

    home = Workspace.existing(workspace)
    state = current_state(home)
    standing = pending(state, site)
    say(f"{site}: {standing.latest} in place of {standing.in_use}", "bold")
    say("\n".join(f"  {line}" for line in impact_lines(impact_of_release(home, state, site))))
    if not reason and sys.stdin.isatty():
        reason = typer.prompt(
            "To release it, say why (or press Enter to leave it)", default="", show_default=False
        )
    if reason and reason.strip():
        _decide(workspace, "release", site, by, reason.strip(), version or standing.latest)
    else:
        say("Nothing was released. To release it, add --reason TEXT; to turn it down, use `calwatch reject`.")


def reject(
    site: Site,
    reason: Reason,
    version: Looked = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
) -> None:
    """Turn down the version that awaits release at a site."""
    _decide(workspace, "reject", site, by, reason, version)


def rollback(
    site: Site,
    reason: Reason,
    to: Annotated[str | None, typer.Option(help="A version that was in use. By default, the last.")] = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
) -> None:
    """Put an earlier version back into use at a site."""
    _decide(workspace, "rollback", site, by, reason, to)


def _decide(
    workspace: Path,
    kind: Literal["release", "reject", "rollback"],
    site: str,
    by: str | None,
    reason: str,
    version: str | None,
) -> None:
    from tasks.releases import record_decision
    from tasks.workspace.layout import Workspace

    manifest = record_decision(
        Workspace.existing(workspace), kind, site, by=person(by), reason=reason, version=version
    )
    standing = manifest.state.sites[site]
    say(f"{standing.action} {standing.in_use} is in use at {site}. Recorded as {manifest.run_id}.")


def score(
    extract: ExtractFile,
    site: SiteName = None,
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="A new .csv or .parquet file. By default, under private/scores/."),
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Give new rows their risk, by the version in use at their site."""
    from tasks.scoring import score_extract
    from tasks.workspace.layout import Workspace

    scored = score_extract(Workspace.existing(workspace), extract, site=site, out=out)
    if as_json:
        show_json(vars(scored))
    else:
        say(f"Scored {scored.scored:,} of {scored.read:,} rows; {scored.admitted:,} reach the threshold.")
        unscored = [f"No risk for {count:,}: {reason}" for reason, count in scored.unscored.items()]
        for line in (*unscored, *scored.warnings):
            say(f"  {line}", "yellow")
        say(f"Risks: {scored.path}")
    for name, reasons in scored.refused.items():
        say(f"Refused: site {name}. {' '.join(reasons)}", "red", stderr=True)
    if scored.refused:
        raise typer.Exit(3)


def export(
    version: Annotated[str | None, typer.Argument(help="Any version. By default, the one in use.")] = None,
    site: Annotated[str | None, typer.Option(help="The site whose version in use is wanted.")] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print a model version as a plain equation."""
    from calcore.modelling import Equation
    from tasks.audit.lineage import known_version, standing_of
    from tasks.run.plan_changes import current_plan
    from tasks.workspace.chain import current_state
    from tasks.workspace.layout import Workspace

    home = Workspace.existing(workspace)
    state = current_state(home)
    plan = current_plan(home, state)
    if version is None:
        in_use = {it.in_use for it in ([standing_of(state, site)] if site else state.sites.values())}
        if len(in_use) > 1:
            raise UsageError("The sites use different versions. Name a version, or a --site.")
        version = in_use.pop()
    stored = known_version(home, state, version)
    if as_json:
        return show_json({"model": version, "threshold": plan.threshold, "equation": stored.equation})
    say(f"{plan.name} {version}: {stored.description}, for {stored.site or 'every site'}")
    say(Equation.from_dict(stored.equation).to_text())
    return say(f"A patient is treated when risk >= {plan.threshold:.12g}.")
