"""What each stored metric is called on a page, how it is written, and what it means."""

from typing import NamedTuple

from calcore.evaluation.classes import TOP_CLASS
from calcore.words import Words
from tasks.audit.evidence import Line
from tasks.reports.blocks import Cell, Row
from tasks.reports.numbers import Form, estimate, four, one, p_value, per_1000, percent, places, three, two


class Metric(NamedTuple):
    label: str
    form: Form = three
    meaning: str = ""


def _points(gap: float) -> str:
    return f"{100 * gap:.2f}"


_BINNED = {
    "ece_{}": Metric("Expected calibration error, {}", four),
    "mce_{}": Metric("Largest calibration error, {}"),
    "hl_{}": Metric("Hosmer-Lemeshow, {}", one),
    "hl_{}_p": Metric("Hosmer-Lemeshow p-value, {}", p_value, "never decides a verdict"),
}

METRICS = {
    "observed_rate": Metric("Rate of {event}", percent),
    "mean_risk": Metric("Mean predicted risk", percent),
    "oe_ratio": Metric("Observed over expected (O:E)", two, "ideal 1; above it, risks are too low"),
    "intercept": Metric("Intercept", two, "ideal 0; above it, risks are too low"),
    "slope": Metric("Slope", two, "ideal 1; below it, risks are too far apart"),
    "joint_intercept": Metric("Joint intercept", two, "fitted together with the slope"),
    "ici": Metric("Mean gap to the curve (ICI)", _points, "in percentage points; chance keeps it above 0"),
    "e50": Metric("Median gap (E50)", _points),
    "e90": Metric("90th percentile of the gap (E90)", _points),
    "emax": Metric("Largest gap (Emax)", _points),
    "ici_logistic": Metric("Mean gap to the logistic fit", _points, "in percentage points"),
    "spiegelhalter_z": Metric("Spiegelhalter's z", two),
    "spiegelhalter_p": Metric("Spiegelhalter's p-value", p_value),
    "auc": Metric("AUC", three, "0.5 is chance, and 1 is perfect"),
    "brier": Metric("Brier score", four, "lower is better"),
    "scaled_brier": Metric("Scaled Brier score", three, "0 is no better than the event rate"),
    "log_loss": Metric("Log loss", three, "lower is better"),
    "brier_miscalibration": Metric("Brier score: miscalibration", four),
    "brier_discrimination": Metric("Brier score: discrimination", four),
    "brier_uncertainty": Metric("Brier score: uncertainty", four),
    "sensitivity": Metric("Sensitivity", percent, "share of {cases} caught"),
    "specificity": Metric("Specificity", percent, "share of other patients who are {untreated}"),
    "ppv": Metric("Positive predictive value", percent, "rate of {event} among those {treated}"),
    "npv": Metric("Negative predictive value", percent, "share free of it among those {untreated}"),
    "f1": Metric("F1 score"),
    "lr_positive": Metric("Likelihood ratio, if {treated}", two),
    "lr_negative": Metric("Likelihood ratio, if {untreated}", two),
    "net_benefit": Metric("Net benefit per 1,000", per_1000, "of following the model"),
    "net_benefit_all": Metric("Net benefit per 1,000", per_1000, "if everyone were {treated}"),
} | {
    name.format(binning): metric._replace(label=metric.label.format(words))
    for binning, words in (("width", "bins of equal width"), ("count", "bins of equal size"))
    for name, metric in _BINNED.items()
}

METRICS |= {
    name: METRICS[plain]._replace(meaning="of the likeliest class") for name, plain in TOP_CLASS.items()
}

DIFFERENCES = {
    "auc_difference": Metric("Change in AUC", places(3, "+")),
    "brier_difference": Metric("Change in Brier score", places(4, "+")),
    "log_loss_difference": Metric("Change in log loss", places(4, "+")),
    "net_benefit_difference": Metric("Change in net benefit per 1,000", lambda gain: f"{1000 * gain:+z.1f}"),
    "extra_admissions": Metric("Change in patients {treated}", places(0, "+")),
    "extra_caught": Metric("Change in {cases} caught", places(0, "+")),
    "admissions_per_extra_event": Metric("Extra patients {treated} for each extra one caught", one),
}


def metric_of(name: str, words: Words) -> Metric:
    metric = METRICS.get(name) or DIFFERENCES[name]
    said = vars(words) | {"cases": words.cases}
    return metric._replace(label=metric.label.format(**said), meaning=metric.meaning.format(**said))


def metric_row(name: str, words: Words, *lines: Line | None) -> Row:
    metric = metric_of(name, words)
    return [Cell(metric.label, metric.meaning), *(estimate(line, metric.form) for line in lines)]
