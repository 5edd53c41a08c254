"""What each stored metric is called on a page, how it is written, and what it means."""

from typing import NamedTuple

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
    "observed_rate": Metric("Had the event", percent),
    "mean_risk": Metric("Mean predicted risk", percent),
    "oe_ratio": Metric("Observed over expected (O:E)", two, "ideal 1; above it, risks are too low"),
    "intercept": Metric("Intercept", two, "ideal 0; above it, risks are too low"),
    "slope": Metric("Slope", two, "ideal 1; below it, risks are too extreme"),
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
    "log_loss": Metric("Log loss"),
    "brier_miscalibration": Metric("Brier score: miscalibration", four),
    "brier_discrimination": Metric("Brier score: discrimination", four),
    "brier_uncertainty": Metric("Brier score: uncertainty", four),
    "sensitivity": Metric("Sensitivity", percent, "of those with the event, admitted"),
    "specificity": Metric("Specificity", percent, "of those without, sent home"),
    "ppv": Metric("Positive predictive value", percent, "of those admitted, had the event"),
    "npv": Metric("Negative predictive value", percent, "of those sent home, did not"),
    "f1": Metric("F1 score"),
    "lr_positive": Metric("Likelihood ratio, if admitted", two),
    "lr_negative": Metric("Likelihood ratio, if sent home", two),
    "net_benefit": Metric("Net benefit per 1,000", per_1000, "of following the model"),
    "net_benefit_all": Metric("Net benefit per 1,000", per_1000, "of admitting everyone"),
} | {
    name.format(binning): metric._replace(label=metric.label.format(words))
    for binning, words in (("width", "bins of equal width"), ("count", "bins of equal size"))
    for name, metric in _BINNED.items()
}

DIFFERENCES = {
    "auc_difference": Metric("Change in AUC", places(3, "+")),
    "brier_difference": Metric("Change in Brier score", places(4, "+")),
    "net_benefit_difference": Metric("Change in net benefit per 1,000", lambda gain: f"{1000 * gain:+z.1f}"),
    "extra_admissions": Metric("Change in patients admitted", places(0, "+")),
    "extra_caught": Metric("Change in events caught", places(0, "+")),
    "admissions_per_extra_event": Metric("Admissions for each extra event caught", one),
}


def metric_of(name: str) -> Metric:
    return METRICS.get(name) or Metric(name.replace("_", " ").capitalize())


def metric_row(name: str, *lines: Line | None) -> Row:
    metric = metric_of(name)
    return [Cell(metric.label, metric.meaning), *(estimate(line, metric.form) for line in lines)]
