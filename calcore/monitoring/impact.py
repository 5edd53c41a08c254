"""What releasing a new version would do to patients, shown to the person who decides."""

from dataclasses import dataclass
from typing import Unpack

import pandas as pd
from numpy.typing import ArrayLike

from calcore.cohort import About, Cohort, Outcomes, check_predictions
from calcore.estimate import Estimate, normal_quantile
from calcore.evaluation import observed_expected
from calcore.inputs import Mask, check_fraction
from calcore.sampling import design_effect
from calcore.tally import lowest_treated

_NO_PATIENTS = Estimate(value=None, reason="no patients")


@dataclass(frozen=True, kw_only=True)
class Side:
    """The patients on one side of the threshold under the version in use, and each version's O:E there."""

    n: int
    events: int
    in_use: Estimate
    new: Estimate


@dataclass(frozen=True, kw_only=True)
class ReleaseImpact:
    """Net changes per 1,000 patients, which are negative where the new version treats more."""

    n: int
    events: int
    extra_discharges: Estimate
    extra_missed: Estimate
    above: Side
    below: Side

    def to_frame(self) -> pd.DataFrame:
        """Columns metric, estimate, low, high, n and events."""
        figures: list[tuple[str, Estimate, ReleaseImpact | Side]] = [
            ("extra_discharges_per_1000", self.extra_discharges, self),
            ("extra_missed_per_1000", self.extra_missed, self),
            ("oe_above_in_use", self.above.in_use, self.above),
            ("oe_below_in_use", self.below.in_use, self.below),
            ("oe_above_new", self.above.new, self.above),
            ("oe_below_new", self.below.new, self.below),
        ]
        return pd.DataFrame(
            [(name, it.value, it.low, it.high, group.n, group.events) for name, it, group in figures],
            columns=["metric", "estimate", "low", "high", "n", "events"],
        ).astype(dict.fromkeys(["estimate", "low", "high"], float))


def release_impact(
    outcome: Outcomes,
    risk_in_use: ArrayLike,
    risk_new: ArrayLike,
    *,
    threshold: float,
    **about: Unpack[About],
) -> ReleaseImpact:
    """Count who would go untreated under the new version, and how many of them had the event.

    An O:E below 1 above the threshold alone suggests that treatment prevents events. The model may then
    be right, and the release harmful. For rows that fitted the new version, pass cross-validated risks.

    Notes
    -----
    The changes have Bonett and Price's interval for paired proportions, which stays wide at a count of 0.

    Examples
    --------
    >>> impact = release_impact([1, 0, 0, 0], [0.3, 0.3, 0.3, 0.1], [0.15, 0.15, 0.3, 0.05], threshold=0.2)
    >>> impact.extra_discharges.value, impact.extra_missed.value
    (500.0, 250.0)
    """
    check_fraction(threshold, "threshold")
    cohort, in_use = check_predictions(outcome, risk_in_use, risk_new, **about)
    new, event = check_predictions(cohort, risk_new)[1], cohort.outcome == 1
    was, now = in_use >= lowest_treated(threshold), new >= lowest_treated(threshold)

    def side(members: Mask) -> Side:
        own = cohort.take(members)
        before, after = (
            observed_expected(own, it[members]) if own.known else _NO_PATIENTS for it in (in_use, new)
        )
        return Side(n=len(own), events=own.sizes.observed, in_use=before, new=after)

    # Who is treated is known however soon they were censored.
    return ReleaseImpact(
        n=len(cohort),
        events=cohort.sizes.observed,
        extra_discharges=_net_per_1000(
            was & ~now, now & ~was, Cohort(cohort.outcome, cohort.patient, cohort.weight)
        ),
        extra_missed=_net_per_1000(was & ~now & event, now & ~was & event, cohort),
        above=side(was),
        below=side(~was),
    )


def _net_per_1000(gained: Mask, lost: Mask, cohort: Cohort) -> Estimate:
    if not cohort.known:
        return _NO_PATIENTS
    n, more, fewer = float(cohort.weights.sum()), float(cohort.weights @ gained), float(cohort.weights @ lost)
    centre = (more - fewer) / (n + 2)
    effect = design_effect(cohort.sampling, gained * 1.0 - lost - centre)
    reach = normal_quantile(0.95) * (effect * ((more + fewer + 2) / (n + 2) - centre**2) / (n + 2)) ** 0.5
    low, high = max(centre - reach, -1), min(centre + reach, 1)
    return Estimate(value=1000 * (more - fewer) / n, low=1000 * low, high=1000 * high)
