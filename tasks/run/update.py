"""Turn an update into a model version, and estimate how it will do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.modelling import Equation
from calcore.monitoring import Update, release_impact
from tasks.extracts.dates import day_of
from tasks.results.store import Tables, labelled
from tasks.run.cases import Case
from tasks.run.evaluation import scored_tables, with_score
from tasks.run.job import Job
from tasks.run.shelf import Model, Shelf
from tasks.workspace.versions import Version

RUNGS = ("original", "intercept", "intercept_and_slope", "refit")


@dataclass(frozen=True)
class Updated:
    model: Model
    tables: Tables


def update(job: Job, shelf: Shelf, case: Case, change: Update) -> Updated:
    equation = case.latest.equation.with_coefficients(change.coefficients)
    model = shelf.add_version(
        Version(
            generation=case.latest.version.generation + 1,
            kind=change.kind,
            site=case.site,
            parent=case.latest.id,
            run_id=job.record.run_id,
            n=len(change.used),
            events=change.events,
            since=day_of(change.since),
            provisional_base=change.parent_coefficients.tolist() if change.provisional else None,
            equation=equation.to_dict(),
            seen_rows=shelf.add_rows(_seen(shelf, case, change), remember=False),
        )
    )
    rows = case.rows.iloc[change.used]
    scored = with_score(case, rows, change.cross_validated_risk)
    impact = release_impact(
        rows["_outcome"],
        case.in_use.equation.risk(rows),
        change.cross_validated_risk,
        threshold=case.plan.threshold,
    )
    story = {
        "parent": case.latest.id,
        "kind": change.kind,
        "since": day_of(change.since).isoformat(),
        "n": len(change.used),
        "events": change.events,
        "provisional": change.provisional,
        "reestimate": change.reestimate,
    }
    deviances = {f"deviance_{rung}": change.deviances.get(rung, np.nan) for rung in RUNGS}
    tables = {
        "updates": pd.DataFrame([story | deviances]),
        "release_impact": impact.to_frame().assign(in_use=case.in_use.id),
    }
    cross_validated = scored_tables(case, scored, case.site, model.id, "cross_validated")
    return Updated(model, labelled(tables, site=case.site, model=model.id) | cross_validated)


def coefficients_table(model_id: str, equation: Equation) -> pd.DataFrame:
    return pd.DataFrame({"model": model_id, "term": equation.terms, "estimate": equation.coefficients})


def _seen(shelf: Shelf, case: Case, change: Update) -> pd.DataFrame:
    """Every row that counts now or did for an ancestor; those that fitted it have a cross-validated risk."""
    risk = np.full(len(case.rows), np.nan)
    risk[change.used] = change.cross_validated_risk
    now = case.rows[["_id"]].assign(_fitted=~np.isnan(risk), _score=risk)
    earlier = shelf.site_rows(case.latest.version.seen_rows, case.site)[["_id"]].assign(_fitted=False)
    seen = pd.concat([now, earlier], ignore_index=True).drop_duplicates("_id")
    return seen.sort_values("_id", ignore_index=True).assign(
        _site=pd.Categorical([case.site]).repeat(len(seen))
    )
