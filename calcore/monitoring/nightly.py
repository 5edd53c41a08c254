"""The nightly verdict as a user reads it, and `monitor`, which gives it for any outcomes and risks."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from calcore.cohort import About, Outcomes, check_predictions
from calcore.estimate import Estimate
from calcore.inputs import StandIns, limited_logit
from calcore.monitoring.evidence import (
    BREACH,
    WARNING,
    signal_level,
)
from calcore.monitoring.rows import Rows
from calcore.monitoring.watch import AS_GIVEN, Rules, Watch, episode_for
from calcore.verdict import DEFAULT_TOLERANCE, Look, Moved, Tolerance, Verdict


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
        return self._watch.rows_since(None).cohort.patients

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


def given_rows(outcome: Outcomes, risk: ArrayLike, night: ArrayLike, about: About) -> Rows:
    """A user's columns as rows that the coefficients `AS_GIVEN` score."""
    cohort, risk = check_predictions(outcome, risk, night, **about)
    design = np.column_stack([np.ones(risk.size), limited_logit(risk, StandIns.of(risk))])
    return Rows(cohort, night, design, np.arange(risk.size))


def monitor(
    outcome: Outcomes,
    risk: ArrayLike,
    night: ArrayLike,
    *,
    episode: int | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    false_alarm: float = 0.05,
    **about: Unpack[About],
) -> Monitoring:
    """Watch a fixed model night by night, with a bounded chance of a false signal.

    A warning says that the model is no longer exactly calibrated. A breach says that it is off by more
    than half the tolerance, and that the estimate since the change is outside tolerance.

    Parameters
    ----------
    night : Each row's day as a whole number. Rows may be in any order, and nights may have gaps.
    patient, weights, time, horizon, site : As for `evaluate`.
    episode : The evidence counts a patient once in so many nights. Make it no shorter than follow-up.
        By default it is a year or, with `time`, for ever.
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
    rows = given_rows(outcome, risk, night, about)
    rules = Rules(tolerance, false_alarm, episode=episode_for(episode, rows.cohort.horizon))
    return Monitoring(Watch(AS_GIVEN, rules).extended(rows, rules))
