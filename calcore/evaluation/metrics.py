"""Each metric as a function of its own. All have one signature, and equal what `evaluate` gives."""

from collections.abc import Callable
from typing import Protocol, Unpack

from numpy.typing import ArrayLike

from calcore.cohort import About, Outcomes
from calcore.cohort_tally import CohortTally
from calcore.estimate import Estimate
from calcore.evaluation.calibration import (
    along_the_curve,
    along_the_line,
    from_the_line,
    in_bins,
    in_the_large,
    spiegelhalter,
)
from calcore.evaluation.decisions import at_the_threshold
from calcore.evaluation.sample import RESAMPLES, Estimates, Options, Sample, Seed
from calcore.evaluation.scores import brier_parts, discrimination, overall

# The other functions are named as their metrics are.
FUNCTION_NAMES = {
    "oe_ratio": "observed_expected",
    "intercept": "calibration_intercept",
    "slope": "calibration_slope",
    "brier": "brier_score",
}


class Metric(Protocol):
    def __call__(
        self,
        outcome: Outcomes,
        risk: ArrayLike,
        *,
        threshold: float | None = None,
        level: float = 0.95,
        resamples: int = RESAMPLES,
        rng: Seed = None,
        bins: int = 10,
        training: bool = False,
        **about: Unpack[About],
    ) -> Estimate: ...


def _metric(name: str, family: Callable[[Sample], Estimates], meaning: str) -> Metric:
    def metric(
        outcome: Outcomes,
        risk: ArrayLike,
        *,
        threshold: float | None = None,
        level: float = 0.95,
        resamples: int = RESAMPLES,
        rng: Seed = None,
        bins: int = 10,
        training: bool = False,
        **about: Unpack[About],
    ) -> Estimate:
        options = Options(threshold=threshold, level=level, resamples=resamples, bins=bins, training=training)
        return family(Sample(CohortTally.of(outcome, risk, **about), options, rng))[name]

    metric.__name__ = metric.__qualname__ = FUNCTION_NAMES.get(name, name)
    metric.__doc__ = (
        f"{meaning}\n\nThis is ``evaluate(outcome, risk, ...)[{name!r}]``, with the same options."
    )
    return metric


observed_rate = _metric("observed_rate", in_the_large, "The share of patients with the event (Wilson).")
mean_risk = _metric("mean_risk", in_the_large, "The mean predicted risk.")
observed_expected = _metric(
    "oe_ratio", in_the_large, "Observed over expected events; above 1, risks are too low."
)

calibration_intercept = _metric(
    "intercept", along_the_line, "With the slope held at 1; above 0, risks are too low."
)
calibration_slope = _metric(
    "slope", along_the_line, "Of outcome on logit(risk); below 1, risks are too extreme."
)
joint_intercept = _metric("joint_intercept", along_the_line, "The intercept that is fitted with the slope.")

ici = _metric("ici", along_the_curve, "The mean gap between risk and the lowess curve; lower is better.")
e50 = _metric("e50", along_the_curve, "The median gap between risk and the lowess curve.")
e90 = _metric("e90", along_the_curve, "The 90th percentile of the gap between risk and the lowess curve.")
emax = _metric("emax", along_the_curve, "The largest gap between risk and the lowess curve.")
ici_logistic = _metric("ici_logistic", from_the_line, "The mean gap between risk and the joint logistic fit.")

ece_width = _metric("ece_width", in_bins, "The mean gap in bins of equal width; lower is better.")
mce_width = _metric("mce_width", in_bins, "The largest gap in any bin of equal width.")
hl_width = _metric("hl_width", in_bins, "Hosmer-Lemeshow's statistic in bins of equal width.")
hl_width_p = _metric("hl_width_p", in_bins, "Hosmer-Lemeshow's p-value in bins of equal width.")
ece_count = _metric("ece_count", in_bins, "The mean gap in bins cut at quantiles; lower is better.")
mce_count = _metric("mce_count", in_bins, "The largest gap in any bin cut at quantiles.")
hl_count = _metric("hl_count", in_bins, "Hosmer-Lemeshow's statistic in bins cut at quantiles.")
hl_count_p = _metric("hl_count_p", in_bins, "Hosmer-Lemeshow's p-value in bins cut at quantiles.")

spiegelhalter_z = _metric("spiegelhalter_z", spiegelhalter, "Standard normal where the risks are calibrated.")
spiegelhalter_p = _metric("spiegelhalter_p", spiegelhalter, "The two-sided p-value of Spiegelhalter's z.")

auc = _metric(
    "auc", discrimination, "The chance that an event outranks a non-event (DeLong); 0.5 is a guess."
)
brier_score = _metric("brier", overall, "The mean squared gap between outcome and risk; lower is better.")
scaled_brier = _metric("scaled_brier", overall, "The share of the event rate's Brier score that is removed.")
log_loss = _metric("log_loss", overall, "Minus the mean log-likelihood; lower is better.")
brier_miscalibration = _metric(
    "brier_miscalibration", brier_parts, "What isotonic recalibration would remove."
)
brier_discrimination = _metric(
    "brier_discrimination", brier_parts, "What the ranking gains; higher is better."
)
brier_uncertainty = _metric("brier_uncertainty", brier_parts, "The Brier score of the event rate alone.")

sensitivity = _metric("sensitivity", at_the_threshold, "The share of events that are treated (Wilson).")
specificity = _metric("specificity", at_the_threshold, "The share of non-events that are untreated (Wilson).")
ppv = _metric("ppv", at_the_threshold, "The share of the treated who have the event (Wilson).")
npv = _metric("npv", at_the_threshold, "The share of the untreated who have no event (Wilson).")
f1 = _metric("f1", at_the_threshold, "The harmonic mean of sensitivity and PPV; higher is better.")
lr_positive = _metric("lr_positive", at_the_threshold, "Sensitivity over 1 - specificity; higher is better.")
lr_negative = _metric("lr_negative", at_the_threshold, "1 - sensitivity over specificity; lower is better.")
net_benefit = _metric(
    "net_benefit", at_the_threshold, "Events caught less weighted false alarms, per patient."
)
net_benefit_all = _metric("net_benefit_all", at_the_threshold, "The net benefit of treating everyone.")
