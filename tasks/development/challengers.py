"""Compare the main model with the plan's other models, on the same unseen rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from calcore.disclosure import SMALLEST_GROUP, too_few
from calcore.evaluation.sample import Seed
from calcore.modelling import Equation
from calcore.modelling.validation import performance
from expectations.plan import Plan
from tasks.results.evaluation import WITHHELD, comparison_table, metrics_table
from tasks.results.store import Tables, labelled, stacked
from tasks.rules import cohort_of

SIDE_BY_SIDE = ("oe_ratio", "intercept", "slope", "auc", "brier", "net_benefit")


def challenger_tables(
    rows: pd.DataFrame,
    equation: Equation,
    challengers: Mapping[str, Equation],
    plan: Plan,
    rng: Seed,
    after: Mapping[str, int] | None = None,
) -> Tables:
    """The table `challengers`: each one's own metrics beside the `main` model's, then its paired gains.

    Both models are judged on the rows that the challenger can score; `unscored` counts the rest.
    One that was fitted late is judged only on the nights `after` those that fitted it.
    """
    everyone, main_risk = cohort_of(rows, plan), equation.risk(rows)
    parts = []
    for name, challenger in challengers.items():
        unseen = (
            rows["_night"].to_numpy() > after[name] if after and name in after else np.ones(len(rows), bool)
        )
        scored = challenger.layout.complete(rows) & unseen
        if 0 < (left_out := len(rows) - scored.sum()) < SMALLEST_GROUP:  # or subtraction would give those few
            more = rows["_id"][scored].sort_values().index[: SMALLEST_GROUP - left_out]
            scored &= ~rows.index.isin(more)
        cohort, risk = everyone.take(scored), main_risk[scored]
        if too_few(cohort.known):
            table = metrics_table(dict.fromkeys(SIDE_BY_SIDE, WITHHELD), cohort.sizes).assign(main=np.nan)
        else:
            other_risk = challenger.risk(rows.loc[scored, list(challenger.columns)])
            main, own = (performance(cohort, risks, plan.threshold) for risks in (risk, other_risk))
            beside = metrics_table({metric: own[metric] for metric in SIDE_BY_SIDE}, cohort.sizes)
            beside["main"] = np.array([main[metric].value for metric in SIDE_BY_SIDE], dtype=np.float64)
            gains = comparison_table(cohort, risk, other_risk, threshold=plan.threshold, rng=rng)
            table = pd.concat([beside, gains], ignore_index=True)
        parts.append(
            labelled({"challengers": table.assign(unscored=unseen.sum() - len(cohort))}, challenger=name)
        )
    return stacked(parts)
