"""How a plan differs from the one in force, and whether the stored model and rows still fit it."""

from collections.abc import Iterator
from typing import Any

from expectations.plan import Plan, PlanError

Key = tuple[str, ...]


def plan_changes(old: Plan | None, new: Plan) -> list[str]:
    """Each changed setting, in words. A change that the stored model or rows contradict is refused."""
    if old is None:
        return []
    changes = list(_differences(old.model_dump(mode="json"), new.model_dump(mode="json"), ()))
    before, after = _binding(old), _binding(new)
    # Outcomes may come apart from the rows later on, and are then read from other columns.
    free = ("outcome.feed", "outcome.column", "outcome.date") if new.outcome.apart > old.outcome.apart else ()
    broken = [key for key in before if key in after and before[key] != after[key] and key not in free]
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
        "model": plan.model.model_dump(exclude={"risk_scale", "risk_of"}),
        "challengers": plan.challengers,
        "extract.id": plan.extract.id,
        "extract.date": plan.extract.date is None,
        "outcome.time": plan.outcome.time,
        "outcome.horizon": plan.outcome.horizon,
        "outcome.follow_up_days": plan.outcome.follow_up_days,
    }
    settings |= {f"outcome.{key}": getattr(plan.outcome, key) for key in ("feed", "column", "date")}
    for name, column in plan.columns.items():
        settings[f"columns.{name}.type"] = column.type
        if name in plan.modelled:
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
