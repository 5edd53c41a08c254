"""The commands on model versions: list, score and export."""

import json
from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.exits import Exit
from flows.commands.options import DEFAULT_WORKSPACE, AsJson, ExtractFile, SiteName, WorkspaceDir
from flows.commands.running import announce
from flows.commands.terminal import say, show_json, show_table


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
        say(f"Risks: {scored.path}\nRecorded as {scored.run_id}.")
    if scored.jumps:
        announce(workspace)
    for name, reasons in scored.refused.items():
        say(f"Refused: site {name}. {' '.join(reasons)}", "red", stderr=True)
    if scored.refused:
        raise typer.Exit(Exit.REFUSED)


def export(
    version: Annotated[
        str | None, typer.Argument(help="Any version, such as v3. By default, the one in use.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="The site whose version in use is wanted.")] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print a model version as a plain equation, or a points score as its table of bands."""
    from calcore.modelling import Equation
    from tasks.audit.lineage import known_version
    from tasks.results.bands import bands_table
    from tasks.status.decisions import STATES
    from tasks.workspace.effects import current_state
    from tasks.workspace.layout import Workspace
    from tasks.workspace.plans import current_plan
    from tasks.workspace.versions import read_version

    home = Workspace.existing(workspace)
    state = current_state(home)
    plan = current_plan(home, state)
    if version is None:
        in_use = {it.in_use for it in ([state.site(site)] if site else state.sites.values())}
        if len(in_use) > 1:
            raise UsageError("The sites use different versions. Name a version, or a --site.")
        version = in_use.pop() if in_use else str(state.first_model)
    version = known_version(state, version)
    stored = read_version(home, version).version
    equation, points, words = Equation.from_dict(stored.equation), plan.model.points, plan.said
    bands = []
    if points and stored.run_id >= read_version(home, str(state.first_model)).version.run_id:
        table = bands_table(points, equation, plan.threshold)
        bands = json.loads(table.to_json(orient="records", double_precision=15))
    if as_json:
        whole = {"model": version, "threshold": plan.threshold, "equation": stored.equation}
        return show_json(
            whole | {"risk_of": plan.model.risk_of, "bands": bands, "vendor_version": stored.vendor_version}
        )
    say(f"{plan.name} {version}: {stored.description}, for {stored.site or 'every site'}")
    if points and bands:
        action = {True: words.treated, False: words.untreated}
        lines = ((it["band"], f"{it['risk']:.6g}", action[it["treated"]]) for it in bands)
        show_table([points.column, "Risk", ""], lines)
    else:
        say(equation.to_text())
    if stored.vendor_version:
        say(f"It is only for the vendor's version {stored.vendor_version}. Any other keeps its own risk.")
    if site and (standing := STATES[state.site(site).state]):
        say(standing, "yellow")
    if plan.model.risk_of == "no_event":
        say(f"The extract's own risk is 1 - {plan.model.column}.")
    return say(f"A patient is {words.treated} when risk >= {plan.threshold:.12g}.")
