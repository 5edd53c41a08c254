"""Turn the evidence on one fixed model into a verdict, on all rows at once or night by night."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.errors import InvalidPredictions
from calcore.estimate import Estimate
from calcore.inputs import Floats, check_fraction, check_predictions, limited_logit
from calcore.monitoring.evidence import BREACH, WARNING, Evidence, Trace, accumulate, signal_level
from calcore.monitoring.rows import Rows, appended, joined
from calcore.verdict import DEFAULT_TOLERANCE, FEWEST_EVENTS, Look, Tolerance, Verdict, one_look

Moved = Literal["level", "spread", "both"]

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


@dataclass(frozen=True, eq=False)
class Watch:
    """One model's record at one site: the rows that it has met, and the evidence from them."""

    coefficients: Floats
    rules: Rules
    parts: tuple[Rows, ...] = ()
    n: int = 0
    events: int = 0
    evidence: Evidence | None = None
    strength: tuple[float, float] = (-np.inf, -np.inf)
    warning: bool = False
    beyond_half: bool = False
    change_night: int | None = None
    first_warning: int | None = None
    first_breach: int | None = None
    last_look: float = -np.inf

    def extended(self, rows: Rows, rules: Rules) -> "Watch":
        """Meet more rows. The result depends only on all the rows met, not on how they were batched."""
        late = self.evidence is not None and len(rows) > 0 and rows.night.min() <= self.evidence.night
        if late or (self.parts and rules != self.rules):
            return Watch(self.coefficients, rules).extended(joined([*self.parts, rows]), rules)
        if not len(rows):
            return replace(self, rules=rules)
        logit = rows.design @ self.coefficients
        if np.isnan(logit).any():
            raise InvalidPredictions("Some rows have no risk, because a term of the model is missing.")
        order = slice(None) if (np.diff(rows.night) >= 0).all() else rows.night.argsort(kind="stable")
        night, logit = rows.night[order], logit[order].clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        trace = accumulate(self.evidence, rows.outcome[order], logit, night, rules.tolerance)
        grown = replace(
            self,
            rules=rules,
            parts=appended(self.parts, rows),
            n=self.n + len(rows),
            events=self.events + rows.events,
            evidence=trace.last,
            strength=tuple(trace.strength[:, -1].tolist()),
        )
        return grown._signalled(trace)

    def _signalled(self, trace: Trace) -> "Watch":
        """Raise and clear the signals through the new nights."""
        level = signal_level(self.rules.false_alarm)
        if not self.warning and trace.strength[WARNING].max() < level:
            return self
        warning, beyond_half, looked = self.warning, self.beyond_half, self.last_look
        first_warning, first_breach = self.first_warning, self.first_breach
        nights = zip(trace.nights.tolist(), trace.strength.T.tolist(), trace.change.T.tolist(), strict=True)
        for night, strength, change in nights:
            warning = strength[WARNING] >= level - _FALL_TO_CLEAR * warning
            beyond_half = warning and strength[BREACH] >= level - _FALL_TO_CLEAR * beyond_half
            if warning and first_warning is None:
                first_warning = night
            due = night - looked >= _GROWTH_BETWEEN_LOOKS * (night - change[BREACH])
            if beyond_half and first_breach is None and due:
                looked, rows = night, self.rows_since(change[BREACH])
                if any(outside(self.look(rows.take(rows.night <= night)), self.rules.tolerance)):
                    first_breach = night
        return replace(
            self,
            warning=warning,
            beyond_half=beyond_half,
            change_night=change[BREACH if beyond_half else WARNING] if warning else None,
            first_warning=first_warning,
            first_breach=first_breach,
            last_look=looked,
        )

    def rows_since(self, night: int | None) -> Rows:
        if not self.parts:
            return Rows([], [], np.empty((0, len(self.coefficients))), np.empty(0, dtype=int))
        if night is None:
            return joined(self.parts)
        return joined([part.since(night) for part in self.parts])

    def look(self, rows: Rows) -> Look:
        return one_look(rows.outcome, expit(rows.design @ self.coefficients), tolerance=self.rules.tolerance)

    @cached_property
    def since_change(self) -> Look:
        return self.look(self.rows_since(self.change_night))

    @property
    def verdict(self) -> Verdict:
        breached = self.beyond_half and self.first_breach is not None
        if breached and any(outside(self.since_change, self.rules.tolerance)):
            return "breach"
        if min(self.events, self.n - self.events) < FEWEST_EVENTS:
            return "too_few_events"
        return "warning" if self.warning else "ok"


def outside(look: Look, tolerance: Tolerance) -> tuple[bool, bool]:
    """Whether the intercept, and the slope, is estimated to be outside tolerance."""
    return (
        look.intercept_breached or abs(look.intercept.value or 0) > tolerance.intercept,
        look.slope_breached or (look.slope.value is not None and abs(look.slope.value - 1) > tolerance.slope),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Monitoring:
    """Tonight's verdict on a model, and how it came about.

    Attributes
    ----------
    verdict : Tonight's. A signal whose evidence has fallen back is over.
    n, events : All the rows that the model has met.
    first_warning, first_breach : The first night of each signal, even one that is over, or None.
    change_night : The likeliest first night of the drift, while a signal stands.
    warning_evidence, breach_evidence : The log of the evidence; it signals at `signal_level`.
    """

    verdict: Verdict
    n: int
    events: int
    first_warning: int | None
    first_breach: int | None
    change_night: int | None
    warning_evidence: float
    breach_evidence: float
    signal_level: float
    _watch: Watch = field(repr=False)

    @property
    def look(self) -> Look:
        """The fit to the rows since the change, or to all where there is none. Made on first use.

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
        if self.change_night is None and self.verdict not in ("warning", "breach"):
            return None
        look = self.look
        level, spread = look.intercept_breached, look.slope_breached
        if not (level or spread) and (self.verdict == "breach" or self.change_night is None):
            level, spread = outside(look, self._watch.rules.tolerance)
        if level or spread:
            return "both" if level and spread else "level" if level else "spread"
        return "spread" if _distance(look.slope, 1) > _distance(look.intercept, 0) else "level"


def _distance(estimate: Estimate, ideal: float) -> float:
    return abs(estimate.value - ideal) / estimate.se if estimate.value is not None and estimate.se else 0


def reading(watch: Watch) -> Monitoring:
    return Monitoring(
        verdict=watch.verdict,
        n=watch.n,
        events=watch.events,
        first_warning=watch.first_warning,
        first_breach=watch.first_breach,
        change_night=watch.change_night,
        warning_evidence=watch.strength[WARNING],
        breach_evidence=watch.strength[BREACH],
        signal_level=signal_level(watch.rules.false_alarm),
        _watch=watch,
    )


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
    return reading(Watch(np.ones(1), rules).extended(rows, rules))
