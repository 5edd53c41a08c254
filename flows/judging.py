"""The order of judging, which ends every record: a run's, and a person's decision's."""

from itertools import count

from flows.steps import Steps
from tasks.run.cases import cases_to_judge
from tasks.run.decision import decide
from tasks.run.draft import PendingRecord, finished_draft
from tasks.run.evaluation import evaluate, evaluate_whole
from tasks.run.feeds import feeds_after
from tasks.run.first_model import FirstModel
from tasks.run.network import judge_network
from tasks.run.proposals import conclude, update
from tasks.run.received import Intake
from tasks.workspace.state import apply
from tasks.workspace.versions import version_number


def judge(intake: Intake, first: FirstModel | None, steps: Steps) -> PendingRecord:
    """Evaluate, decide and update, at each site that has something new to be judged on."""
    job, shelf = intake.job, intake.shelf
    record = job.record.but(
        extracts=intake.extracts,
        rows=intake.account.counts(),
        first_model=first and first.model.id,
        passed=sorted(intake.changes),
        feeds=feeds_after(intake),
    )
    state = apply(job.state, record)
    cases = cases_to_judge(intake, state)
    sites = [case.site for case in cases]
    if cases:
        steps.say(f"Judging {len(cases)} {'site' if len(cases) == 1 else 'sites'}")
    measured = steps.each(evaluate, cases, sites)
    whole, overall = steps.one(evaluate_whole, cases, measured) if cases else ({}, None)
    judged, numbers = [], count(max(map(version_number, state.versions), default=0) + 1)
    for case, tables, decided in zip(cases, measured, steps.each(decide, cases, sites), strict=True):
        updated = steps.one(update, shelf, case, decided, next(numbers)) if decided.decision.update else None
        judged.append(conclude(shelf, case, tables, decided, updated))
    record = record.but(
        judgements={it.case.site: it.judgement for it in judged}, overall=overall, version_rows=shelf.new_rows
    )
    if cases and len(state.sites) > 1:
        record = record.but(network=steps.one(judge_network, intake, apply(job.state, record)))
    return finished_draft(intake, first, record, judged, whole)
