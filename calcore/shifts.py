"""How the patients of one period differ from those of another."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from calcore.disclosure import too_few
from calcore.estimate import normal_quantile
from calcore.inputs import Floats

# A shift is worth naming from this many standard deviations, the usual mark of imbalance.
SMALLEST_SHIFT = 0.1
SHIFT_FALSE_ALARM = 0.01

_MISSING = "share missing"
_SHIFTS = {"column": "str", "measure": "str"}
_SHIFTS |= dict.fromkeys(["reference", "recent", "standardised_difference", "reach", "spread"], "float64") | {
    "n": "int64"
}


def shifts_table(
    reference_rows: pd.DataFrame,
    recent_rows: pd.DataFrame,
    columns: Iterable[str],
    weights: tuple[Floats, Floats] | None = None,
) -> pd.DataFrame:
    """Say which predictors' distributions or missing shares differ between two sets of rows.

    Each row is one mean or share. It has `moved` when the difference is at least a tenth of a standard
    deviation, and is beyond chance, allowing for how many are compared. This explains a verdict and never
    makes one. `n` is the smaller of the two counts of patients behind the row. `weights` are the two sets'
    sampling weights. `reach` is the most that one row can move either figure, and `spread` the standard
    deviation.
    """
    records, scores = [], []
    weights = weights or (np.ones(len(reference_rows)), np.ones(len(recent_rows)))
    for column in columns:
        pair = reference_rows[column], recent_rows[column]
        recorded = [it[values.notna().to_numpy()] for it, values in zip(weights, pair, strict=True)]
        for measure, *both in _measures(*pair):
            if not (fewer := min(map(len, both))):
                continue
            each = weights if measure == _MISSING else recorded
            means, variances, rows = np.array([_moments(*it) for it in zip(both, each, strict=True)]).T
            # The floor keeps rounding in a constant column from passing for a shift.
            change, variances = means[1] - means[0], variances.clip(min=1e-12 * max(*means**2, 1e-200))
            # With the larger variance, neither one outlier nor a few cases of a rare level can pass for one.
            scores.append(abs(change) / np.sqrt(variances.max() * (1 / rows).sum()))
            spread, heaviest = np.sqrt(variances.mean()), max(it.max() / it.sum() for it in each)
            reach = heaviest * (np.ptp(np.concatenate(both)) if measure == "mean" else 1)
            records.append((column, measure, *means, change / spread, reach, spread, fewer))
    table = pd.DataFrame(records, columns=list(_SHIFTS)).astype(_SHIFTS)
    beyond_chance = np.array(scores) > normal_quantile(1 - SHIFT_FALSE_ALARM / max(len(table), 1))
    large = table["standardised_difference"].abs() >= SMALLEST_SHIFT
    return table.assign(moved=beyond_chance & large & ~too_few(table["n"]))


def _moments(values: Floats, weights: Floats) -> tuple[float, float, float]:
    """The mean, the variance and the effective number of rows."""
    total = weights.sum()
    mean = float(weights @ values / total)
    return mean, float(weights @ (values - mean) ** 2 / total), float(total**2 / (weights @ weights))


def _measures(reference: pd.Series, recent: pd.Series) -> Iterator[tuple[str, Floats, Floats]]:
    """Each quantity whose mean is compared, for the patients of both sets."""
    yield _MISSING, np.asarray(reference.isna(), float), np.asarray(recent.isna(), float)
    reference, recent = reference.dropna(), recent.dropna()
    if isinstance(reference.dtype, pd.CategoricalDtype):
        for level in reference.cat.categories:
            yield f"share {level}", np.asarray(reference == level, float), np.asarray(recent == level, float)
        return
    before, after = reference.to_numpy(float), recent.to_numpy(float)
    yield "mean", before, after
    if ((before != 0) & (before != 1)).any():
        # The tails show a change of spread, and a shift in a column too skewed for its mean to tell.
        low, high = np.quantile(before, [0.2, 0.8])
        yield "share in the reference's lowest fifth", (before < low) * 1.0, (after < low) * 1.0
        yield "share in the reference's highest fifth", (before > high) * 1.0, (after > high) * 1.0
