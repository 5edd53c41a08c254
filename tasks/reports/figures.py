"""Intercepts and slopes against their tolerance: over time, and in a forest plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from calcore.charts.evaluation import points, spans
from calcore.charts.marks import Axis, Chart, round_axis
from calcore.verdict import Tolerance
from tasks.reports.blocks import Cell, Row, Table
from tasks.reports.numbers import estimate
from tasks.results.lines import Line

IDEAL = {"intercept": 0.0, "slope": 1.0}


def tolerance_axis(metric: str, tolerance: Tolerance, values: Sequence[float] = ()) -> Axis:
    """Centred on the ideal. It widens for these values, but not so far that the tolerance is lost."""
    ideal, allowed = IDEAL[metric], getattr(tolerance, metric)
    furthest = max((abs(value - ideal) for value in values), default=0)
    reach = min(max(1.1 * furthest, 2 * allowed), 10 * allowed)
    half = round_axis(0, reach, steps=3)
    ticks = sorted({round(ideal + side * value, 9) for value, _ in half.ticks for side in (-1, 1)})
    return Axis(ticks[0], ticks[-1], ticks=[(value, f"{value:zg}") for value in ticks])


def trend_chart(metric: str, tolerance: Tolerance, days: Axis, values: Sequence[float]) -> Chart:
    """An empty chart of the intercept or the slope over time, with its tolerance."""
    chart = Chart(metric.capitalize(), days, tolerance_axis(metric, tolerance, values), "short")
    ideal, allowed = IDEAL[metric], getattr(tolerance, metric)
    chart.boxes([((days.low, ideal - allowed), (days.high, ideal + allowed))], "allowed", "Tolerance")
    chart.line([(days.low, ideal), (days.high, ideal)], "ideal")
    return chart


def add_series(chart: Chart, lines: Sequence[Line], style: str = "", key: str = "") -> None:
    """Estimates by `day`. One beyond the axis is drawn at its edge."""
    estimates = [(day, _within(chart.y, value)) for day, value in points(lines, "day", "estimate")]
    whiskers = (((day, low), (day, high)) for day, low, high in spans(lines, "day"))
    chart.segments(whiskers, f"whisker faint {style}".strip())
    chart.line(estimates, style or "curve", key)
    chart.dots(estimates, f"dot small {style}".strip())


def add_mark(chart: Chart, day: int, event: str) -> None:
    """Mark a warning, a breach, or else a change of version, on a trend."""
    if glyph := {"warning": "▲", "breach": "■"}.get(event):
        chart.labels.append(((day, chart.y.high), glyph, f"mark {event}"))
        chart.legend[event.capitalize()] = f"glyph {event}"
    else:
        chart.upright(day, "rollback" if event == "Rollback" else "threshold", event)


def _within(axis: Axis, value: float) -> float:
    return min(max(value, axis.low), axis.high)


def forest(
    heading: str, rows: Sequence[tuple[Cell, Mapping[str, Line]]], tolerance: Tolerance, caption: str
) -> Table:
    """Each row's intercept and slope, in figures and against the tolerance."""
    header: list[Cell | str] = [heading]
    columns: list[Row] = []
    for metric in IDEAL:
        lines = [metrics.get(metric) for _, metrics in rows]
        axis = tolerance_axis(
            metric, tolerance, [it["estimate"] for it in lines if it and it["estimate"] is not None]
        )
        # Only the ends and the ideal, which have room on a phone.
        ruler = replace(axis, ticks=[axis.ticks[at] for at in (0, len(axis.ticks) // 2, -1)])
        header.append(Cell(metric.capitalize(), chart=Chart("", ruler, size="ruler")))
        bare = replace(axis, ticks=())
        columns.append([estimate(it)._replace(chart=_strip(it, metric, bare, tolerance)) for it in lines])
    body = [[label, *cells] for (label, _), *cells in zip(rows, *columns, strict=True)]
    return Table(header, body, caption, "forest")


def _strip(line: Line | None, metric: str, axis: Axis, tolerance: Tolerance) -> Chart | None:
    if not line or line["estimate"] is None:
        return None
    chart, ideal, allowed = Chart("", axis, size="strip"), IDEAL[metric], getattr(tolerance, metric)
    chart.boxes([((ideal - allowed, 0), (ideal + allowed, 1))], "allowed")
    chart.upright(ideal, "ideal")
    if line["low"] is not None:
        chart.line([(line["low"], 0.5), (line["high"], 0.5)], "whisker")
    if axis.holds(line["estimate"]):
        chart.dots([(line["estimate"], 0.5)], "dot pooled" if "tau2" in line else "dot")
    else:
        arrow = "◀" if line["estimate"] < ideal else "▶"
        chart.labels.append(((_within(axis, line["estimate"]), 0.5), arrow, "beyond"))
    return chart
