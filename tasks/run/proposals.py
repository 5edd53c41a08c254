"""Conclude a site's judgement: give a new proposal its version, and release one where the plan allows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.modelling import Equation
from calcore.monitoring import Update
from tasks.extracts.dates import day_of
from tasks.results.store import Tables, labelled
from tasks.run.cases import SiteData
from tasks.run.decision import Decided
from tasks.run.evaluation import Measured, scored_tables, with_score
from tasks.run.shelf import ModelStore, StoredModel
from tasks.workspace.facts import Judgement
from tasks.workspace.manifest import VersionRows
from tasks.workspace.versions import Version

RUNGS = ("original", "intercept", "intercept_and_slope", "refit")


@dataclass(frozen=True)
class Updated:
    model: StoredModel
    tables: Tables


@dataclass(frozen=True)
class Judged:
    """All that a record found at one site."""

    case: SiteData
    judgement: Judgement
    tables: list[Tables]


def update(shelf: ModelStore, case: SiteData, decided: Decided, number: int) -> Updated:
    change, in_use = decided.decision.update, case.in_use.model
    assert change is not None and decided.proposed is not None
    version = Version(
        number=number,
        kind=change.kind,
        site=case.site,
        parent=in_use.id,
        run_id=case.run_id,
        n=len(change.used),
        events=change.events,
        since=day_of(change.since),
        provisional_base=change.parent_coefficients.tolist() if change.provisional else None,
        equation=in_use.equation.with_coefficients(change.coefficients).to_dict(),
    )
    model = shelf.add_version(version, VersionRows(seen=shelf.add_rows(_seen(shelf, case, change))))
    story = {
        "parent": in_use.id,
        "kind": change.kind,
        "since": day_of(change.since).isoformat(),
        "n": len(change.used),
        "events": change.events,
        "provisional": change.provisional,
        "reestimate": decided.proposed.refines or bool(case.proposal),
    }
    deviances = {f"deviance_{rung}": change.deviances.get(rung, np.nan) for rung in RUNGS}
    scored = with_score(case, case.rows.iloc[change.used], change.cross_validated_risk)
    tables = labelled({"updates": pd.DataFrame([story | deviances])}, site=case.site, model=model.id)
    return Updated(model, tables | scored_tables(case, scored, case.site, model.id, "cross_validated"))


def conclude(
    shelf: ModelStore, case: SiteData, measured: Measured, decided: Decided, updated: Updated | None
) -> Judged:
    proposal, decision, findings = decided.proposed, decided.decision, _findings(case, measured, decided)
    if proposal and updated:
        proposal = proposal.but(
            version=updated.model.id, evidence=proposal.evidence.but(model=updated.model.id)
        )
    automatic = case.plan.updates.release == "automatic" and not case.record.vetoed
    sets_aside = case.declined or decision.sets_aside
    judgement = Judgement(
        evidence=decided.evidence,
        findings=dict(zip(findings["kind"] + "/" + findings["subgroup"], findings["text"], strict=True)),
        proposal=proposal,
        update=updated.model.version.kind if updated else None,
        released=automatic and decision.cleared,
        waiting_for=decision.waiting_for,
        set_aside=shelf.add_rows(case.rows[["_id"]].assign(_site=case.site)) if sets_aside else None,
    )
    tables = [
        measured.in_use | {"findings": findings} if measured.in_use else {},
        measured.others,
        decided.tables,
        labelled(decided.compared, site=case.site, model=proposal.version) if proposal else {},
        updated.tables if updated else {},
    ]
    return Judged(case, judgement, tables)


def coefficients_table(model_id: str, equation: Equation) -> pd.DataFrame:
    return pd.DataFrame({"model": model_id, "term": equation.terms, "estimate": equation.coefficients})


def _findings(case: SiteData, measured: Measured, decided: Decided) -> pd.DataFrame:
    found = measured.in_use.get("findings", pd.DataFrame(columns=["kind", "subgroup", "text"]))
    nightly = decided.subgroup_findings
    if nightly is None:
        return found
    others = found[found["kind"] != "subgroup"]
    if nightly.empty:
        return others
    named = labelled({"findings": nightly}, site=case.site, model=case.in_use.model.id, cohort=case.cohort)
    return pd.concat([named["findings"], others], ignore_index=True)


def _seen(shelf: ModelStore, case: SiteData, change: Update) -> pd.DataFrame:
    """Every row that counts now or did for an ancestor; those that fitted it have a cross-validated risk."""
    risk = np.full(len(case.rows), np.nan)
    risk[change.used] = change.cross_validated_risk
    now = case.rows[["_id"]].assign(_fitted=~np.isnan(risk), _score=risk)
    earlier = shelf.site_rows(case.in_use.model.rows.seen, case.site)[["_id"]].assign(_fitted=False)
    seen = pd.concat([now, earlier], ignore_index=True).drop_duplicates("_id")
    return seen.sort_values("_id", ignore_index=True).assign(
        _site=pd.Categorical([case.site]).repeat(len(seen))
    )
