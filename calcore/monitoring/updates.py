"""Choose the lightest update that the rows support, or say what is awaited."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from calcore.inputs import Floats, limited_logit
from calcore.logistic import raised
from calcore.monitoring.ladder import (
    EVENTS_FOR_INTERCEPT,
    EVENTS_FOR_SLOPE,
    Kind,
    Ladder,
    cross_validated_risk,
    fit_ladder,
)
from calcore.monitoring.rows import Rows
from calcore.monitoring.watch import Watch
from calcore.verdict import Look

Occasion = Literal["breach", "one_look", "refinement"]

EVENTS_FOR_FINAL = 200
# At a busy site, the worst few nights of a year would make a large and wrong update.
FEWEST_NIGHTS = 14


@dataclass(frozen=True, kw_only=True, eq=False)
class Update:
    """A new version of a site's model: other coefficients for the same terms.

    Attributes
    ----------
    parent_coefficients : Where a refinement starts: the breached model, or the network's correction of it.
    used : The `index` of the rows that fitted it. It must never be judged on them.
    since : The first night of those rows.
    provisional : Made on under 200 events, and so open to refinement once it is in use.
    deviances : Of the original model and of each rung that was fitted.
    season : The part of the fault in these rows that is their time of year, and is left uncorrected.
    network_events : For a correction that is borrowed from the network, the events that it rests on.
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
    season: float = 0
    network_events: int | None = None
    cross_validated_risk: Floats = field(repr=False)


def propose_update(
    rows: Rows, coefficients: Floats, site: Watch, occasion: Occasion, rng: np.random.Generator
) -> tuple[Update | None, str | None]:
    """Return an update, or what one awaits, or both where a new intercept can bridge the wait for a slope."""
    if rows.scarcer < EVENTS_FOR_INTERCEPT:
        return None, _more_events(rows, EVENTS_FOR_INTERCEPT, "an update")
    picked = occasion == "breach" and any(len(it) and it.night.min() < rows.night.min() for it in site.parts)
    if picked and rows.scarcer < EVENTS_FOR_SLOPE and np.ptp(rows.night) + 1 < FEWEST_NIGHTS:
        return None, f"{FEWEST_NIGHTS} nights since the change, as a few bad nights can be chance"
    ladder = fit_ladder(rows, coefficients, can_refit=site.rules.can_refit)
    look = site.look(rows, rows.risk(coefficients))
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
    rung, season = ladder.rungs[kind], site.season(rows, look)
    risk = cross_validated_risk(rows, coefficients, rung, rng)
    update = Update(
        kind=kind,
        coefficients=raised(coefficients + rung.basis @ rung.change, -season),
        parent_coefficients=coefficients,
        used=rows.index,
        since=int(rows.night.min()),
        events=rows.events,
        provisional=rows.scarcer < EVENTS_FOR_FINAL,
        deviances=ladder.deviances,
        season=season,
        cross_validated_risk=expit(limited_logit(risk) - season) if season else risk,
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
    kind = "events" if rows.scarcer == rows.cohort.effective[1] else "non-events"
    return f"{needed} {kind}, which {purpose} needs"
