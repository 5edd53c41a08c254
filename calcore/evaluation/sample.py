"""One group of patients, the options it is judged by, and the work that its statistics share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral

import numpy as np

from calcore.calibration_line import CalibrationLine
from calcore.cohort import Cohort
from calcore.cohort_tally import CohortTally
from calcore.errors import Unfollowed, UsageError
from calcore.estimate import Estimate
from calcore.evaluation.flagged import highest_risks
from calcore.evaluation.grids import RISK_GRID, roomy
from calcore.evaluation.intervals import percentile_estimate, ratio
from calcore.evaluation.lowess import Lowess
from calcore.inputs import Floats, Indices, Mask, check_fraction
from calcore.sampling import resampled
from calcore.tally import Tally, lowest_treated
from calcore.words import NEUTRAL, Words

Seed = int | np.random.Generator | np.random.SeedSequence | None
Estimates = dict[str, Estimate]
Statistic = Callable[[Tally], Mapping[str, Floats]]

RESAMPLES = 1000
MOST_RESAMPLES = 20_000
MOST_BINS = 200
MOST_THRESHOLDS = 5000
FINE_CELLS = 1024
RESAMPLED_CELLS = 128
NO_CUTS = np.empty(0)
# A curve needs about this many events, and as many non-events.
EVENTS_FOR_A_CURVE = 200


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

    def about(self, cohort: Cohort) -> Options:
        """With words that call rows patients only if they are."""
        return self if cohort.repeats is None else replace(self, words=replace(self.words, unit="row"))


class Sample:
    """Patients at three resolutions.

    `tally` has every distinct risk. `cells` pools them into about a thousand, and `draws` resamples about
    a hundred, so that neither the curve nor the bootstrap grows with n. No cell straddles the threshold
    or the edge of a bin, so counts by either are exact at every resolution.
    """

    def __init__(self, tally: CohortTally, options: Options, rng: Seed = None) -> None:
        if tally.n == 0:
            raise Unfollowed(
                tally.cohort.unfollowed or "There are no patients to evaluate: outcome and risk are empty."
            )
        self.tally, self.cohort, self.options, self.level = tally, tally.cohort, options, options.level
        self._rng, self._passed = rng, (np.empty(0, np.intp), np.empty(0))

    @property
    def imprecise(self) -> bool:
        return self.cohort.scarcer < EVENTS_FOR_A_CURVE

    @cached_property
    def smallest(self) -> int:
        """The fewest rows that are sure to be of `smallest_group` patients, whoever has the most."""
        patients, repeats = self.options.smallest_group, self.cohort.repeats
        if repeats is None or patients == 1:
            return patients
        return int(np.sort(np.bincount(repeats))[1 - patients :].sum()) + 1

    def _few(self, rows: Tally) -> Callable[[int, int], bool]:
        """Whether these rows, from one rank up to another, are of too few patients."""
        sampling, least, sure = self.tally.sampling, self.options.smallest_group, self.smallest
        if sampling is None or sampling.patient is None:
            return lambda start, end: end - start < least
        patient = sampling.patient if rows is self.tally.real else sampling.patient[rows.trials > 0]
        return lambda start, end: end - start < sure and np.unique(patient[start:end]).size < least

    def roomy(self, cuts: Floats, fixed: Floats = NO_CUTS) -> Mask:
        """Which rising cuts to keep, so that no two enclose few rows, or few whose outcomes count."""
        keep = np.ones(cuts.size, dtype=bool)
        for rows in dict.fromkeys((self.tally.known, self.tally.real)) if self.smallest > 1 else ():
            kept = next(iter(rows.below(fixed)[0]), None)
            keep[keep] = roomy(rows.below(cuts[keep])[0], rows.n, self._few(rows), kept)
        return keep

    def _starts(self, cells: int) -> Indices:
        tally, threshold = self.tally, self.options.threshold
        cuts = [tally.cell_starts(cells), *bin_starts(tally, self.options.bins).values()]
        starts = np.unique(np.concatenate([*cuts, tally.first_treated([threshold or 0])]))
        return np.asarray(starts[starts < tally.risk.size])

    @cached_property
    def cell_starts(self) -> Indices:
        return self._starts(FINE_CELLS)

    @cached_property
    def cells(self) -> Tally:
        return self.tally.pooled(self.cell_starts)

    @cached_property
    def _coarse(self) -> tuple[Indices, Tally]:
        starts = self._starts(RESAMPLED_CELLS)
        return starts, self.tally.pooled(starts)

    @cached_property
    def draws(self) -> Tally:
        """The patients themselves, pooled, and then each resample of them."""
        starts, pooled = self._coarse
        trials, events = self.group_sums(starts[1:]) or (pooled.trials, pooled.events)
        totals = np.concatenate((events, trials - events), axis=-1)
        events, others = np.hsplit(resampled(totals, self.options.resamples, generator(self._rng)), 2)
        return Tally(pooled.risk, events.copy(), events + others, pooled.stand_ins)

    @cached_property
    def line(self) -> CalibrationLine:
        return CalibrationLine.of(self.tally, self.level)

    @cached_property
    def lowess(self) -> Lowess:
        return Lowess(self.tally, self.cells)

    @cached_property
    def _curve_effect(self) -> Floats | float:
        starts, pooled = self._coarse
        sums = self.group_sums(starts[1:])
        return self.lowess.design_effect(pooled, *sums, self.tally.unseen_effect(1)) if sums else 1.0

    def band(self, at: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """The curve at these risks, and its pointwise interval."""
        return self.lowess.band(at, level, self._curve_effect)

    def group_counts(self, starts: Indices) -> tuple[Floats, Floats] | None:
        """Each group of patients' rows and events before each start, and then in all. None for plain rows."""
        if self.tally.sampling is None:
            return None
        wanted, (edges, running) = np.append(starts, self.tally.risk.size), self._passed
        if starts.size > MOST_THRESHOLDS:
            raise UsageError(
                f"With repeats, weights or censoring, give up to {MOST_THRESHOLDS:,} thresholds."
            )
        if not np.isin(wanted, edges).all():
            # One pass over the rows serves every table of an evaluation.
            edges = np.unique(np.concatenate((wanted, self._coarse[0], self.tally.first_treated(RISK_GRID))))
            running = self.tally.group_totals(edges)
            for earlier, later in pairwise(running):  # several times quicker than a cumsum down this axis
                later += earlier
            self._passed = edges, running
        others, events = running[edges.searchsorted(wanted)].transpose(1, 2, 0)
        return others + events, events

    def group_sums(self, starts: Indices) -> tuple[Floats, Floats] | None:
        """The same within each of the runs that `starts` cuts the tally into."""
        counts = self.group_counts(starts)
        return counts and (np.diff(counts[0], prepend=0), np.diff(counts[1], prepend=0))

    def effect(self, counts: Floats, totals: Floats, unseen: tuple[int, int] = (1, 0)) -> Floats:
        """The design effect of a share, from its count and total in each group of patients.

        A share of 0 or 1 cannot show it. `unseen` is the outcome of the rows that each of those lacks.
        """
        share = ratio(counts.sum(axis=0), total := totals.sum(axis=0))
        effect = ratio(((counts - share * totals) ** 2).sum(axis=0), total * share * (1 - share))
        at_0, at_1 = map(self.tally.unseen_effect, unseen)
        return np.select([share < 1e-9, share > 1 - 1e-9], [at_0, at_1], np.fmax(effect, 1))

    def rate_effect(self, starts: Indices) -> Floats | float:
        """That of the event rate, in each of the runs that `starts` cuts the tally into."""
        sums = self.group_sums(starts)
        return 1.0 if sums is None else self.effect(sums[1], sums[0])

    @cached_property
    def highest_risks(self) -> dict[str, Tally]:
        return {} if self.options.words.unit == "patient" else highest_risks(self.tally)

    def with_threshold(self, thresholds: Floats) -> Floats:
        """The decision threshold, and those of these rising ones that leave room around it."""
        stated = np.array([] if self.options.threshold is None else [self.options.threshold])
        return np.union1d(thresholds[self.roomy(lowest_treated(thresholds), lowest_treated(stated))], stated)

    @cached_property
    def cuts(self) -> Floats:
        """The round thresholds that tables are given at, and the decision threshold."""
        return self.with_threshold(RISK_GRID)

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
