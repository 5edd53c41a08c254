"""What a result means for patients, in plain words. All of it is arithmetic on stored figures."""

import math
from collections.abc import Sequence

from scipy.special import expit, logit

from calcore.verdict import FEWEST_EVENTS
from tasks.audit.evidence import MOVED, Line
from tasks.reports.blocks import Blocks, Cell, Fold, Items, Row, Table, Text
from tasks.reports.numbers import count, estimate, one, per_1000, percent, places, plural, span, two
from tasks.reports.performance import COUNTS
from tasks.reports.stored import Group, Terms
from tasks.results.store import SMALLEST_GROUP

NO_DIAGNOSIS = Text(
    "A risk is not a diagnosis: it says how often patients like this one have the event. "
    "Ranges in brackets show how far chance alone may have moved a figure.",
    "note",
)
TOO_SMALL = f"Suppressed: with under {SMALLEST_GROUP} patients, no figures are shown."
MOST_FINDINGS = 3


def counts(events: int, n: int, expected: float) -> str:
    predicted = count(expected) if expected >= 10 else one(expected)
    return f"{plural(events, 'event')} in {n:,} patients, where {predicted} were predicted."


def evidence(line: Line) -> Blocks:
    """What a verdict rests on, from its row of `sites`."""
    if line["suppressed"] or not line["n"]:
        return [
            Text(TOO_SMALL if line["suppressed"] else "No patient that the model has not seen counts yet.")
        ]
    changed = line.get("change_date")
    since = f"Since about {changed}, when {MOVED[line['moved']]} changed: " if changed else ""
    seen = counts(line["events"], line["n"], line["expected"])
    said = {"breach": _fault, "warning": _doubt, "too_few_events": _too_few, "ok": not_excluded}
    held_out = (
        "These patients were held out from the data that made the model, which all but forces the overall "
        "level to be right. Only new data can test the level."
    )
    return [
        Text(f"{since}{seen} {said[line['verdict']](line)}"),
        Text(held_out, "note") if line.get("stratified") else None,
    ]


def _fault(line: Line) -> str:
    if not line["events"]:
        return "Check first that outcomes are being recorded. If they are, the model overstates the risk."
    level = f"The model {'understates' if line['events'] > line['expected'] else 'overstates'} the risk."
    if line["slope"] is None:
        spread = "The risks separate events from non-events completely, which suggests a leaked outcome."
    elif (line["slope_low"] or 0) <= 0:
        spread = "A higher risk does not go with more events."
    else:
        spread = f"High and low risks are too {'far apart' if line['slope'] < 1 else 'close together'}."
    return {"level": level, "spread": spread, "both": f"{level} {spread}"}.get(line.get("moved", ""), "")


def _doubt(line: Line) -> str:
    if line.get("rule") == "nightly":
        return "The model is no longer exactly right, but is not shown to be off by more than was agreed."
    return "The risks look further off than was agreed, but chance could explain it."


def _too_few(line: Line) -> str:
    return f"A judgement needs {FEWEST_EVENTS} patients with the event and as many without."


def not_excluded(line: Line) -> str:
    if line["intercept_low"] is None:
        return ""
    odds = " to ".join(f"{math.exp(line[f'intercept_{end}']):.2f}" for end in ("low", "high"))
    slope = span(line["slope_low"], line["slope_high"])
    spread = f", and the slope anywhere from {slope}, where 1 is ideal" if slope else ""
    return f"The data cannot yet exclude a fault: the true odds may be {odds} times those predicted{spread}."


def findings(texts: Sequence[str]) -> Blocks:
    if len(texts) <= MOST_FINDINGS + 1:
        return [Items(texts)] if texts else []
    rest = texts[MOST_FINDINGS:]
    return [Items(texts[:MOST_FINDINGS]), Fold(f"{len(rest)} more findings", [Items(rest)])]


def shares(group: Group) -> list[float] | None:
    """The shares of patients admitted, caught and missed, unless one is withheld."""
    counts = [value for name in COUNTS if (value := group.value(name)) is not None]
    return [value / group.size["n"] for value in counts] if len(counts) == len(COUNTS) else None


def per_thousand(rows: Sequence[tuple[Cell, Sequence[float] | None]]) -> Blocks:
    shown: list[Row] = [[label, *map(per_1000, values)] for label, values in rows if values]
    return [Table(["", "Admitted", "Events caught", "Events missed"], shown, style="large")] if shown else []


def for_patients(group: Group) -> Blocks:
    """One version's effect at the threshold, with how sure that is."""
    threshold = group.terms.threshold
    if group.size["suppressed"] or not threshold:
        return []
    table = per_thousand([(Cell(f"Admitting from a risk of {percent(threshold)}"), shares(group))])
    caught = estimate(group.metrics["sensitivity"], percent)
    if not table:
        return [Text(f"Withheld: under {SMALLEST_GROUP} patients are on one side of the threshold.")]
    return [*table, caught.text and Text(f"That catches {caught.text} of events {caught.note}.", "note")]


def really_applied(group: Group, line: Line | None = None) -> Blocks:
    """The true risk of a patient whom the model put at the threshold, and the cost ratio that it implies."""
    chosen, intercept, slope = group.terms.threshold, group.value("joint_intercept"), group.value("slope")
    basis = ""
    if line and line.get("change_date") and line["moved"] == "level":
        # The last year's figures would be diluted by the months before the change.
        intercept, slope, basis = line["intercept"], 1.0, ", since the change"
    if not chosen or group.size["suppressed"]:
        return []
    if intercept is None or slope is None or slope <= 0:
        return [Text("It cannot be estimated from these patients.")]
    real = min(max(float(expit(intercept + slope * logit(chosen))), 1e-7), 1 - 1e-7)
    effect = "more patients were admitted" if real < chosen else "more patients were sent home"
    return [
        Text(
            f"Clinicians chose to admit from a risk of {percent(chosen)}, or {_ratio(chosen)} needless "
            f"admissions for one event caught. The model was really admitting from about {percent(real)}, or "
            f"{_ratio(real)} for one{basis}"
            + ("." if percent(real) == percent(chosen) else f": {effect} than they intended.")
        )
    ]


def _ratio(threshold: float) -> str:
    ratio = 1 / threshold - 1
    return count(ratio) if ratio >= 10 else f"{ratio:.2g}"


def release_effect(impact: dict[str, Line], *, released: bool) -> Text:
    def change(metric: str, digits: int, noun: str) -> str:
        line = impact[metric]
        side = -1 if line["estimate"] < 0 else 1
        low, high = sorted((side * line["low"], side * line["high"]))
        size = places(digits)(abs(line["estimate"]))
        return f"{size} {'fewer' if side < 0 else 'more'} {noun} ({span(low, high, places(digits))})"

    return Text(
        f"Of the same 1,000, {'the new version' if released else 'releasing it'} would send home "
        f"{change('extra_discharges_per_1000', 0, 'people')} "
        f"and miss {change('extra_missed_per_1000', 1, 'events')}."
    )


def tolerance_in_words(terms: Terms) -> str:
    agreed = terms.tolerance
    return f"intercept within {two(agreed.intercept)} of 0, slope within {two(agreed.slope)} of 1"
