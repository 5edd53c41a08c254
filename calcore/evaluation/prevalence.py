"""Tell a shifted base rate from a deeper fault."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from calcore.cohort import Outcomes
from calcore.errors import FitError
from calcore.evaluation.findings import fault_in_words
from calcore.evaluation.printing import Printed, PrintedPage, metric_rows
from calcore.evaluation.result import Evaluation
from calcore.evaluation.whole import evaluate
from calcore.inputs import check_fraction, limited_logit
from calcore.recalibration import Intercept
from calcore.words import percent

DEEPER = "The fault is deeper than the base rate: after adjustment,"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PrevalenceAdjustment(Printed):
    """The evaluation before and after every log-odds is moved by `shift`.

    `model_prevalence` is the event rate that the risks suit: stated, or else implied by the best shift.
    """

    before: Evaluation
    after: Evaluation
    shift: float
    model_prevalence: float

    def conclusion(self) -> str:
        """Whether the base rate accounts for what is wrong."""
        if self.after.verdict == "breach":
            return f"{DEEPER} {fault_in_words(self.after.look)}."
        if any(finding.kind == "curve" for finding in self.after.findings):
            return f"{DEEPER} the curve is off at the threshold."
        if self.after.verdict != "ok":
            return "There is too little evidence to tell a shifted base rate from a deeper fault."
        if self.before.verdict == "ok":
            return "Intercept and slope are within tolerance, both before and after adjustment."
        return "A shifted base rate explains the fault: adjusted, the risks are within tolerance."

    def to_frame(self) -> pd.DataFrame:
        """The metrics, under the columns `before` and `after`."""
        return pd.concat({"before": self.before.to_frame(), "after": self.after.to_frame()}, axis=1)

    def page(self) -> PrintedPage:
        rates = (
            f"The risks suit an event rate of {percent(self.model_prevalence)}, and here it is "
            f"{percent(self.before.look.rate)}: log-odds are moved by {self.shift:+.2f}."
        )
        table = metric_rows({"before": self.before.metrics, "after": self.after.metrics})
        return PrintedPage([self.conclusion(), rates], [table])


def adjust_prevalence(
    outcome: Outcomes, risk: ArrayLike, *, model_prevalence: float | None = None, **options: Any
) -> PrevalenceAdjustment:
    """Evaluate risks as they are, and moved to this sample's event rate. `options` go to `evaluate`.

    Notes
    -----
    Without `model_prevalence` the shift is fitted to these rows, so the intercept after it is 0 by
    construction. Read the slope and the curve.

    Examples
    --------
    >>> round(adjust_prevalence([1, 0, 0, 0] * 5, [0.5] * 20).model_prevalence, 6)
    0.5
    """
    before = evaluate(outcome, risk, **options)
    rate, shift = before.look.rate, before["intercept"].value
    if shift is None:
        raise FitError(f"The prevalence cannot be adjusted: {before['intercept'].reason}.")
    if model_prevalence is None:
        model_prevalence = float(Intercept(intercept=-shift).apply([rate])[0])
    else:
        check_fraction(model_prevalence, "model_prevalence")
        shift = float(limited_logit(rate) - limited_logit(model_prevalence))
    after = evaluate(outcome, Intercept(intercept=shift, stand_ins=before.stand_ins).apply(risk), **options)
    return PrevalenceAdjustment(before=before, after=after, shift=shift, model_prevalence=model_prevalence)
