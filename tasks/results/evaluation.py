"""An evaluation as the tidy tables that a run publishes. No row or step in them isolates a few patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.cohort import Cohort, Outcomes
from calcore.disclosure import SMALLEST_GROUP, too_few
from calcore.estimate import Estimate
from calcore.evaluation import Evaluation, Finding, compare, evaluate
from calcore.evaluation.printing import estimates_frame
from calcore.evaluation.sample import Seed
from calcore.evaluation.subgroups import Subgroups
from calcore.inputs import StandIns
from calcore.sizes import Sizes
from calcore.verdict import Tolerance
from calcore.words import NEUTRAL, TABLES, WHOLE, Words
from tasks.results.store import Tables

FINDINGS = {"kind": "str", "subgroup": "str", "text": "str", "n": "int64", "events": "int64"}
SUBGROUP_RESAMPLES = 200
# In some resamples these are one patient's gap, and so can the ends of their intervals be.
SINGLE_GAPS = ("e50", "e90", "emax", "mce_width", "mce_count")
WITHHELD = Estimate(value=None, reason=f"withheld: it rests on under {SMALLEST_GROUP} patients")


def metrics_table(estimates: Mapping[str, Estimate], sizes: Sizes) -> pd.DataFrame:
    table = estimates_frame(estimates).reset_index().assign(**sizes.columns)
    # The store blanks a small group's numbers, and a reason such as "no events" would give them away.
    return table.assign(reason=WITHHELD.reason) if too_few(sizes.patients) else table


def by_subgroup(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables.values(), ignore_index=True)
    names = np.repeat(list(tables), [len(part) for part in tables.values()])
    table.insert(0, "subgroup", pd.Series(names, dtype="str"))
    return table


def _blurred(estimate: Estimate) -> Estimate:
    """The interval rounded outwards to two significant digits."""

    def rounded(end: float | None, way: str) -> float | None:
        return None if end is None else float(Context(prec=2, rounding=way).create_decimal(repr(end)))

    return replace(
        estimate, low=rounded(estimate.low, ROUND_FLOOR), high=rounded(estimate.high, ROUND_CEILING)
    )


def _metrics(group: Evaluation) -> pd.DataFrame:
    estimates = {**group.metrics, **{name: Estimate(value=count) for name, count in group.counts.items()}}
    estimates |= {name: _blurred(one) for name, one in estimates.items() if name.endswith(SINGLE_GAPS)}
    estimates |= dict.fromkeys(group.identifying, WITHHELD)
    table = metrics_table(estimates, group.look).assign(imprecise=group.imprecise)
    return (
        table.assign(weighted_events=np.nan)
        if too_few(group.look.known) and "weighted_events" in table
        else table
    )


def _curve(group: Evaluation, name: str) -> pd.DataFrame:
    table: pd.DataFrame = getattr(group, name)
    if too_few(group.look.known) and not too_few(group.n):  # the store would take these rows for patients
        return table[:0]
    if name in ("roc", "decision_curve", "thresholds") and "admitted" in group.identifying:
        return table[table["threshold"] != group.threshold]
    return table


def published(evaluation: Evaluation) -> Tables:
    """The tables of an evaluation that was made with ``smallest_group=SMALLEST_GROUP``."""
    groups = {WHOLE: evaluation, **evaluation.subgroups}
    tables = {"metrics": by_subgroup({name: _metrics(group) for name, group in groups.items()})}
    for table in TABLES:
        tables[table] = by_subgroup({name: _curve(group, table) for name, group in groups.items()})
    return tables | {"findings": findings_table(evaluation.findings)}


def findings_table(findings: Sequence[Finding]) -> pd.DataFrame:
    shown = [vars(it) for it in findings if not too_few(it.n)]
    return pd.DataFrame(shown, columns=list(FINDINGS)).astype(FINDINGS)


def evaluation_tables(
    outcome: Outcomes,
    risk: ArrayLike,
    *,
    threshold: float | None,
    tolerance: Tolerance,
    subgroups: Subgroups,
    rng: Seed,
    stand_ins: StandIns | None = None,
    training: bool = False,
    words: Words = NEUTRAL,
) -> Tables:
    """Metrics, curves and findings for one site, which has at least one patient, and for its subgroups."""
    evaluation = evaluate(
        outcome,
        risk,
        stand_ins=stand_ins,
        threshold=threshold,
        tolerance=tolerance,
        subgroups=subgroups,
        subgroup_resamples=SUBGROUP_RESAMPLES,
        rng=rng,
        training=training,
        words=words,
        smallest_group=SMALLEST_GROUP,
    )
    return published(evaluation)


def comparison_table(
    cohort: Cohort,
    risk: ArrayLike,
    other_risk: ArrayLike,
    *,
    threshold: float | None,
    rng: Seed,
) -> pd.DataFrame:
    """Paired differences: `other_risk` less `risk`."""
    comparison = compare(cohort, risk, other_risk, threshold=threshold, rng=rng)
    return metrics_table(comparison.metrics, comparison)
