"""Do the intervals cover the truth, and does the pooled bootstrap agree with a plain one over rows?

`python -m benchmarks.study_coverage` takes about three minutes on one core.
"""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit

from calcore import evaluation as ev
from calcore.cohort_tally import CohortTally
from calcore.evaluation.calibration import along_the_line, in_the_large
from calcore.evaluation.decisions import at_the_threshold
from calcore.evaluation.sample import Options, Sample
from calcore.evaluation.scores import discrimination, overall
from calcore.inputs import Floats

RUNS = 2000
FAMILIES = (in_the_large, along_the_line, discrimination, overall, at_the_threshold)
COVERED = ("intercept", "slope", "oe_ratio", "auc", "brier", "net_benefit")
# Patients; the mean and spread of their logit(risk); the true joint intercept and slope; the threshold.
SETTINGS = {
    "3,129 patients, 4% events, calibrated": (3129, -3.8, 1.25, 0, 1, 1 / 41),
    "1,000 patients, 24% events, slope 0.7": (1000, -1.5, 1.2, -0.25, 0.7, 0.2),
    "20,000 patients, 7% events, intercept 0.5": (20_000, -3.8, 1.25, 0.5, 1, 0.05),
}


def draw(
    rng: np.random.Generator, n: int, centre: float, spread: float, a: float, b: float
) -> tuple[Floats, Floats]:
    """Outcomes and risks."""
    x = rng.normal(centre, spread, n)
    return (rng.random(n) < expit(a + b * x)).astype(np.float64), expit(x)


def truth(centre: float, spread: float, a: float, b: float, threshold: float) -> dict[str, float]:
    """The population's values, by summing over a fine grid of its risks."""
    z = np.linspace(-8, 8, 400_001)
    share, x = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), centre + spread * z
    risk, events = expit(x), share * expit(a + b * x)
    others = share - events
    return {
        "intercept": brentq(lambda shift: share @ expit(x + shift) - events.sum(), -5, 5),
        "slope": b,
        "oe_ratio": events.sum() / (share @ risk),
        "auc": events @ (others.cumsum() - others / 2) / events.sum() / others.sum(),
        "brier": events @ (1 - risk) ** 2 + others @ risk**2,
        "net_benefit": (events - others * threshold / (1 - threshold)) @ (risk >= threshold),
        "curve": expit(a + b * logit(threshold)),
    }


def coverage(n: int, centre: float, spread: float, a: float, b: float, threshold: float) -> pd.Series[float]:
    """How often each 95% interval holds the truth, in percent. The curve's band is read at the threshold."""
    rng, true, held = np.random.default_rng(n), truth(centre, spread, a, b, threshold), []
    for _ in range(RUNS):
        # The parts of `evaluate` that are needed, on one set of resamples.
        sample = Sample(
            CohortTally.of(*draw(rng, n, centre, spread, a, b)), Options(threshold=threshold), rng
        )
        found = {name: one for family in FAMILIES for name, one in family(sample).items()}
        ends = {name: (found[name].low, found[name].high) for name in COVERED}
        ends["curve"] = tuple(np.ravel(sample.band(np.array([threshold]), sample.level)[1:]))
        held.append({name: low <= true[name] <= high for name, (low, high) in ends.items()})
    return 100 * pd.DataFrame(held).mean()


def row_bootstrap(outcome: Floats, risk: Floats, threshold: float, resamples: int, seed: int) -> pd.DataFrame:
    """Percentile intervals from evaluating each resample of the rows in full."""
    rng = np.random.default_rng(seed)
    picks = (rng.integers(risk.size, size=risk.size) for _ in range(resamples))
    results = (ev.evaluate(outcome[at], risk[at], threshold=threshold, resamples=0) for at in picks)
    values = pd.DataFrame([{name: one.value for name, one in result.metrics.items()} for result in results])
    return values.quantile([0.025, 0.975]).set_axis(["low", "high"]).T


def gaps(ends: pd.DataFrame, plain: pd.DataFrame) -> pd.Series[float]:
    """How far apart two intervals' ends are, on average, as a share of the plain one's width."""
    return (ends - plain).abs().mean(axis=1).div(plain["high"] - plain["low"]).dropna()


def pooled_bootstrap(outcome: Floats, risk: Floats, threshold: float, resamples: int) -> pd.DataFrame:
    """The intervals that `evaluate` takes from its bootstrap."""
    with_it, without = (
        ev.evaluate(outcome, risk, threshold=threshold, resamples=size).to_frame() for size in (resamples, 0)
    )
    return with_it.loc[without["low"].isna() & with_it["low"].notna(), ["low", "high"]]


def agreement(n: int, centre: float, spread: float, a: float, b: float, threshold: float) -> pd.DataFrame:
    """The pooled bootstrap's gaps to a row bootstrap, beside those of a second row bootstrap."""
    rows = draw(np.random.default_rng(n), n, centre, spread, a, b)
    plain, again = (row_bootstrap(*rows, threshold, 1000, seed) for seed in (1, 2))
    pooled = gaps(pooled_bootstrap(*rows, threshold, 1000), plain)
    return 100 * pd.DataFrame({"pooled": pooled, "rows again": gaps(again, plain)[pooled.index]})


def noise_floor(n: int) -> pd.Series[float]:
    """The median and 95th percentile of ICI and ECE for a perfect model at a 4% event rate."""
    rng = np.random.default_rng(n)
    samples = (draw(rng, n, -3.8, 1.25, 0, 1) for _ in range(400))
    values = [[metric(*rows, resamples=0).value for metric in (ev.ici, ev.ece_count)] for rows in samples]
    return pd.DataFrame(values, columns=["ici", "ece_count"]).quantile([0.5, 0.95]).unstack()


def main() -> None:
    print(f"Coverage in {RUNS:,} runs, %")
    print(
        pd.DataFrame({name: coverage(*setting) for name, setting in SETTINGS.items()}).T.round(1).to_string()
    )
    print("\nGap to a row bootstrap's ends, % of its width")
    table = pd.concat({name.split(" ")[0]: agreement(*setting) for name, setting in SETTINGS.items()}, axis=1)
    print(pd.concat([table, table.agg(["mean", "max"])]).round(1).to_string())
    print("\nA perfect model's ICI and ECE")
    print(pd.DataFrame({n: noise_floor(n) for n in (1000, 3129, 10_000, 100_000)}).T.round(4).to_string())


if __name__ == "__main__":
    main()
