"""A proposal beside the version in use, on the same patients: those since the change."""

import numpy as np
import pandas as pd

from calcore.disclosure import SMALLEST_GROUP
from calcore.evaluation import evaluate
from calcore.evaluation.sample import Seed
from calcore.modelling import Equation
from calcore.monitoring import Proposal, release_impact
from tasks.extracts.dates import day_of
from tasks.results.evaluation import comparison_table, published
from tasks.results.store import Tables, labelled, stacked

COMPARED = (
    *("oe_ratio", "intercept", "slope", "auc", "brier", "log_loss"),
    *("sensitivity", "net_benefit", "admitted", "caught", "missed"),
)
CHANGES = ("log_loss_difference", "net_benefit_difference")


def comparison_tables(
    proposal: Proposal, in_use: Equation, patients: pd.DataFrame, *, threshold: float, rng: Seed
) -> Tables:
    """`comparison`, `comparison_bins` and `release_impact`. No risk comes from a fit that saw its patient.

    `patients` holds the values of the proposal's rows, in their order.
    """
    rows = proposal.rows
    if not rows.cohort.known:
        return {}
    risks = {"in_use": in_use.risk(patients), "proposal": proposal.risk}
    both = {
        role: published(
            evaluate(
                rows.cohort,
                risk,
                stand_ins=in_use.stand_ins,
                threshold=threshold,
                resamples=0,
                smallest_group=SMALLEST_GROUP,
            )
        )
        for role, risk in risks.items()
    }
    names = [*COMPARED, *(f"weighted_{it}" for it in COMPARED[-3:] if rows.cohort.weighted)]
    metrics = {role: it["metrics"].set_index("metric").loc[names] for role, it in both.items()}
    if _ranks_alike(in_use.coefficients, proposal.watch.coefficients):
        # Each fold has its own intercept, which would shuffle patients whom the version itself never swaps.
        metrics["proposal"].loc["auc"] = metrics["in_use"].loc["auc"]
    parts = (
        {
            "comparison": metrics[role].reset_index().drop(columns=["subgroup", "imprecise"]),
            "comparison_bins": it["bins"][it["bins"]["binning"] == "count"].drop(
                columns=["subgroup", "binning"]
            ),
        }
        for role, it in both.items()
    )
    changes = comparison_table(rows.cohort, risks["in_use"], risks["proposal"], threshold=threshold, rng=rng)
    paired = labelled({"comparison": changes[changes["metric"].isin(CHANGES)]}, role="change")
    tables = stacked([*(labelled(part, role=role) for role, part in zip(both, parts, strict=True)), paired])
    impact = release_impact(rows.cohort, *risks.values(), threshold=threshold).to_frame()
    dates = {"first_date": day_of(int(rows.night.min())), "last_date": day_of(int(rows.night.max()))}
    tables["release_impact"] = impact.assign(**{name: day.isoformat() for name, day in dates.items()})
    return tables


def _ranks_alike(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether every term but the constant was scaled by one positive factor."""
    factor = new[1:] @ old[1:] / max(old[1:] @ old[1:], 1e-300)
    return bool(factor > 0 and np.allclose(new[1:], factor * old[1:], rtol=1e-9, atol=0))
