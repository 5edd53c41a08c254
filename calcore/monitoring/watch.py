"""Turn the evidence on one fixed model into a verdict, on all rows at once or night by night."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.errors import InvalidPredictions
from calcore.estimate import Estimate
from calcore.inputs import Floats, check_fraction, check_predictions, limited_logit
from calcore.monitoring.evidence import BREACH, WARNING, RunningEvidence, accumulate, signal_level
from calcore.monitoring.rows import Rows, appended, joined
from calcore.verdict import DEFAULT_TOLERANCE, Look, Moved, Tolerance, Verdict, one_look

# A signal stands until its evidence has fallen tenfold, so that it does not flicker.
_FALL_TO_CLEAR = float(np.log(10))
# While a breach waits only for its estimate, that is refitted as its span of nights grows by this share.
# Refitting each night would make one pass over a long history quadratic.
_GROWTH_BETWEEN_LOOKS = 0.02
_LOGIT_LIMIT = float(limited_logit(np.ones(1))[0])


@dataclass(frozen=True)
class Rules:
    """The tolerance, the yearly chance of a false signal, and whether terms may be refitted."""

    tolerance: Tolerance = DEFAULT_TOLERANCE
    false_alarm: float = 0.05
    can_refit: bool = False

    def __post_init__(self) -> None:
        check_fraction(self.false_alarm, "false_alarm")


@dataclass(frozen=True, eq=False, repr=False)
class Watch:
    """One model's record at one site: the rows that it has met, and the evidence from them.

    Attributes
    ----------
    once : The rows are held out, or a site's first extract. They are judged by one look, not as a series.
    breached_once : That look found a breach. It stands for as long as the estimate is outside tolerance.
    start : The first night of the evidence, where an earlier fault has ended.
    peak : The most evidence that the standing warning has had, and its night.
    """

    coefficients: Floats
    rules: Rules
    once: bool = False
    breached_once: bool = False
    parts: tuple[Rows, ...] = ()
    n: int = 0
    events: int = 0
    first_warning: int | None = None
    first_breach: int | None = None
    last_look: float = -np.inf
    start: int | None = None
    evidence: RunningEvidence | None = None
    strength: tuple[float, float] = (-np.inf, -np.inf)
    peak: tuple[float, int] | None = None
    beyond_half: bool = False
    change_night: int | None = None

    def extended(self, rows: Rows, rules: Rules) -> "Watch":
        """Meet more rows. The result depends only on all the rows met, not on how they were batched."""
        late = self.evidence is not None and len(rows) > 0 and rows.night.min() <= self.evidence.night
        if late or (self.parts and rules != self.rules):
            blank = Watch(self.coefficients, rules, self.once, self.breached_once)
            return blank.extended(joined([*self.parts, rows]), rules)
        if not len(rows):
            return replace(self, rules=rules)
        parts, n, events = appended(self.parts, rows), self.n + len(rows), self.events + rows.events
        grown = replace(self, rules=rules, parts=parts, n=n, events=events)
        if self.once:
            return grown
        grown = grown._signalled(rows)
        while grown.evidence is None:  # a fault has ended
            grown = grown._signalled(grown.rows_since(grown.start))
        return grown

    def _signalled(self, rows: Rows) -> "Watch":
        """Raise and clear the signals through the new nights, or stop where a fault turns out to be over."""
        logit = rows.design @ self.coefficients
        if np.isnan(logit).any():
            raise InvalidPredictions("Some rows have no risk, because a term of the model is missing.")
        order = slice(None) if (np.diff(rows.night) >= 0).all() else rows.night.argsort(kind="stable")
        logit = logit[order].clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        trace = accumulate(self.evidence, rows.outcome[order], logit, rows.night[order], self.rules.tolerance)
        grown = replace(self, evidence=trace.last, strength=tuple(trace.strength[:, -1].tolist()))
        level = signal_level(self.rules.false_alarm)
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
            warning = strength[WARNING] >= level - _FALL_TO_CLEAR * bool(peak)
            peak = max(peak or (-np.inf, night), (strength[WARNING], night)) if warning else None
            beyond_half = warning and strength[BREACH] >= level - _FALL_TO_CLEAR * beyond_half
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

    def look(self, rows: Rows) -> Look:
        return one_look(rows.outcome, expit(rows.design @ self.coefficients), tolerance=self.rules.tolerance)

    @property
    def warning(self) -> bool:
        return self.peak is not None

    @property
    def rows_since_change(self) -> Rows:
        """The rows that the verdict's figures are of: all of the evidence, unless a signal dates a change."""
        return self.rows_since(self.start if self.change_night is None else self.change_night)

    @cached_property
    def since_change(self) -> Look:
        return self.look(self.rows_since_change)

    @property
    def in_breach(self) -> bool:
        if self.once:
            return self.since_change.verdict == "breach"
        shown = (self.beyond_half and self.first_breach is not None) or (
            self.breached_once and self.start is None
        )
        return shown and self.since_change.outside

    @property
    def verdict(self) -> Verdict:
        if self.once:
            return self.since_change.verdict
        if self.in_breach:
            return "breach"
        return "warning" if self.warning else "ok" if self.since_change.near else "too_few_events"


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
        return self._watch.n

    @property
    def events(self) -> int:
        return self._watch.events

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


def monitor(
    outcome: ArrayLike,
    risk: ArrayLike,
    night: ArrayLike,
    *,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    false_alarm: float = 0.05,
) -> Monitoring:
    """Watch a fixed model night by night, with a bounded chance of a false signal.

    A warning says that the model is no longer exactly calibrated. A breach says that it is off by more
    than half the tolerance, and that the estimate since the change is outside tolerance.

    Parameters
    ----------
    night : Each patient's day as a whole number. Rows may be in any order, and nights may have gaps.
    false_alarm : The most that the chance of a false signal may be in a year of nightly looks.

    Notes
    -----
    The evidence is a mixture of Shiryaev-Roberts statistics over shifts in intercept and slope. It
    assumes independent patients, each counted once, and only when the outcome was due.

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
    outcome, risk = check_predictions(outcome, risk)
    rules = Rules(tolerance, false_alarm)
    rows = Rows(outcome, night, limited_logit(risk)[:, None], np.arange(len(risk)))
    return Monitoring(Watch(np.ones(1), rules).extended(rows, rules))
