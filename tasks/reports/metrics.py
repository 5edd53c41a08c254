"""What each stored metric is called on a page, how it is written, and what it means."""

from typing import NamedTuple

from calcore.evaluation.classes import TOP_CLASS
from calcore.words import Words
from tasks.reports.blocks import Cell, Row
from tasks.reports.numbers import Form, estimate, four, one, p_value, per_1000, percent, places, three, two
from tasks.results.lines import Line


class Caption(NamedTuple):
    label: str
    form: Form = three
    meaning: str = ""


def _points(gap: float) -> str:
    return f"{100 * gap:.2f}"


_BINNED = {
    "ece_{}": Caption("Expected calibration error, {}", four),
    "mce_{}": Caption("Largest calibration error, {}"),
    "hl_{}": Caption("Hosmer-Lemeshow, {}", one),
    "hl_{}_p": Caption("Hosmer-Lemeshow p-value, {}", p_value, "never decides a verdict"),
}

METRICS = {
    "observed_rate": Caption("Rate of {event}", percent),
    "mean_risk": Caption("Mean predicted risk", percent),
    "oe_ratio": Caption("Observed over expected (O:E)", two, "ideal 1; above it, risks are too low"),
    "intercept": Caption("Intercept", two, "ideal 0; above it, risks are too low"),
    "slope": Caption("Slope", two, "ideal 1; below it, risks are too far apart"),
    "joint_intercept": Caption("Joint intercept", two, "fitted together with the slope"),
    "ici": Caption("Mean gap to the curve (ICI)", _points, "in percentage points; chance keeps it above 0"),
    "e50": Caption("Median gap (E50)", _points),
    "e90": Caption("90th percentile of the gap (E90)", _points),
    "emax": Caption("Largest gap (Emax)", _points),
    "ici_logistic": Caption("Mean gap to the logistic fit", _points, "in percentage points"),
    "spiegelhalter_z": Caption("Spiegelhalter's z", two),
    "spiegelhalter_p": Caption("Spiegelhalter's p-value", p_value),
    "auc": Caption("AUC", three, "0.5 is chance, and 1 is perfect"),
    "brier": Caption("Brier score", four, "lower is better"),
    "scaled_brier": Caption("Scaled Brier score", three, "0 is no better than the event rate"),
    "log_loss": Caption("Log loss", three, "lower is better"),
    "brier_miscalibration": Caption("Brier score: miscalibration", four),
    "brier_discrimination": Caption("Brier score: discrimination", four),
    "brier_uncertainty": Caption("Brier score: uncertainty", four),
    "sensitivity": Caption("Sensitivity", percent, "share of {cases} caught"),
    "specificity": Caption("Specificity", percent, "share of other patients who are {untreated}"),
    "ppv": Caption("Positive predictive value", percent, "rate of {event} among those {treated}"),
    "npv": Caption("Negative predictive value", percent, "share free of it among those {untreated}"),
    "patients_flagged": Caption("Patients ever {treated}", percent, "on any of their rows"),
    "events_flagged": Caption("Caught in time", percent, "share of patients with {event}"),
    "f1": Caption("F1 score"),
    "lr_positive": Caption("Likelihood ratio, if {treated}", two),
    "lr_negative": Caption("Likelihood ratio, if {untreated}", two),
    "net_benefit": Caption("Net benefit per 1,000", per_1000, "of following the model"),
    "net_benefit_all": Caption("Net benefit per 1,000", per_1000, "if everyone were {treated}"),
} | {
    name.format(binning): metric._replace(label=metric.label.format(words))
    for binning, words in (("width", "bins of equal width"), ("count", "bins of equal size"))
    for name, metric in _BINNED.items()
}

METRICS |= {
    name: METRICS[plain]._replace(meaning="of the likeliest class") for name, plain in TOP_CLASS.items()
}

DIFFERENCES = {
    "auc_difference": Caption("Change in AUC", places(3, "+")),
    "brier_difference": Caption("Change in Brier score", places(4, "+")),
    "log_loss_difference": Caption("Change in log loss", places(4, "+")),
    "net_benefit_difference": Caption("Change in net benefit per 1,000", lambda gain: f"{1000 * gain:+z.1f}"),
    "extra_admissions": Caption("Change in {unit}s {treated}", places(0, "+")),
    "extra_caught": Caption("Change in {cases} caught", places(0, "+")),
    "admissions_per_extra_event": Caption("Extra {unit}s {treated} for each extra one caught", one),
}


def metric_of(name: str, words: Words) -> Caption:
    metric = METRICS.get(name) or DIFFERENCES[name]
    said = vars(words) | {"cases": words.cases}
    return metric._replace(label=metric.label.format(**said), meaning=metric.meaning.format(**said))


def metric_row(name: str, words: Words, *lines: Line | None) -> Row:
    metric = metric_of(name, words)
    return [Cell(metric.label, metric.meaning), *(estimate(line, metric.form) for line in lines)]
