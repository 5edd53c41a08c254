"""`calwatch run`, `accept` and `backtest`: the commands that start a flow."""

from pathlib import Path
from typing import Annotated

import typer

from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    AsOf,
    ExtractFile,
    Person,
    PlanFile,
    Reason,
    RunId,
    SiteName,
    WorkspaceDir,
    iso_date,
    person,
)
from flows.commands.running import connected


def run(
    plan: PlanFile,
    extracts: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True, dir_okay=False, help="Files of patient rows. By default, all in the inbox."
        ),
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    site: SiteName = None,
    as_of: AsOf = None,
    as_json: AsJson = False,
) -> None:
    """Take extracts in, judge each site's model, and update it on a breach."""
    from expectations.plan import load_plan

    load_plan(plan)  # a wrong plan is told before any server starts
    day = iso_date(as_of, "--as-of")
    with connected(workspace):
        from flows.commands.summary import finish
        from flows.pipeline import calibration_run

        paths = [str(path.absolute()) for path in extracts] if extracts else None
        manifest = calibration_run(str(plan.resolve()), str(workspace.resolve()), paths, site, day)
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
        manifest = backtest_run(*paths, site, day, last_fitted)
    finish(workspace, manifest, as_json)
