"""Pool one statistic over sites with a random-effects model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from calcore.errors import UsageError
from calcore.estimate import Estimate
from calcore.inputs import Floats, check_fraction


@dataclass(frozen=True, kw_only=True)
class Pooled:
    """The mean over sites, the range in which a new site should fall, and how much sites differ.

    `tau2` is the variance between sites, and `i2` its share of all variance, from 0 to 1.
    """

    estimate: Estimate
    sites: int
    prediction_low: float | None = None
    prediction_high: float | None = None
    tau2: float | None = None
    i2: float | None = None


def pool(estimates: ArrayLike, standard_errors: ArrayLike, *, level: float = 0.95) -> Pooled:
    """Pool sites' estimates; a wide prediction interval means that the mean says little about any one site.

    Sites whose estimate or standard error is undefined (NaN, or an error of 0) are left out, and
    `sites` counts the rest.

    Notes
    -----
    The variance between sites is estimated by REML, and the mean's error by Knapp and Hartung's
    method. Both intervals use Student's t with one degree of freedom fewer than there are sites.

    Examples
    --------
    >>> pooled = pool([-0.4, 0.0, 0.1, 0.7], [0.1, 0.1, 0.1, 0.1])
    >>> round(pooled.estimate.value, 3), round(pooled.i2, 2), pooled.sites
    (0.1, 0.95, 4)
    """
    value, error = np.asarray(estimates, dtype=float), np.asarray(standard_errors, dtype=float)
    if value.ndim != 1 or value.shape != error.shape or (error < 0).any():
        raise UsageError("Pooling needs one estimate and one positive standard error for each site.")
    check_fraction(level, "level")
    usable = np.isfinite(value) & np.isfinite(error) & (error > 0)
    value, variance, sites = value[usable], error[usable] ** 2, int(usable.sum())
    if sites < 2:
        reason = "pooling needs an estimate from at least 2 sites"
        return Pooled(estimate=Estimate(value=None, level=level, reason=reason), sites=sites)

    tau2 = _variance_between(value, variance)
    weight = 1 / (variance + tau2)
    mean = float(weight @ value / weight.sum())
    se = float(np.sqrt(weight @ (value - mean) ** 2 / ((sites - 1) * weight.sum())))
    t = float(stdtrit(sites - 1, (1 + level) / 2))
    reach = t * float(np.sqrt(tau2 + se**2))
    precision = 1 / variance
    typical_variance = (sites - 1) / (precision.sum() - precision @ precision / precision.sum())
    return Pooled(
        estimate=Estimate(value=mean, low=mean - t * se, high=mean + t * se, level=level, se=se),
        sites=sites,
        prediction_low=mean - reach,
        prediction_high=mean + reach,
        tau2=tau2,
        i2=float(tau2 / (tau2 + typical_variance)),
    )


def _variance_between(value: Floats, variance: Floats) -> float:
    """Maximise the restricted likelihood on ever finer grids.

    It can have two peaks, and Fisher scoring can cycle, but a grid cannot fail.
    """
    low, high = 0.0, float(np.ptp(value))
    for _ in range(7):
        tau = np.linspace(low, high, 101)
        weight = 1 / (variance + tau[:, None] ** 2)
        total = weight.sum(axis=1)
        residual = value - (weight @ value / total)[:, None]
        deviance = np.log(total) + (weight * residual**2 - np.log(weight)).sum(axis=1)
        best = int(deviance.argmin())
        if tau[best] == 0 and high < 1e-4 * np.ptp(value):
            return 0.0
        low, high = tau[max(best - 1, 0)], tau[min(best + 1, 100)]
    return float(tau[best] ** 2)
