"""Several models on one chart, and the figures that a paper prints on it."""

from collections.abc import Mapping
from dataclasses import replace

from calcore.charts.evaluation import Charts, points, spans
from calcore.charts.marks import Chart
from calcore.errors import UsageError

MOST_MODELS = 8
# With more, their bands would hide the curves.
MOST_BANDS = 3
STATISTICS = {"oe_ratio": "O:E", "intercept": "Intercept", "slope": "Slope", "auc": "AUC"}


def _overlaid(
    charts: list[Chart], models: Mapping[str, Charts], table: str, x: str, y: str, scale: int
) -> Chart:
    """The first chart's lines of reference, on axes that hold them all, and then each model's curve."""
    if len(models) > MOST_MODELS:
        raise UsageError(f"One plot takes up to {MOST_MODELS} models, and there are {len(models)}.")
    across, up = (
        max(axes, key=lambda it: it.high) for axes in zip(*((it.x, it.y) for it in charts), strict=True)
    )
    chart = replace(charts[0], x=across, y=up, marks=[], legend={})
    for style, key, lines in charts[0].marks:
        if style == "threshold":
            chart.upright(lines[0][0][0], style, key)
        elif style in ("ideal", "rival"):
            chart.segments(lines, "ideal" if style == "ideal" else "everyone", key)
    for number, (name, it) in enumerate(models.items()):
        chart.band(spans(it.shown(table), x, scale) if len(models) <= MOST_BANDS else [], f"band {number}")
        chart.line(points(it.shown(table), x, y, scale), f"curve {number}", name)
    return chart


def calibration_of(models: Mapping[str, Charts]) -> Chart:
    return _overlaid([it.calibration() for it in models.values()], models, "curve", "risk", "observed", 1)


def decisions_of(models: Mapping[str, Charts]) -> Chart:
    charts = [it.decision() for it in models.values()]
    return _overlaid(charts, models, "decision_curve", "threshold", "net_benefit", 1000)


def statistics_of(models: Mapping[str, Charts]) -> list[str]:
    """Lines of text. One model has its counts and intervals, and each of several has one line."""
    lines = []
    for name, charts in models.items():
        metrics = {it["metric"]: it for it in charts.shown("metrics") if it["estimate"] is not None}
        figures = {label: metrics[metric] for metric, label in STATISTICS.items() if metric in metrics}
        if len(models) > 1:
            lines.append(
                f"{name}: " + ", ".join(f"{label} {it['estimate']:z.2f}" for label, it in figures.items())
            )
            continue
        for it in list(figures.values())[:1]:
            lines.append(f"{it.get('patients') or it['n']:,} patients, {charts.words.count(it['events'])}")
        for label, it in figures.items():
            interval = "" if it["low"] is None else f" ({it['low']:z.2f} to {it['high']:z.2f})"
            lines.append(f"{label} {it['estimate']:z.2f}{interval}")
    return lines
