"""How a plan differs from the one in force, and which of its changes wait for a person's decision."""

from collections.abc import Iterator
from typing import Any

from expectations.fields import Limits
from expectations.plan import Model, Plan, PlanError, parse_plan
from expectations.plan_text import with_sections

Key = tuple[str, ...]
# These never wait, not even behind a new model.
OPERATIONS = ("notify", "schedule", "parallel", "retention")


def plan_changes(old: Plan | None, new: Plan) -> list[str]:
    """Each changed setting, in words. One that would make the stored rows another study's is refused."""
    if old is None:
        return []
    before, after = _binding(old), _binding(new)
    # Outcomes may come apart from the rows later on, and are then read from other columns.
    free = ("outcome.feed", "outcome.column", "outcome.date") if new.outcome.apart > old.outcome.apart else ()
    if broken := [key for key in before if before[key] != after[key] and key not in free]:
        raise PlanError(
            f"This plan no longer fits the rows in this workspace: it changes {', '.join(broken)}. "
            "To go on with them, undo that; the newest run's plan.yaml has the plan in force. "
            "To start afresh with this plan, give it a new --workspace: this one stays as the record."
        )
    changes = _differences(old.model_dump(mode="json"), new.model_dump(mode="json"), ())
    return [f"{'.'.join(key)}: {_shown(was)} -> {_shown(now)}" for key, was, now in changes]


def as_agreed(in_force: str, asked: str) -> tuple[str, list[str]]:
    """The plan that a run goes by, and the changes that it leaves until someone adopts them."""
    old, new = parse_plan(in_force), parse_plan(asked)
    if not plan_changes(old, new):
        return asked, []
    if is_another_model(old, new):
        free = [key for key in OPERATIONS if getattr(old, key) != getattr(new, key)]
        agreed = with_sections(in_force, asked, free) if free else in_force
    elif held := _rules_changed(old, new):
        agreed = with_sections(asked, in_force, held)
        agreed = agreed if parse_plan(agreed) != old else in_force
    else:
        return asked, []
    return agreed, plan_changes(parse_plan(agreed), new)


def _rules_changed(old: Plan, new: Plan) -> list[str]:
    """The sections that now change who is treated, or how soon a fault is told."""
    looser = any(it.refuse > getattr(old.gate, key).refuse for key, it in new.gate if isinstance(it, Limits))
    changed = {key: getattr(old, key) != getattr(new, key) for key in ("decision", "tolerance", "updates")}
    changed["monitoring"] = (
        new.monitoring.false_alarm != old.monitoring.false_alarm
        or new.monitoring.silent_days > old.monitoring.silent_days
    )
    return [key for key, it in (changed | {"gate": looser}).items() if it]


def is_another_model(old: Plan, new: Plan) -> bool:
    return definition(old, old.model) != definition(new, new.model)


def reads_otherwise(old: Plan, new: Plan) -> bool:
    """Whether the stored rows lack something that the new plan needs, or hold it in another form."""
    shared = ((it, new.columns[name]) for name, it in old.columns.items() if name in new.columns)
    return (
        is_another_model(old, new)
        or any(was.type != now.type or not set(was.levels) <= set(now.levels) for was, now in shared)
        or has_other_challengers(old, new)
    )


def has_other_challengers(old: Plan, new: Plan) -> bool:
    was, now = ({name: definition(plan, it) for name, it in plan.challengers.items()} for plan in (old, new))
    return was != now


def definition(plan: Plan, model: Model) -> object:
    """All that gives a model its meaning. A column may be renamed in the extract, or change its unit."""
    columns = {name: plan.columns[name] for name in plan.columns_of(model)}
    terms = {
        name: (it.type, list(it.levels), it.transform, it.cap, it.spline, it.if_missing)
        for name, it in columns.items()
    }
    return model.model_dump(exclude={"risk_scale", "risk_of"}), terms


def _binding(plan: Plan) -> dict[str, object]:
    """The settings that say what a presentation and its outcome are."""
    outcome = ("time", "horizon", "follow_up_days", "feed", "column", "date")
    named = {"name": plan.name, "extract.id": plan.extract.id, "extract.date": plan.extract.date is None}
    return {**named, **{f"outcome.{key}": getattr(plan.outcome, key) for key in outcome}}


def _differences(old: Any, new: Any, key: Key) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), (*key, name))
    elif old != new:
        yield key, old, new


def _shown(value: Any) -> str:
    return "not set" if value is None else "set" if isinstance(value, dict) else str(value)
