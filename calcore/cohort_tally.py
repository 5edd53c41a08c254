"""A cohort with its risks: the tally of its rows, and how sums over that tally vary."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from calcore.cohort import About, Cohort, Outcomes, check_predictions
from calcore.inputs import Floats, Indices, StandIns
from calcore.sampling import Groups, Sampling
from calcore.tally import Tally


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CohortTally(Tally):
    """A tally that knows its rows. Those of weight 0 have no place in it.

    Attributes
    ----------
    rows : Each row's own risk and outcome, with a weight of 1, in order of risk.
    sampling : For those rows, unless they are independent and count alike.
    kind : For each of them, twice its position in the tally, plus its outcome.
    predicted : The sum of every row's risk by its sampling weight. A censored patient's risk is known too.
    """

    cohort: Cohort
    rows: Tally
    predicted: float
    sampling: Sampling | None = None
    kind: Indices | None = None

    @classmethod
    def of(
        cls, outcome: Outcomes, risk: ArrayLike, stand_ins: StandIns | None = None, **about: Unpack[About]
    ) -> Self:
        """Check and count rows.

        Examples
        --------
        >>> tally = CohortTally.of([1, 0, 1], [0.4, 0.2, 0.2], weights=[1, 5, 1])
        >>> tally.risk, tally.events, tally.trials
        (array([0.2, 0.4]), array([1., 1.]), array([6., 1.]))
        """
        cohort, risk = check_predictions(outcome, risk, **about)
        # Floats from 0 up sort as their bits do. The outcome rides along in place of the sign bit,
        # because a plain sort is several times faster than an argsort.
        keys = risk.view(np.uint64) << np.uint64(1)
        keys |= cohort.outcome == 1
        if sampling := cohort.sampling:
            keys, sampling = keys[order := keys.argsort()], sampling.take(order)
        else:
            keys.sort()
        event = keys.astype(np.uint8) & 1
        keys >>= np.uint64(1)
        rows = Tally(keys.view(np.float64), event.astype(np.float64), np.ones(keys.size))
        risk, events, trials, opens = rows.risk, rows.events, rows.trials, np.ones(keys.size, bool)
        counted: slice | Indices = slice(None)
        if sampling and sampling.weight is not None:
            if not sampling.weight.all():
                counted, opens[:] = np.flatnonzero(sampling.weight), False
            risk, trials = risk[counted], sampling.weight[counted]
            events = events[counted] * trials
        first = np.ones(risk.size, bool)
        np.not_equal(risk[1:], risk[:-1], out=first[1:])
        opens[counted] = first
        if not first.all():
            starts = np.flatnonzero(first)
            risk, (events, trials) = risk[starts], (np.add.reduceat(it, starts) for it in (events, trials))
        censored = sampling and sampling.censoring
        return cls(
            risk,
            events,
            trials,
            stand_ins or StandIns.of(np.append(risk[:2], risk[-2:])),
            cohort=cohort,
            rows=rows,
            predicted=float(censored.weight @ rows.risk if censored else trials @ risk),
            sampling=sampling,
            kind=2 * np.maximum(opens.cumsum() - 1, 0) + event if sampling else None,
        )

    @property
    def real(self) -> Tally:
        """For counting rows, whatever their weights."""
        return self if self.sampling is None or self.sampling.weight is None else self.rows

    @property
    def known(self) -> Tally:
        """The same, but a row of weight 0 is not counted."""
        return self._without_weight_0 or self.real

    @cached_property
    def _without_weight_0(self) -> Tally | None:
        if self.sampling is None or self.sampling.weight is None or self.sampling.weight.all():
            return None
        return Tally(self.rows.risk, self.rows.events, (self.sampling.weight > 0).astype(np.float64))

    @property
    def sampled(self) -> Floats:
        """The sampling weight of each of `rows`, which is all that a figure needs if it is of risks alone."""
        if self.sampling is None or self.sampling.weight is None:
            return self.rows.trials
        return self.sampling.censoring.weight if self.sampling.censoring else self.sampling.weight

    def terms(self, of_event: Floats, of_other: Floats) -> Floats:
        """Each row's term, from what an event and a non-event at each risk add to a sum."""
        return np.where(self.rows.events, self.of_rows(of_event), self.of_rows(of_other))

    def residuals(self, fitted: Floats, times: Floats | None = None) -> Floats:
        """Each row's outcome less `fitted`, times a factor. Both are given at each risk."""
        gaps = self.rows.events - self.of_rows(fitted)
        return gaps if times is None else gaps * self.of_rows(times)

    @cached_property
    def _place(self) -> Indices | slice:
        assert self.kind is not None
        return slice(None) if self.risk.size == self.kind.size else self.kind >> 1

    def of_rows(self, values: Floats) -> Floats:
        return values[self._place]

    def design_effect(self, fitted: Floats, times: Floats | None = None) -> float:
        """How much weight is worth one independent row, in a sum of such residuals."""
        return self.sampling.design_effect(self.residuals(fitted, times)) if self.sampling else 1.0

    @cached_property
    def level_effect(self) -> float:
        """That of observed less expected events."""
        return self.design_effect(self.risk)

    def unseen_effect(self, outcome: int) -> float:
        """That of a count of this outcome which is 0, and so cannot show its own: a patient's weight."""
        weights, patients = (self.n - float(self.observed), float(self.observed)), self.cohort.effective
        at = outcome if patients[outcome] else 1 - outcome
        return max(weights[at] / max(patients[at], 1), 1)

    @cached_property
    def _groups(self) -> Groups:
        assert self.sampling is not None and self.kind is not None
        return self.sampling.grouped(self.kind)

    def group_totals(self, starts: Indices) -> Floats:
        """By run that `starts` cuts out, outcome, and group of patients: the weight of the rows."""
        assert self.kind is not None
        # The rows are in order of risk, so those of a run are together.
        ends = np.append(self.kind.searchsorted(2 * starts), self.kind.size)
        run = np.arange(0, 2 * ends.size, 2).repeat(np.diff(ends, prepend=0))
        return self._groups.totals(run + (self.kind & 1), 2 * ends.size).reshape(ends.size, 2, -1)
