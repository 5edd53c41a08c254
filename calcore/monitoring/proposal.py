"""A corrected version that waits for release, and the checks that clear it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from calcore.inputs import Floats, StandIns, limited_logit, log_losses
from calcore.monitoring.counting import Counted, counted
from calcore.monitoring.rows import Rows, joined
from calcore.monitoring.seasons import explains
from calcore.monitoring.updates import Update
from calcore.monitoring.watch import Rules, Watch
from calcore.verdict import Look

# While the proposal is right, the newest nights favour the version in use by this much under 1% of the time.
_TURN_AGAINST = float(np.log(100))
# While the version in use is right about the untreated, they ever favour lower risks by this much under 2%
# of the time. The check then stays passed until that ratio has fallen tenfold.
_UNTREATED_AGREE, _FALL_TO_FAIL = float(np.log(50)), float(np.log(10))


@dataclass(frozen=True, eq=False)
class Provisional:
    """What refining a version that was made on few events needs.

    Attributes
    ----------
    parent_coefficients : Those of its update.
    rows : The rows that fitted the version.
    since : The night of the change that it corrects.
    borrowed : The network made it, and refines it.
    """

    parent_coefficients: Floats
    rows: Rows
    since: int
    borrowed: bool = False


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
    borrowed : It corrects a fault that the network shares, and `made_on` counts the network's events.
    passed : The checks that it has passed on the network's rows, of which releases leave ever fewer.
    """

    watch: Watch
    fitted: Rows
    fitted_risk: Floats
    since: int
    made_on: int
    refines: bool = False
    provisional: Provisional | None = None
    borrowed: bool = False
    passed: frozenset[str] = frozenset()

    def extended(self, rows: Rows, rules: Rules) -> Proposal:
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
        return self.watch.look(self.fitted, self.fitted_risk)

    @cached_property
    def misfits(self) -> bool:
        """Whether it is in breach on those rows, by more than their time of year."""
        if self.fit.verdict != "breach":
            return False
        return not explains(self.watch.swing(self.fitted, self.fit), self.fit, self.watch.rules.tolerance)

    @property
    def in_breach(self) -> bool:
        return self.watch.in_breach or self.misfits

    def checks(self, in_use: Floats, replaced: Floats | None = None) -> dict[str, bool]:
        """Each check that applies, and whether it passes against the version with these coefficients.

        While the version in use is provisional, `replaced` is the model that it corrected.
        """
        risk, rules = self.rows.risk(in_use), self.watch.rules
        checks = {"not_in_breach": not self.in_breach, "predicts_better": self._predicts_better(risk)}
        treated, each = Watch(in_use, rules).treats(self.rows), self.rows.cohort.sampled
        if rules.affects_outcome and (treats := float(self.watch.treats(self.rows) @ each)) < treated @ each:
            takes_back = replaced is not None and treats > float(
                Watch(replaced, rules).treats(self.rows) @ each
            )
            agree = "untreated_agree" in self.passed or self._untreated_agree(risk, treated, takes_back)
            checks["untreated_agree"] = agree
        return checks

    def is_better(self, in_use: Floats) -> bool:
        """Whether it passes the first two checks."""
        return not self.in_breach and self._predicts_better(self.rows.risk(in_use))

    def lowers_risks(self, in_use: Floats) -> bool:
        """Whether it gives a lower risk to a tenth of the patients or more."""
        each = self.rows.cohort.sampled
        return bool(10 * ((self.risk < self.rows.risk(in_use)) @ each) >= each.sum())

    @cached_property
    def _counted(self) -> Counted:
        return counted(self.rows, self.watch.rules.episode, self.watch.rules.period)

    def _evidence(self, old: Floats, new: Floats) -> Floats:
        """Each row's, for the new risks."""
        return self._counted.gains(
            self.rows.outcome, *(limited_logit(it, StandIns.of(it)) for it in (old, new))
        )

    def _predicts_better(self, risk_in_use: Floats) -> bool:
        """A lower log loss over all the rows, and no run of newest nights that clearly says otherwise."""
        rows = self.rows
        gain = log_losses(rows.outcome, risk_in_use) - log_losses(rows.outcome, self.risk)
        if gain @ rows.cohort.weights <= 0 and "predicts_better" not in self.passed:
            return False
        # The newer rows come after those that fitted it, even where they bear the same date.
        newer = slice(len(self.fitted), None)
        age = rows.night.max(initial=0) - rows.night[newer]
        return bool(
            np.bincount(age, self._evidence(risk_in_use, self.risk)[newer], minlength=1).cumsum().min()
            > -_TURN_AGAINST
        )

    def _untreated_agree(self, risk_in_use: Floats, treated: NDArray[np.bool_], takes_back: bool) -> bool:
        """Whether the patients whose events no treatment prevented favour the risks that it lowers.

        If it only `takes_back` part of a rise that overshot, it is enough that they do so at all. Made on
        these rows in the first place, that smaller rise would have needed no such check.
        """
        rows, gain = self.rows, self._evidence(risk_in_use, np.minimum(self.risk, risk_in_use))
        so_far = np.bincount(rows.night - rows.night.min(), gain * rows.untreated(treated)).cumsum()
        if takes_back:
            so_far = so_far[self.fitted.night.max(initial=rows.night.min()) - rows.night.min() :]
        enough = 0 if takes_back else _UNTREATED_AGREE
        lost = int(np.flatnonzero(so_far < enough - _FALL_TO_FAIL).max(initial=-1))
        return bool(so_far[lost + 1 :].max(initial=-np.inf) >= enough)


@dataclass(frozen=True, eq=False)
class Borrowed:
    """What the network has for a site that shares its fault: a proposal with its checks, or none yet.

    Or, with no such fault, a `refinement` of the correction that the site has in use. Its checks are its own.
    """

    proposal: Proposal | None = None
    update: Update | None = None  # if the proposal is new
    checks: dict[str, bool] = field(default_factory=dict)
    waiting_for: str | None = None
    refinement: Update | None = None
