"""A site's rows in the order of their nights, and the stretches of them that are tested."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calcore.inputs import Floats

Whole = NDArray[np.integer[Any]]
Arrays = dict[str, NDArray[Any]]

NEWEST_IN_FULL = 5_000
SAMPLE = 15_000
BLOCK = 100


def taken(arrays: Mapping[str, NDArray[Any]], rows: Whole | slice) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def spread(rows: Whole, most: int) -> Whole:
    """At most so many of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


@dataclass(frozen=True)
class Stretches:
    """Runs of whole nights. Each covers `start:end` of a series, and `floor:start` came before it."""

    floor: Whole
    start: Whole
    end: Whole

    def sums(self, values: NDArray[Any]) -> tuple[Floats, Floats]:
        """The sum of the values within each stretch, and before it."""
        edges, floor, start, end = self._edges
        running = np.concatenate([[0], np.add.reduceat(values, edges[:-1], dtype=np.float64).cumsum()])
        return running[end] - running[start], running[start] - running[floor]

    @cached_property
    def _edges(self) -> tuple[Whole, Whole, Whole, Whole]:
        edges, at = np.unique(np.concatenate([self.floor, self.start, self.end]), return_inverse=True)
        floor, start, end = at.reshape(3, -1)
        return edges, floor, start, end


@dataclass(frozen=True)
class Series:
    """A site's history followed by its rows in this extract.

    The history's rows that this extract sends again come first. They belong to no stretch, so that no
    presentation is evidence twice, but they show what the extract as a whole has changed.
    """

    extract: Arrays
    """All of the extract's rows, of every site."""
    rows: Whole
    """The positions in `extract` of this site's rows, oldest first."""
    nights: Floats
    """The nights of `rows`."""
    history: Arrays
    past: Whole
    """The positions in `history` of its rows, in the order that they have in the series."""
    resent: int

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.concatenate([self.history[name][self.past], self.extract[name][self.rows]])

    @cached_property
    def newest(self) -> Stretches:
        """The whole extract, and then the last night, the last two, and so on back into the history."""
        first, size = len(self.past), len(self.past) + len(self.rows)
        earlier = _night_starts(self.history["_night"][self.past[self.resent :]]) + self.resent
        start = np.concatenate([[first], (_night_starts(self.nights) + first)[::-1], earlier[::-1]])
        floor = np.concatenate([[0], np.full(len(start) - 1, self.resent)])
        return Stretches(floor, start, np.full(len(start), size))

    @cached_property
    def anywhere(self) -> Stretches:
        """Those, and blocks of nights within the extract, for a fault that was mended before its end."""
        newest, starts = self.newest, _night_starts(self.nights)
        cuts = starts[np.unique(starts // BLOCK, return_index=True)[1]] + len(self.past)
        return Stretches(
            np.concatenate([newest.floor, np.zeros(len(cuts) - 1, int)]),
            np.concatenate([newest.start, cuts[:-1]]),
            np.concatenate([newest.end, cuts[1:]]),
        )

    def thinned(self) -> Series:
        """The newest rows and a sample of the rest, which is plenty to know a distribution by."""
        every = np.arange(len(self.rows))
        chosen = np.concatenate([spread(every[:-NEWEST_IN_FULL], SAMPLE), every[-NEWEST_IN_FULL:]])
        if len(chosen) == len(every):
            return self
        return replace(self, rows=self.rows[chosen], nights=self.nights[chosen])

    def nights_of(self, stretches: Stretches, at: int) -> tuple[float, float]:
        """A stretch's first and last night. One that starts in the history starts at minus infinity."""
        start, end = stretches.start[at] - len(self.past), stretches.end[at] - len(self.past)
        return self.nights[start] if start > 0 else -np.inf, self.nights[end - 1]

    def rows_between(self, first: float, last: float) -> Whole:
        return self.rows[np.searchsorted(self.nights, first) : np.searchsorted(self.nights, last, "right")]


def _night_starts(nights: NDArray[Any]) -> Whole:
    return np.flatnonzero(np.concatenate([[True], nights[1:] != nights[:-1]]))[: len(nights)]
