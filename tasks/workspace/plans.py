"""The plans that records keep, and the one in force."""

from calcore.errors import UsageError, WorkspaceError
from expectations.plan import Plan, parse_plan
from tasks.workspace.chain import RESTORE, read_manifest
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


def current_plan(workspace: Workspace, state: State) -> Plan:
    if plan := plan_in_force(workspace, state):
        return plan
    raise UsageError("This workspace has no model yet. Make one with `calwatch run PLAN EXTRACT`.")
