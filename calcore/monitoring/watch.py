"""Turn the evidence on one fixed model into a verdict, on all rows at once or night by night."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from calcore.calibration_line import CalibrationLine
from calcore.cohort_tally import CohortTally
from calcore.errors import InvalidPredictions, UsageError
from calcore.estimate import Estimate, normal_quantile
from calcore.inputs import Floats, StandIns, check_fraction, limited_logit
from calcore.monitoring.counting import PERIOD, Counted, counted, period_ends
from calcore.monitoring.evidence import (
    BREACH,
    WARNING,
    YEAR,
    RunningEvidence,
    Sought,
    accumulate,
    signal_level,
)
from calcore.monitoring.rows import Rows, appended, joined
from calcore.monitoring.seasons import explains, seasonal_swing
from calcore.tally import lowest_treated
from calcore.verdict import DEFAULT_TOLERANCE, Look, Tolerance, Verdict, judge

# While a breach waits only for its estimate, that is refitted as its span of nights grows by this share.
# Refitting each night would make one pass over a long history quadratic.
_GROWTH_BETWEEN_LOOKS = 0.02
# The evidence passes over a patient's later rows, and makes little of light ones. So every so many nights,
# one look at all the rows can show a breach too, at a p-value that adds little to the chance of a false one.
_BETWEEN_LOOKS_AT_ALL_ROWS, _PLAIN_IN_ALL_ROWS = 30, 2e-4
# Choosing the date and the moment to look adds up to about this over z, in standard errors, to an estimate.
_OVERSTATED = 7.0
_LOGIT_LIMIT = float(limited_logit(np.ones(1))[0])
AS_GIVEN = np.array([0.0, 1.0])  # the coefficients of a constant and a model's own log-odds


def episode_for(stated: int | None, horizon: float | None) -> int:
    """A horizon's unit is not known, so no number of nights is sure to outlast it."""
    return stated if stated is not None else YEAR if horizon is None else 100 * YEAR


@dataclass(frozen=True)
class Rules:
    """What was agreed beforehand.

    Attributes
    ----------
    false_alarm : The yearly chance of a false signal.
    can_refit : Whether an update may refit each term.
    threshold : The risk from which a patient is treated.
    affects_outcome : Whether that treatment may prevent events.
    episode : The nights within which a patient counts once.
    period : With follow-up times, the non-events that end a period with censoring weights of its own.
    sought : The faults that the evidence follows.
    fall_to_clear : A signal stands until its evidence has fallen by this factor, so that it does not flicker.
    """

    tolerance: Tolerance = DEFAULT_TOLERANCE
    false_alarm: float = 0.05
    can_refit: bool = False
    threshold: float | None = None
    affects_outcome: bool = True
    episode: int = YEAR
    sought: Sought = "any"
    fall_to_clear: float = 10
    period: int = PERIOD

    def __post_init__(self) -> None:
        check_fraction(self.false_alarm, "false_alarm")
        if self.episode < 1:
            raise UsageError("episode is a number of nights, and must be 1 or more.")


@dataclass(frozen=True, eq=False, repr=False)
class Watch:
    """One model's record at one site: the rows that it has met, and the evidence from them.

    Attributes
    ----------
    once : The rows are held out, or a site's first extract. They are judged by one look, not as a series.
    breached_once : That look found a breach. It stands while the fit is outside tolerance and `differs`.
    among : How many sites shared that look's 5%.
    past : The site's other rows, which this model may not be judged on. They can still show a season.
    start : The first night of the evidence, where an earlier fault has ended.
    peak : The most evidence that the standing warning has had, and its night.
    all_rows_span, all_rows_breach : The nights of the last look at all rows, and what it found.
    """

    coefficients: Floats
    rules: Rules
    once: bool = False
    breached_once: bool = False
    among: int = 1
    past: tuple[Rows, ...] = ()
    parts: tuple[Rows, ...] = ()
    first_warning: int | None = None
    first_breach: int | None = None
    last_look: float = -np.inf
    start: int | None = None
    evidence: RunningEvidence | None = None
    strength: tuple[float, float] = (-np.inf, -np.inf)
    peak: tuple[float, int] | None = None
    beyond_half: bool = False
    change_night: int | None = None
    all_rows_span: tuple[int | None, int] | None = None
    all_rows_breach: bool = False

    def extended(self, rows: Rows, rules: Rules) -> Watch:
        """Meet more rows. The result depends only on all the rows met, not on how they were batched."""
        late = self.evidence is not None and len(rows) > 0 and rows.night.min() <= self.evidence.night
        if late or (self.parts and rules != self.rules):
            blank = Watch(self.coefficients, rules, self.once, self.breached_once, self.among, self.past)
            return blank.extended(joined([*self.parts, rows]), rules)
        if not len(rows):
            return replace(self, rules=rules)
        grown = replace(self, rules=rules, parts=appended(self.parts, rows))
        if self.once:
            return grown
        if rows.cohort.time is not None:  # earlier ones may have been waiting for their period to end
            rows = grown.rows_since(self.start if self.evidence is None else self.evidence.night + 1)
        while len(ready := grown._ready(rows)):
            grown = grown._signalled(ready)
            if grown.evidence:
                break
            rows = grown.rows_since(grown.start)  # a fault has ended
        if grown.evidence is None:
            return grown
        span = grown.start, grown.evidence.night - grown.evidence.night % _BETWEEN_LOOKS_AT_ALL_ROWS
        if (rows.patient is None and not rows.cohort.weighted) or span == self.all_rows_span:
            return grown
        rows = grown.rows_since(span[0])
        rows = rows.take(rows.night < span[1])
        plain = rows.cohort.sampling is not None and grown.look(rows).p < _PLAIN_IN_ALL_ROWS
        return replace(grown, all_rows_span=span, all_rows_breach=plain)

    def _ready(self, rows: Rows) -> Rows:
        if rows.cohort.time is None:
            return rows
        return rows.take(
            rows.night <= period_ends(rows, self.rules.period).max(initial=np.iinfo(np.int64).min)
        )

    def _signalled(self, rows: Rows) -> Watch:
        """Raise and clear the signals through the new nights, or stop where a fault turns out to be over."""
        logit = rows.design @ self.coefficients
        if np.isnan(logit).any():
            raise InvalidPredictions("Some rows have no risk, because a term of the model is missing.")
        order = slice(None) if (np.diff(rows.night) >= 0).all() else rows.night.argsort(kind="stable")
        share, offset = self.counted(rows)
        values = np.stack((rows.outcome, logit.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT) + offset, share))
        trace = accumulate(
            self.evidence, values[:, order], rows.night[order], self.rules.tolerance, self.rules.sought
        )
        grown = replace(self, evidence=trace.last, strength=tuple(trace.strength[:, -1].tolist()))
        level, fall = signal_level(self.rules.false_alarm), np.log(self.rules.fall_to_clear)
        if not self.warning and trace.strength[WARNING].max() < level:
            return grown
        peak, beyond_half, looked = self.peak, self.beyond_half, self.last_look
        first_warning, first_breach = self.first_warning, self.first_breach
        nights = zip(trace.nights.tolist(), trace.strength.T.tolist(), trace.change.T.tolist(), strict=True)
        for night, strength, change in nights:
            if peak and peak[0] - strength[WARNING] >= level:
                # The nights since the peak speak for the model as strongly as a signal speaks against it.
                grown = replace(grown, start=peak[1] + 1, evidence=None)
                peak, beyond_half = None, False
                break
            warning = strength[WARNING] >= level - fall * bool(peak)
            peak = max(peak or (-np.inf, night), (strength[WARNING], night)) if warning else None
            beyond_half = warning and strength[BREACH] >= level - fall * beyond_half
            if warning and first_warning is None:
                first_warning = night
            due = night - looked >= _GROWTH_BETWEEN_LOOKS * (night - change[BREACH])
            if beyond_half and first_breach is None and due:
                looked, since = night, self.rows_since(change[BREACH])
                if self.look(since.take(since.night <= night)).outside:
                    first_breach = night
        return replace(
            grown,
            peak=peak,
            beyond_half=beyond_half,
            change_night=change[BREACH if beyond_half else WARNING] if peak else None,
            first_warning=first_warning,
            first_breach=first_breach,
            last_look=looked,
        )

    def rows_since(self, night: int | None) -> Rows:
        if not self.parts:
            return Rows([], [], np.empty((0, len(self.coefficients))), np.empty(0, dtype=int))
        return joined(self.parts if night is None else [part.since(night) for part in self.parts])

    @property
    def history(self) -> tuple[Rows, ...]:
        return *self.past, *self.parts

    def successor(self, coefficients: Floats) -> Watch:
        """A model that has met no rows yet, at the same site."""
        return Watch(coefficients, self.rules, past=self.history)

    def counted(self, rows: Rows) -> Counted:
        """How much each of the newest rows counts as evidence."""
        return counted(rows, self.rules.episode, self.rules.period, self.parts)

    def treats(self, rows: Rows) -> NDArray[np.bool_]:
        # Log-odds and back would leave a risk that is at the threshold just under it.
        return np.asarray(
            expit(rows.design @ self.coefficients + 1e-12) >= lowest_treated(self.rules.threshold or 1)
        )

    def tally(self, rows: Rows, risk: Floats | None = None) -> CohortTally:
        risk = rows.risk(self.coefficients) if risk is None else risk
        return CohortTally.of(rows.cohort, risk, StandIns())

    def look(self, rows: Rows, risk: Floats | None = None) -> Look:
        """One look at these rows, under this model unless they have risks of their own."""
        tally = self.tally(rows, risk)
        return judge(
            tally, CalibrationLine.of(tally), self.rules.tolerance, among=self.among if self.once else 1
        )

    def swing(self, rows: Rows, look: Look) -> Estimate | None:
        """The part of the fault that `look` found in these rows that the same dates had in earlier years."""
        return seasonal_swing(self.history, self.coefficients, rows, look)

    def season(self, rows: Rows, look: Look) -> float:
        """That part as a change of intercept, which an update leaves out."""
        swing, level = self.swing(rows, look), abs(look.intercept.value or 0)
        return float(np.clip(swing.value or 0, -level, level)) if swing else 0

    @property
    def warning(self) -> bool:
        return self.peak is not None

    @cached_property
    def rows_since_change(self) -> Rows:
        """The rows that the verdict's figures are of: all of the evidence, unless a signal dates a change."""
        return self.rows_since(self.start if self.change_night is None else self.change_night)

    @cached_property
    def since_change(self) -> Look:
        look = self.look(self.rows_since_change)
        return look if self.change_night is None else _allowing_for_selection(look)

    @cached_property
    def seasonal(self) -> bool:
        """Whether the standing signal is no more than this time of year has shown before."""
        if self.change_night is None:
            return False
        return explains(
            self.swing(self.rows_since_change, self.since_change), self.since_change, self.rules.tolerance
        )

    @property
    def in_breach(self) -> bool:
        if self.once:
            return self.since_change.verdict == "breach"
        shown = (self.beyond_half and self.first_breach is not None) or (
            self.breached_once and self.start is None and self.since_change.differs
        )
        return (shown or self.all_rows_breach) and self.since_change.outside and not self.seasonal

    @property
    def verdict(self) -> Verdict:
        if self.once:
            return self.since_change.verdict
        if self.in_breach:
            return "breach"
        return "warning" if self.warning else "ok" if self.since_change.near else "too_few_events"


def _allowing_for_selection(look: Look) -> Look:
    """A signal comes when chance has added to a fault. So what moved gets an interval that reaches back."""

    def widened(it: Estimate, ideal: float) -> Estimate:
        if it.value is None or it.low is None or it.high is None or not it.se or it.value == ideal:
            return it
        more = _OVERSTATED * it.se**2 / abs(it.value - ideal)
        if it.value > ideal:
            return replace(it, low=min(max(it.low - more, ideal), it.low))
        return replace(it, high=max(min(it.high + more, ideal), it.high))

    if look.fault != "spread":
        look = replace(look, intercept=widened(look.intercept, 0))
    if look.fault == "level" or not look.slope.se:
        return look
    slope = widened(look.slope, 1)
    wider = ((slope.high or 0) - (slope.low or 0)) / (2 * normal_quantile(slope.level) * look.slope.se)
    return replace(look, slope=slope, covariance=look.covariance * wider**2)
