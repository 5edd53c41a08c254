"""Columns that say what happened, and so cannot have been known when the risk was given."""

import numpy as np

from calcore.evaluation import auc
from calcore.inputs import Floats
from tasks.extracts.draft.profiles import Profile

TOO_GOOD = 0.95  # an AUC that whole models seldom reach
FEWEST, SAMPLE = 20, 50_000


def ranks(values: Floats, outcome: Floats) -> float:
    """The AUC among the rows that have both, or a half where there are too few."""
    values, outcome = (it[:: len(it) // SAMPLE + 1] for it in (values, outcome))
    known = ~np.isnan(values) & ~np.isnan(outcome)
    if min(np.count_nonzero(outcome[known] == it) for it in (0, 1)) < FEWEST / 2:
        return 0.5
    order = np.unique(values[known], return_inverse=True)[1]
    return auc(outcome[known], (order + 1) / (order.max() + 2)).value or 0.5


def gives_away(it: Profile, outcome: Floats) -> bool:
    """Whether its values or its gaps all but settle the outcome, for everyone or for one group."""
    if it.kind == "number" and abs(ranks(it.values, outcome) - 0.5) >= TOO_GOOD - 0.5:
        return True
    known = ~np.isnan(outcome)
    groups = (it.missing if it.kind == "number" else np.nan_to_num(it.values + 1))[known].astype(int)
    size = np.bincount(groups)
    rate = np.bincount(groups, outcome[known]) / np.maximum(size, 1)
    rarer = rate if outcome[known].mean() < 0.5 else 1 - rate
    return ranks(rate[groups], outcome[known]) >= TOO_GOOD or bool(((size >= FEWEST) & (rarer >= 0.98)).any())
