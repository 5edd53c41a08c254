"""`calwatch run`, `accept` and `backtest`: the commands that start a flow."""

from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    AsOf,
    ExtractFile,
    OutcomeFiles,
    Person,
    PlanFile,
    Reason,
    RunId,
    SiteName,
    WorkspaceDir,
    absolute,
    iso_date,
    person,
)
from flows.commands.running import connected


def run(
    plan: PlanFile,
    extracts: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True, help="Files of patient rows. By default, the inbox and the plan's sources."
        ),
    ] = None,
    outcomes: OutcomeFiles = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    site: SiteName = None,
    as_of: AsOf = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Pull the sources from at least this far back.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Take extracts in, judge each site's model, and update it on a breach."""
    from expectations.plan import load_plan

    load_plan(plan)  # a wrong plan is told before any server starts
    day, first = iso_date(as_of, "--as-of"), iso_date(since, "--since")
    if first and (extracts or outcomes):
        raise UsageError("--since is for pulling the plan's sources. Give it without any file.")
    with connected(workspace):
        from flows.commands.summary import finish
        from flows.pipeline import calibration_run

        paths = str(plan.absolute()), str(workspace.resolve()), absolute(extracts)
        manifest = calibration_run(*paths, site, day, outcomes=absolute(outcomes), since=first)
    finish(workspace, manifest, as_json)


def accept(
    run_id: RunId,
    reason: Reason,
    site: Annotated[list[str] | None, typer.Option(help="A site to accept. By default, all refused.")] = None,
    by: Person = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Take in an extract that the gate refused, and record who said so and why."""
    from tasks.workspace.chain import find_run
    from tasks.workspace.layout import Workspace

    run_id = find_run(Workspace.existing(workspace), run_id)
    with connected(workspace):
        from flows.commands.summary import finish
        from flows.pipeline import accept_run

        manifest = accept_run(str(workspace.resolve()), run_id, site or [], person(by), reason)
    finish(workspace, manifest, as_json)


def backtest(
    plan: PlanFile,
    extract: ExtractFile,
    outcomes: OutcomeFiles = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    site: SiteName = None,
    as_of: AsOf = None,
    fit_until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Fit on rows up to this day, and replay the rest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a dated extract night by night: when would it have warned and updated?"""
    from expectations.plan import load_plan

    load_plan(plan)
    day, last_fitted = iso_date(as_of, "--as-of"), iso_date(fit_until, "--fit-until")
    with connected(workspace):
        from flows.commands.summary import finish
        from flows.pipeline import backtest_run

        paths = str(plan.resolve()), str(workspace.resolve()), str(extract.absolute())
        manifest = backtest_run(*paths, site, day, last_fitted, absolute(outcomes))
    finish(workspace, manifest, as_json)
