"""Where patients return: the share of them that is ever flagged, and of their events in time."""

import numpy as np

from calcore.cohort_tally import CohortTally
from calcore.evaluation.intervals import ratio
from calcore.inputs import Floats
from calcore.tally import Tally, lowest_treated


def highest_risks(tally: CohortTally) -> dict[str, Tally]:
    """Each patient at their highest risk: over all their rows, and over those that the event followed.

    A patient weighs the least of those rows, since they are seen if any of them is. Each tally's `events`
    hold the squares of those weights.
    """
    rows, sampling, cohort, found = tally.rows, tally.sampling, tally.cohort, {}
    patient = np.arange(rows.risk.size) if not sampling or sampling.patient is None else sampling.patient
    weight = rows.trials if not sampling or sampling.weight is None else sampling.weight
    for name, each in {"patients_flagged": tally.sampled, "events_flagged": weight * rows.events}.items():
        at = slice(None) if each.all() else np.flatnonzero(each)
        highest, least = np.full(cohort.patients, -1.0), np.ones(cohort.patients)
        np.maximum.at(highest, patient[at], rows.risk[at])
        if cohort.weighted:
            least[:] = np.inf
            np.minimum.at(least, patient[at], each[at])
        order = highest.argsort()[np.count_nonzero(highest < 0) :]
        found[name] = Tally(highest[order], least[order] ** 2, least[order])
    return found


def flagged(highest: Tally, thresholds: Floats) -> tuple[Floats, float, Floats]:
    """At each threshold: the weight of the patients who reach it, that of them all, and the design effect."""
    total, all_squares = highest.n, highest.observed
    rest, squares = highest.below(lowest_treated(thresholds)) if total else np.zeros((2, thresholds.size))
    share = ratio(count := total - rest, total)
    effect = ratio((all_squares - squares) * (1 - share) ** 2 + squares * share**2, count * (1 - share))
    return count, total, np.where(count * rest > 0, effect, ratio(all_squares, total))
