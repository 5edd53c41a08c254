"""A plan's settings, and a site's rows, as calcore takes them."""

import numpy as np
import pandas as pd

from calcore.inputs import Floats, Indices
from calcore.monitoring import Rows, Rules
from calcore.monitoring.evidence import YEAR
from calcore.repeats import patient_numbers
from calcore.verdict import Tolerance
from expectations.plan import Plan


def tolerance_of(plan: Plan) -> Tolerance:
    return Tolerance(plan.tolerance.intercept, plan.tolerance.slope)


def monitoring_rules(plan: Plan) -> Rules:
    return Rules(
        tolerance_of(plan),
        plan.monitoring.false_alarm,
        can_refit=not plan.model.risk_column,
        threshold=plan.threshold,
        affects_outcome=plan.decision.affects_outcome,
        episode=max(YEAR, plan.outcome.follow_up_days),
    )


def patients_of(rows: pd.DataFrame, plan: Plan) -> Indices | None:
    """A number for each of one site's patients, where the plan says who they are."""
    if not plan.extract.patient:
        return None
    numbers = patient_numbers(rows["_patient"], len(rows))
    return np.arange(len(rows)) if numbers is None else numbers


def monitored(rows: pd.DataFrame, design: Floats, plan: Plan, by_threshold: Floats | None = None) -> Rows:
    """One site's rows. Who was treated is as the extract says, or else as `by_threshold` does."""
    treated = by_threshold
    if plan.extract.treated:
        stated = rows["_treated"].to_numpy(np.float64)
        treated = stated if by_threshold is None else np.where(np.isnan(stated), by_threshold, stated)
    return Rows(
        rows["_outcome"], rows["_night"], design, np.arange(len(rows)), patients_of(rows, plan), treated
    )
