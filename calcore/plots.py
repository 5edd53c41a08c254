"""Draw an `Evaluation`, or the tables that a run stored. Nothing is computed here, and pyplot is not used.

Every plot takes the result first. `ax` draws into axes of your own, and any other keyword picks the rows
of stored tables, as in ``site="north", subgroup="sex=F"``. Suppressed rows are left out.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calcore.errors import UsageError
from calcore.evaluation import Evaluation
from calcore.evaluation.findings import WHOLE
from calcore.words import percent

Source = Evaluation | Mapping[str, pd.DataFrame]

# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREY, INK = "#0072b2", "#d55e00", "#8a8a8a", "#222222"
LABELS = ("run_id", "site", "model", "cohort", "subgroup")
# The risk axis ends where this share of patients is covered, so that a rare outcome fills the plot.
SHOWN = 0.98


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@dataclass(frozen=True)
class _Group:
    """One group of patients in either kind of source."""

    source: Source
    where: Mapping[str, str]
    stated_threshold: float | None = None

    def table(self, name: str) -> pd.DataFrame:
        where = {"subgroup": WHOLE, **self.where}
        if isinstance(self.source, Evaluation):
            group = {WHOLE: self.source, **self.source.subgroups}.get(where["subgroup"])
            if group is None:
                raise UsageError(f"There is no such subgroup. There are: {', '.join(self.source.subgroups)}.")
            return pd.DataFrame(getattr(group, name))
        table = self.source[name]
        for column, value in where.items():
            table = table[table[column] == value]
        if several := [label for label in LABELS if label in table and table[label].nunique() > 1]:
            raise UsageError(f"These tables hold several groups. Pick one, as in {several[0]}=...")
        table = table[table["n"].notna()]
        return table.astype(dict.fromkeys(table.select_dtypes("number"), "float64"))

    @property
    def threshold(self) -> float | None:
        if self.stated_threshold is not None:
            return self.stated_threshold
        if isinstance(self.source, Evaluation):
            return self.source.threshold
        stored = self.source.get("sites", pd.DataFrame()).get("threshold", pd.Series()).dropna().unique()
        return float(stored[0]) if len(stored) == 1 else None

    def reach(self) -> float:
        """Where the risk axis ends."""
        bands, bins = self.table("distribution"), self.table("bins")
        covered = bands["risk_from"][bands["n"].cumsum() >= SHOWN * bands["n"].sum()].head(1)
        deciles = bins["mean_risk"][bins["binning"] == "count"]
        return float(min(1, 1.15 * max([*covered, *deciles, 1.5 * (self.threshold or 0)]) or 1))


def _axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4.4) -> tuple[Figure, Axes]:
    ax = ax or Plot(figsize=(5.6, height), dpi=120, layout="constrained").add_subplot()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#eeeeee")
    ax.set_axisbelow(True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: percent(share))
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def _finish(ax: Axes, threshold: float | None, corner: Any, empty: bool) -> None:
    if threshold is not None:
        ax.axvline(
            threshold, color=INK, linestyle=":", linewidth=1.2, label=f"Threshold, {percent(threshold)}"
        )
    if empty:
        ax.text(0.5, 0.5, "Too little data to draw", ha="center", transform=ax.transAxes)
    ax.legend(loc=corner, fontsize="small", framealpha=0.85, edgecolor="none")


def _diagonal(ax: Axes, label: str) -> None:
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label=label)


def _points(ax: Axes, bins: pd.DataFrame, label: str) -> None:
    errors = [bins["observed"] - bins["low"], bins["high"] - bins["observed"]]
    style: dict[str, Any] = {"fmt": "o", "color": INK, "markersize": 3.5, "elinewidth": 0.8}
    ax.errorbar(bins["mean_risk"], bins["observed"], errors if len(bins) else None, label=label, **style)


def _band(
    ax: Axes, x: "pd.Series[float]", low: "pd.Series[float]", high: "pd.Series[float]", color: str
) -> None:
    ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)


def _risks_by_outcome(ax: Axes, bands: pd.DataFrame) -> None:
    """Each outcome on a scale of its own: at a 4% event rate, a shared one would hide the events."""
    below = ax.inset_axes((0, -0.27, 1, 0.24), sharex=ax, yticks=[], ylim=(-1.1, 1.1), xlabel=ax.get_xlabel())
    ax.set_xlabel("")
    ax.tick_params(labelbottom=False)
    below.spines[["top", "right", "left"]].set_visible(False)
    width = bands["risk_to"] - bands["risk_from"]
    for column, sign, color, height in (("events", 1, ORANGE, 0.8), ("non_events", -1, GREY, 0.08)):
        density = bands[column] / width
        if density.sum() > 0:
            below.stairs(sign * density / density.max(), [*bands["risk_from"], 1], fill=True, color=color)
            label = f"{bands[column].sum():,.0f} {column.replace('_', '-')}"
            below.text(0.92, height, label, ha="right", fontsize="small", transform=below.transAxes)


def calibration_plot(
    source: Source, *, threshold: float | None = None, ax: Axes | None = None, **where: str
) -> Figure:
    """The smooth curve with its band, the groups by decile, and the risks of events and non-events."""
    group = _Group(source, where, threshold)
    curve, bins, bands = group.table("curve"), group.table("bins"), group.table("distribution")
    figure, ax = _axes(ax, "Predicted risk", "Observed event rate", height=5.6)
    reach, deciles = group.reach(), bins[bins["binning"] == "count"]
    _diagonal(ax, "Perfect calibration")
    if len(curve):
        imprecise = curve["imprecise"].any()
        label = "Smooth curve" + (" (imprecise: few events)" if imprecise else "")
        ax.plot(curve["risk"], curve["observed"], "-." if imprecise else "-", color=BLUE, label=label)
        _band(ax, curve["risk"], curve["low"], curve["high"], BLUE)
    _points(ax, deciles, "Groups of equal size")
    thin = bands[bands["thin"] & (bands["risk_from"] < reach)]
    if len(thin):
        spans = list(zip(thin["risk_from"], thin["risk_to"] - thin["risk_from"], strict=True))
        style: dict[str, Any] = {"color": GREY, "alpha": 0.12, "linewidth": 0, "label": "Too thin to judge"}
        ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), **style)
    top = max([reach, *deciles["high"], *curve["observed"][curve["risk"] <= reach]])
    ax.set(xlim=(0, reach), ylim=(-0.01 * top, min(1.05 * top, 1.01)))
    _risks_by_outcome(ax, bands)
    _finish(ax, group.threshold, "upper left", bins.empty)
    return figure


def reliability_plot(
    source: Source, *, binning: str = "count", ax: Axes | None = None, **where: str
) -> Figure:
    """Each bin's event rate against its mean risk. `binning` is "count" or "width"."""
    if binning not in ("count", "width"):
        raise UsageError('binning must be "count" or "width".')
    bins = _Group(source, where).table("bins")
    bins = bins[bins["binning"] == binning]
    figure, ax = _axes(ax, "Mean predicted risk", "Observed event rate")
    _diagonal(ax, "Perfect calibration")
    ax.plot(bins["mean_risk"], bins["observed"], color=BLUE, linewidth=1)
    if binning == "width":
        _points(ax, bins, "Bins of equal width, with their patients")
        for risk, high, n in zip(bins["mean_risk"], bins["high"], bins["n"], strict=True):
            ax.annotate(
                f"{n:,.0f}", (risk, high), (0, 2), textcoords="offset points", ha="center", size="x-small"
            )
    else:
        _points(ax, bins, f"Bins of about {bins['n'].mean():,.0f} patients" if len(bins) else "Bins")
    reach = 1.1 * max([*bins["mean_risk"], *bins["high"]], default=1)
    ax.set(xlim=(0, min(reach, 1)), ylim=(-0.01 * reach, min(reach, 1.05)))
    if binning == "count" and len(bins) and bins["mean_risk"].median() < reach / 6:
        # Most bins of a rare outcome would share one corner. Square roots part them and keep the diagonal.
        ticks = [tick for tick in (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if not 0 < tick < reach / 80]
        for scale, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
            scale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
            axis.set_ticks(ticks, list(map(percent, ticks)))
            axis.set_label_text(f"{axis.get_label_text()} (square-root scale)")
        ax.set(xlim=(0, min(reach, 1)), ylim=(-reach / 4000, min(reach, 1.05)))
    _finish(ax, None, "upper left", bins.empty)
    return figure


def decision_plot(
    source: Source, *, threshold: float | None = None, ax: Axes | None = None, **where: str
) -> Figure:
    """Net benefit at each threshold, with bands, beside treating everyone and treating no one."""
    group = _Group(source, where, threshold)
    curve, reach = group.table("decision_curve"), group.reach()
    figure, ax = _axes(ax, "Threshold", "Net benefit (events per patient)")
    ax.yaxis.set_major_formatter("{x:.3g}")
    for suffix, color, label in (("", BLUE, "Follow the model"), ("_all", ORANGE, "Treat everyone")):
        style = "--" if suffix else "-"
        ax.plot(curve["threshold"], curve[f"net_benefit{suffix}"], style, color=color, label=label)
        _band(ax, curve["threshold"], curve[f"low{suffix}"], curve[f"high{suffix}"], color)
    ax.axhline(0, color=GREY, linewidth=1, label="Treat no one")
    # Treating everyone falls without bound, and would flatten the part that matters.
    top = max([*curve["high"], *curve["high_all"], 1e-4])
    ax.set(xlim=(0, reach), ylim=(-0.25 * top, 1.1 * top))
    _finish(ax, group.threshold, "upper right", len(curve) < 2)
    return figure


def roc_plot(
    source: Source, *, threshold: float | None = None, ax: Axes | None = None, **where: str
) -> Figure:
    """Sensitivity against false alarms, with the threshold's own point."""
    group = _Group(source, where, threshold)
    roc = group.table("roc").dropna(subset=["sensitivity", "specificity"])
    figure, ax = _axes(ax, "Non-events treated (1 - specificity)", "Events treated (sensitivity)")
    _diagonal(ax, "Guessing")
    ax.plot(1 - roc["specificity"], roc["sensitivity"], color=BLUE, label="Model")
    if (chosen := group.threshold) is not None and len(point := roc[roc["threshold"] == chosen]):
        ax.plot(
            1 - point["specificity"],
            point["sensitivity"],
            "o",
            color=INK,
            label=f"Threshold, {percent(chosen)}",
        )
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    _finish(ax, None, "lower right", roc.empty)
    return figure


def overview_plot(source: Source, *, threshold: float | None = None, **where: str) -> Figure:
    """All four plots on one page, under the name of the group."""
    figure = Plot(figsize=(11, 9.5), dpi=100, layout="constrained")
    figure.suptitle(", ".join(where.values()), parse_math=False)
    first, second, third, fourth = (
        part.add_subplot() for part in figure.subfigures(2, 2, squeeze=False).flat
    )
    calibration_plot(source, threshold=threshold, ax=first, **where)
    reliability_plot(source, ax=second, **where)
    decision_plot(source, threshold=threshold, ax=third, **where)
    roc_plot(source, threshold=threshold, ax=fourth, **where)
    return figure
