"""Choose the lightest update that the rows support, or say what is awaited."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calcore.inputs import Floats
from calcore.monitoring.ladder import (
    EVENTS_FOR_INTERCEPT,
    EVENTS_FOR_SLOPE,
    Kind,
    Ladder,
    cross_validated_risk,
    fit_ladder,
)
from calcore.monitoring.rows import Rows
from calcore.monitoring.watch import Rules
from calcore.verdict import Look

Occasion = Literal["breach", "one_look", "refinement"]

EVENTS_FOR_FINAL = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Update:
    """A new version of a site's model: other coefficients for the same terms.

    Attributes
    ----------
    parent_coefficients : Where the ladder started: the breached model, also for a refinement.
    used : The `index` of the rows that fitted it. It must never be judged on them.
    since : The first night of those rows.
    provisional : Made on under 200 events, and so open to refinement once it is in use.
    deviances : Of the original model and of each rung that was fitted.
    cross_validated_risk : For each row of `used`, from a fit without that row.
    """

    kind: Kind
    coefficients: Floats
    parent_coefficients: Floats
    used: NDArray[Any] = field(repr=False)
    since: int
    events: int
    provisional: bool
    deviances: dict[str, float]
    cross_validated_risk: Floats = field(repr=False)


def propose_update(
    rows: Rows, coefficients: Floats, look: Look, rules: Rules, occasion: Occasion, rng: np.random.Generator
) -> tuple[Update | None, str | None]:
    """Return an update, or what one awaits, or both where a new intercept can bridge the wait for a slope."""
    if rows.scarcer < EVENTS_FOR_INTERCEPT:
        return None, _more_events(rows, EVENTS_FOR_INTERCEPT, "an update")
    ladder = fit_ladder(rows, coefficients, can_refit=rules.can_refit)
    kind = _needed(ladder, look, occasion)
    obstacle = _obstacle(ladder, kind)
    if obstacle:
        return None, obstacle
    waiting_for = None
    if kind != "intercept" and rows.scarcer < EVENTS_FOR_SLOPE:
        waiting_for = _more_events(rows, EVENTS_FOR_SLOPE, "a new slope")
        bridges = occasion == "refinement" or (occasion == "breach" and look.intercept_breached)
        if not bridges or _obstacle(ladder, "intercept"):
            return None, waiting_for
        kind = "intercept"
    rung = ladder.rungs[kind]
    update = Update(
        kind=kind,
        coefficients=coefficients + rung.basis @ rung.change,
        parent_coefficients=coefficients,
        used=rows.index,
        since=int(rows.night.min()),
        events=rows.events,
        provisional=rows.scarcer < EVENTS_FOR_FINAL,
        deviances=ladder.deviances,
        cross_validated_risk=cross_validated_risk(rows, coefficients, rung, rng),
    )
    return update, waiting_for


def _needed(ladder: Ladder, look: Look, occasion: Occasion) -> Kind:
    if "intercept_and_slope" not in ladder.rungs or (occasion == "one_look" and not look.slope_breached):
        return "intercept"
    kind = ladder.closed_test()
    # A test over many terms can miss a wrong slope, and then a new intercept would mend nothing.
    slope_at_fault = look.slope_breached or (occasion == "breach" and not look.intercept_outside)
    return "intercept_and_slope" if kind == "intercept" and slope_at_fault else kind


def _obstacle(ladder: Ladder, kind: Kind) -> str | None:
    """Why this kind of update must not be adopted, if it must not."""
    if kind != "intercept" and ladder.rungs["intercept_and_slope"].change[1] <= -1:
        return (
            "a slope above 0: higher risks no longer mean more events, so check how the outcome "
            "and the predictors are coded"
        )
    if not ladder.rungs[kind].sound:
        return (
            "a fit free of separation: the risks part events from non-events, so check that "
            "the outcome has not leaked into a predictor"
        )
    return None


def _more_events(rows: Rows, needed: int, purpose: str) -> str:
    # No count so far: in a small group it would say too much, and the text would change every night.
    return f"{needed} {'events' if rows.scarcer == rows.events else 'non-events'}, which {purpose} needs"
