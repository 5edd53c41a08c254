"""What a check measures, and how chance is allowed for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

from calcore.inputs import Floats
from calcore.screening.baseline import Baseline, baseline_for
from calcore.screening.series import Series, Stretches, Whole, taken
from calcore.words import plural

# Evidence is minus the log of the chance of so large a change in a sound feed. A site is looked at some
# ten thousand times a year, over all columns and checks, and a network may have hundreds of sites.
TO_WARN = np.log(1e5)
TO_REFUSE = np.log(1e8)
# The history is not quite what the gate saw at the time, and a near miss then must not count as accepted.
ACCEPTED_BY = np.log(30)


class Levels(NamedTuple):
    """From where a check warns and refuses. One that finds a fault or does not measures 1 or 0."""

    warn: float = 1
    refuse: float = 1


@dataclass(frozen=True)
class Measure:
    """How far one column at one site is off, where that is more than chance explains."""

    suspected: float  # held against the level that warns
    certain: float  # and against the level that refuses
    rows: Whole  # the positions of the extract's rows that it concerns
    message: str  # as first found, only which rows those are: "the newest 175 rows"
    at: int = 0  # the stretch that shows it best
    reaches_back: bool = False  # that stretch starts among rows that were accepted before
    let_in: bool = False  # a person has accepted an extract with the same fault

    def saying(self, message: str, only: NDArray[np.bool_] | None = None) -> Measure:
        return replace(self, message=message, rows=self.rows if only is None else self.rows[only[self.rows]])


@dataclass(frozen=True)
class SiteSeries:
    """One site's part of an extract, with what it is compared to."""

    series: Series
    baseline: Baseline | None
    reference: Baseline | None
    margin: float = 0  # evidence that is asked for on top
    _ranks: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)

    @cached_property
    def sample(self) -> Series:
        return self.series.thinned()

    @cached_property
    def last_accepted(self) -> SiteSeries | None:
        """The history's last night, as if it were the extract. A fault there is one that a person let in."""
        history = self.series.history
        if not len(nights := history["_night"]):
            return None
        cut = int(np.searchsorted(nights, nights[-1]))
        rows = np.arange(cut, len(nights))
        series = Series(history, rows, nights[cut:], taken(history, slice(cut)), np.arange(cut), 0)
        return SiteSeries(series, baseline_for(series, self.reference, rows[:0]), None, ACCEPTED_BY)

    def mean_ranks(self, name: str) -> tuple[Floats, Floats]:
        """For each stretch anywhere in the sample: the mean centred rank among usual values, and n."""
        assert self.baseline is not None
        if name not in self._ranks:
            values, stretches = self.sample[name], self.sample.anywhere
            size = stretches.sums(~np.isnan(values))[0]
            self._ranks[name] = stretches.sums(self.baseline.ranks(name).centred(values))[0] / size, size
        return self._ranks[name]

    def strongest(
        self,
        series: Series,
        stretches: Stretches,
        effect: ArrayLike,
        warns: NDArray[Any],
        refuses: NDArray[Any],
        levels: Levels,
    ) -> Measure | None:
        """The largest effect among the stretches whose evidence is above 0, for each of the two levels."""
        effect = np.nan_to_num(effect)
        certain = np.where(refuses > self.margin, effect, 0)
        suspected = np.maximum(np.where(warns > self.margin, effect, 0), certain)
        if suspected.max() <= 0:
            return None
        # Of the stretches that are past the limit, the one with the most evidence starts where the fault did.
        refused = certain.max() >= levels.refuse
        shown, limit = (certain, levels.refuse) if refused else (suspected, levels.warn)
        past = (shown > 0) & (shown >= min(limit, shown.max()))
        at = int(np.argmax(np.where(past, np.nan_to_num(warns), -np.inf)))
        first, last = series.nights_of(stretches, at)
        rows = self.series.rows_between(first, last)
        words = plural(len(rows), "row")
        before = int(len(series.past) - stretches.start[at])
        if len(rows) < len(self.series.rows):
            words = f"the newest {words}" if last == series.nights[-1] else f"a stretch of {words}"
        elif before > 0:
            words = f"the {words} of this extract and the {before:,} before them"
        else:
            words = f"the {words} of this extract"
        return Measure(suspected.max(), certain.max(), rows, words, at, before > 0)


def binomial_evidence(count: Floats, trials: Floats, share: Floats | float) -> Floats:
    """The evidence that `count` or more is too many for this share."""
    chance = betainc(np.maximum(count, 1), trials - np.minimum(np.maximum(count, 1), trials) + 1, share)
    # The floor keeps the order of stretches whose chances are all too small for a float.
    return np.where(count > 0, -np.log(np.maximum(chance, 1e-300)) + (chance < 1e-300) * count, 0)
