"""A corrected version that waits for release, and the checks that clear it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from calcore.inputs import Floats, log_losses
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.watch import Rules, Watch
from calcore.verdict import Look, one_look

# While the proposal is right, the newest nights favour the version in use by this much under 1% of the time.
_TURN_AGAINST = float(np.log(100))


@dataclass(frozen=True, eq=False)
class Provisional:
    """What refining a version that was made on few events needs.

    Attributes
    ----------
    parent_coefficients : The model that the ladder started from: the update's `parent_coefficients`.
    rows : The rows that fitted the version.
    since : The night of the change that it corrects.
    """

    parent_coefficients: Floats
    rows: Rows
    since: int


@dataclass(frozen=True, eq=False, repr=False)
class Proposal:
    """A version that is not in use yet.

    Attributes
    ----------
    watch : Its coefficients, with the rows that came after it was made.
    fitted : The rows that fitted it, less any that the version in use has seen.
    fitted_risk : Their cross-validated risks.
    since : The night of the change that it corrects.
    made_on : The events, or the non-events if those were fewer, that fitted it.
    refines : It re-estimates a provisional version in use, and answers no breach.
    provisional : What refining it will need, once it is in use.
    """

    watch: Watch
    fitted: Rows
    fitted_risk: Floats
    since: int
    made_on: int
    refines: bool = False
    provisional: Provisional | None = None

    def extended(self, rows: Rows, rules: Rules) -> "Proposal":
        return replace(self, watch=self.watch.extended(rows, rules))

    @cached_property
    def rows(self) -> Rows:
        """The patients on whom it is compared with the version in use."""
        return joined([self.fitted, *self.watch.parts])

    @cached_property
    def risk(self) -> Floats:
        """Their risks, each from a fit that did not see that patient."""
        newer = self.rows.design[len(self.fitted) :] @ self.watch.coefficients
        return np.concatenate([self.fitted_risk, expit(newer)])

    @cached_property
    def fit(self) -> Look:
        """How it suits the rows that fitted it, whose outcomes may have been corrected since."""
        return one_look(self.fitted.outcome, self.fitted_risk, tolerance=self.watch.rules.tolerance)

    def checks(self, in_use: Floats) -> dict[str, bool]:
        """Each check by name, and whether it passes against the version with these coefficients."""
        return {
            "not_in_breach": not self.watch.in_breach and self.fit.verdict != "breach",
            "predicts_better": self._predicts_better(expit(self.rows.design @ in_use)),
        }

    def lowers_risks(self, in_use: Floats) -> bool:
        """Whether it gives a lower risk to a tenth of the patients or more."""
        return bool(10 * (self.risk < expit(self.rows.design @ in_use)).sum() >= len(self.rows))

    def _predicts_better(self, risk_in_use: Floats) -> bool:
        """A lower log loss over all the rows, and no run of newest nights that clearly says otherwise."""
        rows = self.rows
        gain = log_losses(rows.outcome, risk_in_use) - log_losses(rows.outcome, self.risk)
        if gain.sum() <= 0:
            return False
        # The newer rows come after those that fitted it, even where they bear the same date.
        newer = slice(len(self.fitted), None)
        nightly = np.bincount(rows.night.max() - rows.night[newer], gain[newer], minlength=1)
        return bool(nightly.cumsum().min() > -_TURN_AGAINST)
