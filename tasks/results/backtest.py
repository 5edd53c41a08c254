"""A backtest, as the tables that it publishes."""

import pandas as pd

from calcore.modelling import Equation
from calcore.monitoring.backtest import backtest
from calcore.tally import lowest_treated
from expectations.plan import Plan
from tasks.results.store import Tables, column_types
from tasks.rules import monitored, monitoring_rules

COLUMNS = {
    "sites": column_types(
        "site verdict effect first_warning first_breach waiting_for",
        "gain gain_low gain_high log_loss_change log_loss_change_low log_loss_change_high",
        "updates n events",
    ),
    "timeline": column_types(
        "site date event moved change_date kind waiting_for", "intercept slope", "version n events"
    )
    | {"provisional": "bool"},
    "calibration": column_types("site policy start end metric reason", "estimate low high", "n events"),
    "benefit": column_types(
        "site policy",
        "net_benefit log_loss weighted_admitted weighted_caught weighted_missed weighted_n",
        "admitted caught missed n events",
    ),
}


def backtest_tables(rows: pd.DataFrame, equation: Equation, plan: Plan) -> Tables:
    """Replay kept and due rows of all sites, which `equation` never saw."""
    sites = {}
    for site, part in rows.sort_values("_night", kind="stable").groupby("_site", observed=True):
        # These patients were treated by the first version, whatever the replay comes to release.
        risk = equation.risk(part)
        sites[str(site)] = (
            monitored(
                part, equation.design(part), plan, (risk >= lowest_treated(plan.threshold)).astype(float)
            ),
            risk,
        )
    wait, rng = plan.outcome.days_until_due, plan.split.seed
    found = backtest(sites, equation.coefficients, monitoring_rules(plan), wait=wait, rng=rng)
    return {
        f"backtest_{name}": pd.DataFrame(getattr(found, name), columns=list(kinds)).astype(kinds)
        for name, kinds in COLUMNS.items()
    }
