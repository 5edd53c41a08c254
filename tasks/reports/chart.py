"""A chart as SVG. Marks stretch with the page, while their strokes and all text keep their size."""

from collections.abc import Iterator
from datetime import date

from calcore.charts.marks import Axis, Chart

SIDE = 1000  # of the square that marks are drawn in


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


def paths(chart: Chart) -> Iterator[tuple[str, str]]:
    """Each mark's class and path. A dot is a round stroke of almost no length, which no stretch flattens."""
    x, y = chart.x, chart.y
    grid = [[(x.low, value), (x.high, value)] for value, _ in y.ticks]
    for style, _, lines in [("grid", "", grid)] * bool(grid) + chart.marks:
        runs = (
            " ".join(f"{round(SIDE * x.share(a))},{round(SIDE - SIDE * y.share(b))}" for a, b in it)
            for it in lines
        )
        yield style, "".join(f"M{run}{'h.01' * style.startswith('dot')}" for run in runs)


def labels(chart: Chart) -> Iterator[tuple[str, str, str, str]]:
    x, y = chart.x, chart.y
    ticks = [((at, y.low), text, "x") for at, text in x.ticks]
    ticks += [((x.low, at), text, "y") for at, text in y.ticks]
    for (across, up), text, style in ticks + chart.labels:
        yield style, f"{100 * x.share(across):.3g}%", f"{100 - 100 * y.share(up):.3g}%", text
