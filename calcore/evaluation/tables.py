"""Curves and grouped counts, as tidy tables with the same columns whatever the data."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.estimate import normal_quantile
from calcore.evaluation.decisions import Confusion
from calcore.evaluation.grids import RISK_GRID, roomy, round_above, snapped
from calcore.evaluation.intervals import ratio, wilson
from calcore.evaluation.sample import Sample, bin_starts
from calcore.inputs import Floats

Columns = dict[str, ArrayLike]

# A curve needs about this many events, and as many non-events.
EVENTS_FOR_A_CURVE = 200
# A band is too thin to judge with so few patients in this wide a range of risk around it. With more, the
# curve's own band says how precise it is.
THIN, FEWEST_NEAR = 0.1, 10
COUNTS = ("n", "events", "non_events", "admitted", "caught", "missed")


def _frame(columns: Columns) -> pd.DataFrame:
    typed = {name: np.asarray(v, dtype=np.int64) if name in COUNTS else v for name, v in columns.items()}
    return pd.DataFrame(typed, copy=False)


def is_imprecise(sample: Sample) -> bool:
    return min(sample.tally.by_outcome) < EVENTS_FOR_A_CURVE


def curve_table(sample: Sample, grid: Floats | None = None) -> pd.DataFrame:
    tally, smallest = sample.tally, sample.smallest
    if grid is None:
        ranks = np.array([smallest - 1, tally.n - smallest]).clip(0, tally.n - 1)
        lowest, highest = tally.risk[tally.position(ranks)]
        grid = RISK_GRID[(lowest <= RISK_GRID) & (highest >= RISK_GRID) & (tally.n >= 2 * smallest)]
        if smallest == 1:
            grid = np.union1d(grid, np.linspace(lowest, highest, 50))
    observed, low, high = sample.lowess.band(grid, sample.level)
    return _frame(
        {
            "risk": grid,
            "observed": observed,
            "low": low,
            "high": high,
            "imprecise": np.full(grid.size, is_imprecise(sample)),
            "n": np.full(grid.size, tally.n),
        }
    )


def _groups(edges: Floats, n: Floats, events: Floats) -> Columns:
    return {"risk_from": np.append(0.0, edges), "risk_to": np.append(edges, 1.0), "n": n, "events": events}


def bins_table(sample: Sample) -> pd.DataFrame:
    tally, cells, bins = sample.tally, sample.cells, sample.options.bins
    rank = (tally.n - 1) * np.arange(1, bins) / bins
    under, over = (tally.risk[tally.position(at)] for at in (np.floor(rank), np.ceil(rank)))
    quantiles = under + rank % 1 * (over - under)
    if sample.smallest > 1:
        # A quantile can be one patient's own risk.
        quantiles = np.array([float(f"{edge:.2g}") for edge in quantiles])
    edges = {"width": np.arange(1, bins) / bins, "count": quantiles}
    parts = []
    for binning, starts in bin_starts(cells, bins).items():
        keep = roomy(np.append(0, cells.running)[starts], cells.n, sample.smallest)
        n, events, expected = cells.sums(starts[keep])
        effect = sample.rate_effect(np.append(sample.cell_starts, tally.risk.size)[starts[keep]])
        observed, low, high = wilson(events, n, sample.level, effect)
        part = {
            "binning": np.full(n.size, binning),
            "bin": np.cumsum(n > 0),
            **_groups(edges[binning][keep], n, events),
            "mean_risk": ratio(expected, n),
            "observed": observed,
            "low": low,
            "high": high,
        }
        parts.append({name: np.asarray(values)[n > 0] for name, values in part.items()})
    return _frame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def roc_table(sample: Sample, thresholds: Floats | None = None) -> pd.DataFrame:
    if thresholds is None:
        own = sample.smallest == 1
        thresholds = sample.tally.risk[sample.cell_starts] if own else sample.cuts
    counts = Confusion.along(sample, np.union1d(thresholds, [0, np.inf]))
    return _frame(
        {
            "threshold": counts.threshold,
            "sensitivity": counts.sensitivity,
            "specificity": counts.specificity,
            "n": counts.n,
        }
    )


def decision_table(sample: Sample, thresholds: Floats | None = None) -> pd.DataFrame:
    model = Confusion.along(sample, sample.cuts if thresholds is None else thresholds)
    columns: Columns = {"threshold": model.threshold}
    groups = Confusion.of_groups(sample, model.threshold)
    for suffix, counts, parts in (
        ("", model, groups),
        ("_all", model.treating_all(), groups and groups.treating_all()),
    ):
        benefit, reach = counts.net_benefit, counts.net_benefit_reach(sample.level, parts)
        columns |= {
            f"net_benefit{suffix}": benefit,
            f"low{suffix}": np.maximum(benefit - reach, -counts.harm),
            f"high{suffix}": np.minimum(benefit + reach, 1),
        }
    return _frame(
        columns
        | {
            "net_benefit_none": np.zeros(model.threshold.size),
            "admitted": model.admitted,
            "caught": model.caught,
            "missed": model.missed,
            "n": model.n,
        }
    )


def _between(sample: Sample, edges: Floats) -> tuple[Floats, Floats, Floats]:
    """The edges that leave no group too small, and the patients and events from each up to the next."""
    tally, (below, missed) = sample.tally, sample.counts(edges)
    keep = roomy(below, tally.n, sample.smallest)
    n = np.diff(below[keep], prepend=0, append=tally.n)
    return edges[keep], n, np.diff(missed[keep], prepend=0, append=tally.observed)


def distribution_table(sample: Sample) -> pd.DataFrame:
    tally = sample.tally
    most = max(float(tally.risk[tally.position(0.99 * (tally.n - 1))]), 1e-4)
    step = round_above(most / 40)
    wanted = np.append(np.arange(step, most + step, step), np.arange(np.ceil(10 * (most + step)), 10) / 10)
    edges, n, events = _between(sample, snapped(wanted[wanted < 0.999], sample.cuts))
    middle = (np.append(0, edges) + np.append(edges, 1)) / 2
    near = sample.counts(middle + THIN / 2)[0] - sample.counts(middle - THIN / 2)[0]
    thin = near < FEWEST_NEAR * sample.rows_each
    return _frame(_groups(edges, n, events) | {"non_events": n - events, "thin": thin})


def strata_table(sample: Sample, thresholds: Floats | None = None) -> pd.DataFrame:
    tally = sample.tally
    if thresholds is None:
        centre = sample.options.threshold or float(tally.expected) / tally.n
        odds_factor = np.array([0.5, 1, 2, 4])
        thresholds = snapped(odds_factor * centre / (1 + (odds_factor - 1) * centre), sample.cuts)
    edges, n, events = _between(sample, np.unique(thresholds))
    others, all_others = n - events, tally.n - tally.observed
    effect = sample.rate_effect(tally.first_treated(edges))
    observed, low, high = wilson(events, n, sample.level, effect)
    likelihood_ratio = ratio(events * all_others, others * tally.observed)
    likelihood_ratio[others == 0] = np.nan
    # A stratum with no events has no interval on the log scale.
    some_events, some_others = (np.where(count > 0, count, np.nan) for count in (events, others))
    variance = 1 / some_events - ratio(1, tally.observed) + 1 / some_others - ratio(1, all_others)
    if sums := tally.group_sums(tally.first_treated(edges)):
        of_events, of_others = (
            ratio(it, it.sum(0)) - ratio(it.sum(1, keepdims=True), it.sum())
            for it in (sums[1], sums[0] - sums[1])
        )
        variance = np.maximum(variance, ((of_events - of_others) ** 2).sum(axis=0))
    factor = np.exp(normal_quantile(sample.level) * np.sqrt(np.abs(variance)))
    return _frame(
        _groups(edges, n, events)
        | {"observed": observed, "low": low, "high": high, "likelihood_ratio": likelihood_ratio}
        | {"lr_low": likelihood_ratio / factor, "lr_high": likelihood_ratio * factor}
    )
