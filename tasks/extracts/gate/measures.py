"""What a check measures, and how chance is allowed for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, log_ndtr

from expectations.fields import FOUND_OR_NOT, Limits
from expectations.plan import Plan
from tasks.extracts.cells import Floats, Whole
from tasks.extracts.gate.baseline import Baseline
from tasks.extracts.gate.series import Series, Stretches

# Evidence is minus the log of the chance of so large a change in a sound feed. A site is looked at some
# ten thousand times a year, over all columns and checks, and a network may have hundreds of sites.
TO_WARN = np.log(1e5)
TO_REFUSE = np.log(1e8)


@dataclass(frozen=True)
class Measure:
    """How far one column at one site is off, where that is more than chance explains. Otherwise 0."""

    check: str
    column: str
    suspected: float = 0
    """Held against the level that warns."""
    certain: float = 0
    """Held against the level that refuses."""
    message: str = ""
    rows: Whole = field(default_factory=lambda: np.empty(0, int))
    """The positions of the extract's rows that it concerns."""


@dataclass(frozen=True)
class Found:
    """The stretch that shows a fault best."""

    at: int
    suspected: float
    certain: float
    rows: Whole
    words: str
    """Such as "the newest 175 rows"."""
    reaches_back: bool
    """Whether it starts among rows that were accepted before."""

    def measure(self, check: str, column: str, message: str, rows: Whole | None = None) -> Measure:
        rows = self.rows if rows is None else rows
        message += (
            " If it is a fault, send the earlier rows again too, once it is mended." * self.reaches_back
        )
        return Measure(check, column, self.suspected, self.certain, message, rows)


@dataclass(frozen=True)
class Site:
    """One site's part of an extract, with what it is compared to."""

    plan: Plan
    series: Series
    baseline: Baseline | None
    risk: Callable[[], Floats] | None = None
    """The model's risk for each row of the series."""
    margin: float = 0
    """Evidence that is asked for on top."""
    faults: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Why each cell of the extract gives no value, by column."""

    @cached_property
    def sample(self) -> Series:
        return self.series.thinned()

    def named(self, name: str) -> str:
        """The plan's name for a column of the cleaned rows."""
        model = self.plan.risk_models.get(name)
        return self.plan.outcome.column if name == "_outcome" else (model and model.risk_column) or name

    def matters(self, name: str) -> bool:
        """Whether a fault in this column would pass for the main model's miscalibration."""
        return name in ("_outcome", "_risk", *self.plan.model_columns)

    def strongest(
        self,
        series: Series,
        stretches: Stretches,
        effect: ArrayLike,
        warns: NDArray[Any],
        refuses: NDArray[Any],
        limits: Limits = FOUND_OR_NOT,
    ) -> Found | None:
        """The largest effect among the stretches whose evidence is above 0, for each of the two levels."""
        effect = np.nan_to_num(effect)
        certain = np.where(refuses > self.margin, effect, 0)
        suspected = np.maximum(np.where(warns > self.margin, effect, 0), certain)
        if suspected.max() <= 0:
            return None
        # Of the stretches that are past the limit, the one with the most evidence starts where the fault did.
        shown, limit = (
            (certain, limits.refuse) if certain.max() >= limits.refuse else (suspected, limits.warn)
        )
        past = (shown > 0) & (shown >= min(limit, shown.max()))
        at = int(np.argmax(np.where(past, np.nan_to_num(warns), -np.inf)))
        first, last = series.nights_of(stretches, at)
        rows = self.series.rows_between(first, last)
        words = f"{len(rows):,} row" + "s" * (len(rows) != 1)
        before = int(len(series.past) - stretches.start[at])
        if len(rows) < len(self.series.rows):
            words = f"the newest {words}" if last == series.nights[-1] else f"a stretch of {words}"
        elif before > 0:
            words = f"the {words} of this extract and the {before:,} before them"
        else:
            words = f"the {words} of this extract"
        return Found(at, suspected.max(), certain.max(), rows, words, before > 0)


def binomial_evidence(count: Floats, trials: Floats, share: Floats | float) -> Floats:
    """The evidence that `count` or more is too many for this share."""
    chance = betainc(np.maximum(count, 1), trials - np.minimum(np.maximum(count, 1), trials) + 1, share)
    # The floor keeps the order of stretches whose chances are all too small for a float.
    return np.where(count > 0, -np.log(np.maximum(chance, 1e-300)) + (chance < 1e-300) * count, 0)


def normal_evidence(z: Floats) -> Floats:
    return np.asarray(-log_ndtr(-np.abs(z)) - np.log(2))
