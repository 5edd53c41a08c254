"""The risks at which each table is given. For publishing, no two of them enclose only a few patients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calcore.evaluation.grids import RISK_GRID, round_above, snapped
from calcore.evaluation.sample import Sample
from calcore.inputs import Floats
from calcore.tally import lowest_treated


def of_curve(sample: Sample) -> Floats:
    rows, smallest = sample.tally.known, sample.smallest
    lowest, highest = rows.risk[
        rows.position(np.array([smallest - 1, rows.n - smallest]).clip(0, rows.n - 1))
    ]
    grid = RISK_GRID[(lowest <= RISK_GRID) & (highest >= RISK_GRID) & (rows.n >= 2 * smallest)]
    return np.union1d(grid, np.linspace(lowest, highest, 50)) if smallest == 1 else grid


def of_bins(sample: Sample) -> dict[str, Floats]:
    """The highest risk of each bin but the last."""
    tally, bins = sample.tally, sample.options.bins
    rank = (tally.n - 1) * np.arange(1, bins) / bins
    under, over = (tally.risk[tally.position(at)] for at in (np.floor(rank), np.ceil(rank)))
    quantiles = np.minimum(under + rank % 1 * (over - under), np.nextafter(over, under))
    edges = {"width": np.arange(1, bins) / bins, "count": quantiles}
    return {name: it[sample.roomy(np.nextafter(it, 2))] for name, it in edges.items()}


def _spaced(sample: Sample, thresholds: Floats) -> Floats:
    return thresholds[sample.roomy(lowest_treated(thresholds))]


def of_distribution(sample: Sample) -> Floats:
    tally = sample.tally
    most = max(float(tally.risk[tally.position(0.99 * (tally.n - 1))]), 1e-4)
    step = round_above(most / 40)
    wanted = np.append(np.arange(step, most + step, step), np.arange(np.ceil(10 * (most + step)), 10) / 10)
    return _spaced(sample, snapped(wanted[wanted < 0.999], sample.cuts))


def of_strata(sample: Sample, thresholds: Floats | None) -> Floats:
    if thresholds is None:
        centre = sample.options.threshold or float(sample.tally.expected) / sample.tally.n
        odds_factor = np.array([0.5, 1, 2, 4])
        thresholds = snapped(odds_factor * centre / (1 + (odds_factor - 1) * centre), sample.cuts)
    return _spaced(sample, np.unique(thresholds))


@dataclass(frozen=True, eq=False)
class Edges:
    curve: Floats
    bins: dict[str, Floats]
    roc: Floats
    decision_curve: Floats
    distribution: Floats
    strata: Floats
    thresholds: Floats

    @classmethod
    def of(cls, sample: Sample, strata: Floats | None, thresholds: Floats | None) -> Self:
        roc = sample.tally.risk[sample.cell_starts] if sample.smallest == 1 else sample.cuts
        strata = of_strata(sample, strata)
        thresholds = sample.with_threshold(strata if thresholds is None else np.unique(thresholds))
        return cls(
            of_curve(sample), of_bins(sample), roc, sample.cuts, of_distribution(sample), strata, thresholds
        )
