import numpy as np
from scipy.special import expit


def patients(n, seed=0, *, centre=-3.8, spread=1.25, intercept=0.0, slope=1.0):
    """Outcomes and risks with this true intercept and slope. By default 4% have the event."""
    rng = np.random.default_rng(seed)
    logit = rng.normal(centre, spread, n)
    return (rng.random(n) < expit(intercept + slope * logit)).astype(int), expit(logit)


def grouped(*groups):
    """Patients from (risk, patients, events) triples."""
    outcome = np.concatenate([np.arange(n) < events for _, n, events in groups]).astype(int)
    return outcome, np.concatenate([np.full(n, float(risk)) for risk, n, _ in groups])
