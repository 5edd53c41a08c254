"""Reach a site's verdict by the rule that the backtest shares, and say what moved."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.monitoring import (
    Decision,
    Proposal,
    Provisional,
    Rows,
    SiteState,
    Watch,
    monitor_subgroups,
    review,
)
from tasks.extracts.dates import day_number
from tasks.results.comparison import comparison_tables
from tasks.results.evidence import evidence_of
from tasks.results.sites import shifts_table
from tasks.results.store import Tables, labelled
from tasks.rules import monitoring_rules
from tasks.run.cases import VALIDATION_DAYS, Mask, SiteData, VersionOnRows
from tasks.run.job import site_rng
from tasks.workspace.facts import Evidence, Proposed

RECENT_DAYS = 90
FEWEST_EARLIER_ROWS = 100


@dataclass(frozen=True)
class Decided:
    """A new proposal has no version yet, so `proposed` and `compared` leave its name empty."""

    decision: Decision
    evidence: Evidence
    proposed: Proposed | None
    compared: Tables
    subgroup_findings: pd.DataFrame | None  # where the nightly ones replace those of one look
    tables: Tables


def decide(case: SiteData) -> Decided:
    in_use, rng = case.in_use.model, site_rng(case.plan, case.site)
    state, decision = review(_site_state(case), overdue_nights=case.overdue_nights, rng=rng)
    proposed, compared = None, {}
    if proposal := state.proposal:
        kept = case.proposal.model if case.proposal and not decision.update else None
        version = kept.id if kept else ""
        proposed = Proposed(
            version=version,
            evidence=evidence_of(proposal.watch, version, "validation", case.run_id),
            checks=decision.checks,
            refines=proposal.refines,
            lowers_risks=proposal.lowers_risks(in_use.equation.coefficients),
        )
        patients = case.rows.iloc[proposal.rows.index]
        compared = comparison_tables(
            proposal, in_use.equation, patients, threshold=case.plan.threshold, rng=rng
        )
    return Decided(
        decision,
        evidence_of(state.watch, in_use.id, case.cohort, case.run_id),
        proposed,
        labelled(compared, in_use=in_use.id),
        None if case.one_look else _subgroup_findings(case, state.watch.rows_since(None)),
        labelled(
            _shifts(case, decision.in_use.change_night), site=case.site, model=in_use.id, cohort=case.cohort
        ),
    )


def _site_state(case: SiteData) -> SiteState:
    """The site as the monitor would hold it, had it been running all along."""
    in_use, equation = case.in_use, case.in_use.model.equation
    rules = monitoring_rules(case.plan, equation)

    def rows(mask: Mask) -> Rows:
        part = case.take(mask)
        return Rows(part["_outcome"], part["_night"], equation.design(part), np.flatnonzero(mask))

    def watch(it: VersionOnRows, mask: Mask, *, once: bool = False, breached_once: bool = False) -> Watch:
        return Watch(it.model.equation.coefficients, rules, once, breached_once).extended(rows(mask), rules)

    proposal, provisional, version = None, None, in_use.model.version
    if (it := case.proposal) and case.record.proposal and (made := it.model.version).since:
        fitted = it.fitted & in_use.unseen
        proposal = Proposal(
            watch(it, it.unseen & in_use.unseen),
            rows(fitted),
            it.fitted_risk[fitted],
            day_number(made.since),
            min(made.events, made.n - made.events),
            case.record.proposal.refines,
        )
    if version.provisional_base and version.since and in_use.fitted.any():
        provisional = Provisional(
            np.array(version.provisional_base), rows(in_use.fitted), day_number(version.since)
        )
    return SiteState(
        watch(
            in_use,
            in_use.unseen,
            once=case.one_look,
            breached_once=case.record.evidence.stands_from_first_look,
        ),
        proposal,
        provisional,
        None if case.fresh is None else watch(in_use, case.fresh),
    )


def _subgroup_findings(case: SiteData, watched: Rows) -> pd.DataFrame:
    found = monitor_subgroups(
        watched.outcome,
        expit(watched.design @ case.in_use.model.equation.coefficients),
        watched.night,
        case.subgroups(case.take(case.in_use.unseen)),
        tolerance=case.tolerance,
        false_alarm=case.plan.monitoring.false_alarm,
    )
    lines = [("subgroup", it.subgroup, it.text, it.result.look.n, it.result.look.events) for it in found]
    return pd.DataFrame(lines, columns=["kind", "subgroup", "text", "n", "events"])


def _shifts(case: SiteData, changed: int | None) -> Tables:
    """Recent patients beside the site's own earlier ones, or else beside those that the model was made on."""
    night, in_use = case.rows["_night"].to_numpy(), case.in_use
    start = int(night.max(initial=0)) - RECENT_DAYS + 1 if changed is None else changed
    if case.one_look:
        recent, earlier = in_use.unseen if in_use.unseen.any() else in_use.fitted, np.zeros(len(night), bool)
    else:
        recent, earlier = night >= start, (night < start) & (night >= start - VALIDATION_DAYS)
    own = earlier.sum() >= FEWEST_EARLIER_ROWS
    before = case.take(earlier) if own else case.reference
    if before is None or not recent.any():
        return {}
    columns = [name for name in (*case.plan.risk_models, *case.plan.columns) if name in before]
    table = shifts_table(before, case.take(recent), columns)
    return labelled({"shifts": table}, against="the site's earlier patients" if own else "the training rows")
