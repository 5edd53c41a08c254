"""Has the model come to rank patients less well? No recalibration can mend that, and it would hide it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from calcore.estimate import Estimate
from calcore.evaluation.scores import auc_of
from calcore.inputs import Floats
from calcore.monitoring.counting import counted
from calcore.monitoring.rows import Rows
from calcore.monitoring.watch import Rules
from calcore.tally import Tally

SMALLEST_LOSS = 0.05
FEWEST_EVENTS = 30
LATEST_EVENTS, LATEST_MONTHS = 100, 3
# A year of nightly looks at every month's start is worth fewer independent tests than this.
_LOOKS = 150
_MONTH, _CELLS = 30, 120


@dataclass(frozen=True)
class LostDiscrimination:
    """The AUC before and since a night. Before a site's first night, it is the reference's."""

    before: float
    since: float
    night: int


def _by_month(month: np.ndarray, logit: Floats, *counts: Floats) -> Floats:
    """Running totals [month, count, cell of log-odds], from 0 before the first month."""
    cell = ((logit - logit.mean()) / (logit.std() or 1) * (_CELLS / 10) + _CELLS / 2).clip(0, _CELLS - 1)
    at, size = (month + 1) * _CELLS + cell.astype(np.intp), (int(month.max()) + 2) * _CELLS
    return np.stack([np.bincount(at, it, size).reshape(-1, _CELLS) for it in counts], axis=1).cumsum(axis=0)


def _auc(trials: Floats, events: Floats) -> Estimate:
    if min(events.sum(), (trials - events).sum()) < FEWEST_EVENTS:
        return Estimate(value=None)
    return auc_of(Tally(np.arange(_CELLS, dtype=float), events, trials))


def _fall(earlier: Estimate, later: Estimate) -> tuple[float, float]:
    """In AUC, and in standard errors."""
    if earlier.value is None or later.value is None:
        return 0, 0
    return earlier.value - later.value, (earlier.value - later.value) / math.hypot(
        earlier.se or 0, later.se or 1
    )


def lost_discrimination(
    rows: Rows, rules: Rules, reference: Estimate | None = None, *, standing: bool = False
) -> LostDiscrimination | None:
    """Set the AUC since each month's start beside the AUC before it.

    Parameters
    ----------
    rows : All of a site's, across its versions. The design has two columns: the log-odds of the first
        version, which ranks the earlier rows, and of the version in use, which ranks the later ones.
    reference : The AUC where the model was made. A site with a narrower mix of patients has a lower one
        from the start, so falling short of it counts only if the first version's risks promised more too.
    standing : It was a finding last time, and so stays one on less evidence.
    """
    if rows.scarcer < FEWEST_EVENTS:
        return None
    months, month = np.unique((rows.night - rows.night.min()) // _MONTH, return_inverse=True)
    (weight, offset), (first, in_use) = counted(rows, rules.episode, rules.period), rows.design.T
    # The least that the first version promises: its risks, with the flattest slope that is tolerated.
    pivot = np.average(first, weights=expit(first) * expit(-first) + 1e-300)
    flatter = expit(first - min(rules.tolerance.slope, 1) * (first - pivot) + offset)
    then = _by_month(month, first, weight, weight * rows.outcome, weight * flatter)
    now = _by_month(month, in_use, weight, weight * rows.outcome)
    then_left, now = then[-1] - then, now[-1] - now
    enough = int(np.flatnonzero(now[:, 1].sum(axis=1) >= LATEST_EVENTS).max(initial=0))
    sure, likely, least = float(-ndtri(rules.false_alarm / _LOOKS)), 2.0, SMALLEST_LOSS
    if standing:
        sure, likely, least = 2.0, 0.0, SMALLEST_LOSS / 2
    best, found = 0.0, None
    for cut in range(len(months)):
        before = _auc(*then[cut, :2]) if cut else reference or Estimate(value=None)
        fall, z = _fall(before, since := _auc(*now[cut]))
        if fall < least or z <= max(best, likely):
            continue
        # The AUC that the risks imply has no sampling error, which makes up for a short history.
        promised = _fall(Estimate(value=_auc(*then_left[cut, ::2]).value), since)
        latest = _fall(before, _auc(*now[max(cut, min(enough, len(months) - LATEST_MONTHS))]))
        if ((cut and z > sure) or promised[1] > sure) and latest[1] > likely:
            night = int(rows.night.min() + _MONTH * months[cut])
            best, found = z, LostDiscrimination(before.value or 0, since.value or 0, night)
    return found
