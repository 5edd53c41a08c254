"""What to do about each kind of fault."""

from expectations.plan import Plan
from tasks.extracts.cells import Fault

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
    Fault.NOT_A_DATE: "State how dates are written as extract.date_format in the plan.",
    Fault.AFTER_THE_EXTRACT_WAS_TAKEN: "Check --as-of, the date in the file's name, and extract.date_format.",
    Fault.ROUNDED_BY_A_SPREADSHEET: "Export the file again, without saving it from a spreadsheet.",
    Fault.NAMED_BY_ONE_ROW_ONLY: "Look for shifted cells. If these are real sites, list them under sites.",
}


def advice_on(name: str, fault: Fault | None, plan: Plan) -> str:
    column, gap = plan.columns.get(name), fault in (Fault.MISSING, Fault.SENTINEL)
    if name == plan.outcome.column and gap:
        return (
            "If outcomes take time, set outcome.follow_up_days and reporting_lag_days. "
            'If an empty cell means no event, set outcome.no_event to [""].'
        )
    if name == plan.outcome.column:
        return "List the codes under outcome.event and outcome.no_event, or extract.missing_values."
    if fault == Fault.OUT_OF_RANGE and name in {model.risk_column for model in plan.risk_models.values()}:
        return "A risk runs from 0 to 1. If these are percentages, set the model's risk_scale to percent."
    if fault == Fault.UNKNOWN_CODE and column and column.type == "flag":
        return "List the codes under the column's true_values and false_values, or extract.missing_values."
    if (gap and not (column and column.if_missing == "exclude")) or (
        column is None and fault == Fault.OUT_OF_RANGE
    ):
        return "Check the export."
    return BY_FAULT[fault]
