"""Give a site's new proposal its version."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calcore.disclosure import too_few
from calcore.monitoring import Update
from tasks.extracts.dates import day_of
from tasks.results.store import labelled
from tasks.run.decision import Judged
from tasks.run.evaluation import scored_tables, with_score
from tasks.run.models import new_model
from tasks.run.sites import SiteData
from tasks.workspace.versions import Version

RUNGS = ("original", "intercept", "intercept_and_slope", "refit")


def update(site: SiteData, judged: Judged, number: int) -> Judged:
    change, proposal, in_use = judged.update, judged.judgement.proposal, site.in_use.model
    assert change is not None and proposal is not None
    private = site.held or too_few(len(change.used))  # it is the network's, and the site's own counts are few
    version = Version(
        number=number,
        kind=change.kind,
        site=site.name,
        parent=in_use.id,
        run_id=site.run_id,
        n=0 if private else len(change.used),
        events=0 if private else change.events,
        vendor_version=site.record.feed.vendor_version,
        since=day_of(change.since),
        provisional_base=change.parent_coefficients.tolist() if change.provisional else None,
        network_events=change.network_events,
        equation=in_use.equation.with_coefficients(change.coefficients).to_dict(),
    )
    model = new_model(version, seen=_seen(site, change))
    story = {
        "parent": in_use.id,
        "kind": change.kind,
        "since": day_of(change.since).isoformat(),
        "n": len(change.used),
        "events": change.events,
        "provisional": change.provisional,
        "borrowed": change.network_events is not None,
        "season": float(change.season),
        "reestimate": proposal.refines or bool(site.proposal),
    }
    deviances = {f"deviance_{rung}": change.deviances.get(rung, np.nan) for rung in RUNGS}
    scored = with_score(site, site.rows.iloc[change.used], change.cross_validated_risk)
    tables = labelled({"updates": pd.DataFrame([story | deviances])}, site=site.name, model=model.id)
    tables |= scored_tables(site, scored, site.name, model.id, "cross_validated")
    proposal = proposal.but(version=model.id, evidence=proposal.evidence.but(model=model.id))
    judgement = judged.judgement.but(proposal=proposal, update=change.kind)
    return replace(
        judged, judgement=judgement, tables=[*judged.tables, {} if site.held else tables], model=model
    )


def _seen(site: SiteData, change: Update) -> pd.DataFrame:
    """Every row that counts now or did for an ancestor; those that fitted it have a cross-validated risk."""
    risk = np.full(len(site.rows), np.nan)
    risk[change.used] = change.cross_validated_risk
    now = site.rows[["_id"]].assign(_fitted=~np.isnan(risk), _score=risk)
    earlier = site.in_use.seen.assign(_fitted=False)
    seen = pd.concat([now, earlier], ignore_index=True).drop_duplicates("_id")
    seen["_site"] = pd.Categorical([site.name]).repeat(len(seen))
    return seen.sort_values("_id", ignore_index=True)
