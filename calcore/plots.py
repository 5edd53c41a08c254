"""Draw an `Evaluation`, or the tables that a run stored. Nothing is computed here, and pyplot is not used.

Every plot takes the result first. `ax` draws into axes of your own, and any other keyword picks the rows
of stored tables, as in ``site="north", subgroup="sex=F"``. Suppressed rows are left out.
The calibration and decision plots also take several results by name, as in ``{"Ours": a, "Theirs": b}``.
"""

import io
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from calcore.charts.evaluation import Charts, Line
from calcore.charts.marks import Chart
from calcore.charts.models import calibration_of, decisions_of, statistics_of
from calcore.errors import UsageError
from calcore.evaluation import Evaluation
from calcore.words import WHOLE, percent

Source = Evaluation | Mapping[str, pd.DataFrame]
Sources = Source | Mapping[str, Source]

DPI = 300
LABELS = ("run_id", "site", "model", "cohort", "subgroup")
# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREY, INK = "#0072b2", "#d55e00", "#8a8a8a", "#222222"
FILLS = {"band": f"{BLUE}2e", "thin": f"{GREY}1f", "events": ORANGE, "non_events": GREY}
STROKES: dict[str, dict[str, Any]] = {
    "ideal": {"color": GREY, "linestyle": "--", "linewidth": 1},
    "threshold": {"color": INK, "linestyle": ":", "linewidth": 1.2},
    "curve": {"color": BLUE},
    "rival": {"color": ORANGE, "linestyle": "--"},
    "whisker": {"color": INK, "linewidth": 0.8},
    "dot": {"color": INK, "linestyle": "", "marker": "o", "markersize": 3.5},
    "everyone": {"color": GREY, "linewidth": 1},
}
# Several models differ in their dashes too, for print without colour.
_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK, "#882255")
_DASHES = ((), (5, 2), (6, 2, 1, 2), (1, 1), (9, 3), (3, 3), (6, 2, 1, 2, 1, 2), (1, 3))
for _number, (_colour, _dashes) in enumerate(zip(_COLOURS, _DASHES, strict=True)):
    STROKES[f"curve {_number}"], FILLS[f"band {_number}"] = (
        {"color": _colour, "dashes": _dashes},
        f"{_colour}22",
    )


class Plot(Figure):
    """A figure that a notebook shows without pyplot, and that is saved as journals ask."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """By default at 300 dpi, and in a PDF with its fonts embedded as TrueType."""
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            options.setdefault("dpi", DPI)
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi="figure")
        return image.getvalue()


def _charts(source: Source, threshold: float | None, where: Mapping[str, str]) -> Charts:
    """One group of patients in either kind of source."""
    where = {"subgroup": WHOLE, **where}

    @cache
    def shown(name: str) -> list[Line]:
        table: Any
        if isinstance(source, Evaluation):
            group = {WHOLE: source, **source.subgroups}.get(where["subgroup"])
            if group is None:
                raise UsageError(f"There is no such subgroup. There are: {', '.join(source.subgroups)}.")
            table = (
                group.to_frame().reset_index().assign(**group.look.columns)
                if name == "metrics"
                else getattr(group, name)
            )
        elif name not in source:
            return []
        else:
            table = source[name][(source[name][list(where)] == list(where.values())).all(axis=1)]
        if several := [label for label in LABELS if label in table and table[label].nunique() > 1]:
            raise UsageError(f"These tables hold several groups. Pick one, as in {several[0]}=...")
        return list(table.astype(object).where(table.notna(), None)[table["n"].notna()].to_dict("records"))

    if isinstance(source, Evaluation):
        return Charts(shown, threshold or source.threshold, source.words)
    stored = source.get("sites", pd.DataFrame()).get("threshold", pd.Series()).dropna().unique()
    return Charts(shown, threshold or (float(stored[0]) if len(stored) == 1 else None))


def _models(sources: Any, threshold: float | None, where: Mapping[str, str]) -> dict[str, Charts]:
    """By name. A single result has none."""
    if isinstance(sources, Evaluation) or any(isinstance(it, pd.DataFrame) for it in sources.values()):
        sources = {"": sources}
    if not sources:
        raise UsageError("There is no result to draw.")
    return {str(name): _charts(it, threshold, where) for name, it in sources.items()}


def _draw(
    chart: Chart, ax: Axes | None, corner: Any, height: float = 4.4, columns: int = 1
) -> tuple[Figure, Axes]:
    ax = ax or Plot(figsize=(5.6, height), dpi=120, layout="constrained").add_subplot()
    named: list[tuple[Any, str]] = []
    for style, key, lines in chart.marks:
        if style in FILLS:
            mark: Any = ax.add_collection(
                PolyCollection(lines, facecolors=FILLS[style], linewidths=0, label=key)
            )
        else:
            joined = [point for line in lines for point in [(np.nan, np.nan), *line]][1:]
            (mark,) = ax.plot(*zip(*joined, strict=True), label=key, **STROKES[style])
        named += [(mark, key)] * bool(key)
    for at, text, _ in chart.labels:
        ax.annotate(text, at, (0, 2), textcoords="offset points", ha="center", size="x-small")
    if not any(style.startswith(("curve", "dot", *FILLS)) for style, _, _ in chart.marks):
        ax.text(0.5, 0.5, "Too little data to draw", ha="center", transform=ax.transAxes)
    for drawn, axis in ((ax.xaxis, chart.x), (ax.yaxis, chart.y)):
        drawn.set_ticks([value for value, _ in axis.ticks], [text for _, text in axis.ticks])
        drawn.set_label_text(axis.title, parse_math=False)
    x, y, margin = chart.x, chart.y, (chart.y.high - chart.y.low) / 100
    ax.set(xlim=(x.low, x.high), ylim=(y.low - margin, y.high + margin), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#eeeeee")
    if named:
        legend = ax.legend(
            *zip(*named, strict=True),
            loc=corner,
            ncols=columns,
            fontsize="small",
            columnspacing=1,
            framealpha=0.85,
            edgecolor="none",
        )
        for entry in legend.get_texts():
            entry.set_parse_math(False)  # a model's name is the user's text
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def calibration_plot(
    source: Sources,
    *,
    threshold: float | None = None,
    statistics: bool = True,
    ax: Axes | None = None,
    **where: str,
) -> Figure:
    """The smooth curve with its band, the groups by decile, and the risks of events and non-events.

    Several models have only their curves. `statistics` prints O:E, intercept, slope and AUC on the plot.
    """
    models = _models(source, threshold, where)
    if charts := models.get(""):
        figure, ax = _draw(charts.calibration(), ax, "upper left", height=5.6)
        below = replace(replace(charts, threshold=None).distribution(), x=charts.calibration().x)
        below.y = replace(below.y, low=1.5 * below.y.low)  # room for the legend
        _draw(below, ax.inset_axes((0, -0.33, 1, 0.3)), "lower right", columns=3)[1].set_ylabel("")
        ax.set(xlabel="", xticklabels=[])
    else:
        figure, ax = _draw(calibration_of(models), ax, "upper left", height=5.2)
    if statistics:
        box = {"facecolor": "white", "alpha": 0.85, "edgecolor": "none"}
        place: dict[str, Any] = {"ha": "right", "va": "bottom", "transform": ax.transAxes, "bbox": box}
        ax.text(
            0.98,
            0.03,
            "\n".join(statistics_of(models)),
            size="small",
            parse_math=False,
            in_layout=False,
            **place,
        )
    return figure


def reliability_plot(
    source: Source, *, binning: str = "count", ax: Axes | None = None, **where: str
) -> Figure:
    """Each bin's event rate against its mean risk. `binning` is "count" or "width"."""
    if binning not in ("count", "width"):
        raise UsageError('binning must be "count" or "width".')
    chart = _charts(source, None, where).reliability(binning)
    figure, ax = _draw(chart, ax, "upper left")
    risks, reach = [x for style, _, dots in chart.marks if style == "dot" for ((x, _),) in dots], chart.x.high
    if binning == "count" and risks and np.median(risks) < reach / 6:
        # Most bins of a rare outcome would share one corner. Square roots part them and keep the diagonal.
        ticks = [tick for tick in (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if not 0 < tick < reach / 80]
        for scale, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
            scale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
            axis.set_ticks(ticks, list(map(percent, ticks)))
            axis.set_label_text(f"{axis.get_label_text()} (square-root scale)")
        ax.set(xlim=(0, reach), ylim=(-reach / 4000, reach))
    return figure


def decision_plot(
    source: Sources, *, threshold: float | None = None, ax: Axes | None = None, **where: str
) -> Figure:
    """Net benefit at each threshold, with its band, beside treating everyone and treating no one."""
    models = _models(source, threshold, where)
    return _draw(models[""].decision() if "" in models else decisions_of(models), ax, "upper right")[0]


def roc_plot(
    source: Source, *, threshold: float | None = None, ax: Axes | None = None, **where: str
) -> Figure:
    """Sensitivity against false alarms, with the threshold's own point."""
    return _draw(_charts(source, threshold, where).roc(), ax, "lower right")[0]


def overview_plot(source: Source, *, threshold: float | None = None, **where: str) -> Figure:
    """All four plots on one page, under the name of the group."""
    figure = Plot(figsize=(11, 9.5), dpi=100, layout="constrained")
    figure.suptitle(", ".join(where.values()), parse_math=False)
    first, second, third, fourth = (
        part.add_subplot() for part in figure.subfigures(2, 2, squeeze=False).flat
    )
    calibration_plot(source, threshold=threshold, statistics=True, ax=first, **where)
    reliability_plot(source, ax=second, **where)
    decision_plot(source, threshold=threshold, ax=third, **where)
    roc_plot(source, threshold=threshold, ax=fourth, **where)
    return figure
