"""The calibration curve: local linear, tricube weights, span 0.5, no robustness passes."""

from functools import cached_property

import numpy as np

from calcore.estimate import normal_quantile
from calcore.inputs import Floats
from calcore.tally import Tally

SPAN = 0.5
KNOTS = 256
BENDS = 8
KNOTS_FOR_EFFECTS = 48
# A tie with the first share of a span all but fills it. For the risks beside it, it counts as the second.
HEAVY_TIE, COUNTS_AS = 0.8, 0.5


def _tricube(distance: Floats, reach: Floats) -> Floats:
    # Where ties fill the span its reach is 0, and they alone count.
    scaled = np.minimum(np.abs(distance), reach[:, None] + 1e-300) / (reach[:, None] + 1e-300)
    weight = 1 - scaled * scaled * scaled
    return weight * weight * weight


class _Spans:
    """The runs of rows, in order of risk, that weigh as much as `window`."""

    def __init__(self, risk: Floats, trials: Floats, window: float) -> None:
        if trials.min() == trials.max() == 1:
            self.last = risk[int(window) - 1 :]
        else:
            running = trials.cumsum()
            needed = running - trials + window
            self.last = risk[
                running.searchsorted(needed[: max(needed.searchsorted(running[-1], "right"), 1)])
            ]
        self.first = risk[: self.last.size]
        self.middles = (self.first + self.last) / 2

    def reach(self, at: Floats) -> Floats:
        """How far from each point the furthest row of its nearest run is."""
        run = (self.middles.searchsorted(at) - [[1], [0]]).clip(0, self.middles.size - 1)
        return np.asarray(np.maximum(at - self.first[run], self.last[run] - at).min(axis=0))


class Lowess:
    """The smoother of one group of patients. Resamples keep its windows, which makes each one linear."""

    def __init__(self, tally: Tally, cells: Tally) -> None:
        self.tally, self.cells = tally, cells
        self.window = min(max(int(SPAN * tally.n), 2), tally.n)

    @cached_property
    def _spans(self) -> tuple[_Spans, _Spans | None, Floats]:
        """Over all the rows; over the rows with any heavy ties cut down; and the risks of those ties."""
        tally, window = self.tally, self.window
        heavy = tally.trials > max(HEAVY_TIE * window, 1)
        lighter = None
        if heavy.any():
            cut = np.where(heavy, max(int(COUNTS_AS * window), 1), tally.trials)
            lighter = _Spans(tally.risk, cut, min(window, cut.sum()))
        return _Spans(tally.risk, tally.trials, window), lighter, tally.risk[heavy]

    def _reach(self, at: Floats) -> Floats:
        """Beside a heavy tie, the plain span would leave a line through the few rows that are nearer."""
        plain, lighter, heavy = self._spans
        reach = plain.reach(at)
        return reach if lighter is None else np.where(np.isin(at, heavy), reach, lighter.reach(at))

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

    def _influence(self, at: Floats, cells: Tally | None = None) -> Floats:
        """The weight of one patient of each cell, in the fit at each point."""
        weight, moment, a, b = self._local_lines(cells or self.cells, at)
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

    def design_effect(self, cells: Tally, trials: Floats, events: Floats, unknown: float) -> Floats:
        """That of the fit at each knot, from each group of patients' rows and events in coarser cells."""
        knots, fit, _ = self._at_knots
        at, fitted = (
            cells.risk[cells.cell_starts(KNOTS_FOR_EFFECTS)],
            np.interp(cells.risk, knots, fit).clip(0, 1),
        )
        influence = self._influence(at, cells)
        of_groups = (((events - trials * fitted) @ influence.T) ** 2).sum(axis=0)
        of_rows = influence**2 @ (cells.events * (1 - 2 * fitted) + cells.trials * fitted**2)
        effect = np.divide(of_groups, of_rows, out=np.full(at.size, float(unknown)), where=of_rows > 1e-18)
        return np.asarray(np.interp(knots, at, effect.clip(min=1)))

    def band(self, at: Floats, level: float, effect: Floats | float) -> tuple[Floats, Floats, Floats]:
        """The curve at these risks and its pointwise normal interval, given each knot's design effect."""
        knots, fit, influence = self._at_knots
        z, squares = normal_quantile(level), influence**2 * self.cells.trials
        # As for an Agresti-Coull interval, z^2 patients are added, so that 0 events still leave a band.
        patients = np.interp(self.cells.risk, knots, 1 / np.maximum(squares.sum(axis=1) * effect, 1e-300))
        rate = (self.fitted(self.cells) * patients + z**2 / 2) / (patients + z**2)
        centre = np.interp(at, knots, fit).clip(0, 1)
        reach = z * np.interp(at, knots, np.sqrt(squares @ (rate * (1 - rate)) * effect))
        return centre, (centre - reach).clip(0, 1), (centre + reach).clip(0, 1)
