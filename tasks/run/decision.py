"""Reach a site's verdict by the rule that the backtest shares, and say what moved."""

from dataclasses import dataclass

import numpy as np

from calcore.disclosure import SMALLEST_GROUP, too_few
from calcore.monitoring import Borrowed, Proposal, Provisional, Rows, SiteState, Update, Watch, review
from calcore.monitoring.seasons import spans_a_year
from calcore.shifts import shifts_table
from tasks.extracts.cleaning import sampling_weights
from tasks.extracts.dates import day_number
from tasks.results.comparison import comparison_tables
from tasks.results.disclosure import held_back
from tasks.results.evidence import evidence_of
from tasks.results.store import Tables, labelled
from tasks.rules import monitoring_rules
from tasks.run.evaluation import Measured
from tasks.run.findings import findings_of
from tasks.run.job import site_rng
from tasks.run.models import StoredModel
from tasks.run.sites import VALIDATION_DAYS, Mask, SiteData, VersionOnRows
from tasks.workspace.facts import Judgement, Proposed
from tasks.workspace.rows import rows_file

RECENT_DAYS = 90
FEWEST_EARLIER_ROWS = 100
MORE_PATIENTS = f"{SMALLEST_GROUP} patients to have come or changed since the last figures"


@dataclass(frozen=True)
class Judged:
    """All that a record found at one site. A new proposal has no name until `update` makes its version."""

    judgement: Judgement
    update: Update | None
    tables: list[Tables]
    compared: Tables
    files: dict[str, bytes]
    fingerprint: np.ndarray | None  # of the rows that its figures are of, if it publishes any
    model: StoredModel | None = None


def decide(site: SiteData, measured: Measured, borrowed: Borrowed | None) -> Judged:
    in_use, plan, rng = site.in_use.model, site.plan, site_rng(site.plan, site.name)
    state, decision = review(site_state(site), borrowed=borrowed, overdue_nights=site.overdue_nights, rng=rng)
    proposed, compared, labels = None, {}, {"site": site.name, "model": in_use.id, "cohort": site.cohort}
    if proposal := state.proposal:
        version = site.proposal.model.id if site.proposal and not decision.update else ""
        proposed = Proposed(
            version=version,
            evidence=evidence_of(proposal.watch, version, "validation", site.run_id),
            checks=decision.checks,
            refines=proposal.refines,
            lowers_risks=proposal.lowers_risks(in_use.equation.coefficients),
            borrowed=proposal.borrowed,
        )
        patients = site.rows.iloc[proposal.rows.index]
        compared = comparison_tables(proposal, in_use.equation, patients, threshold=plan.threshold, rng=rng)
    findings = findings_of(site, state.watch, measured.in_use.get("findings"))
    sets_aside = site.record.declined or decision.sets_aside
    files = dict([rows_file(site.rows[["_id"]].assign(_site=site.name))] if sets_aside else [])
    expected = None
    if in_use.equation.stand_ins:  # these are for logarithms, and a risk of 0 still expects no event
        since = state.watch.rows_since_change
        expected = float(in_use.equation.risk(site.rows[["_risk"]].iloc[since.index]) @ since.cohort.sampled)
    judgement = Judgement(
        evidence=evidence_of(state.watch, in_use.id, site.cohort, site.run_id, expected),
        findings=dict(zip(findings["kind"] + "/" + findings["subgroup"], findings["text"], strict=True)),
        proposal=proposed,
        released=plan.updates.release == "automatic" and not site.record.vetoed and decision.cleared,
        shares_fault=borrowed is not None and not borrowed.refinement,
        waiting_for=decision.waiting_for or (borrowed.waiting_for if borrowed and not proposal else None),
        set_aside=next(iter(files), None),
    )
    if site.held:
        return _held(site, judgement, decision.update, files)
    judgement = judgement.but(publishes=not too_few(site.monitored.cohort.patients))
    tables = [
        measured.in_use | labelled({"findings": findings}, **labels) if measured.in_use else {},
        measured.others,
        labelled(_shifts(site, decision.in_use.change_night), **labels),
    ]
    return Judged(
        judgement,
        decision.update,
        tables,
        labelled(compared, in_use=in_use.id),
        files,
        site.fingerprint if judgement.publishes else None,
    )


def _held(site: SiteData, found: Judgement, update: Update | None, files: dict[str, bytes]) -> Judged:
    """The verdict is today's. Figures stay as they were, and are left out if it is no longer theirs."""
    record, proposal, waiting_for = site.record, found.proposal, found.waiting_for
    if update and not update.network_events:  # its coefficients would be figures too
        proposal, update, waiting_for = record.proposal, None, MORE_PATIENTS
    elif proposal:
        earlier = record.proposal.evidence if record.proposal else None
        proposal = proposal.but(evidence=held_back(proposal.evidence, earlier))
    found = found.but(
        evidence=held_back(found.evidence, record.evidence),
        findings=record.findings,
        proposal=proposal,
        released=found.released
        and proposal is not None
        and proposal.cleared
        and waiting_for != MORE_PATIENTS,
        waiting_for=waiting_for,
    )
    return Judged(found, update, [], {}, files, None)


def site_state(site: SiteData) -> SiteState:
    """The site as the monitor would hold it, had it been running all along."""
    in_use, rules, every = site.in_use, monitoring_rules(site.plan), site.monitored
    has_a_year = spans_a_year([every])

    def rows(mask: Mask) -> Rows:
        return every if mask.all() else every.take(mask)

    def watch(it: VersionOnRows, mask: Mask, *, once: bool = False, breached_once: bool = False) -> Watch:
        past = (rows(~mask),) if has_a_year and not once else ()
        blank = Watch(
            it.model.equation.coefficients, rules, once, breached_once, site.record.feed.among, past
        )
        return blank.extended(rows(mask), rules)

    proposal, provisional, version = None, None, in_use.model.version
    if (it := site.proposal) and (stored := site.record.proposal) and (made := it.model.version).since:
        fitted = it.fitted & in_use.unseen
        proposal = Proposal(
            watch(it, it.unseen & in_use.unseen),
            rows(fitted),
            it.fitted_risk[fitted],
            day_number(made.since),
            made.network_events or min(made.events, made.n - made.events),
            stored.refines,
            borrowed=stored.borrowed,
            passed=frozenset(name for name, passed in stored.checks.items() if passed and stored.borrowed),
        )
    if version.provisional_base and version.since and in_use.fitted.any():
        provisional = Provisional(
            np.array(version.provisional_base),
            rows(in_use.fitted),
            day_number(version.since),
            borrowed=version.network_events is not None,
        )
    stands = site.record.evidence.stands_from_first_look
    whole = watch(in_use, in_use.unseen, once=site.one_look, breached_once=stands)
    return SiteState(whole, proposal, provisional, None if site.fresh is None else watch(in_use, site.fresh))


def _shifts(site: SiteData, changed: int | None) -> Tables:
    """Recent patients beside the site's own earlier ones, or else beside those that the model was made on."""
    night, in_use = site.rows["_night"].to_numpy(), site.in_use
    start = int(night.max(initial=0)) - RECENT_DAYS + 1 if changed is None else changed
    if site.one_look:
        recent, earlier = in_use.unseen if in_use.unseen.any() else in_use.fitted, np.zeros(len(night), bool)
    else:
        recent, earlier = night >= start, (night < start) & (night >= start - VALIDATION_DAYS)
    own = earlier.sum() >= FEWEST_EARLIER_ROWS
    before = site.take(earlier) if own else site.reference
    if before is None or not recent.any():
        return {}
    columns = [name for name in (*site.plan.risk_models, *site.plan.columns) if name in before]
    now = site.take(recent)
    weights = (sampling_weights(before), sampling_weights(now)) if site.plan.extract.weight else None
    table = shifts_table(before, now, columns, weights)
    return labelled({"shifts": table}, against="the site's earlier patients" if own else "the training rows")
