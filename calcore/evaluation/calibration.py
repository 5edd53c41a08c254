"""Do the risks mean what they say: in the large, along a line, along the curve, and in bins."""

import math

import numpy as np
from scipy.special import chdtrc

from calcore.calibration_line import fit_joint
from calcore.estimate import Estimate, normal_estimate, normal_quantile, two_sided_p
from calcore.evaluation.intervals import NO_INTERVAL, proportion, ratio, within
from calcore.evaluation.sample import Estimates, Sample, bin_starts
from calcore.inputs import Floats, Indices, limited
from calcore.tally import Tally

GAP_QUANTILES = {"e50": 0.5, "e90": 0.9, "emax": 1.0}


def _observed_expected(n: float, events: float, expected: float, level: float, effect: float) -> Estimate:
    if expected < 1e-100:
        return Estimate(value=None, level=level, reason="every risk is 0")
    if events in (0, n):
        # The log-scale variance is infinite or 0 here, so the event rate's own interval is scaled.
        rate = proportion(events, n, level, "", effect)
        low, high = (n * (end or 0) / expected for end in (rate.low, rate.high))
        return Estimate(value=events / expected, low=low, high=high, level=level)
    value, se = events / expected, math.sqrt(effect * (1 / events - 1 / n))
    factor = math.exp(normal_quantile(level) * se)
    return Estimate(value=value, low=value / factor, high=value * factor, level=level, se=se)


def mean_estimate(values: Floats, weights: Floats, level: float, effect: float = 1) -> Estimate:
    """A mean over rows, with its normal interval."""
    n = weights.sum()
    mean = float(weights @ values / n)
    if n < 2:
        return Estimate(value=mean, level=level, reason=NO_INTERVAL)
    return normal_estimate(mean, math.sqrt(effect * weights @ (values - mean) ** 2 / (n - 1) / n), level)


def in_the_large(sample: Sample) -> Estimates:
    """Every patient's risk is known, so the mean risk takes no censoring weights."""
    tally, level, n = sample.tally, sample.level, sample.tally.n
    events, expected = float(tally.observed), tally.predicted
    of_rate = of_ratio = tally.unseen_effect(int(events == 0))
    if (sampling := tally.sampling) is None:
        mean = mean_estimate(tally.risk, tally.trials, level)
    else:
        rows, weight, gap = tally.rows, tally.sampled, tally.rows.risk - expected / n
        of_risk, of_event = weight * gap, sampling.influence(rows.events - events / n)
        both = sampling.covariance_of(of_event, of_risk)
        mean = mean_estimate(rows.risk, weight, level, max(both[1, 1] / (of_risk @ gap or math.inf), 1))
        if expected >= 1e-100 and not tally.one_sided:
            plain, lean = events * (1 - events / n), np.array([1, -events / expected])
            of_rate = max(both[0, 0] / plain, 1)
            if sample.cohort.weighted:
                of_ratio = lean @ both @ lean / plain
            else:  # the usual variance, which takes the expected events as fixed
                of_ratio = tally.design_effect(tally.risk * events / expected)
    return {
        "observed_rate": proportion(events, n, level, "", of_rate),
        "mean_risk": within(mean, 0.0, 1.0),
        "oe_ratio": _observed_expected(n, events, expected, level, of_ratio),
    }


def along_the_line(sample: Sample) -> Estimates:
    line = sample.line
    return {"intercept": line.intercept, "slope": line.slope, "joint_intercept": line.joint_intercept}


def straddling(values: Floats, weights: Floats, shares: Floats) -> tuple[Indices, Indices, Floats]:
    """For R's default quantiles of repeated values: the value on either side, and the upper one's share."""
    order = values.argsort(axis=-1)
    weights = np.take_along_axis(weights, order, -1)
    ranked = Tally(np.arange(values.shape[-1], dtype=np.float64), weights, weights)
    rank = (ranked.n - 1) * shares
    under, over = (np.take_along_axis(order, ranked.position(at), -1) for at in (rank // 1, np.ceil(rank)))
    # A row can weigh less than one rank, and the largest value must not be passed over for that.
    last = np.take_along_axis(
        order, ranked.risk.size - 1 - (weights[..., ::-1] > 0).argmax(-1, keepdims=True), -1
    )
    return np.where(shares == 1, last, under), np.where(shares == 1, last, over), rank % 1


def along_the_curve(sample: Sample) -> Estimates:
    def gaps(tally: Tally) -> dict[str, Floats]:
        gap = np.abs(sample.lowess.fitted(tally) - tally.risk)
        under, over, part = straddling(gap, tally.trials, np.array([*GAP_QUANTILES.values()]))
        quantiles = (1 - part) * np.take_along_axis(gap, under, -1) + part * np.take_along_axis(gap, over, -1)
        return {
            "ici": np.vecdot(gap, tally.trials) / tally.n,
            **dict(zip(GAP_QUANTILES, quantiles.T, strict=True)),
        }

    return sample.bootstrap(gaps, sample.cells)


def from_the_line(sample: Sample) -> Estimates:
    a, b = sample.line.joint_intercept.value, sample.line.slope.value
    if a is None or b is None:
        return {"ici_logistic": sample.line.slope}

    def mean_gap(tally: Tally) -> dict[str, Floats]:
        line = np.array([a, b])
        if tally is not sample.tally:
            fit = fit_joint(tally, line)
            line = np.where(fit.converged[:, None], fit.coefficients, np.nan)
        odds_against = np.exp((-line[..., :1] - line[..., 1:] * tally.logit).clip(max=300))
        return {
            "ici_logistic": np.vecdot(np.abs(1 / (1 + odds_against) - tally.risk), tally.trials) / tally.n
        }

    return sample.bootstrap(mean_gap, sample.tally)


def bin_gaps(tally: Tally, starts: Indices) -> tuple[Floats, Floats, Floats]:
    """Each bin's patients, the gap between its event rate and mean risk, and that risk; 0 where empty."""
    n, events, expected = tally.sums(starts)
    return n, np.abs(events - expected) / np.maximum(n, 1e-3), expected / np.maximum(n, 1e-3)


def in_bins(sample: Sample) -> Estimates:
    def errors(tally: Tally) -> dict[str, Floats]:
        found = {}
        for binning, starts in bin_starts(tally, sample.options.bins).items():
            n, gap, risk = bin_gaps(tally, starts)
            found[f"ece_{binning}"] = np.vecdot(n, gap) / tally.n
            found[f"mce_{binning}"] = gap.max(axis=-1)
            found[f"hl_{binning}"] = np.vecdot(n, gap**2 / (limited(risk) * (1 - limited(risk))))
        return found

    found, level = sample.bootstrap(errors, sample.cells), sample.level
    effect = sample.tally.level_effect
    for binning, starts in bin_starts(sample.cells, sample.options.bins).items():
        freedom = np.count_nonzero(sample.cells.sums(starts)[0]) - (2 if sample.options.training else 0)
        found[f"hl_{binning}_p"] = (
            Estimate(value=float(chdtrc(freedom, (found[f"hl_{binning}"].value or 0) / effect)), level=level)
            if freedom > 0
            else Estimate(value=None, level=level, reason="training rows need three bins or more")
        )
    return found


def spiegelhalter(sample: Sample) -> Estimates:
    tally, level = sample.tally, sample.level
    lean, expected = 1 - 2 * tally.risk, tally.trials * tally.risk
    spread = math.sqrt((lean**2 * (1 - tally.risk)) @ expected * tally.design_effect(tally.risk, lean))
    z = float(ratio(lean @ (tally.events - expected), spread))
    if not math.isfinite(z):
        undefined = Estimate(value=None, level=level, reason="every risk is 0, 0.5 or 1")
        return {"spiegelhalter_z": undefined, "spiegelhalter_p": undefined}
    return {
        "spiegelhalter_z": Estimate(value=z, level=level),
        "spiegelhalter_p": Estimate(value=two_sided_p(z), level=level),
    }
