"""How a plan differs from the one in force, and whether the stored model and rows still fit it."""

from collections.abc import Iterator
from typing import Any

from calcore.errors import UsageError
from expectations.plan import Plan, PlanError, load_plan
from tasks.workspace.chain import RESTORE, read_manifest
from tasks.workspace.files import file_digest
from tasks.workspace.layout import Workspace, WorkspaceError
from tasks.workspace.manifest import State

PLAN_FILE = "plan.yaml"
Key = tuple[str, ...]


def stored_plan_path(workspace: Workspace, run_id: str) -> str:
    path = workspace.runs / run_id / PLAN_FILE
    if not path.exists() or file_digest(path) != read_manifest(workspace, run_id).outputs.get(PLAN_FILE):
        raise WorkspaceError(f"The plan of run {run_id} is missing or was changed. {RESTORE}")
    return str(path)


def plan_in_force(workspace: Workspace, state: State) -> Plan | None:
    return load_plan(stored_plan_path(workspace, state.plan_run)) if state.plan_run else None


def current_plan(workspace: Workspace, state: State) -> Plan:
    if plan := plan_in_force(workspace, state):
        return plan
    raise UsageError("This workspace has no model yet. Make one with `calwatch run PLAN EXTRACT`.")


def plan_changes(old: Plan | None, new: Plan) -> list[str]:
    """Each changed setting, in words. A change that the stored model or rows contradict is refused."""
    if old is None:
        return []
    changes = list(_differences(old.model_dump(mode="json"), new.model_dump(mode="json"), ()))
    before, after = _binding(old), _binding(new)
    broken = [key for key in before if key in after and before[key] != after[key]]
    broken += [
        f"columns.{name}.levels"
        for name, column in old.columns.items()
        if name in new.columns and not set(column.levels) <= set(new.columns[name].levels)
    ]
    if broken:
        raise PlanError(
            "This plan no longer fits the model and rows in this workspace: "
            f"it changes {', '.join(dict.fromkeys(broken))}. "
            "To go on with the stored model, undo that; the newest run's plan.yaml has the plan in force. "
            "To start afresh with this plan, give it a new --workspace: this one stays as the record."
        )
    return [f"{'.'.join(key)}: {_shown(was)} -> {_shown(now)}" for key, was, now in changes]


def _binding(plan: Plan) -> dict[str, object]:
    """The settings that give stored rows and models their meaning. A column may be renamed in the extract."""
    settings: dict[str, object] = {
        "name": plan.name,
        "model": plan.model.model_copy(update={"risk_scale": "proportion"}),
        "challengers": plan.challengers,
        "extract.id": plan.extract.id,
        "extract.date": plan.extract.date is None,
        "outcome.column": plan.outcome.column,
        "outcome.follow_up_days": plan.outcome.follow_up_days,
    }
    modelled = {name for model in (plan.model, *plan.challengers.values()) for name in plan.columns_of(model)}
    for name, column in plan.columns.items():
        settings[f"columns.{name}.type"] = column.type
        if name in modelled:
            settings[f"columns.{name}.levels"] = list(column.levels)
            for key in ("transform", "cap", "spline", "if_missing"):
                settings[f"columns.{name}.{key}"] = getattr(column, key)
    return settings


def _differences(old: Any, new: Any, key: Key) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), (*key, name))
    elif old != new:
        yield key, old, new


def _shown(value: Any) -> str:
    return "not set" if value is None else "set" if isinstance(value, dict) else str(value)
