"""The plans that records keep, and the one in force."""

from calcore.errors import UsageError, WorkspaceError
from expectations.fields import plain
from expectations.plan import Plan, parse_plan
from tasks.workspace.chain import RESTORE, manifests, read_manifest
from tasks.workspace.files import file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.state import State

PLAN_FILE = "plan.yaml"


def stored_plan_text(workspace: Workspace, run_id: str) -> str:
    path = workspace.runs / run_id / PLAN_FILE
    if not path.exists() or file_digest(path) != read_manifest(workspace, run_id).outputs.get(PLAN_FILE):
        raise WorkspaceError(f"The plan of run {run_id} is missing or was changed. {RESTORE}")
    return path.read_bytes().decode()


def plan_in_force(workspace: Workspace, state: State) -> Plan | None:
    return parse_plan(stored_plan_text(workspace, state.plan_run)) if state.plan_run else None


def newest_plan_text(workspace: Workspace, state: State) -> str:
    """The plan in force or, while there is no model, the last that was tried."""
    tried = (it.run_id for it in manifests(workspace, newest_first=True) if it.kind == "run")
    if run_id := state.plan_run or next(tried, None):
        return stored_plan_text(workspace, run_id)
    raise UsageError("Nothing has been run in this workspace yet.")


def with_former_names(plan: Plan, state: State) -> Plan:
    """A site's own units and codes apply under each of its names. One that was merged in keeps its own."""
    listed, sites = {plain(name): it for name, it in plan.sites.items()}, dict(plan.sites)
    for now in set(map(state.name_now, state.renamed)):
        names = [now, *(it for it in state.renamed if state.name_now(it) == now and it not in state.retired)]
        if own := next((listed[plain(it)] for it in names if plain(it) in listed), None):
            sites |= {it: own for it in names if plain(it) not in listed}
    return plan.model_copy(update={"sites": sites}) if state.renamed else plan


def current_plan(workspace: Workspace, state: State) -> Plan:
    if plan := plan_in_force(workspace, state):
        return plan
    raise UsageError("This workspace has no model yet. Make one with `calwatch run PLAN EXTRACT`.")
