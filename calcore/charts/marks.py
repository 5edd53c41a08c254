"""A chart as its axes and its marks, in the data's own units."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]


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


@dataclass
class Chart:
    """Whoever draws it knows each `style` by name. A `key` names a mark in the legend."""

    title: str
    x: Axis
    y: Axis = Axis(0, 1)
    size: str = "full"  # or "short", or the "strip" and "ruler" of a forest plot
    marks: list[tuple[str, str, list[list[Point]]]] = field(default_factory=list)  # style, key and lines
    labels: list[tuple[Point, str, str]] = field(default_factory=list)  # place, text and style
    legend: dict[str, str] = field(default_factory=dict)

    def segments(self, lines: Iterable[Iterable[Point]], style: str, key: str = "") -> None:
        if drawn := list(filter(None, map(list, lines))):
            self.marks.append((style, key, drawn))
            self.legend |= {key: style} if key else {}

    def line(self, points: Iterable[Point], style: str, key: str = "") -> None:
        self.segments([points], style, key)

    def dots(self, points: Iterable[Point], style: str = "dot", key: str = "") -> None:
        self.segments(([point] for point in points), style, key)

    def band(self, spans: Sequence[tuple[float, float, float]], style: str, key: str = "") -> None:
        """Fill from a low to a high value, along x."""
        outline = [(x, low) for x, low, _ in spans] + [(x, high) for x, _, high in reversed(spans)]
        self.line(outline, style, key)

    def boxes(self, corners: Iterable[tuple[Point, Point]], style: str, key: str = "") -> None:
        self.segments(([a, (a[0], b[1]), b, (b[0], a[1])] for a, b in corners), style, key)

    def upright(self, at: float, style: str, key: str = "") -> None:
        self.line([(at, self.y.low), (at, self.y.high)], style, key)
