"""What the gate tells of each fault, and what to do about it."""

import numpy as np

from calcore.screening.series import Whole
from expectations.plan import Plan
from expectations.sites import PASSED, SiteCheck
from tasks.extracts.cells import Fault
from tasks.extracts.cleaning import CONFLICT, Cleaned
from tasks.extracts.sites import NAMES

UNITS = "If the unit differs, give the site's column a `multiply` under sites in the plan."
BY_FAULT = {
    None: "Look for a separator inside a cell that has no quotes round it.",
    Fault.MISSING: "Check the export. If the gaps are real, set the column's if_missing to impute.",
    Fault.SENTINEL: "Check the export. If the gaps are real, set the column's if_missing to impute.",
    Fault.BEYOND_DETECTION: "To read such values at their limit, set the column's censored to limit.",
    Fault.UNKNOWN_CODE: "Add the codes to the column's levels, or to extract.missing_values.",
    Fault.OUT_OF_RANGE: f"{UNITS} Otherwise widen the column's range, or list its sentinels.",
    Fault.NOT_A_NUMBER: "If the text means not recorded, add it to extract.missing_values.",
    Fault.TEXT_BESIDE_THE_NUMBER: "If the text is a unit, state it as the column's `unit` in the plan.",
    Fault.NOT_A_DATE: "State how dates are written as extract.date_format, or date_origin for day numbers.",
    Fault.LONG_BEFORE_THE_OTHERS: "Systems write such a date where there is none. Check the export.",
    Fault.BEFORE_THE_PRESENTATION: "Check the export: an earlier event is history, and not an outcome.",
    Fault.AFTER_THE_EXTRACT_WAS_TAKEN: "Check --as-of, the date in the file's name, and extract.date_format.",
    Fault.ROUNDED_BY_A_SPREADSHEET: "Export the file again, without saving it from a spreadsheet.",
    Fault.NAMED_BY_ONE_ROW_ONLY: "Look for shifted cells. If these are real sites, list them under sites.",
    Fault.NOT_A_SITE_NAME: f"Look for shifted cells, or a row of totals. {NAMES}",
    Fault.FAR_FROM_THE_OTHERS: "List codes as the column's sentinels. If they are real, give it a range.",
    Fault.NOT_MET: "Check the export, and the rule under gate.expectations in the plan.",
}
BY_CHECK = {
    "shift": UNITS,
    "scale": UNITS,
    "mixed_units": "Have the export convert them to one unit.",
    "constant": "The export may be filling in a default.",
    "reversed": "If the site codes it so, give it its own codes under sites in the plan.",
    "swapped": "Check the order of the export's columns.",
    "lost_events": "If events are recorded late, raise outcome.reporting_lag_days.",
    "missing_outcomes": "Send such patients as having no event, and give the plan outcome.time and "
    "outcome.horizon. If outcomes are only late, raise outcome.reporting_lag_days. If the gaps have nothing "
    "to do with the outcome, raise gate.missing_outcomes.",
    "reused_ids": "The id may not be one per presentation. If it is the patient's, give it as "
    "extract.patient, and give a column that differs for each presentation as extract.id.",
}


def explained(result: SiteCheck, cleaned: Cleaned, plan: Plan, origin: str | None) -> tuple[Whole, str]:
    """The rows that a result concerns, and its message. Of three checks, only cleaning knows the cause."""
    it, check, name = result.measure, result.check, result.column
    if it is None or result.status == PASSED:
        return np.empty(0, int), ""
    parts = [origin or it.message, BY_CHECK.get(check, "")]
    if check == "bad_values":
        fault = Fault(int(np.bincount(cleaned.faults[name][it.rows]).argmax()))
        parts = [f"{name}: {fault.words} in {len(it.rows):,} of {it.message}.", advice_on(name, fault, plan)]
    elif check == "excluded_rows":
        reason, most = next(cleaned.rows["_status"].iloc[it.rows].value_counts().items())
        name, _, words = str(reason).rpartition(": ")
        cause = next((fault for fault in Fault if fault.words == words), None)
        parts = [f'{len(it.rows):,} of {it.message} are excluded, {most:,} of them for "{reason}".']
        parts += [] if words == CONFLICT else [advice_on(name, cause, plan)]
    elif check == "missing_rise":
        parts = [f"{name} is missing in {it.message}.".replace("missing in each of", "never recorded in")]
        parts.append(advice_on(name, Fault.MISSING, plan))
        if 2 * (cleaned.faults[name][it.rows] == Fault.SENTINEL).sum() > len(it.rows):
            parts[0] = (
                f"{name} has a value that the plan lists as a sentinel for not recorded in {it.message}."
            )
            parts.append("If that value is a real measurement, take it out of the column's sentinels.")
    parts.append("If it is a fault, send the earlier rows again too, once it is mended." * it.reaches_back)
    parts.append("An extract with the same fault was accepted before." * it.let_in)
    return it.rows, " ".join(filter(None, parts))


def advice_on(name: str, fault: Fault | None, plan: Plan) -> str:
    column, gap = plan.columns.get(name), fault in (Fault.MISSING, Fault.SENTINEL)
    if name == plan.outcome.date:
        if gap:
            return "Check the export. Each event needs its date."
        stands_for_none = " If a date stands for no event, add it to extract.missing_values."
        return (
            BY_FAULT[Fault.LONG_BEFORE_THE_OTHERS if fault == Fault.OUT_OF_RANGE else fault] + stands_for_none
        )
    if name == plan.extract.date and fault == Fault.OUT_OF_RANGE:
        return BY_FAULT[Fault.LONG_BEFORE_THE_OTHERS]
    if name == plan.outcome.column and gap:
        return (
            "If outcomes take time, set outcome.follow_up_days and reporting_lag_days. "
            'If an empty cell means no event, set outcome.no_event to [""].'
        )
    if name == plan.outcome.column:
        competing = ", outcome.competing" * bool(plan.outcome.time)
        return (
            f"List the codes under outcome.event{competing} and outcome.no_event, or extract.missing_values."
        )
    if name in (plan.outcome.time, plan.extract.weight) and (gap or fault == Fault.OUT_OF_RANGE):
        return "Check the export. Every row needs one: a time of 0 or more, and a weight above 0."
    if fault == Fault.OUT_OF_RANGE and name in {model.risk_column for model in plan.risk_models.values()}:
        return "A risk runs from 0 to 1. If these are percentages, set the model's risk_scale to percent."
    if fault == Fault.OUT_OF_RANGE and name in {model.column for model in plan.risk_models.values()}:
        return "The points must lie between the score's lowest and its last band. Check model.points."
    if fault == Fault.UNKNOWN_CODE and column and column.type == "flag":
        return "List the codes under the column's true_values and false_values, or extract.missing_values."
    if (gap and not (column and column.if_missing == "exclude")) or (
        column is None and fault == Fault.OUT_OF_RANGE
    ):
        return "Check the export."
    return BY_FAULT[fault]
