"""The one chart. Marks stretch with the page, while their strokes and all text keep their size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date

Point = tuple[float, float]
SIDE = 1000  # of the square that marks are drawn in


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    ticks: Sequence[tuple[float, str]] = ()

    def share(self, value: float) -> float:
        """How far along a value lies. One far outside is drawn nearer, and is still cut off."""
        return min(max((value - self.low) / (self.high - self.low), -9), 10)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


def round_axis(
    low: float, high: float, title: str = "", label: Callable[[float], str] = "{:zg}".format, steps: int = 5
) -> Axis:
    """An axis that covers a range, with round numbers for ticks."""
    rough = max(high - low, 1e-6) / steps
    decade = 10 ** math.floor(math.log10(rough))
    step = next(size * decade for size in (1, 2, 5, 10) if size * decade >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    values = [round(number * step, 12) for number in range(first, last + 1)]
    return Axis(values[0], values[-1], title, [(value, label(value)) for value in values])


def date_axis(first: int, last: int) -> Axis:
    """An axis of day numbers, as `date.toordinal` gives them, with at most four ticks."""
    margin = max((last - first) * 0.04, 1)
    start, end = date.fromordinal(first), date.fromordinal(last)
    months = range(12 * start.year + start.month - (start.day == 1), 12 * end.year + end.month)
    if len(months) < 2:
        ticks = [(day, date.fromordinal(day).isoformat()) for day in {first: 0, last: 0}]
    else:
        every = next(size for size in (1, 2, 3, 6, 12, 24, 60, 120, 12_000) if len(months) <= 4 * size)
        days = [date(month // 12, month % 12 + 1, 1) for month in months if month % every == 0]
        ticks = [(day.toordinal(), f"{day:%Y}" if every >= 12 else f"{day:%b %Y}") for day in days]
    return Axis(first - margin, last + margin, ticks=ticks)


@dataclass
class Chart:
    """Each `style` is a class in the style sheet, and `key` names a mark in the legend."""

    title: str
    x: Axis
    y: Axis = Axis(0, 1)
    size: str = "full"  # or "short", or the "strip" and "ruler" of a forest plot
    paths: list[tuple[str, str]] = field(default_factory=list)
    labels: list[tuple[str, str, str, str]] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for value, text in self.x.ticks:
            self.label((value, self.y.low), text, "x")
        for value, text in self.y.ticks:
            self.label((self.x.low, value), text, "y")
        self.segments([((self.x.low, value), (self.x.high, value)) for value, _ in self.y.ticks], "grid")

    def label(self, at: Point, text: str, style: str) -> None:
        x, y = 100 * self.x.share(at[0]), 100 - 100 * self.y.share(at[1])
        self.labels.append((style, f"{x:.3g}%", f"{y:.3g}%", text))

    def line(self, points: Iterable[Point], style: str, key: str = "") -> None:
        self.segments([points], style, key)

    def segments(self, lines: Iterable[Iterable[Point]], style: str, key: str = "") -> None:
        self._add("".join(f"M{drawn}" for line in lines if (drawn := self._drawn(line))), style, key)

    def dots(self, points: Iterable[Point], style: str = "dot", key: str = "") -> None:
        """A dot is a round stroke of almost no length, which stays round however the chart stretches."""
        self._add("".join(f"M{self._drawn([point])}h.01" for point in points), style, key)

    def band(self, spans: Sequence[tuple[float, float, float]], style: str, key: str = "") -> None:
        """Fill from a low to a high value, along x."""
        outline = [(x, low) for x, low, _ in spans] + [(x, high) for x, _, high in reversed(spans)]
        self.line(outline, style, key)

    def boxes(self, corners: Iterable[tuple[Point, Point]], style: str, key: str = "") -> None:
        self.segments(([a, (a[0], b[1]), b, (b[0], a[1])] for a, b in corners), style, key)

    def upright(self, at: float, style: str, key: str = "") -> None:
        self.line([(at, self.y.low), (at, self.y.high)], style, key)

    def _drawn(self, points: Iterable[Point]) -> str:
        across, up = self.x.share, self.y.share
        return " ".join(f"{round(SIDE * across(x))},{round(SIDE - SIDE * up(y))}" for x, y in points)

    def _add(self, path: str, style: str, key: str) -> None:
        if path:
            self.paths.append((style, path))
            if key:
                self.legend[key] = style
