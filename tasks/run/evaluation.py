"""Measure each site's versions on rows that they have never seen, and then all the sites together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.verdict import one_look
from tasks.development import challenger_tables, validation_size_table
from tasks.results.evaluation import evaluation_tables
from tasks.results.sites import pooled_table
from tasks.results.store import Tables, labelled, stacked
from tasks.run.cases import Case
from tasks.run.job import site_rng
from tasks.workspace.manifest import WHOLE

SEVERAL_MODELS = "mixed"


@dataclass(frozen=True)
class Measured:
    """A site's tables, and its judged rows with the latest version's risk."""

    latest: Tables
    others: Tables  # the version in use, the challengers, and the sample that precise figures would take
    scored: pd.DataFrame


def scored_tables(case: Case, scored: pd.DataFrame, site: str, model: str, cohort: str) -> Tables:
    """Every statistic of rows that have their `_score`."""
    tables = evaluation_tables(
        scored["_outcome"].to_numpy(),
        scored["_score"].to_numpy(),
        threshold=case.plan.threshold,
        tolerance=case.tolerance,
        subgroups=case.subgroups(scored),
        rng=site_rng(case.plan, site),
    )
    return labelled(tables, site=site, model=model, cohort=cohort)


def with_score(case: Case, rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    return rows[["_outcome", *case.plan.subgroups]].assign(_score=risk)


def evaluate(case: Case) -> Measured:
    rows = case.take(case.judged)
    scored = with_score(case, rows, case.latest.equation.risk(rows))
    latest = scored_tables(case, scored, case.site, case.latest.id, case.cohort) if len(rows) else {}
    others = [{"validation_size": validation_size_table(latest["metrics"])}] if latest else []
    if case.in_use.id != case.latest.id and case.judged_in_use.any():
        theirs = case.take(case.judged_in_use)
        in_use = with_score(case, theirs, case.in_use.equation.risk(theirs))
        others.append(scored_tables(case, in_use, case.site, case.in_use.id, case.cohort))
    if case.challengers and len(rows):
        rng = site_rng(case.plan, case.site)
        rivals = challenger_tables(rows, case.latest.equation, case.challengers, case.plan, rng)
        others.append(labelled(rivals, site=case.site, model=case.latest.id, cohort=case.cohort))
    return Measured(latest, stacked(others), scored)


def evaluate_whole(cases: list[Case], measured: list[Measured]) -> tuple[Tables, str | None]:
    """All the sites, each under its own model; and a verdict, where each is being looked at once."""
    judged = [(case, site) for case, site in zip(cases, measured, strict=True) if site.latest]
    if not judged:
        return {}, None
    first, models = judged[0][0], {case.latest.id for case, _ in judged}
    scored = pd.concat([site.scored for _, site in judged], ignore_index=True)
    if len(judged) == 1:
        tables = labelled(judged[0][1].latest, site=WHOLE)
    else:
        model = models.pop() if len(models) == 1 else SEVERAL_MODELS
        metrics = pd.concat([site.latest["metrics"] for _, site in judged])
        tables = scored_tables(first, scored, WHOLE, model, first.cohort)
        tables["pooled"] = pooled_table(metrics[metrics["subgroup"] == WHOLE])
    if not all(case.one_look for case, _ in judged):
        # These rows will be looked at again tomorrow, so a test made once would cry wolf.
        findings = tables["findings"]
        return tables | {"findings": findings[findings["kind"] != "subgroup"]}, None
    return tables, one_look(scored["_outcome"], scored["_score"], tolerance=first.tolerance).verdict
