"""What happens when everyone at or above a threshold is treated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from calcore.cohort_tally import CohortTally
from calcore.errors import UsageError
from calcore.estimate import normal_quantile
from calcore.evaluation.flagged import flagged
from calcore.evaluation.intervals import proportion, ratio
from calcore.evaluation.sample import Estimates, Sample
from calcore.inputs import Floats
from calcore.tally import Tally, lowest_treated


@dataclass(frozen=True)
class Confusion:
    """The four counts, at one threshold, at several, or in each resample."""

    threshold: Floats
    caught: Floats
    false_alarms: Floats
    missed: Floats
    cleared: Floats

    @classmethod
    def of(cls, tally: Tally, threshold: float) -> Self:
        n, events, _ = (part.T for part in tally.sums(tally.first_treated([threshold])))
        return cls(np.asarray(threshold), events[1], n[1] - events[1], events[0], n[0] - events[0])

    @classmethod
    def along(cls, tally: Tally, thresholds: Floats) -> Self:
        below, missed = tally.below(lowest_treated(thresholds))
        caught = tally.observed - missed
        return cls(thresholds, caught, tally.n - below - caught, missed, below - missed)

    @classmethod
    def of_groups(cls, sample: Sample, thresholds: Floats) -> Self | None:
        """With repeats or weights, the counts in each group of patients, along a leading axis."""
        if (counts := sample.group_counts(sample.tally.first_treated(thresholds))) is None:
            return None
        (below, n), (missed, events) = (np.hsplit(it, [-1]) for it in counts)
        return cls(thresholds, events - missed, n - below - (events - missed), missed, below - missed)

    @property
    def admitted(self) -> Floats:
        return self.caught + self.false_alarms

    @property
    def n(self) -> Floats:
        return self.admitted + self.missed + self.cleared

    @property
    def sensitivity(self) -> Floats:
        return ratio(self.caught, self.caught + self.missed)

    @property
    def specificity(self) -> Floats:
        return ratio(self.cleared, self.cleared + self.false_alarms)

    @property
    def harm(self) -> Floats:
        """What one false alarm costs, in events caught."""
        return self.threshold / (1 - self.threshold)

    @property
    def net_benefit(self) -> Floats:
        return (self.caught - self.false_alarms * self.harm) / self.n

    def net_benefit_reach(self, level: float, groups: Confusion | None = None) -> Floats:
        """Half the width of the normal interval, which is what the bootstrap tends to."""
        variance = (self.caught + self.false_alarms * self.harm**2) / self.n - self.net_benefit**2
        if groups:
            gaps = groups.caught - groups.false_alarms * groups.harm - groups.n * self.net_benefit
            variance = np.maximum(variance, (gaps**2).sum(axis=0) / self.n)
        return np.asarray(normal_quantile(level) * np.sqrt(np.maximum(variance, 0) / self.n))

    def treating_all(self) -> Confusion:
        nobody = np.zeros_like(self.caught)
        return Confusion(
            self.threshold, self.caught + self.missed, self.false_alarms + self.cleared, nobody, nobody
        )

    def treating_the_rest(self) -> Confusion:
        """The opposite decisions. Their net benefit is what treating everyone gains over the model."""
        return Confusion(self.threshold, self.missed, self.cleared, self.caught, self.false_alarms)


def decided(tally: CohortTally, thresholds: Floats) -> dict[str, Floats]:
    """The rows that are treated, caught and missed at each threshold, and any weighted counts of them."""
    real, names = Confusion.along(tally.real, thresholds), ("admitted", "caught", "missed", "n")
    counts = {name: getattr(real, name) for name in names}
    if not tally.cohort.weighted:
        return counts
    weighted = Confusion.along(tally, thresholds)
    stood_for = {name: getattr(weighted, name) for name in names}
    if tally.sampling and tally.sampling.censoring:  # a censored patient's treatment is known
        everyone = replace(tally.rows, trials=tally.sampled)
        stood_for["admitted"] = Confusion.along(everyone, thresholds).admitted
    return counts | {f"weighted_{name}": count * tally.cohort.unit for name, count in stood_for.items()}


class Share(NamedTuple):
    """At each threshold: a count, its total and its design effect."""

    part: Any
    total: Any
    effect: Any
    why_none: str


# A share's count and total; the outcome of the rows that a share of 0 lacks, and one of 1; why there is none.
_SHARES: Mapping[str, tuple[Callable[[Confusion], tuple[Floats, Floats]], tuple[int, int], str]] = {
    "sensitivity": (lambda it: (it.caught, it.caught + it.missed), (1, 1), "no events"),
    "specificity": (lambda it: (it.cleared, it.cleared + it.false_alarms), (0, 0), "no non-events"),
    "ppv": (lambda it: (it.caught, it.admitted), (1, 0), "no risk reaches the threshold"),
    "npv": (lambda it: (it.cleared, it.cleared + it.missed), (0, 1), "every risk reaches the threshold"),
}


def confusions(sample: Sample, thresholds: Floats) -> tuple[Confusion, Confusion | None]:
    """Of all the rows, and of any groups of patients."""
    return Confusion.along(sample.tally, thresholds), Confusion.of_groups(sample, thresholds)


def shares(sample: Sample, counts: Confusion, groups: Confusion | None) -> dict[str, Share]:
    found = {
        name: Share(*parts(counts), sample.effect(*parts(groups), unseen) if groups else 1, why_none)
        for name, (parts, unseen, why_none) in _SHARES.items()
    }
    return found | {
        name: Share(*flagged(it, counts.threshold), "no events") for name, it in sample.highest_risks.items()
    }


def at_the_threshold(sample: Sample) -> Estimates:
    threshold, level = sample.options.threshold, sample.level
    if threshold is None:
        raise UsageError("This metric needs a threshold: the risk at which a patient is treated.")

    def resampled(tally: Tally) -> dict[str, Floats]:
        counts = Confusion.of(tally, threshold)
        return {
            "f1": ratio(2 * counts.caught, counts.admitted + counts.caught + counts.missed),
            "lr_positive": ratio(counts.sensitivity, 1 - counts.specificity),
            "lr_negative": ratio(1 - counts.sensitivity, counts.specificity),
            "net_benefit": counts.net_benefit,
            "net_benefit_all": counts.treating_all().net_benefit,
        }

    counts = Confusion.of(sample.cells, threshold)
    parts = shares(sample, *confusions(sample, np.array([threshold])))
    found = {
        name: proportion(np.squeeze(count), np.squeeze(total), level, why_none, float(np.squeeze(effect)))
        for name, (count, total, effect, why_none) in parts.items()
    }
    found |= sample.bootstrap(resampled, sample.cells, "no non-event reaches the threshold")
    if counts.cleared == 0 and not sample.tally.one_sided:
        found["lr_negative"] = replace(found["lr_negative"], reason="every non-event reaches the threshold")
    return found
