"""Reach a site's verdict by the step that the backtest shares, and say what moved."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.monitoring import Decision, Provisional, Rows, SiteState, monitor_subgroups, step
from tasks.extracts.dates import day_number, day_of
from tasks.results.sites import shifts_table
from tasks.results.store import Tables, labelled
from tasks.rules import monitoring_rules
from tasks.run.cases import VALIDATION_DAYS, Case, Mask
from tasks.run.job import site_rng

RECENT_DAYS = 90
FEWEST_EARLIER_ROWS = 100
MOST_OVERDUE = 0.2


@dataclass(frozen=True)
class Decided:
    decision: Decision
    subgroup_findings: pd.DataFrame | None  # where the nightly ones replace those of one look
    tables: Tables


def decide(case: Case) -> Decided:
    equation, version = case.latest.equation, case.latest.version
    watched, provisional = _rows(case, case.watched), None
    if version.provisional_base and version.since and case.fitted.any():
        base = np.array(version.provisional_base)
        provisional = Provisional(base, _rows(case, case.fitted), day_number(version.since))
    _, decision = step(
        SiteState.start(equation.coefficients, provisional=provisional),
        watched,
        monitoring_rules(case.plan, equation),
        one_look=case.one_look,
        rng=site_rng(case.plan, case.site),
    )
    decision = _held_if_incomplete(case, decision)
    tables = {"sites": _evidence(case, decision)} | _shifts(case, decision)
    findings = None if case.one_look else _subgroup_findings(case, watched)
    return Decided(
        decision, findings, labelled(tables, site=case.site, model=case.latest.id, cohort=case.cohort)
    )


def _rows(case: Case, mask: Mask) -> Rows:
    rows = case.take(mask)
    return Rows(rows["_outcome"], rows["_night"], case.latest.equation.design(rows), np.flatnonzero(mask))


def _held_if_incomplete(case: Case, decision: Decision) -> Decision:
    """A site that re-sends only the rows that changed re-sends mostly events, and that looks like drift."""
    if decision.update is None:
        return decision
    overdue = int((case.overdue_nights >= decision.update.since).sum())
    if overdue <= MOST_OVERDUE * (overdue + len(decision.update.used)):
        return decision
    waiting_for = "the presentations that fell due and were never re-sent: send a full export of them"
    return replace(decision, update=None, waiting_for=waiting_for)


def _evidence(case: Case, decision: Decision) -> pd.DataFrame:
    """The one row of `sites.parquet`. Its counts and estimates are of the rows since the change, if any."""
    look, nights = decision.look, case.rows["_night"].to_numpy()[case.watched]
    days = {
        "first_date": nights.min() if nights.size else None,
        "last_date": nights.max() if nights.size else None,
        "first_warning": decision.first_warning,
        "first_breach": decision.first_breach,
        "change_date": decision.change_night,
    }
    words = {
        "verdict": decision.verdict,
        "rule": "one_look" if case.one_look else "nightly",
        "moved": decision.moved,
        "waiting_for": decision.waiting_for,
    } | {name: None if night is None else day_of(int(night)).isoformat() for name, night in days.items()}
    numbers: dict[str, float | None] = {"expected": look.expected}
    for name, estimate in (("intercept", look.intercept), ("slope", look.slope)):
        numbers |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    for name in ("warning_evidence", "breach_evidence", "signal_level"):
        numbers[name] = None if case.one_look or not decision.n else getattr(decision, name)
    table = pd.DataFrame([words | {"n": look.n, "events": look.events} | numbers])
    return table.astype(dict.fromkeys(words, "str") | dict.fromkeys(numbers, "float64"))


def _subgroup_findings(case: Case, watched: Rows) -> pd.DataFrame:
    found = monitor_subgroups(
        watched.outcome,
        expit(watched.design @ case.latest.equation.coefficients),
        watched.night,
        case.subgroups(case.take(case.watched)),
        tolerance=case.tolerance,
        false_alarm=case.plan.monitoring.false_alarm,
    )
    lines = [("subgroup", it.subgroup, it.text, it.result.look.n, it.result.look.events) for it in found]
    return pd.DataFrame(lines, columns=["kind", "subgroup", "text", "n", "events"])


def _shifts(case: Case, decision: Decision) -> Tables:
    """Recent patients beside the site's own earlier ones, or else beside those that the model was made on."""
    night = case.rows["_night"].to_numpy()
    changed = decision.change_night
    start = int(night.max(initial=0)) - RECENT_DAYS + 1 if changed is None else changed
    if case.one_look:
        recent, earlier = case.watched if case.watched.any() else case.fitted, np.zeros(len(night), bool)
    else:
        recent, earlier = night >= start, (night < start) & (night >= start - VALIDATION_DAYS)
    own = earlier.sum() >= FEWEST_EARLIER_ROWS
    before = case.take(earlier) if own else case.reference
    if before is None or not recent.any():
        return {}
    columns = [name for name in (*case.plan.risk_models, *case.plan.columns) if name in before]
    table = shifts_table(before, case.take(recent), columns)
    return labelled({"shifts": table}, against="the site's earlier patients" if own else "the training rows")
