"""The sites together: every site's patients, each under the version in use there."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.inputs import limited_logit
from calcore.monitoring import Rows, Rules, Watch
from calcore.pooling import pooled_table
from calcore.verdict import one_look
from calcore.words import WHOLE
from tasks.results.evidence import evidence_of
from tasks.results.store import Tables, labelled
from tasks.rules import tolerance_of
from tasks.run.decision import Judged
from tasks.run.evaluation import Measured, scored_tables
from tasks.run.models import ModelStore, StoredModel
from tasks.run.sites import VALIDATION_DAYS, Network, SiteData, in_use_among
from tasks.workspace.facts import Evidence
from tasks.workspace.ledger import counted
from tasks.workspace.manifest import Manifest
from tasks.workspace.state import apply

SEVERAL_MODELS = "mixed"


@dataclass(frozen=True)
class Together:
    tables: Tables  # of the sites that this record judged
    overall: str | None  # their verdict, where each is being looked at once
    evidence: Evidence | None  # on the whole network


def with_judgements(network: Network, judged: dict[str, Judged]) -> tuple[Manifest, list[StoredModel]]:
    """The record so far, and the versions that it makes."""
    new = [it.model for it in (network.first, *judged.values()) if it and it.model]
    found = {name: it.judgement for name, it in judged.items()}
    return network.record.but(judgements=found, version_rows={it.id: it.rows for it in new}), new


def judge_network(
    network: Network, judged: dict[str, Judged], sites: dict[str, SiteData], results: dict[str, Measured]
) -> Together:
    evidence = _evidence(network, judged) if len(network.state.sites) > 1 else None
    measured = [(sites[name], results[name]) for name in judged if results[name].in_use]
    if not measured:
        return Together({}, None, evidence)
    first, models = measured[0][0], {site.in_use.model.id for site, _ in measured}
    scored = pd.concat([it.scored for _, it in measured], ignore_index=True)
    if len(measured) == 1:
        tables = labelled(measured[0][1].in_use, site=WHOLE)
    else:
        model = models.pop() if len(models) == 1 else SEVERAL_MODELS
        metrics = pd.concat([it.in_use["metrics"] for _, it in measured])
        tables = scored_tables(first, scored, WHOLE, model, first.cohort)
        tables["pooled"] = pooled_table(metrics[metrics["subgroup"] == WHOLE])
    if not all(site.one_look for site, _ in measured):
        # These rows will be looked at again tomorrow, so a test made once would cry wolf.
        findings = tables["findings"]
        return Together(tables | {"findings": findings[findings["kind"] != "subgroup"]}, None, evidence)
    look = one_look(scored["_outcome"], scored["_score"], tolerance=first.tolerance)
    return Together(tables, look.verdict, evidence)


def _evidence(network: Network, judged: dict[str, Judged]) -> Evidence:
    """One look while every site has had only its first. After that, nightly evidence on the last year."""
    job, (record, new) = network.intake.job, with_judgements(network, judged)
    state = apply(job.state, record)
    models, once = ModelStore(job.workspace, state, new), all(it.feed.one_look for it in state.sites.values())
    sites = {name: counted(network.trusted(name)) for name in state.sites}
    newest = max(rows["_night"].to_numpy().max(initial=0) for rows in sites.values())
    parts = []
    for site, rows in sites.items():
        rows = rows if once else rows[rows["_night"].to_numpy() > newest - VALIDATION_DAYS]
        in_use, _ = in_use_among(models, site, state.sites[site], rows)
        rows = rows if in_use.unseen.all() else rows[in_use.unseen]
        parts.append((rows["_outcome"], rows["_night"], limited_logit(in_use.model.equation.risk(rows))))
    outcome, night, logit = map(np.concatenate, zip(*parts, strict=True))
    rules = Rules(tolerance_of(job.plan), job.plan.monitoring.false_alarm)
    stands = state.network is not None and state.network.stands_from_first_look
    watch = Watch(np.ones(1), rules, once, stands)
    watch = watch.extended(Rows(outcome, night, logit[:, None], np.arange(logit.size)), rules)
    return evidence_of(watch, SEVERAL_MODELS, "validation", job.record.run_id, job.plan.threshold)
