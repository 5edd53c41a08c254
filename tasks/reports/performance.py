"""The technical sections on one version at one site: calibration, discrimination and clinical use."""

from collections.abc import Iterable, Iterator

from calcore.charts.evaluation import weighted
from calcore.evaluation.sample import EVENTS_FOR_A_CURVE
from calcore.words import WHOLE, Words, capital, subgroup_in_words
from tasks.reports import brief, figures
from tasks.reports.blocks import Cell, Figures, Fold, Row, Section, Table, Text
from tasks.reports.metrics import DIFFERENCES, METRICS, metric_of, metric_row
from tasks.reports.numbers import (
    SUPPRESSED,
    Form,
    count,
    estimate,
    in_fives,
    per_1000,
    percent,
    plain,
)
from tasks.reports.stored import COUNTS, Group
from tasks.results.lines import Line

LEVELS = {
    "Mean level: is the overall risk right?": ("observed_rate", "mean_risk", "oe_ratio", "intercept"),
    "Weak level: is the spread of risks right?": ("slope", "joint_intercept"),
    "Moderate level: is each level of risk right?": ("ici", "e50", "e90", "emax"),
}
RANKING = ("auc", "brier", "scaled_brier")
AT_THRESHOLD = ("sensitivity", "specificity", "ppv", "npv", "patients_flagged", "events_flagged")
THRESHOLDS_ABREAST = 5
BENEFIT = ("net_benefit", "net_benefit_all")
PLACED = {name for names in (*LEVELS.values(), RANKING, AT_THRESHOLD, BENEFIT, COUNTS) for name in names}
PLACED |= {f"weighted_{name}" for name in COUNTS}

IMPRECISE = (
    f"With under {EVENTS_FOR_A_CURVE} events or non-events, the curve is imprecise. "
    "Judge on the intercept and the slope alone."
)


def performance_sections(group: Group) -> list[Section | None]:
    if group.size["suppressed"]:
        return []
    parts = (_calibration, _discrimination, _threshold, _decision_curve, _subgroups, _challengers)
    return [part(group) for part in parts]


def _measures(group: Group, names: Iterable[str], heading: str = "Measure") -> Table:
    rows = [
        metric_row(name, group.terms.words, group.metrics[name]) for name in names if name in group.metrics
    ]
    return Table([heading, Cell("Estimate", f"({group.terms.interval})")], rows, group.about)


def _band(line: Line) -> str:
    return f"{percent(line['risk_from'])} to {percent(line['risk_to'])}"


def _count(line: Line, name: str, form: Form) -> Cell:
    stands_for = line.get(f"weighted_{name}")
    return Cell(form(line[name]), "" if stands_for is None else f"weighted, {form(stands_for)}")


def _grouped(group: Group, line: Line, *cells: Cell | str) -> Row:
    if line["suppressed"]:
        return [SUPPRESSED]
    return [_band(line), *(_count(line, name, group.count) for name in ("n", "events")), *cells]


def _calibration(group: Group) -> Section:
    tolerance, words = group.terms.tolerance, group.terms.words
    bins = [
        _grouped(group, line, plain(line["mean_risk"], percent), estimate(line, percent, "observed"))
        for line in group.lines("bins")
        if line["binning"] == "count"
    ]
    header = [
        "Predicted risk",
        capital(f"{words.unit}s"),
        capital(words.events_column),
        "Mean risk",
        f"Rate of {words.event}",
    ]
    return Section(
        "Calibration",
        f"Among patients given a risk of 10%, there should be one {words.case} in ten, "
        "so the curve should follow the "
        "diagonal. Above it, risks are too low; below it, too high. The tolerance is an intercept "
        f"within {tolerance.intercept:g} of 0 and a slope within {tolerance.slope:g} of 1.",
        [
            Figures([group.charts.calibration(), group.charts.distribution()]),
            Text(IMPRECISE, "note") if group.size["imprecise"] else None,
            *(_measures(group, names, level) for level, names in LEVELS.items()),
            Table(header, bins, f"{group.about}. By tenths of risk; small groups are merged."),
            Fold("Further measures", [_measures(group, (it for it in group.metrics if it not in PLACED))]),
        ],
    )


def _discrimination(group: Group) -> Section:
    return Section(
        "Discrimination",
        "How well the model ranks patients. A model can rank well and still give the wrong risks, "
        "so a good AUC says nothing of calibration.",
        [
            _measures(group, RANKING),
            None if group.value("auc") is None else Figures([group.charts.roc()]),
        ],
    )


def _across_thresholds(group: Group) -> Iterator[Table]:
    words, every = group.terms.words, group.shown("thresholds")
    for start in range(0, len(every), THRESHOLDS_ABREAST):
        lines = every[start : start + THRESHOLDS_ABREAST]
        rows: list[Row] = [
            [Cell(label, "per 1,000"), *(per_1000(weighted(it, name) / weighted(it, "n")) for it in lines)]
            for name, label in zip(COUNTS, brief.counts_header(words), strict=True)
        ]
        for name in ("net_benefit", *AT_THRESHOLD):
            if any(it.get(name) is not None for it in lines):
                label, form, _ = metric_of(name, words)
                rows.append([label, *(estimate(it, form, name, f"{name}_") for it in lines)])
        header = [
            Cell(percent(it["threshold"]), "chosen" * (it["threshold"] == group.terms.threshold))
            for it in lines
        ]
        yield Table(["Threshold", *header], rows, group.about)


def _threshold(group: Group) -> Section:
    chosen, strata, words = group.terms.threshold, group.lines("strata"), group.terms.words
    bands = [
        _grouped(
            group, it, estimate(it, percent, "observed"), estimate(it, value="likelihood_ratio", ends="lr_")
        )
        for it in strata
    ]
    by_band = Table(
        [
            "Predicted risk",
            capital(f"{words.unit}s"),
            capital(words.events_column),
            f"Rate of {words.event}",
            "Likelihood ratio",
        ],
        bands,
        group.about,
    )
    return Section(
        "Thresholds",
        f"A patient is {words.treated} at or above the threshold. With a lower one, "
        f"more are {words.treated} and "
        f"fewer {words.cases} are missed. "
        "The other thresholds are for context: one picked from this table would flatter the model.",
        [
            *_across_thresholds(group),
            _measures(group, AT_THRESHOLD, f"At the chosen threshold of {percent(chosen)}")
            if chosen
            else None,
            Fold("Likelihood ratios by band of risk", [by_band]),
        ],
    )


def _decision_curve(group: Group) -> Section:
    words = group.terms.words
    return Section(
        "Decision curve",
        f"Net benefit is {words.cases} caught, less patients {words.treated} needlessly, weighed by the cost "
        "ratio. The model is worth following where its line is above both of the others.",
        [
            _measures(group, BENEFIT, "At the chosen threshold") if group.terms.threshold else None,
            Figures([group.charts.decision()])
            if group.size["events"] and group.shown("decision_curve")
            else Text("There are too few events, or too few distinct risks, to draw the curve.", "note"),
        ],
    )


def _subgroups(group: Group) -> Section | None:
    levels = {name: metrics for name, metrics in group.subgroups.items() if name != WHOLE}
    if not levels:
        return None
    found = {line["subgroup"] for line in group.lines("findings")}
    shown = {"oe_ratio": "O:E", "auc": "AUC"}
    shown |= (
        {"sensitivity": "Share caught", "net_benefit": "Net benefit per 1,000"}
        if group.terms.threshold
        else {}
    )
    rows: list[Row] = []
    plotted = []
    for name, metrics in levels.items():
        size, label = metrics["intercept"], capital(subgroup_in_words(name))
        if size["suppressed"]:
            rows.append([label, SUPPRESSED])
            plotted.append((Cell(label), metrics))
            continue
        marks = ["a finding"] * (name in found) + ["imprecise"] * size["imprecise"]
        plotted.append((Cell(label, ", ".join(marks)), metrics))
        told = in_fives if group.nightly else group.count
        cells = (estimate(metrics.get(metric), METRICS[metric].form) for metric in shown)
        patients = (
            told(size["patients"]) if size.get("patients", size["n"]) < size["n"] else _count(size, "n", told)
        )
        rows.append([label, patients, _count(size, "events", told), *cells])
    return Section(
        "Subgroups",
        "A sound average can hide a group that the model serves badly. The shaded band is the tolerance. "
        "Small groups stray from it by chance, so only those marked as a finding are shown to be off.",
        [
            figures.forest("Subgroup", plotted, group.terms.tolerance, group.about),
            Table(
                ["Subgroup", "Patients", capital(group.terms.words.cases), *shown.values()], rows, group.about
            ),
        ],
    )


def difference_rows(lines: Iterable[Line], words: Words) -> list[Row]:
    return [
        [metric_of(line["metric"], words).label, estimate(line, DIFFERENCES[line["metric"]].form)]
        for line in lines
        if line["metric"] in DIFFERENCES
    ]


def _challengers(group: Group) -> Section | None:
    blocks: list[Table | Text] = []
    for name in dict.fromkeys(line["challenger"] for line in group.lines("challengers")):
        lines = [line for line in group.lines("challengers") if line["challenger"] == name]
        rows: list[Row] = [
            [kind.label, plain(line["main"], kind.form), estimate(line, kind.form)]
            for line in lines
            if (kind := METRICS.get(line["metric"]))
        ]
        rows += [[label, "", gain] for label, gain in difference_rows(lines, group.terms.words)]
        blocks.append(
            Table(
                ["Measure", capital(group.version), name],
                rows,
                f"{group.about}, beside the challenger {name}",
            )
        )
        if unscored := lines[0]["unscored"]:
            blocks.append(Text(f"Left out of both, as {name} cannot score them: {count(unscored)}.", "note"))
    guide = (
        "Other models on the same unseen patients. Each change is the challenger's figure less the model's: "
        "where its interval includes 0, chance could explain it."
    )
    return Section("Challengers", guide, blocks) if blocks else None
