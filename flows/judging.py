"""The order of judging and publishing, which end every record: a run's, and a person's decision's."""

import logging
from collections.abc import Mapping
from typing import Any

from calcore.errors import CalwatchError
from calcore.words import WHOLE, plural
from flows.steps import Steps, local
from tasks.reports import REPORT
from tasks.run.decision import decide
from tasks.run.evaluation import evaluate
from tasks.run.first_looks import look_again
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.run.job import Job
from tasks.run.network import PooledEvidence, Together, judge_network, pool
from tasks.run.proposals import update
from tasks.run.publish import clear_inbox, publish, refresh
from tasks.run.record import PendingRecord, assemble
from tasks.run.sites import gather, select
from tasks.workspace.manifest import Manifest


def judge(intake: Intake, first: FirstModel | None, steps: Steps) -> PendingRecord:
    """Pool the sites; then evaluate, decide and update at each that is due.

    An error is recorded against its site."""
    network = steps.one(gather, intake, first)
    network = steps.one(look_again, network) if network.record.replay else network
    pooled, faults = PooledEvidence(None, {}), {}
    borrowed: dict[str, Any] = {}
    try:
        if network.due and len(network.state.watched) > 1:
            pooled = steps.one(pool, network)
        borrowed |= pooled.borrowed
    except CalwatchError as error:
        faults[WHOLE] = str(local(error))
        borrowed = {name: error for name, site in network.state.sites.items() if site.borrows}
    # What the network says of a site can change without any new rows of its own.
    names = {
        name: name
        for name, site in network.state.watched.items()
        if name in network.due or name in pooled.borrowed or (pooled.evidence and site.shares_fault)
    }
    if names:
        steps.say(f"Judging {plural(len(names), 'site')}")
    sites = steps.each(select, dict.fromkeys(names, network), names, side_by_side=False)
    measured = steps.each(evaluate, sites)
    results = steps.each(decide, sites, measured, {name: borrowed.get(name) for name in names})
    updated = [name for name, it in _sound(results).items() if it.update]
    newest = network.state.highest_version_number
    numbers = {name: newest + at for at, name in enumerate(updated, start=1)}
    results |= steps.each(update, {name: sites[name] for name in numbers}, results, numbers)
    faults |= {name: str(it) for name, it in results.items() if isinstance(it, CalwatchError)}
    judged, together = _sound(results), Together({}, None, None)
    try:
        if judged:
            together = steps.one(judge_network, network, pooled, judged, _sound(sites), _sound(measured))
    except CalwatchError as error:
        faults[WHOLE] = str(local(error))
    return steps.one(assemble, network, judged, together, faults)


def _sound[Result](results: Mapping[str, Result | CalwatchError]) -> dict[str, Result]:
    return {name: it for name, it in results.items() if not isinstance(it, CalwatchError)}


def conclude(job: Job, pending: PendingRecord, steps: Steps) -> tuple[Manifest, dict[str, str]]:
    """Publish, and say by name what else went wrong. Once the record has effect, no error is raised."""
    manifest = steps.one(publish, job, pending)
    faults = {f"runs/{manifest.run_id}/{REPORT}": manifest.page_fault} if manifest.page_fault else {}
    for step in [refresh, *[clear_inbox] * any(it.arrived for it in job.sources)]:
        (found,) = steps.call(step, [(job, manifest)])
        faults |= {step.__name__: str(found)} if isinstance(found, CalwatchError) else found
    for name, fault in faults.items():
        steps.say(f"{name}: {fault}", logging.WARNING)
    return manifest, faults
