"""A plan's settings, and a site's rows, as calcore takes them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calcore.cohort import Cohort
from calcore.inputs import Floats, patient_numbers
from calcore.monitoring import Rows, Rules
from calcore.monitoring.evidence import YEAR
from calcore.monitoring.watch import episode_for
from calcore.verdict import Tolerance
from expectations.plan import Plan
from tasks.extracts.cleaning import sampling_weights


def tolerance_of(plan: Plan) -> Tolerance:
    return Tolerance(plan.tolerance.intercept, plan.tolerance.slope)


def monitoring_rules(plan: Plan) -> Rules:
    days = plan.outcome.follow_up_days
    return Rules(
        tolerance_of(plan),
        plan.monitoring.false_alarm,
        can_refit=not (plan.model.column or plan.model.baseline_survival),
        threshold=plan.threshold,
        affects_outcome=plan.decision.affects_outcome,
        episode=episode_for(max(YEAR, days) if days else None, plan.outcome.horizon),
    )


def cohort_of(rows: pd.DataFrame, plan: Plan) -> Cohort:
    """Counted rows, of one site or with their `_site`."""
    cohort = Cohort(rows["_outcome"].to_numpy(np.float64))
    if plan.extract.patient:
        numbers = patient_numbers(rows["_patient"], len(rows))
        cohort = replace(cohort, patient=np.arange(len(rows)) if numbers is None else numbers)
    if plan.extract.weight:
        cohort = replace(cohort, weight=sampling_weights(rows))
    if plan.outcome.time:
        time, censored = rows["_time"].to_numpy(np.float64), rows["_censored"].to_numpy(bool)
        cohort = replace(cohort, time=time, censored=censored, horizon=plan.outcome.horizon)
    return cohort.at_site(pd.factorize(rows["_site"], sort=True)[0]) if "_site" in rows else cohort


def cohort_columns(rows: pd.DataFrame) -> list[str]:
    """Those of these rows that `cohort_of` may read."""
    return [
        name for name in ("_site", "_outcome", "_patient", "_weight", "_time", "_censored") if name in rows
    ]


def monitored(rows: pd.DataFrame, design: Floats, plan: Plan, by_threshold: Floats | None = None) -> Rows:
    """One site's rows. Who was treated is as the extract says, or else as `by_threshold` does."""
    treated = by_threshold
    if plan.extract.treated:
        stated = rows["_treated"].to_numpy(np.float64)
        treated = stated if by_threshold is None else np.where(np.isnan(stated), by_threshold, stated)
    return Rows(cohort_of(rows, plan), rows["_night"], design, np.arange(len(rows)), treated=treated)
