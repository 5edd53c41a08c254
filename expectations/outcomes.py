"""The plan as it applies to a file of outcomes, so that one reader and one gate serve both feeds."""

from typing import Any

from expectations.plan import Plan
from expectations.sections import Gate, Model


class OutcomesPlan(Plan):
    """It has no model and no columns of its own: only what finds a presentation, and its outcome."""

    @property
    def reads_outcomes(self) -> bool:
        return True

    @property
    def labels(self) -> dict[str, str]:
        """A record is known by its patient, where it has no id."""
        return {"_id" if key == "_patient" else key: name for key, name in super().labels.items()}


def for_outcomes(plan: Plan, match: str) -> OutcomesPlan:
    """For a file whose rows find their presentations by `id`, or by `patient`."""
    events = plan.outcome.feed == "events"
    unread = [
        "treated",
        "weight",
        "patient" if match == "id" else "id",
        *["date"] * (events or match == "id"),
    ]
    gate = plan.gate.model_copy(update={"expectations": {}, "min_rows": Gate().min_rows})
    if events:  # each row that is set aside is an event that goes missing
        gate = gate.model_copy(update=dict.fromkeys(("bad_values", "excluded_rows"), gate.missing_outcomes))
    own: dict[str, Any] = {
        "extract": plan.extract.model_copy(update=dict.fromkeys(unread) | {"keep": {}, "sheet": None}),
        "outcome": plan.outcome.model_copy(update={"follow_up_days": 0, "reporting_lag_days": 0}),
        "columns": {},
        "model": Model.model_construct(),
        "challengers": {},
        "gate": gate,
    }
    return OutcomesPlan.model_construct(**dict(plan) | own)
