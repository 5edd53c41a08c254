"""Curves and grouped counts, as tidy tables. Counts are real, and weighted ones stand beside them."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.estimate import normal_quantile
from calcore.evaluation.decisions import Confusion, confusions, decided, shares
from calcore.evaluation.disclosure import few_flagged
from calcore.evaluation.intervals import ratio, wilson
from calcore.evaluation.sample import Sample
from calcore.inputs import Floats
from calcore.tally import Tally, lowest_treated

Columns = dict[str, ArrayLike]

# A band is too thin to judge with so few patients in this wide a range of risk around it. With more, the
# curve's own band says how precise it is.
THIN, FEWEST_NEAR = 0.1, 10
COUNTS = ("n", "events", "non_events", "admitted", "caught", "missed")


def _frame(columns: Columns) -> pd.DataFrame:
    typed = {name: np.asarray(v, dtype=np.int64) if name in COUNTS else v for name, v in columns.items()}
    return pd.DataFrame(typed, copy=False)


def curve_table(sample: Sample, grid: Floats) -> pd.DataFrame:
    observed, low, high = sample.band(grid, sample.level)
    return _frame(
        {
            "risk": grid,
            "observed": observed,
            "low": low,
            "high": high,
            "imprecise": np.full(grid.size, sample.imprecise),
            "n": np.full(grid.size, len(sample.cohort)),
        }
    )


def _between(tally: Tally, cuts: Floats) -> tuple[Floats, Floats]:
    """The rows and events under the first cut, and from each up to the next."""
    below, missed = tally.below(cuts)
    return np.diff(below, prepend=0, append=tally.n), np.diff(missed, prepend=0, append=tally.observed)


def _groups(sample: Sample, edges: Floats, cuts: Floats) -> Columns:
    n, events = _between(sample.tally.real, cuts)
    columns: Columns = {"risk_from": np.append(0.0, edges), "risk_to": np.append(edges, 1.0)}
    columns |= {"n": n, "events": events}
    if sample.cohort.weighted:
        n, events = _between(sample.tally, cuts)
        columns |= {"weighted_n": n * sample.cohort.unit, "weighted_events": events * sample.cohort.unit}
    return columns


def _rates(sample: Sample, cuts: Floats) -> Columns:
    n, events = _between(sample.tally, cuts)
    found = wilson(events, n, sample.level, sample.rate_effect(sample.tally.risk.searchsorted(cuts)))
    return dict(zip(("observed", "low", "high"), found, strict=True))


def bins_table(sample: Sample, edges_by_binning: dict[str, Floats]) -> pd.DataFrame:
    tally, parts = sample.tally, []
    for binning, edges in edges_by_binning.items():
        cuts = np.nextafter(edges, 2)
        starts = np.concatenate(([0], tally.risk.searchsorted(cuts), [tally.risk.size]))
        expected = [tally.trials[a:b] @ tally.risk[a:b] for a, b in pairwise(starts)]
        if binning == "count" and sample.smallest > 1:
            # A quantile can be one patient's own risk.
            edges = np.array([float(f"{edge:.2g}") for edge in edges])
        part: Columns = {
            "binning": np.full(edges.size + 1, binning),
            "bin": np.zeros(edges.size + 1, np.int64),
        }
        part |= _groups(sample, edges, cuts) | {"mean_risk": ratio(expected, _between(tally, cuts)[0])}
        parts.append(part | _rates(sample, cuts))
    return _frame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def filled_bins(table: pd.DataFrame) -> pd.DataFrame:
    """Those that have patients, numbered from 1 in each binning."""
    filled = table["n"].to_numpy() > 0
    columns: Columns = {str(name): column.to_numpy()[filled] for name, column in table.items()}
    by_width = np.asarray(columns["binning"]) == "width"
    return _frame(columns | {"bin": np.where(by_width, by_width.cumsum(), (~by_width).cumsum())})


def roc_table(sample: Sample, thresholds: Floats) -> pd.DataFrame:
    counts = Confusion.along(sample.tally, np.union1d(thresholds, [0, np.inf]))
    return _frame(
        {
            "threshold": counts.threshold,
            "sensitivity": counts.sensitivity,
            "specificity": counts.specificity,
            "n": np.full(counts.threshold.size, len(sample.cohort)),
        }
    )


def _benefit(counts: Confusion, groups: Confusion | None, level: float) -> tuple[Floats, Floats, Floats]:
    benefit, reach = counts.net_benefit, counts.net_benefit_reach(level, groups)
    return benefit, np.maximum(benefit - reach, -counts.harm), np.minimum(benefit + reach, 1)


def decision_table(sample: Sample, thresholds: Floats) -> pd.DataFrame:
    model, groups = confusions(sample, thresholds)
    everyone = _benefit(model.treating_all(), groups and groups.treating_all(), sample.level)
    columns: Columns = {"threshold": thresholds}
    columns |= zip(("net_benefit", "low", "high"), _benefit(model, groups, sample.level), strict=True)
    columns |= zip(("net_benefit_all", "low_all", "high_all"), everyone, strict=True)
    return _frame(
        columns | {"net_benefit_none": np.zeros(thresholds.size)} | decided(sample.tally, thresholds)
    )


def thresholds_table(sample: Sample, thresholds: Floats) -> pd.DataFrame:
    model, groups = confusions(sample, thresholds)
    figures = {
        name: wilson(it.part, it.total, sample.level, it.effect)
        for name, it in shares(sample, model, groups).items()
    }
    figures["net_benefit"] = _benefit(model, groups, sample.level)
    for figure in figures.get("patients_flagged", ()):
        figure[few_flagged(sample, thresholds)] = np.nan
    columns: Columns = {"threshold": thresholds, **decided(sample.tally, thresholds)}
    for name, figure_and_ends in figures.items():
        columns |= zip((name, f"{name}_low", f"{name}_high"), figure_and_ends, strict=True)
    return _frame(columns)


def distribution_table(sample: Sample, edges: Floats) -> pd.DataFrame:
    groups, known = _groups(sample, edges, lowest_treated(edges)), sample.tally.known
    middle = (np.append(0, edges) + np.append(edges, 1)) / 2
    near = np.subtract(*(known.below(lowest_treated(middle + side * THIN / 2))[0] for side in (1, -1)))
    thin = near < FEWEST_NEAR * known.n / sample.cohort.known
    return _frame(
        groups | {"non_events": np.asarray(groups["n"]) - np.asarray(groups["events"]), "thin": thin}
    )


def strata_table(sample: Sample, edges: Floats) -> pd.DataFrame:
    tally, cuts = sample.tally, lowest_treated(edges)
    n, events = _between(tally, cuts)
    others, all_others = n - events, tally.n - tally.observed
    likelihood_ratio = ratio(events * all_others, others * tally.observed)
    likelihood_ratio[others == 0] = np.nan
    # A stratum with no events has no interval on the log scale.
    some_events, some_others = (np.where(count > 0, count, np.nan) for count in (events, others))
    variance = 1 / some_events - ratio(1, tally.observed) + 1 / some_others - ratio(1, all_others)
    if sums := sample.group_sums(tally.first_treated(edges)):
        of_events, of_others = (
            it / within - ratio(it.sum(1, keepdims=True), total)
            for it, within, total in (
                (sums[1], some_events, tally.observed),
                (sums[0] - sums[1], some_others, all_others),
            )
        )
        variance = np.maximum(variance, ((of_events - of_others) ** 2).sum(axis=0))
    factor = np.exp(normal_quantile(sample.level) * np.sqrt(np.abs(variance)))
    return _frame(
        _groups(sample, edges, cuts)
        | _rates(sample, cuts)
        | {"likelihood_ratio": likelihood_ratio}
        | {"lr_low": likelihood_ratio / factor, "lr_high": likelihood_ratio * factor}
    )
