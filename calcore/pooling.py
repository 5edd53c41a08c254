"""Pool one statistic over sites with a random-effects model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit, stdtrit

from calcore.errors import UsageError
from calcore.estimate import Estimate, normal_quantile
from calcore.inputs import Floats, check_fraction
from calcore.words import WHOLE

# With fewer events or non-events, a site's standard error is itself too unsure to weigh it by.
FEWEST_TO_POOL = 5
_FIGURES = ("estimate", "low", "high", "prediction_low", "prediction_high", "tau2", "i2")
_POOLED = {"metric": "str", "scale": "str"} | dict.fromkeys(_FIGURES, "float64")
_POOLED |= {"sites": "int64", "n": "int64", "events": "int64", "reason": "str"}
_SCALES = {"intercept": "plain", "slope": "plain", "oe_ratio": "log", "auc": "logit"}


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


def pooled_table(metrics: pd.DataFrame) -> pd.DataFrame:
    """Pool intercept, slope, O:E and AUC from one row per site and metric, with 95% intervals.

    `tau2` is on the scale of the pooling, and `i2` runs from 0 to 1. `sites`, `n` and `events` count
    only the sites that could be pooled.
    """
    enough = np.minimum(metrics["events"], metrics["n"] - metrics["events"]) >= FEWEST_TO_POOL
    metrics = metrics[enough & (metrics["site"] != WHOLE)]
    records = []
    for metric, scale in _SCALES.items():
        sites = metrics[metrics["metric"] == metric]
        value, se = _on_scale(scale, *(sites[name].to_numpy(float) for name in ("estimate", "low", "high")))
        usable = np.isfinite(value) & np.isfinite(se) & (se > 0)
        found = pool(value[usable], se[usable])
        mean = found.estimate
        ends = np.array([mean.value, mean.low, mean.high, found.prediction_low, found.prediction_high], float)
        ends = np.exp(ends) if scale == "log" else expit(ends) if scale == "logit" else ends
        counts = sites.loc[usable, ["n", "events"]].sum()
        records.append((metric, scale, *ends, found.tau2, found.i2, found.sites, *counts, mean.reason))
    return pd.DataFrame(records, columns=list(_POOLED)).astype(_POOLED)


def _on_scale(scale: str, value: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Estimates and standard errors on the scale where sites vary most normally."""
    z = normal_quantile(0.95)
    with np.errstate(divide="ignore", invalid="ignore"):
        if scale == "log":
            return np.log(value), np.log(high / value) / z
        # An AUC's interval may have been cut off at 0 or 1, so its longer arm gives the error.
        se = np.maximum(high - value, value - low) / z
        return (logit(value), se / (value * (1 - value))) if scale == "logit" else (value, se)
