"""The charts, drawn from stored rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from calcore.verdict import Tolerance
from calcore.words import Words, capital
from tasks.audit.evidence import Line
from tasks.reports.blocks import Cell, Row, Table
from tasks.reports.chart import Axis, Chart, Point, round_axis
from tasks.reports.numbers import estimate, percent
from tasks.reports.stored import Group

IDEAL = {"intercept": 0.0, "slope": 1.0}
# The risk axis ends where this share of patients is covered, so that a rare outcome fills the plot.
SHOWN = 0.97


def _points(lines: Sequence[Line], x: str, y: str, scale: float = 1) -> list[Point]:
    return [(line[x], scale * line[y]) for line in lines if line[x] is not None and line[y] is not None]


def _spans(lines: Sequence[Line], x: str, scale: float = 1) -> list[tuple[float, float, float]]:
    known = (line for line in lines if line["low"] is not None and line["high"] is not None)
    return [(line[x], scale * line["low"], scale * line["high"]) for line in known]


def _share_axis(high: float, title: str) -> Axis:
    return round_axis(0, min(high, 1), title, lambda share: f"{100 * share:g}%")


def _threshold(chart: Chart, group: Group) -> None:
    if threshold := group.terms.threshold:
        chart.upright(threshold, "threshold", f"Threshold, {percent(threshold)}")


def deciles(group: Group) -> list[Line]:
    return [line for line in group.lines("bins") if line["binning"] == "count"]


def risk_axis(group: Group) -> Axis:
    reach, left = 0.0, SHOWN * group.size["n"]
    for line in group.shown("distribution"):
        # The last band runs to 1, wherever its patients are.
        reach, left = line["risk_to"] if line["risk_to"] < 1 else line["risk_from"], left - line["n"]
        if left <= 0:
            break
    means = [1.05 * line["mean_risk"] for line in deciles(group) if not line["suppressed"]]
    return _share_axis(max(reach, 1.2 * (group.terms.threshold or 0), 1e-4, *means), "Predicted risk")


def calibration_chart(group: Group) -> Chart:
    x, curve = risk_axis(group), group.shown("curve")
    bins = [line for line in deciles(group) if not line["suppressed"]]
    top = max([x.high, *(1.05 * line["observed"] for line in bins)])
    chart = Chart("Calibration", x, _share_axis(top, f"Rate of {group.terms.words.event}"))
    chart.band(_spans(curve, "risk"), "band")
    chart.line([(0, 0), (1, 1)], "ideal", "Perfect")
    _threshold(chart, group)
    name = "Smooth curve (imprecise)" if group.size["imprecise"] else "Smooth curve"
    chart.line(_points(curve, "risk", "observed"), "curve", name)
    chart.segments((((at, low), (at, high)) for at, low, high in _spans(bins, "mean_risk")), "whisker")
    chart.dots(_points(bins, "mean_risk", "observed"), key="Groups of patients")
    return chart


def comparison_chart(bins: Mapping[str, Sequence[Line]], words: Words) -> Chart:
    """Two versions' groups of patients, the one in use first."""
    top = 1.05 * max(
        (it[key] for lines in bins.values() for it in lines for key in ("mean_risk", "observed")), default=1
    )
    chart = Chart(
        "Both versions", _share_axis(top, "Predicted risk"), _share_axis(top, f"Rate of {words.event}")
    )
    chart.line([(0, 0), (1, 1)], "ideal", "Perfect")
    for (name, lines), style in zip(bins.items(), ("", "rival"), strict=True):
        points = _points(lines, "mean_risk", "observed")
        chart.line(points, style or "curve", name)
        chart.dots(points, f"dot small {style}".strip())
    return chart


def distribution_chart(group: Group) -> Chart:
    """Those with the event above the line and those without below, each as a density of its own."""
    x, bands, size = risk_axis(group), group.shown("distribution"), group.size
    totals = {"events": size["events"], "non_events": -(size["n"] - size["events"])}
    heights = {
        name: [line[name] / total / max(line["risk_to"] - line["risk_from"], 1e-9) for line in bands]
        for name, total in totals.items()
        if total
    }
    top = 1.05 * max((abs(height) for part in heights.values() for height in part), default=1)
    chart = Chart("Where the risks lie", x, Axis(-top, top, "Share of each kind of patient"))
    thin = (((line["risk_from"], -top), (line["risk_to"], top)) for line in bands if line["thin"])
    chart.boxes([box for box in thin if box[0][0] < x.high], "thin", "Too few to judge")
    keys = {"events": f"With {group.terms.words.event} (above)", "non_events": "Without (below)"}
    for name, part in heights.items():
        bars = zip(bands, part, strict=True)
        chart.boxes((((it["risk_from"], 0), (it["risk_to"], up)) for it, up in bars), name, keys[name])
    _threshold(chart, group)
    return chart


def roc_chart(group: Group) -> Chart:
    words = group.terms.words
    x = _share_axis(1, f"Others {words.treated} (1 - specificity)")
    chart = Chart("ROC curve", x, _share_axis(1, f"{capital(words.cases)} caught (sensitivity)"))
    chart.line([(0, 0), (1, 1)], "ideal", "Chance")
    curve = _points(group.shown("roc"), "specificity", "sensitivity")
    chart.line(((1 - specificity, caught) for specificity, caught in curve), "curve", "The model")
    specificity, caught = group.value("specificity"), group.value("sensitivity")
    if specificity is not None and caught is not None:
        chart.dots([(1 - specificity, caught)], key="At the threshold")
    return chart


def decision_chart(group: Group) -> Chart:
    rate, threshold = group.size["events"] / group.size["n"], group.terms.threshold
    x = _share_axis(max(4 * threshold if threshold else risk_axis(group).high, 2 * rate), "Threshold")
    top = 1000 * max(rate, 1e-4)
    y = round_axis(0, 1.05 * top, "Net benefit, in events per 1,000")
    chart, lines = Chart("Decision curve", x, replace(y, low=-0.15 * y.high)), group.shown("decision_curve")
    chart.band(_spans(lines, "threshold", 1000), "band")
    chart.line([(0, 0), (1, 0)], "ideal", f"No one {group.terms.words.treated}")
    chart.line(
        _points(lines, "threshold", "net_benefit_all", 1000), "rival", f"Everyone {group.terms.words.treated}"
    )
    _threshold(chart, group)
    chart.line(_points(lines, "threshold", "net_benefit", 1000), "curve", "Follow the model")
    return chart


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


def add_series(chart: Chart, points: Sequence[Line], style: str = "", key: str = "") -> None:
    """Estimates by `day`. One beyond the axis is drawn at its edge."""
    estimates = [(day, _within(chart.y, value)) for day, value in _points(points, "day", "estimate")]
    whiskers = (((day, low), (day, high)) for day, low, high in _spans(points, "day"))
    chart.segments(whiskers, f"whisker faint {style}".strip())
    chart.line(estimates, style or "curve", key)
    chart.dots(estimates, f"dot small {style}".strip())


def add_mark(chart: Chart, day: int, event: str) -> None:
    """Mark a warning, a breach, or else a change of version, on a trend."""
    if glyph := {"warning": "▲", "breach": "■"}.get(event):
        chart.label((day, chart.y.high), glyph, f"mark {event}")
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
        chart.label((_within(axis, line["estimate"]), 0.5), arrow, "beyond")
    return chart
