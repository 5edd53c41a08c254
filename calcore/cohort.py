"""Outcomes, with whose they are and whom they stand for. Repeats, weights and censoring all start here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calcore.censoring import FollowUp, Redistribution
from calcore.errors import InvalidPredictions, Unfollowed, UsageError
from calcore.inputs import (
    Floats,
    Indices,
    Mask,
    check_aligned,
    check_amounts,
    check_outcome,
    check_risk,
    check_status,
    label_numbers,
    patient_numbers,
)
from calcore.sampling import Sampling
from calcore.sizes import Sizes

MOST_SITES = 5000
_COLUMNS = ("outcome", "patient", "weight", "time", "censored", "site")
# A weight of under this share of the mean is not taken for the unit, which would cost the sums their digits.
_SMALLEST_UNIT = 1e-4


class About(TypedDict, total=False):
    """What a function may be told of its rows, beside their outcomes. `evaluate` explains each."""

    patient: ArrayLike | None
    weights: ArrayLike | None
    time: ArrayLike | None
    horizon: float | None
    site: ArrayLike | None


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Rows whose censoring weights, if they need any, are estimated from these rows alone.

    Attributes
    ----------
    outcome : 1 for an event by the horizon, and else 0.
    patient, site : Any whole numbers.
    weight : The sampling weight.
    time, censored : The time to the first event of either kind or, if there was none, to the last contact.

    Examples
    --------
    >>> cohort = Cohort.of([1, 0, 2, 0, 1], time=[1, 2, 3, 6, 7], horizon=5)
    >>> cohort.outcome.tolist(), cohort.weights.round(2).tolist()
    ([1.0, 0.0, 0.0, 0.0, 0.0], [1.0, 0.0, 1.33, 1.33, 1.33])
    """

    outcome: Floats
    patient: NDArray[np.int64] | None = None
    weight: Floats | None = None
    time: Floats | None = None
    censored: Mask | None = None
    site: Indices | None = None
    horizon: float | None = None

    @classmethod
    def of(cls, outcome: Outcomes, *beside: Any, **about: Unpack[About]) -> Cohort:
        """Check a user's columns. Any that come `beside` them must be in the same order."""
        if unknown := about.keys() - About.__annotations__:
            raise TypeError(f"There is no option {min(unknown)!r}.")
        check_aligned(outcome, *beside, *about.values())
        if isinstance(outcome, Cohort):
            assert all(it is None for it in about.values()), "a cohort holds all that there is to tell"
            return outcome
        time, horizon, weights = about.get("time"), about.get("horizon"), about.get("weights")
        if (time is None) != (horizon is None):
            raise UsageError("Give both time and horizon, the time that the risk is for, in the same unit.")
        values = check_outcome(outcome) if time is None else check_status(outcome)
        numbers = patient_numbers(about.get("patient"), values.size)
        cohort = cls(
            values, numbers, None if weights is None else check_amounts(weights, "weights", values.size)
        )
        if time is not None:
            cohort = cohort._at(check_amounts(time, "time", values.size), horizon, about.get("site"))
        vars(cohort)["repeats"] = numbers
        if cohort.weight is not None and values.size and not cohort.weight.any():
            raise InvalidPredictions("Every weight is 0, so no row counts.")
        if reason := cohort.unfollowed or cohort.before_any_event:
            raise Unfollowed(reason)
        return cohort

    def _at(self, time: Floats, horizon: float | None, site: ArrayLike | None) -> Cohort:
        """From outcomes that are 0 for censored, 1 for the event and 2 for a competing event."""
        if not (isinstance(horizon, Real) and 0 < horizon < math.inf):
            raise UsageError("horizon must be one number above 0, in the unit of time.")
        numbers, sites = (None, 0) if site is None else label_numbers(site, time.size, "site", sort=True)
        if sites > MOST_SITES:
            raise InvalidPredictions(
                f"site has {sites:,} labels, and the limit is {MOST_SITES:,}. Is it an id?"
            )
        return replace(
            self,
            outcome=((self.outcome == 1) & (time <= horizon)).astype(np.float64),
            time=time,
            censored=self.outcome == 0,
            site=None if numbers is None else numbers + 1,
            horizon=float(horizon),
        )

    def __len__(self) -> int:
        return self.outcome.size

    def take(self, which: NDArray[Any] | slice) -> Cohort:
        return Cohort(horizon=self.horizon, **{name: it[which] for name, it in self._columns.items()})

    @property
    def _columns(self) -> dict[str, Any]:
        return {name: it for name in _COLUMNS if (it := getattr(self, name)) is not None}

    def at_site(self, site: int | Indices) -> Cohort:
        """With the site of all rows or of each. Sites' patients stay apart, even if their numbers match."""
        patient = None if self.patient is None else self.patient + (site << 40)
        return replace(self, patient=patient, site=None if self.time is None else np.full(len(self), site))

    @staticmethod
    def joined(parts: Sequence[Cohort]) -> Cohort:
        each = [it._columns for it in parts]
        if uneven := set().union(*each) - set(_COLUMNS).intersection(*each):
            raise InvalidPredictions(f"Give `{min(uneven)}` for every night's rows, or for none.")
        columns: dict[str, Any] = {name: np.concatenate([it[name] for it in each]) for name in each[0]}
        return Cohort(horizon=parts[0].horizon, **columns)

    @cached_property
    def repeats(self) -> Indices | None:
        """Each row's patient, numbered from 0, if any has several of these rows."""
        return patient_numbers(self.patient, len(self))

    @property
    def weighted(self) -> bool:
        return self.weight is not None or self.time is not None

    @cached_property
    def sampled(self) -> Floats:
        """The sampling weights, or ones."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @cached_property
    def _by_site(self) -> FollowUp | None:
        if self.time is None or self.censored is None or self.horizon is None or not len(self):
            return None
        site = np.zeros(len(self), np.intp) if self.site is None else self.site
        return FollowUp(self.time, self.censored, self.horizon, self.sampled, site, self.repeats)

    @cached_property
    def follow_up(self) -> FollowUp | None:
        return self._by_site and self._by_site.supported()

    @property
    def unfollowed(self) -> str | None:
        """Why no row has a weight, if too few reach the horizon."""
        if not self._by_site or self.follow_up:
            return None
        longest = self._by_site.longest_horizon()
        mend = f"The longest that these rows support is {longest:.12g}." if longest else "They support none."
        return (
            f"Too few patients are followed to the horizon of {self.horizon:.12g} to stand for those who "
            f"were censored before it. {mend} A shorter horizon needs the model's risks for that time."
        )

    @property
    def before_any_event(self) -> str | None:
        """Why the horizon seems to be in another unit than the times, if it does."""
        if self.time is None or self.censored is None or self.horizon is None or self.outcome.any():
            return None
        if np.count_nonzero(~self.censored) < 10 or np.mean(self.time <= self.horizon) > 0.01:
            return None
        return (
            f"Nobody has the event by the horizon of {self.horizon:.12g}, and nearly every time is longer. "
            "Give the horizon in the unit of the times: 5 years is 1826 days."
        )

    @cached_property
    def _scaled(self) -> tuple[Floats, float]:
        weights = self.sampled
        if self.time is not None:
            it = self.follow_up
            weights = weights * ~it.lost / it.chance if it else np.zeros(len(self))
        if not self.weighted or not (total := float(weights.sum())):
            return weights, 1.0
        unit = max(float(weights.min(where=weights > 0, initial=np.inf)), _SMALLEST_UNIT * total / len(self))
        # Multiples of one power of 2 add up exactly, and so in any order.
        step = 2.0 ** max(math.ceil(math.log2(total / unit)) - 52, -40)
        return np.rint(weights * (1 / unit / step)) * step, unit

    @property
    def weights(self) -> Floats:
        """Each row's weight for sampling and censoring together, in units of the least above 0."""
        return self._scaled[0]

    def counts(self, which: Mask | slice = slice(None)) -> tuple[Floats, Floats | None]:
        """Some rows' events and trials, as a logistic fit takes them."""
        if not self.weighted:
            return self.outcome[which], None
        return self.outcome[which] * self.weights[which], self.weights[which]

    @property
    def unit(self) -> float:
        return self._scaled[1] if self.weighted else 1.0

    @cached_property
    def sampling(self) -> Sampling | None:
        """None for independent rows that count alike."""
        lost = self.follow_up if self.follow_up and self.follow_up.lost.any() else None
        weights = self.weights if self.weighted and (self.weights != 1).any() else None
        if weights is None and self.repeats is None:
            return None
        return Sampling(self.repeats, weights, Redistribution.of(lost, self.unit) if lost else None)

    def _patients(self, which: Mask) -> int:
        return int(np.count_nonzero(which if self.repeats is None else np.bincount(self.repeats[which])))

    @cached_property
    def patients(self) -> int:
        return len(self) if self.repeats is None else int(self.repeats.max()) + 1

    @cached_property
    def known(self) -> int:
        """The patients who have a row with a weight above 0."""
        return self._patients(self.weights > 0) if self.weighted else self.patients

    @cached_property
    def events(self) -> int:
        """Patients with the event."""
        return self._patients(self.outcome == 1)

    @cached_property
    def effective(self) -> tuple[int, int]:
        """The patients without and with the event, each less what unequal weights among them cost (Kish)."""
        if not self.weighted:
            return self._patients(self.outcome == 0), self.events
        counts = []
        for weights in (self.weights - (of_events := self.weights * self.outcome), of_events):
            rows = int(np.count_nonzero(counted := weights > 0))
            counts.append(
                rows and round(self._patients(counted) * weights.sum() ** 2 / float(weights @ weights) / rows)
            )
        return int(counts[0]), int(counts[1])

    @property
    def scarcer(self) -> int:
        """Events or non-events, whichever are fewer: the count that limits what can be estimated."""
        return min(self.effective)

    @cached_property
    def sizes(self) -> Sizes:
        real = Sizes(
            n=len(self), patients=self.patients, events=self.events, observed=int(self.outcome.sum())
        )
        if not self.weighted:
            return real
        return replace(
            real,
            censored=int(np.count_nonzero(it.lost)) if (it := self.follow_up or self._by_site) else 0,
            weighted_n=float(f"{self.unit * self.weights.sum():.10g}"),
            weighted_events=self.unit * float(self.weights @ self.outcome),
        )


Outcomes = ArrayLike | Cohort


def check_predictions(
    outcome: Outcomes, risk: ArrayLike, *beside: Any, **about: Unpack[About]
) -> tuple[Cohort, Floats]:
    """Return a cohort and its risks, of one length, which may be zero.

    Examples
    --------
    >>> check_predictions([True, False], [0.5, 1 + 1e-9])[1]
    array([0.5, 1. ])
    """
    cohort, risk = Cohort.of(outcome, risk, *beside, **about), check_risk(risk)
    if len(cohort) != risk.size:
        raise InvalidPredictions(
            f"There are {len(cohort):,} outcomes but {risk.size:,} risks. Give one of each per patient."
        )
    return cohort, risk
