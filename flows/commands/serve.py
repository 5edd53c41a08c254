"""`calwatch serve`."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calcore.errors import UsageError
from flows.commands.options import DEFAULT_WORKSPACE, PlanFile, WorkspaceDir

if TYPE_CHECKING:
    from expectations.plan import Plan
    from flows.server import Session

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port of Prefect's UI. 0 takes any free one.")]
PrintDeployments = Annotated[
    bool, typer.Option("--print-deployments", help="Only print prefect.yaml, filled in for a team's server.")
]


def serve(
    plan: PlanFile,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    port: Port = 4200,
    print_deployments: PrintDeployments = False,
) -> None:
    """Run every night, and whenever an extract lands in the workspace's inbox."""
    from expectations.plan import load_plan
    from flows.serving.deployments import deployments_for

    agreed, plan, workspace = load_plan(plan), plan.absolute(), workspace.resolve()
    if print_deployments:
        typer.echo(deployments_for(agreed, plan, workspace, shared_server=True).to_yaml(), nl=False)
        return
    from flows.server import prefect_session

    # Prefect imports the flow with the working directory on its path, where any tasks.py would shadow ours.
    with (
        _only_service(workspace),
        prefect_session(workspace, serve_port=port) as session,
        chdir(workspace / "prefect"),
    ):
        from flows.notify import remember_destination
        from flows.serving.service import Service

        remember_destination(agreed, workspace)
        deployments = deployments_for(agreed, plan, workspace, shared_server=session.local is None)
        session.wait()
        greeting = _greeting(agreed, workspace, session)
        Service(session, deployments, plan, workspace).run(ready=lambda: typer.echo(greeting))
    typer.echo("Stopped.")


@contextmanager
def _only_service(workspace: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    from tasks.workspace.layout import Workspace

    Workspace(workspace).private_folder()
    (workspace / "prefect").mkdir(mode=0o700, exist_ok=True)
    (workspace / "inbox").mkdir(mode=0o770, exist_ok=True)
    try:
        held = FileLock(workspace / "prefect" / "serve.lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"`calwatch serve` is already running for {workspace}. Stop that one first."
        ) from None
    with held:
        yield


def _greeting(plan: Plan, workspace: Path, session: Session) -> str:
    lines = [
        f"Serving {plan.name}. Stop with Ctrl-C.",
        f"  Nightly run  {plan.schedule.time} {plan.schedule.zone}",
        f"  Inbox        {workspace / 'inbox' / 'SITE'}",
        *[f"  Outcomes     {workspace / 'inbox' / 'outcomes'}"] * plan.outcome.apart,
    ]
    for holds, query in (it for it in plan.sources if it[1]):
        unset = "" if os.environ.get(query.url_env) else ", which is not set"
        lines.append(f"  Pulls        the {holds} each night, from the URL in {query.url_env}{unset}")
    if session.local:
        lines.append(f"  Prefect UI   {session.api_url.removesuffix('/api')}")
        lines.append(f"  Password     the line in {session.local.password_file}")
    if not (plan.notify.block or plan.notify.webhook_env):
        lines.append("Nobody will be told of a breach or a crash: the plan has no `notify` section.")
    elif plan.notify.webhook_env and not os.environ.get(plan.notify.webhook_env):
        lines.append(f"The webhook will not be called: {plan.notify.webhook_env} is not set.")
    return "\n".join(lines)
