"""The sites together: every site's patients, each under the version in use there."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calcore.disclosure import too_few
from calcore.inputs import Floats, limited, limited_logit
from calcore.monitoring import Borrowed, Watch, borrow, watch_network
from calcore.monitoring.pooled import NIGHTS_NEEDED, shares_a_fault
from calcore.monitoring.rows import newest_night
from calcore.monitoring.shrinkage import NIGHTS_TO_REFINE
from calcore.monitoring.watch import AS_GIVEN
from calcore.pooling import pooled_table
from calcore.verdict import one_look
from calcore.words import WHOLE
from tasks.extracts.dates import day_number
from tasks.results.evidence import evidence_of
from tasks.results.store import Tables, labelled
from tasks.rules import cohort_of, monitored, monitoring_rules
from tasks.run.decision import Judged, site_state
from tasks.run.evaluation import Measured, scored_tables
from tasks.run.findings import SAFE_NIGHTLY
from tasks.run.job import site_rng
from tasks.run.models import ModelStore, StoredModel
from tasks.run.sites import Network, SiteData, in_use_among, select
from tasks.workspace.effects import apply
from tasks.workspace.facts import Evidence
from tasks.workspace.ledger import counted
from tasks.workspace.manifest import Manifest
from tasks.workspace.state import State

SEVERAL_MODELS = "mixed"


@dataclass(frozen=True)
class PooledEvidence:
    evidence: Evidence | None
    borrowed: dict[str, Borrowed]  # for each site that shares the fault, or may refine its correction


@dataclass(frozen=True)
class Together:
    tables: Tables  # of the sites that this record judged
    overall: str | None  # their verdict, where each is being looked at once
    evidence: Evidence | None  # on the whole network


def pool(network: Network) -> PooledEvidence:
    """Judge the network before its sites, since they may borrow their corrections from it."""
    state = network.state
    watch, evidence = watched(network, state, network.models)
    newest = newest_night(watch.parts)
    in_use = (network.models.model(state.sites[name].in_use).version for name in network.due)
    refinable = any(
        it.network_events
        and it.provisional_base
        and it.since
        and newest - day_number(it.since) < NIGHTS_TO_REFINE
        for it in in_use
    )
    if not (refinable or any(site.borrows for site in state.sites.values()) or shares_a_fault(watch)):
        return PooledEvidence(evidence, {})
    names, sites = list(state.watched), [site_state(select(network, name)) for name in state.watched]
    found = borrow(watch, sites, rng=site_rng(network.intake.job.plan, WHOLE))
    news = {names[at]: it for at, it in found.items() if names[at] in network.due or not it.refinement}
    return PooledEvidence(evidence, news)


def with_judgements(network: Network, judged: dict[str, Judged]) -> tuple[Manifest, list[StoredModel]]:
    """The record so far, and the versions that it makes."""
    new = [it.model for it in (network.first, *judged.values()) if it and it.model]
    found = {name: it.judgement for name, it in judged.items()}
    rows = network.record.version_rows | {it.id: it.rows for it in new}
    return network.record.but(judgements=found, version_rows=rows), new


def judge_network(
    network: Network,
    pooled: PooledEvidence,
    judged: dict[str, Judged],
    sites: dict[str, SiteData],
    results: dict[str, Measured],
) -> Together:
    evidence = pooled.evidence
    if evidence and any(it.judgement.released for it in judged.values()):
        job, (record, new) = network.intake.job, with_judgements(network, judged)
        state = apply(job.state, record)
        _, evidence = watched(network, state, ModelStore(job.workspace, state, new))
    measured = [(sites[name], results[name]) for name in judged if results[name].in_use]
    sizes = [cohort_of(it.scored, site.plan).patients for site, it in measured]
    if too_few(sum(filter(too_few, sizes))) or not all(site.one_look for site, _ in measured):
        # The whole less the other sites would give back a small one.
        measured = [it for it, size in zip(measured, sizes, strict=True) if not too_few(size)]
    if not measured:
        return Together({}, None, evidence)
    first, models = measured[0][0], {site.in_use.model.id for site, _ in measured}
    scored = pd.concat([it.scored for _, it in measured], ignore_index=True)
    scored["_site"] = np.arange(len(measured)).repeat([len(it.scored) for _, it in measured])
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
        return Together(tables | {"findings": findings[findings["kind"].isin(SAFE_NIGHTLY)]}, None, evidence)
    risk = limited(scored["_score"], first.in_use.model.equation.stand_ins)
    look = one_look(cohort_of(scored, first.plan), risk, tolerance=first.tolerance)
    return Together(tables, look.verdict, evidence)


def watched(network: Network, state: State, models: ModelStore) -> tuple[Watch, Evidence]:
    """One look while every site has had only its first. After that, nightly evidence on the last year."""
    plan, once = network.intake.job.plan, all(it.feed.one_look for it in state.watched.values())
    sites, rules = {name: counted(network.trusted(name)) for name in state.watched}, monitoring_rules(plan)
    newest = max(rows["_night"].to_numpy().max(initial=0) for rows in sites.values())
    watches: list[Watch] = []
    risks: list[tuple[np.ndarray, Floats]] = []
    for site, rows in sites.items():
        rows = (
            rows if once or plan.outcome.time else rows[rows["_night"].to_numpy() >= newest - NIGHTS_NEEDED]
        )
        in_use, _ = in_use_among(models, site, state.sites[site], rows)
        if once and not in_use.unseen.all():
            rows, in_use = rows[in_use.unseen], replace(in_use, unseen=in_use.unseen[in_use.unseen])
        equation, unseen = in_use.model.equation, in_use.unseen
        risk = equation.risk(rows)
        every = monitored(
            rows, np.column_stack([np.ones(len(rows)), limited_logit(risk, equation.stand_ins)]), plan
        )
        watches.append(Watch(AS_GIVEN, rules, past=(every.take(~unseen),), parts=(every.take(unseen),)))
        risks.append((every.night[unseen], (risk * every.cohort.sampled)[unseen]))
    stands = state.network is not None and state.network.stands_from_first_look
    watch = watch_network(watches, rules, once=once, breached_once=stands)
    since = watch.rows_since_change.night.min(initial=newest + 1)
    expected = sum(float(risk[night >= since].sum()) for night, risk in risks)
    return watch, evidence_of(watch, SEVERAL_MODELS, "validation", network.record.run_id, expected)
