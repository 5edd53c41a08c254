"""Turn the evidence on one fixed model into a verdict, on all rows at once or night by night."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from calcore.calibration_line import CalibrationLine
from calcore.errors import InvalidPredictions, UsageError
from calcore.estimate import Estimate, normal_quantile
from calcore.inputs import Floats, StandIns, check_fraction, check_predictions, limited_logit
from calcore.monitoring.evidence import (
    BREACH,
    WARNING,
    YEAR,
    RunningEvidence,
    Sought,
    accumulate,
    signal_level,
)
from calcore.monitoring.rows import Rows, appended, episode_weights, joined
from calcore.monitoring.seasons import explains, seasonal_swing
from calcore.repeats import patient_numbers
from calcore.tally import Tally, lowest_treated
from calcore.verdict import DEFAULT_TOLERANCE, Look, Moved, Tolerance, Verdict, judge

# While a breach waits only for its estimate, that is refitted as its span of nights grows by this share.
# Refitting each night would make one pass over a long history quadratic.
_GROWTH_BETWEEN_LOOKS = 0.02
# The evidence passes over a patient's later rows. So every so many nights, one look at all the rows can
# show a breach too, at a p-value that adds little to the yearly chance of a false one.
_BETWEEN_LOOKS_AT_ALL_ROWS, _PLAIN_IN_ALL_ROWS = 30, 2e-4
# Choosing the date and the moment to look adds up to about this over z, in standard errors, to an estimate.
_OVERSTATED = 7.0
_LOGIT_LIMIT = float(limited_logit(np.ones(1))[0])
AS_GIVEN = np.array([0.0, 1.0])  # the coefficients of a constant and a model's own log-odds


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
    breached_once : That look found a breach. It stands for as long as the estimate is outside tolerance.
    among : How many sites shared that look's 5%.
    past : The site's other rows, which this model may not be judged on. They can still show a season.
    start : The first night of the evidence, where an earlier fault has ended.
    peak : The most evidence that the standing warning has had, and its night.
    all_rows_span, all_rows_breach : With repeats, the nights of the last look at all rows, and what it found.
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

    def extended(self, rows: Rows, rules: Rules) -> "Watch":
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
        grown = grown._signalled(rows)
        while grown.evidence is None:  # a fault has ended
            grown = grown._signalled(grown.rows_since(grown.start))
        span = grown.start, grown.evidence.night - grown.evidence.night % _BETWEEN_LOOKS_AT_ALL_ROWS
        if rows.patient is None or span == self.all_rows_span:
            return grown
        rows = grown.rows_since(span[0])
        rows = rows.take(rows.night < span[1])
        plain = rows.repeats is not None and grown.look(rows).p < _PLAIN_IN_ALL_ROWS
        return replace(grown, all_rows_span=span, all_rows_breach=plain)

    def _signalled(self, rows: Rows) -> "Watch":
        """Raise and clear the signals through the new nights, or stop where a fault turns out to be over."""
        logit = rows.design @ self.coefficients
        if np.isnan(logit).any():
            raise InvalidPredictions("Some rows have no risk, because a term of the model is missing.")
        order = slice(None) if (np.diff(rows.night) >= 0).all() else rows.night.argsort(kind="stable")
        values = np.stack((rows.outcome, logit.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT), self.weights(rows)))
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

    def successor(self, coefficients: Floats) -> "Watch":
        """A model that has met no rows yet, at the same site."""
        return Watch(coefficients, self.rules, past=self.history)

    def weights(self, rows: Rows) -> Floats:
        """How much each of the newest rows counts as evidence."""
        return episode_weights(rows, self.rules.episode, self.parts)

    def treats(self, rows: Rows) -> NDArray[np.bool_]:
        # Log-odds and back would leave a risk that is at the threshold just under it.
        return np.asarray(
            expit(rows.design @ self.coefficients + 1e-12) >= lowest_treated(self.rules.threshold or 1)
        )

    def tally(self, rows: Rows, risk: Floats | None = None) -> Tally:
        risk = expit(rows.design @ self.coefficients) if risk is None else risk
        return Tally.of(rows.outcome, risk, rows.repeats, StandIns())

    def look(self, rows: Rows, risk: Floats | None = None) -> Look:
        """One look at these rows, under this model unless they have risks of their own."""
        tally = self.tally(rows, risk)
        return judge(
            tally, CalibrationLine.of(tally), self.rules.tolerance, among=self.among if self.once else 1
        )

    def swing(self, rows: Rows, look: Look) -> Estimate | None:
        """The part of the fault that `look` found in these rows that the same dates had in earlier years."""
        return seasonal_swing(self.history, self.coefficients, rows, look)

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
            self.breached_once and self.start is None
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


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """Tonight's verdict on a model, and how it came about. Estimates are made on first use."""

    _watch: Watch

    def __repr__(self) -> str:
        names = ("verdict", "n", "events", "first_warning", "first_breach", "change_night")
        return f"Monitoring({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def verdict(self) -> Verdict:
        """Tonight's. A signal whose evidence has fallen back is over."""
        return self._watch.verdict

    @property
    def n(self) -> int:
        """All the rows that the model has met."""
        return sum(map(len, self._watch.parts))

    @property
    def patients(self) -> int:
        return self._watch.rows_since(None).patients

    @property
    def events(self) -> int:
        """Patients with the event."""
        return self._watch.rows_since(None).events

    @property
    def seasonal(self) -> bool:
        """Whether the same dates in earlier years account for the signal, which is then only a warning."""
        return self._watch.seasonal

    @property
    def first_warning(self) -> int | None:
        """The first night of a warning, even one that is over."""
        return self._watch.first_warning

    @property
    def first_breach(self) -> int | None:
        return self._watch.first_breach

    @property
    def change_night(self) -> int | None:
        """The likeliest first night of the drift, while a signal stands."""
        return self._watch.change_night

    @property
    def warning_evidence(self) -> float:
        """The log of the evidence, which signals at `signal_level`."""
        return self._watch.strength[WARNING]

    @property
    def breach_evidence(self) -> float:
        return self._watch.strength[BREACH]

    @property
    def signal_level(self) -> float:
        return signal_level(self._watch.rules.false_alarm)

    @property
    def look(self) -> Look:
        """The fit to the rows since the change, or to all where there is none.

        Its own verdict is that of a single look, and is not safe to read nightly.
        """
        return self._watch.since_change

    @property
    def intercept(self) -> Estimate:
        """Above 0, risks are too low."""
        return self.look.intercept

    @property
    def slope(self) -> Estimate:
        """Below 1, risks are too extreme."""
        return self.look.slope

    @property
    def moved(self) -> Moved | None:
        """What the standing signal is about: the intercept (level), the slope (spread), or both."""
        return self.look.fault if self.verdict in ("warning", "breach") else None


def given_rows(outcome: ArrayLike, risk: ArrayLike, night: ArrayLike, patient: ArrayLike | None) -> Rows:
    """A user's columns as rows that the coefficients `AS_GIVEN` score."""
    outcome, risk = check_predictions(outcome, risk, night, patient)
    design = np.column_stack([np.ones(risk.size), limited_logit(risk, StandIns.of(risk))])
    return Rows(outcome, night, design, np.arange(risk.size), patient_numbers(patient, risk.size))


def monitor(
    outcome: ArrayLike,
    risk: ArrayLike,
    night: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    episode: int = YEAR,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    false_alarm: float = 0.05,
) -> Monitoring:
    """Watch a fixed model night by night, with a bounded chance of a false signal.

    A warning says that the model is no longer exactly calibrated. A breach says that it is off by more
    than half the tolerance, and that the estimate since the change is outside tolerance.

    Parameters
    ----------
    night : Each row's day as a whole number. Rows may be in any order, and nights may have gaps.
    patient : Each row's patient, where some have several rows.
    episode : The evidence counts a patient once in so many nights. Make it no shorter than follow-up.
    false_alarm : The most that the chance of a false signal may be in a year of nightly looks.

    Notes
    -----
    The evidence is a mixture of Shiryaev-Roberts statistics over shifts in intercept and slope. It
    assumes that patients are independent, and that each row's outcome was due.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> night = np.arange(300).repeat(40)
    >>> risk = rng.uniform(0.01, 0.2, night.size)
    >>> outcome = rng.random(night.size) < np.where(night < 200, risk, risk / 2)
    >>> result = monitor(outcome, risk, night)
    >>> result.verdict, result.moved, 200 < result.first_warning <= result.first_breach < 240
    ('breach', 'level', True)
    """
    rules = Rules(tolerance, false_alarm, episode=episode)
    return Monitoring(Watch(AS_GIVEN, rules).extended(given_rows(outcome, risk, night, patient), rules))
