"""A site's night as one pure step: from its state and new rows, to its next state and a decision."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from calcore.inputs import Floats
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.updates import Occasion, Update, propose_update
from calcore.monitoring.watch import Monitoring, Rules, Watch, reading


@dataclass(frozen=True, eq=False)
class Provisional:
    """What re-estimating a provisional version needs.

    Attributes
    ----------
    parent_coefficients : The model that the ladder started from: the update's `parent_coefficients`.
    rows : The rows that fitted the version.
    since : The night of the change that it corrects.
    """

    parent_coefficients: Floats
    rows: Rows
    since: int


@dataclass(frozen=True, eq=False)
class SiteState:
    """A site's latest model, with all that it has met since it was made."""

    watch: Watch
    provisional: Provisional | None = None

    @classmethod
    def start(cls, coefficients: ArrayLike, *, provisional: Provisional | None = None) -> "SiteState":
        return cls(Watch(np.asarray(coefficients, dtype=float), Rules()), provisional)

    @property
    def coefficients(self) -> Floats:
        return self.watch.coefficients


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision(Monitoring):
    """The verdict on the model that met tonight's rows, any new version, and what an update still awaits."""

    update: Update | None = None
    waiting_for: str | None = None


def step(
    state: SiteState, rows: Rows, rules: Rules, *, one_look: bool = False, rng: np.random.Generator
) -> tuple[SiteState, Decision]:
    """Judge a site's latest model on rows that it has never seen, and update it on a breach.

    One step over many nights gives the same verdict as a step for each. After an update, the state that
    is returned watches the new version afresh; give it no rows from before `Update.since`.

    Parameters
    ----------
    one_look : Judge all the rows once, as for held-out rows or a site's first extract, not as a series.
    rng : Draws the folds that cross-validate an update.
    """
    watch = state.watch.extended(rows, rules)
    result = _looked_once(watch) if one_look else reading(watch)
    update, waiting_for = None, None
    if result.verdict == "breach":
        evidence = watch.rows_since(result.change_night)
        occasion: Occasion = "one_look" if one_look else "breach"
        update, waiting_for = propose_update(evidence, watch.coefficients, result.look, rules, occasion, rng)
    elif state.provisional and _doubled(state.provisional.rows, watch):
        earlier = state.provisional
        evidence = joined([earlier.rows, watch.rows_since(earlier.since)])
        parent = np.asarray(earlier.parent_coefficients, dtype=float)
        look = Watch(parent, rules).look(evidence)
        update, waiting_for = propose_update(evidence, parent, look, rules, "reestimate", rng)

    decision = Decision(**vars(result), update=update, waiting_for=waiting_for)
    if update is None:
        return SiteState(watch, state.provisional), decision
    provisional = (
        Provisional(update.parent_coefficients, evidence, update.since) if update.provisional else None
    )
    return SiteState.start(update.coefficients, provisional=provisional), decision


def _looked_once(watch: Watch) -> Monitoring:
    undated = replace(watch, beyond_half=False, change_night=None, first_warning=None, first_breach=None)
    return replace(reading(undated), verdict=undated.since_change.verdict)


def _doubled(fitted_on: Rows, watch: Watch) -> bool:
    events, n = fitted_on.events + watch.events, len(fitted_on) + watch.n
    return min(events, n - events) >= 2 * fitted_on.scarcer
