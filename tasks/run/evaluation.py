"""Measure each site's version in use on rows that it has never seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.disclosure import told_count, too_few
from calcore.errors import Unfollowed
from calcore.modelling import Equation
from calcore.rare_levels import without_rare_levels
from tasks.development import challenger_tables, validation_size_table
from tasks.results.evaluation import evaluation_tables
from tasks.results.store import Tables, labelled
from tasks.rules import cohort_columns, cohort_of
from tasks.run.job import site_rng
from tasks.run.notes import notes_table
from tasks.run.sites import SiteData


@dataclass(frozen=True)
class Measured:
    """A site's tables, and its judged rows with their risks."""

    in_use: Tables
    others: Tables  # notes, the challengers, and the sample that precise figures would take
    scored: pd.DataFrame


def scored_tables(site: SiteData, scored: pd.DataFrame, name: str, model: str, cohort: str) -> Tables:
    """Every statistic of rows that have their `_score`."""
    patients = cohort_of(scored, site.plan)
    tables = evaluation_tables(
        patients,
        scored["_score"].to_numpy(),
        stand_ins=site.in_use.model.equation.stand_ins,
        threshold=site.plan.threshold,
        tolerance=site.tolerance,
        subgroups=without_rare_levels(site.subgroups(scored), patients.patient, scored.get("_site")),
        rng=site_rng(site.plan, name),
        words=site.plan.said,
    )
    return labelled(tables, site=name, model=model, cohort=cohort)


def with_score(site: SiteData, rows: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    return rows[[*cohort_columns(rows), *site.plan.subgroups]].assign(_score=risk)


def evaluate(site: SiteData) -> Measured:
    rows, model = site.take(site.judged), site.in_use.model
    scored = with_score(site, rows, model.equation.risk(rows))
    if not len(rows) or site.held:
        return Measured({}, {}, scored)
    try:
        tables = scored_tables(site, scored, site.name, model.id, site.cohort)
    except Unfollowed as why:
        return Measured({}, {"notes": notes_table([(site.name, "horizon", str(why))])}, scored)
    others = {"validation_size": validation_size_table(tables["metrics"])}
    if not too_few(len(rows)) and (imputed := model.equation.imputed(rows)):
        listed = ", ".join(f"{column} {told_count(count)}" for column, count in imputed.items())
        text = f"Values filled in among the rows judged: {listed}."
        others["notes"] = notes_table([(site.name, "imputed", text)])
    if site.challengers:
        rng = site_rng(site.plan, site.name)
        equations = {name: Equation.from_dict(it) for name, it in site.challengers.items()}
        after = {name: it["after"] for name, it in site.challengers.items() if "after" in it}
        rivals = challenger_tables(rows, model.equation, equations, site.plan, rng, after)
        others |= labelled(rivals, site=site.name, model=model.id, cohort=site.cohort)
    return Measured(tables, others, scored)
