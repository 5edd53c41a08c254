"""Measure each site's version in use on rows that it has never seen, and then all the sites together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.verdict import one_look
from tasks.development import challenger_tables, validation_size_table
from tasks.results.evaluation import evaluation_tables
from tasks.results.sites import pooled_table
from tasks.results.store import Tables, labelled
from tasks.run.cases import SiteData
from tasks.run.job import site_rng
from tasks.workspace.stored import WHOLE

SEVERAL_MODELS = "mixed"


@dataclass(frozen=True)
class Measured:
    """A site's tables, and its judged rows with their risks."""

    in_use: Tables
    others: Tables  # the challengers, and the sample that precise figures would take
    scored: pd.DataFrame


def scored_tables(case: SiteData, scored: pd.DataFrame, site: str, model: str, cohort: str) -> Tables:
    """Every statistic of rows that have their `_score`."""
    tables = evaluation_tables(
        scored["_outcome"].to_numpy(),
        scored["_score"].to_numpy(),
        threshold=case.plan.threshold,
        tolerance=case.tolerance,
        subgroups=case.subgroups(scored),
        rng=site_rng(case.plan, site),
        words=case.plan.said,
    )
    return labelled(tables, site=site, model=model, cohort=cohort)


def with_score(case: SiteData, rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    return rows[["_outcome", *case.plan.subgroups]].assign(_score=risk)


def evaluate(case: SiteData) -> Measured:
    rows, model = case.take(case.judged), case.in_use.model
    scored = with_score(case, rows, model.equation.risk(rows))
    if not len(rows):
        return Measured({}, {}, scored)
    tables = scored_tables(case, scored, case.site, model.id, case.cohort)
    others = {"validation_size": validation_size_table(tables["metrics"])}
    if case.challengers:
        rivals = challenger_tables(
            rows, model.equation, case.challengers, case.plan, site_rng(case.plan, case.site)
        )
        others |= labelled(rivals, site=case.site, model=model.id, cohort=case.cohort)
    return Measured(tables, others, scored)


def evaluate_whole(cases: list[SiteData], measured: list[Measured]) -> tuple[Tables, str | None]:
    """All the sites, each under its version in use; and a verdict, where each is being looked at once."""
    judged = [(case, site) for case, site in zip(cases, measured, strict=True) if site.in_use]
    if not judged:
        return {}, None
    first, models = judged[0][0], {case.in_use.model.id for case, _ in judged}
    scored = pd.concat([site.scored for _, site in judged], ignore_index=True)
    if len(judged) == 1:
        tables = labelled(judged[0][1].in_use, site=WHOLE)
    else:
        model = models.pop() if len(models) == 1 else SEVERAL_MODELS
        metrics = pd.concat([site.in_use["metrics"] for _, site in judged])
        tables = scored_tables(first, scored, WHOLE, model, first.cohort)
        tables["pooled"] = pooled_table(metrics[metrics["subgroup"] == WHOLE])
    if not all(case.one_look for case, _ in judged):
        # These rows will be looked at again tomorrow, so a test made once would cry wolf.
        findings = tables["findings"]
        return tables | {"findings": findings[findings["kind"] != "subgroup"]}, None
    return tables, one_look(scored["_outcome"], scored["_score"], tolerance=first.tolerance).verdict
