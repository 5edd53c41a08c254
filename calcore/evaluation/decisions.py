"""What happens when everyone at or above a threshold is treated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calcore.errors import UsageError
from calcore.estimate import Estimate, normal_quantile
from calcore.evaluation.intervals import proportion, ratio
from calcore.evaluation.sample import Estimates, Sample
from calcore.inputs import Floats
from calcore.tally import Tally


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
    def along(cls, sample: Sample, thresholds: Floats) -> Self:
        below, missed = sample.counts(thresholds)
        caught = sample.tally.observed - missed
        return cls(thresholds, caught, sample.tally.n - below - caught, missed, below - missed)

    @classmethod
    def of_groups(cls, sample: Sample, thresholds: Floats) -> Self | None:
        """With repeats, the counts in each group of patients, along a leading axis."""
        if (counts := sample.group_counts(thresholds)) is None:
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

    def net_benefit_reach(self, level: float, groups: "Confusion | None" = None) -> Floats:
        """Half the width of the normal interval, which is what the bootstrap tends to."""
        variance = (self.caught + self.false_alarms * self.harm**2) / self.n - self.net_benefit**2
        if groups:
            gaps = groups.n * (groups.net_benefit - self.net_benefit)
            variance = np.maximum(variance, (gaps**2).sum(axis=0) / self.n)
        return np.asarray(normal_quantile(level) * np.sqrt(np.maximum(variance, 0) / self.n))

    def treating_all(self) -> "Confusion":
        nobody = np.zeros_like(self.caught)
        return Confusion(
            self.threshold, self.caught + self.missed, self.false_alarms + self.cleared, nobody, nobody
        )

    def treating_the_rest(self) -> "Confusion":
        """The opposite decisions. Their net benefit is what treating everyone gains over the model."""
        return Confusion(self.threshold, self.missed, self.cleared, self.caught, self.false_alarms)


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

    def share(parts: Callable[[Confusion], tuple[Floats, Floats]], why_none: str) -> Estimate:
        effect = sample.effect(*parts(groups)).item() if groups else 1
        return proportion(*parts(counts), level, why_none, effect)

    counts, groups = Confusion.of(sample.cells, threshold), Confusion.of_groups(sample, np.array([threshold]))
    found = {
        "sensitivity": share(lambda it: (it.caught, it.caught + it.missed), "no events"),
        "specificity": share(lambda it: (it.cleared, it.cleared + it.false_alarms), "no non-events"),
        "ppv": share(lambda it: (it.caught, it.admitted), "no risk reaches the threshold"),
        "npv": share(lambda it: (it.cleared, it.n - it.admitted), "every risk reaches the threshold"),
        **sample.bootstrap(resampled, sample.cells, "no non-event reaches the threshold"),
    }
    if counts.cleared == 0 and not sample.tally.one_sided:
        found["lr_negative"] = replace(found["lr_negative"], reason="every non-event reaches the threshold")
    return found
