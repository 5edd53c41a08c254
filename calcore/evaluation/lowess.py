"""The calibration curve: local linear, tricube weights, span 0.5, no robustness passes."""

from functools import cached_property

import numpy as np

from calcore.estimate import normal_quantile
from calcore.inputs import Floats
from calcore.tally import Tally

SPAN = 0.5
KNOTS = 256
BENDS = 8


def _tricube(distance: Floats, reach: Floats) -> Floats:
    # Where ties fill the span its reach is 0, and they alone count.
    scaled = np.minimum(np.abs(distance), reach[:, None] + 1e-300) / (reach[:, None] + 1e-300)
    weight = 1 - scaled * scaled * scaled
    return weight * weight * weight


class Lowess:
    """The smoother of one group of patients. Resamples keep its windows, which makes each one linear."""

    def __init__(self, tally: Tally, cells: Tally) -> None:
        self.tally, self.cells = tally, cells
        self.window = min(max(int(SPAN * tally.n), 2), tally.n)

    @cached_property
    def _ordered(self) -> Floats:
        tally = self.tally
        return tally.risk if tally.n == tally.risk.size else tally.risk.repeat(tally.trials.astype(np.intp))

    @cached_property
    def _middles(self) -> Floats:
        """The middle of every run of patients that is as long as the window."""
        return (self._ordered[: self.tally.n - self.window + 1] + self._ordered[self.window - 1 :]) / 2

    def _reach(self, at: Floats) -> Floats:
        """How far from each point its window's furthest patient is."""
        first = (self._middles.searchsorted(at) - [[1], [0]]).clip(0, self._middles.size - 1)
        reach = np.maximum(at - self._ordered[first], self._ordered[first + self.window - 1] - at)
        return np.asarray(reach.min(axis=0))

    def _local_lines(self, tally: Tally, at: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Weights w and distances d, with a and b such that the fit is the sum of w (a + b d) events."""
        distance = tally.risk - at[:, None]
        weight = _tricube(distance, self._reach(at))
        moment = weight * distance
        total = tally.trials @ weight.T
        # A resample can leave a window empty; it then holds no patient whose gap would count.
        total[total == 0] = np.inf
        mean = tally.trials @ moment.T / total
        spread = tally.trials @ (moment * distance).T / total - mean**2
        # As in R, a window whose risks barely differ takes their event rate.
        spread[spread <= (0.001 * (self.tally.risk[-1] - self.tally.risk[0])) ** 2] = np.inf
        return weight, moment, (1 + mean**2 / spread) / total, -mean / spread / total

    def _fit(self, tally: Tally, at: Floats) -> Floats:
        weight, moment, a, b = self._local_lines(tally, at)
        return np.asarray(a * (tally.events @ weight.T) + b * (tally.events @ moment.T))

    def _influence(self, at: Floats) -> Floats:
        """The weight of one patient of each cell, in the fit at each point."""
        weight, moment, a, b = self._local_lines(self.cells, at)
        return a[:, None] * weight + b[:, None] * moment

    @cached_property
    def _at_knots(self) -> tuple[Floats, Floats, Floats]:
        """Knots, the fit at each, and its influence. Around the sharpest bends every cell is a knot."""
        risk, first = self.cells.risk, self.cells.cell_starts(KNOTS)
        influence = self._influence(risk[first])
        x, y = risk[first], influence @ self.cells.events
        chord = y[:-2] + (y[2:] - y[:-2]) * ((x[1:-1] - x[:-2]) / (x[2:] - x[:-2]))
        bends = np.abs(y[1:-1] - chord).argsort()[-BENDS:]
        more = np.setdiff1d([cell for at in bends for cell in range(first[at], first[at + 2])], first).astype(
            np.intp
        )
        knots = np.append(first, more)
        influence = np.vstack((influence, self._influence(risk[more])))[knots.argsort()]
        return risk[np.sort(knots)], influence @ self.cells.events, influence

    def fitted(self, tally: Tally) -> Floats:
        """The curve at each of a tally's risks, for the cells or for a batch of resamples."""
        if tally is self.cells:
            knots, fit, _ = self._at_knots
            return np.asarray(np.interp(tally.risk, knots, fit)).clip(0, 1)
        return self._fit(tally, tally.risk).clip(0, 1)

    def band(self, at: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """The curve at these risks, and its pointwise normal interval."""
        knots, fit, influence = self._at_knots
        z, squares = normal_quantile(level), influence**2 * self.cells.trials
        # As for an Agresti-Coull interval, z^2 patients are added, so that 0 events still leave a band.
        patients = np.interp(self.cells.risk, knots, 1 / np.maximum(squares.sum(axis=1), 1e-300))
        rate = (self.fitted(self.cells) * patients + z**2 / 2) / (patients + z**2)
        centre = np.interp(at, knots, fit).clip(0, 1)
        reach = z * np.interp(at, knots, np.sqrt(squares @ (rate * (1 - rate))))
        return centre, (centre - reach).clip(0, 1), (centre + reach).clip(0, 1)
