import numpy as np
from scipy.special import expit

from calcore.monitoring import Rows, Rules, SiteState, Watch, review, step

AS_GIVEN = np.array([0.0, 1.0])
THRESHOLD = 0.06
TREATING = Rules(threshold=THRESHOLD)


def site(seed, nights, per_night=25, *, shift=0.0, slope=1.0, start=0, end=np.inf, prevented=0.0):
    """Rows whose true log-odds drift from the model's between two nights. About 9% have the event.

    `shift` may be one for each night. Care `prevented` that share of events from a risk of `THRESHOLD`.
    """
    rng = np.random.default_rng(seed)
    night = np.arange(nights).repeat(per_night)
    logit = rng.normal(-2.8, 1.1, night.size)
    drifting = (night >= start) & (night < end)
    true = np.where(drifting, np.broadcast_to(shift, nights)[night] - 2 + slope * (logit + 2), logit)
    outcome = rng.random(night.size) < expit(true) * (1 - prevented * (expit(logit) >= THRESHOLD))
    return Rows(outcome, night, np.column_stack([np.ones(night.size), logit]), np.arange(night.size))


def arrays(rows):
    return rows.outcome, expit(rows.design[:, 1]), rows.night


def met(rows, coefficients=AS_GIVEN, *, can_refit=False, one_look=False):
    rules = Rules(can_refit=can_refit)
    return Watch(coefficients, rules, one_look).extended(rows, rules)


def one_step(rows, coefficients=AS_GIVEN, **options):
    return review(SiteState(met(rows, coefficients, **options)), rng=np.random.default_rng(0))[1]


def each_night(rows, rules=None, *, release=True, every=1, state=None):
    """The decision of each night, or of `every` so many. Cleared proposals go into use, or wait."""
    state, rng = state or SiteState.start(AS_GIVEN), np.random.default_rng(0)
    for batch in np.unique(rows.night // every):
        state, decision = step(state, rows.take(rows.night // every == batch), rules or Rules(), rng=rng)
        state = state.released() if release and decision.cleared else state
        yield decision
