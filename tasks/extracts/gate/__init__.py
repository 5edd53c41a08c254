"""The gate tells data faults from drift: NumPy measures each site, and the plan's suites judge."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from calcore.errors import DataRefused
from expectations.plan import Plan
from expectations.suites import cohort_suite, header_suite, limits_of, limits_suite, screening_suite
from expectations.validation import failures
from tasks.extracts.cleaning import Cleaned
from tasks.extracts.extract import RawExtract
from tasks.extracts.gate.measures import Measure
from tasks.extracts.gate.report import PASSED, REFUSED, WARNING, Finding, GateReport
from tasks.extracts.gate.series import taken
from tasks.extracts.gate.sites import Risk, Survey

__all__ = ["GateReport", "gate"]

BATCH = 500_000


def gate(
    raw: RawExtract,
    cleaned: Cleaned,
    plan: Plan,
    *,
    reference: pd.DataFrame | None,
    history: Mapping[str, pd.DataFrame],
    risk: Risk | None,
    to_score: bool = False,
) -> GateReport:
    """Judge each site of a cleaned extract.

    `reference` holds rows that the model was fitted on, `history` each site's latest kept rows from
    accepted extracts, and `risk` is the model. Rows that are only `to_score` need no outcome, and are
    judged only on how their values are distributed: a wrong unit gives wrong risks.
    """
    present = [name for name in plan.inputs if all(reader.has(name) for reader in cleaned.readers)]
    if not to_score and failures(header_suite(plan), pd.DataFrame(columns=present)):
        raise DataRefused(f"The file's {len(raw.table.names)} columns do not include all of the plan's.")
    survey = Survey(cleaned, plan, reference, risk, to_score)
    measured = [
        (site, it) for site, rows in survey.sites() for it in survey.measures(rows, history.get(site))
    ]
    findings = _judged(measured, plan)

    doubted = {it.site for it in findings if it.status == REFUSED and len(history.get(it.site, ()))}
    earlier = _judged(
        [(site, it) for site in doubted for it in survey.accepted_measures(history[site])], plan
    )
    accepted = {_subject(it) for it in earlier if it.status == REFUSED}
    findings = [_let_in(it) if it.status == REFUSED and _subject(it) in accepted else it for it in findings]
    return GateReport(findings if to_score else findings + _cohort_findings(survey))


def _judged(measured: list[tuple[str, Measure]], plan: Plan) -> list[Finding]:
    """Hold all sites' measures against the plan's limits, in one batch."""
    if not measured:
        return []
    limits = limits_of(plan)
    checks = np.array([measure.check for _, measure in measured])
    levels = {
        "warn": np.array([measure.suspected for _, measure in measured], float),
        "refuse": np.array([measure.certain for _, measure in measured], float),
    }
    table = pd.DataFrame(
        {
            f"{check} {level}": np.where(checks == check, it, 0)
            for check in limits
            for level, it in levels.items()
        }
    )
    status = np.full(len(measured), PASSED, object)
    if suspects := [column.split()[0] for column in failures(screening_suite(limits), table)]:
        failed = failures(limits_suite(limits, suspects), table, rows=True)
        for level, word in (("warn", WARNING), ("refuse", REFUSED)):
            for check in suspects:
                status[failed.get(f"{check} {level}", [])] = word
    return [Finding(site, word, measure) for (site, measure), word in zip(measured, status, strict=True)]


def _subject(finding: Finding) -> tuple[str, str, str]:
    return finding.site, finding.measure.check, finding.measure.column


def _let_in(finding: Finding) -> Finding:
    message = f"{finding.measure.message} An extract with the same fault was accepted before."
    return Finding(finding.site, WARNING, replace(finding.measure, message=message))


def _cohort_findings(survey: Survey) -> list[Finding]:
    """A second opinion on the cleaning, from code that shares nothing with it."""
    suite, kept = cohort_suite(survey.plan), np.flatnonzero(survey.kept)
    broken: set[str] = set()
    for start in range(0, len(kept), BATCH):
        # Great Expectations checks any type but float64 cell by cell.
        rows = taken(survey.arrays, kept[start : start + BATCH])
        broken |= set(failures(suite, pd.DataFrame(rows, dtype=np.float64, copy=False)))
    message = f"The cleaned rows break the plan's rules for {', '.join(sorted(broken))}."
    status, measure = REFUSED if broken else PASSED, Measure("cohort", "", message=message)
    return [Finding(site, status, measure) for site in survey.cleaned.rows["_site"].cat.categories]
