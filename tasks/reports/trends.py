"""A site's intercept and slope over time: the version in use, any proposal, and each change of version."""

from itertools import groupby

from calcore.verdict import Tolerance
from tasks.reports import figures
from tasks.reports.blocks import Figures
from tasks.reports.chart import date_axis
from tasks.reports.digest import History
from tasks.workspace.sites import SiteRecord

GUIDE = (
    "Each dot is the estimate that a run reached, with its 95% interval, at the date of its last patient. "
    "An intercept above 0 means that risks are too low; a slope below 1, that they are too far apart. "
    "A new version starts on few patients, so its first dots stray by chance: only the marks are signals."
)
CHANGES = {
    "released": "Release",
    "rolled back": "Rollback",
    "adopted": "New model",
    "vendor changed": "New model",
}


def trends(history: History, site: SiteRecord, tolerance: Tolerance) -> Figures | None:
    if not history.in_use:
        return None
    marks = [
        (it.data_date.toordinal(), CHANGES[it.what]) for it in site.log if it.what in CHANGES and it.data_date
    ]
    days = [point.day for point in (*history.in_use, *history.proposed)] + [day for day, _ in marks]
    axis, charts = date_axis(min(days), max(days)), []
    series = (("", "Version in use", history.in_use), ("rival", "Proposal, not in use", history.proposed))
    for metric in figures.IDEAL:
        values = [value for point in history.in_use if (value := point.line(metric)["estimate"]) is not None]
        chart = figures.trend_chart(metric, tolerance, axis, values)
        for style, key, points in series:
            for _, same in groupby(points, lambda point: point.model):
                figures.add_series(chart, [point.line(metric) for point in same], style, key)
        for day, event in (*history.marks, *marks):
            if axis.holds(day):
                figures.add_mark(chart, day, event)
        charts.append(chart)
    return Figures(charts)
