"""One group of patients, the options it is judged by, and the work that its statistics share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from calcore.calibration_line import CalibrationLine
from calcore.errors import InvalidPredictions, UsageError
from calcore.estimate import Estimate
from calcore.evaluation.grids import RISK_GRID, roomy
from calcore.evaluation.intervals import percentile_estimate, ratio
from calcore.evaluation.lowess import Lowess
from calcore.inputs import Floats, Indices, check_fraction
from calcore.repeats import resampled
from calcore.tally import Tally
from calcore.words import NEUTRAL, Words

Seed = int | np.random.Generator | np.random.SeedSequence | None
Estimates = dict[str, Estimate]
Statistic = Callable[[Tally], Mapping[str, Floats]]

RESAMPLES = 1000
MOST_RESAMPLES = 20_000
MOST_BINS = 200
FINE_CELLS = 1024
RESAMPLED_CELLS = 128


def generator(rng: Seed) -> np.random.Generator:
    """Without a seed the same data still gives the same intervals, as an audit needs."""
    return np.random.default_rng(0 if rng is None else rng)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `evaluate` takes besides the data."""

    threshold: float | None = None
    level: float = 0.95
    resamples: int = RESAMPLES
    bins: int = 10
    training: bool = False
    smallest_group: int = 1
    words: Words = NEUTRAL

    def __post_init__(self) -> None:
        check_fraction(self.level, "level")
        if self.threshold is not None:
            check_fraction(self.threshold, "threshold")
        for name, value, least, most in (
            ("resamples", self.resamples, 0, MOST_RESAMPLES),
            ("bins", self.bins, 1, MOST_BINS),
        ):
            if not (isinstance(value, Integral) and least <= value <= most):
                raise UsageError(f"{name} must be a whole number from {least} to {most:,}.")


class Sample:
    """Patients at three resolutions.

    `tally` has every distinct risk. `cells` pools them into about a thousand, and `draws` resamples about
    a hundred, so that neither the curve nor the bootstrap grows with n. No cell straddles the threshold
    or the edge of a bin, so counts by either are exact at every resolution.
    """

    def __init__(self, tally: Tally, options: Options, rng: Seed = None) -> None:
        if tally.n == 0:
            raise InvalidPredictions("There are no patients to evaluate: outcome and risk are empty.")
        self.tally, self.options, self.level, self._rng = tally, options, options.level, rng
        self.rows_each = tally.n / tally.patients

    @cached_property
    def smallest(self) -> int:
        """The fewest rows that are sure to be of `smallest_group` patients, whoever has the most."""
        patients, repeats = self.options.smallest_group, self.tally.repeats
        if repeats is None or patients == 1:
            return patients
        return int(np.sort(np.bincount(repeats.patient))[1 - patients :].sum()) + 1

    def _starts(self, cells: int) -> Indices:
        tally, threshold = self.tally, self.options.threshold
        cuts = [tally.cell_starts(cells), *bin_starts(tally, self.options.bins).values()]
        starts = np.unique(np.concatenate([*cuts, tally.first_treated([threshold or 0])]))
        return starts[starts < tally.risk.size]

    @cached_property
    def cell_starts(self) -> Indices:
        return self._starts(FINE_CELLS)

    @cached_property
    def cells(self) -> Tally:
        return self.tally.pooled(self.cell_starts)

    @cached_property
    def draws(self) -> Tally:
        """The patients themselves, pooled, and then each resample of them."""
        pooled = self.tally.pooled(starts := self._starts(RESAMPLED_CELLS))
        trials, events = self.tally.group_sums(starts[1:]) or (pooled.trials, pooled.events)
        totals = np.concatenate((events, trials - events), axis=-1)
        events, others = np.hsplit(resampled(totals, self.options.resamples, generator(self._rng)), 2)
        return Tally(pooled.risk, events.copy(), events + others, pooled.stand_ins)

    @cached_property
    def line(self) -> CalibrationLine:
        return CalibrationLine.of(self.tally, self.level)

    @cached_property
    def lowess(self) -> Lowess:
        return Lowess(self.tally, self.cells, self.cell_starts)

    def counts(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Rows, and events, below each threshold."""
        starts = self.tally.first_treated(thresholds)
        return self.tally.running[starts - 1] * (starts > 0), self._running_events[starts - 1] * (starts > 0)

    def group_counts(self, thresholds: Floats) -> tuple[Floats, Floats] | None:
        """With repeats, the same for each group of patients, and then in a last column their totals."""
        starts = np.append(self.tally.first_treated(thresholds), self.tally.risk.size)
        sums = self.tally.group_sums(rising := np.unique(starts))
        if sums is None:
            return None
        at = rising.searchsorted(starts)
        return sums[0].cumsum(axis=1)[:, at], sums[1].cumsum(axis=1)[:, at]

    def effect(self, counts: Floats, totals: Floats) -> Floats:
        """The design effect of a share, from its count and total in each group of patients."""
        share = ratio(counts.sum(axis=0), total := totals.sum(axis=0))
        effect = ratio(((counts - share * totals) ** 2).sum(axis=0), total * share * (1 - share))
        # A share of 0 or 1 cannot show how alike a patient's rows are, so they are taken to be the same.
        return np.maximum(np.where((share > 0) & (share < 1), effect, self.rows_each), 1)

    def rate_effect(self, starts: Indices) -> Floats | float:
        """That of the event rate, in each of the runs that `starts` cuts the tally into."""
        sums = self.tally.group_sums(starts)
        return 1.0 if sums is None else self.effect(sums[1], sums[0])

    @cached_property
    def _running_events(self) -> Floats:
        return self.tally.events.cumsum()

    @cached_property
    def cuts(self) -> Floats:
        """The round thresholds that tables are given at, and the decision threshold."""
        stated = np.array([] if self.options.threshold is None else [self.options.threshold])
        fixed = next(iter(self.counts(stated)[0]), None)
        keep = roomy(self.counts(RISK_GRID)[0], self.tally.n, self.smallest, fixed)
        return np.union1d(RISK_GRID[keep], stated)

    def bootstrap(self, statistic: Statistic, exact: Tally, why_undefined: str = "") -> Estimates:
        """Each value that `statistic` takes on `exact`, with its percentile interval."""
        drawn = statistic(self.draws) if self.options.resamples else None
        estimates = {}
        for name, found in statistic(exact).items():
            value = float(found)
            if not math.isfinite(value):
                reason = self.tally.one_sided or why_undefined
                estimates[name] = Estimate(value=None, level=self.level, reason=reason)
            elif drawn is None:
                estimates[name] = Estimate(value=value, level=self.level)
            else:
                # Pooling moves the patients' own value and every resample's alike; the shift undoes it.
                shift = value - drawn[name][0]
                estimates[name] = percentile_estimate(value, drawn[name][1:], self.level, shift)
        return estimates


def bin_starts(tally: Tally, bins: int) -> dict[str, Indices]:
    """Where each bin after the first starts. A risk on an edge goes to the lower bin, with all its ties."""
    inner = np.arange(1, bins)
    return {
        "width": tally.risk.searchsorted(inner / bins, side="right"),
        "count": tally.position((tally.n - 1) * inner // bins) + 1,
    }
