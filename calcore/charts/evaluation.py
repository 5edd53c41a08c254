"""The charts of one group of patients, from the rows of its tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from calcore.charts.marks import Axis, Chart, Point, round_axis
from calcore.tally import lowest_treated
from calcore.words import NEUTRAL, Words, capital, percent

Line = dict[str, Any]

# The risk axis ends where this share of patients is covered, so that a rare outcome fills the plot.
SHOWN = 0.97


def weighted(line: Line, count: str) -> Any:
    """What one of a row's counts stands for: itself, where there are no weights."""
    if count == "non_events":
        return weighted(line, "n") - weighted(line, "events")
    return line[count] if line.get(f"weighted_{count}") is None else line[f"weighted_{count}"]


def points(lines: Sequence[Line], x: str, y: str, scale: float = 1) -> list[Point]:
    return [(line[x], scale * line[y]) for line in lines if line[x] is not None and line[y] is not None]


def spans(lines: Sequence[Line], x: str, scale: float = 1) -> list[tuple[float, float, float]]:
    known = (line for line in lines if line["low"] is not None and line["high"] is not None)
    return [(line[x], scale * line["low"], scale * line["high"]) for line in known]


def _share_axis(high: float, title: str) -> Axis:
    return round_axis(0, min(high, 1), title, lambda share: f"{100 * share:g}%")


@dataclass(frozen=True)
class Charts:
    shown: Callable[[str], list[Line]]  # a table's rows that are not suppressed, with None for no value
    threshold: float | None
    words: Words = NEUTRAL

    def calibration(self) -> Chart:
        x, curve, bins = self._risk_axis(), self.shown("curve"), self._bins("count")
        top = max([x.high, *(1.05 * it["observed"] for it in bins)])
        chart = _against_perfect("Calibration", x, top, self.words)
        chart.band(spans(curve, "risk"), "band")
        imprecise = any(line["imprecise"] for line in curve)
        chart.line(points(curve, "risk", "observed"), "curve", "Smooth curve" + " (imprecise)" * imprecise)
        return self._marked(_with_bins(chart, bins, f"Groups of {self.words.unit}s"))

    def reliability(self, binning: str) -> Chart:
        bins = self._bins(binning)
        top = 1.05 * max((it[key] for it in bins for key in ("mean_risk", "high")), default=1)
        chart = _against_perfect("Reliability", _share_axis(top, "Mean predicted risk"), top, self.words)
        chart.line(points(bins, "mean_risk", "observed"), "curve")
        if binning == "count":
            size = sum(it["n"] for it in bins) / max(len(bins), 1)
            return _with_bins(chart, bins, f"Bins of about {size:,.0f} {self.words.unit}s")
        chart.labels += [((it["mean_risk"], it["high"]), f"{it['n']:,.0f}", "count") for it in bins]
        return _with_bins(chart, bins, f"Bins of equal width, with their {self.words.unit}s")

    def distribution(self) -> Chart:
        """Those with the event above the line and those without below, each as a density of its own."""
        x, bands = self._risk_axis(), self.shown("distribution")
        totals = {"events": self._total("events"), "non_events": -self._total("non_events")}
        heights = {
            name: [
                weighted(line, name) / total / max(line["risk_to"] - line["risk_from"], 1e-9)
                for line in bands
            ]
            for name, total in totals.items()
            if total
        }
        top = 1.05 * max((abs(height) for part in heights.values() for height in part), default=1)
        chart = Chart("Where the risks lie", x, Axis(-top, top, "Share of each kind of patient"))
        thin = (((line["risk_from"], -top), (line["risk_to"], top)) for line in bands if line["thin"])
        chart.boxes([box for box in thin if box[0][0] < x.high], "thin", "Too few to judge")
        keys = {"events": f"With {self.words.event} (above)", "non_events": "Without (below)"}
        for name, part in heights.items():
            bars = zip(bands, part, strict=True)
            chart.boxes((((it["risk_from"], 0), (it["risk_to"], up)) for it, up in bars), name, keys[name])
        return self._marked(chart)

    def roc(self) -> Chart:
        x = _share_axis(1, f"Others {self.words.treated} (1 - specificity)")
        chart = Chart("ROC curve", x, _share_axis(1, f"{capital(self.words.cases)} caught (sensitivity)"))
        chart.line([(0, 0), (1, 1)], "ideal", "Chance")
        curve = points(self.shown("roc"), "specificity", "sensitivity")
        chart.line(((1 - specificity, caught) for specificity, caught in curve), "curve", "The model")
        if self.threshold and any(it["threshold"] == self.threshold for it in self.shown("decision_curve")):
            treated = [it for it in self.shown("roc") if it["threshold"] >= lowest_treated(self.threshold)]
            at = points(treated[:1], "specificity", "sensitivity")
            chart.dots(((1 - specificity, caught) for specificity, caught in at), key="At the threshold")
        return chart

    def decision(self) -> Chart:
        rate, lines = self._total("events") / (self._total("n") or 1), self.shown("decision_curve")
        reach = 4 * self.threshold if self.threshold else self._risk_axis().high
        # Treating everyone falls without bound, and would flatten the part that matters.
        y = round_axis(0, 1050 * max(rate, 1e-4), "Net benefit, in events per 1,000")
        x = _share_axis(max(reach, 2 * rate), "Threshold")
        chart = Chart("Decision curve", x, replace(y, low=-0.15 * y.high))
        chart.band(spans(lines, "threshold", 1000), "band")
        chart.line([(0, 0), (1, 0)], "ideal", f"No one {self.words.treated}")
        everyone = points(lines, "threshold", "net_benefit_all", 1000)
        chart.line(everyone, "rival", f"Everyone {self.words.treated}")
        chart.line(points(lines, "threshold", "net_benefit", 1000), "curve", "Follow the model")
        return self._marked(chart)

    def _bins(self, binning: str) -> list[Line]:
        return [
            line for line in self.shown("bins") if line["binning"] == binning and line["observed"] is not None
        ]

    def _total(self, count: str) -> float:
        return float(sum(weighted(line, count) for line in self.shown("distribution")))

    def _risk_axis(self) -> Axis:
        reach, left = 0.0, SHOWN * self._total("n")
        for line in self.shown("distribution"):
            # The last band runs to 1, wherever its patients are.
            reach, left = (
                line["risk_to"] if line["risk_to"] < 1 else line["risk_from"],
                left - weighted(line, "n"),
            )
            if left <= 0:
                break
        means = [1.05 * line["mean_risk"] for line in self._bins("count")]
        return _share_axis(max(reach, 1.2 * (self.threshold or 0), 1e-4, *means), "Predicted risk")

    def _marked(self, chart: Chart) -> Chart:
        if self.threshold:
            chart.upright(self.threshold, "threshold", f"Threshold, {percent(self.threshold)}")
        return chart


def _against_perfect(title: str, x: Axis, top: float, words: Words) -> Chart:
    chart = Chart(title, x, _share_axis(top, f"Rate of {words.event}"))
    chart.line([(0, 0), (1, 1)], "ideal", "Perfect")
    return chart


def _with_bins(chart: Chart, bins: list[Line], key: str) -> Chart:
    chart.segments((((at, low), (at, high)) for at, low, high in spans(bins, "mean_risk")), "whisker")
    chart.dots(points(bins, "mean_risk", "observed"), key=key)
    return chart


def comparison_chart(bins: Mapping[str, Sequence[Line]], words: Words) -> Chart:
    """Two versions' groups of patients, the one in use first."""
    shares = (it[key] or 0 for lines in bins.values() for it in lines for key in ("mean_risk", "observed"))
    top = 1.05 * max(shares, default=1)
    chart = _against_perfect("Both versions", _share_axis(top, "Predicted risk"), top, words)
    for (name, lines), style in zip(bins.items(), ("", "rival"), strict=True):
        chart.line(points(lines, "mean_risk", "observed"), style or "curve", name)
        chart.dots(points(lines, "mean_risk", "observed"), f"dot small {style}".strip())
    return chart
