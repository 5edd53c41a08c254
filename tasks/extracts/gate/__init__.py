"""The gate tells data faults from drift. One suite judges the rows, and then another each site."""

import json

from expectations.plan import Plan
from expectations.rows import rows_suite
from expectations.sites import sites_suite
from expectations.validation import details
from tasks.extracts.cleaning import Cleaned
from tasks.extracts.gate.advice import explained
from tasks.extracts.gate.origins import origins
from tasks.extracts.gate.report import GateReport, GateResult
from tasks.extracts.gate.rows import cleaning_notes, judge_rows
from tasks.extracts.gate.sites import Usual, sites_batch


def gate(cleaned: Cleaned, plan: Plan, usual: Usual) -> GateReport:
    cleaned, counts = judge_rows(
        cleaned, plan, [it for it in (usual.reference, *usual.history.values()) if it is not None]
    )
    suite, names = sites_suite(plan, to_score=cleaned.to_score), cleaned.rows["_site"].cat.categories
    whence = origins(cleaned, plan, usual.sites, usual.ledgers, usual.file_id)
    found = details(suite, sites_batch(cleaned, plan, usual, whence.marks))
    results = [
        GateResult(
            names[it.site],
            it.check,
            it.column,
            it.status,
            *explained(it, cleaned, plan, whence.messages.get((names[it.site], it.check))),
        )
        for it in found
    ]
    return GateReport(cleaned, results, counts, cleaning_notes(cleaned, plan))


def stored_suites(plan: Plan) -> bytes:
    """Both suites as Great Expectations writes them. They come from the plan alone, so they hold no cell."""
    return json.dumps([suite(plan).to_json_dict() for suite in (rows_suite, sites_suite)], indent=1).encode()
