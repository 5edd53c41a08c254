"""A person overrules the gate: the extract that was kept is run again, as it was dated."""

from calcore.errors import UsageError
from tasks.run.job import Job, begin, check_kept
from tasks.workspace.chain import find_run, read_manifest
from tasks.workspace.decisions import Accept
from tasks.workspace.effects import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.plans import stored_plan_text


def accepting(
    workspace: Workspace, record: Manifest, run: str, sites: list[str], by: str, reason: str
) -> Job:
    """The job that takes in what a run refused, for some sites or (with none named) for all."""
    refused_run = read_manifest(workspace, find_run(workspace, run))
    gated = [
        it for it in refused_run.extracts if it.refused and not it.unreadable and refused_run.kind == "run"
    ]
    state = current_state(workspace)
    refused = sorted({state.name_now(site) for extract in gated for site in extract.refused})
    if not refused:
        raise UsageError(
            f"The gate refused nothing in run {refused_run.run_id}. A file that cannot be read "
            "as an extract cannot be accepted: mend it or the plan, and run it again."
        )
    if unknown := sorted(set(sites) - set(refused)):
        raise UsageError(f"That run did not refuse {', '.join(unknown)}. It refused {', '.join(refused)}.")
    sites = sites or refused
    extracts = [
        extract.as_asked.but(accepted=sorted({*extract.accepted, *accepted}))
        for extract in gated
        if (accepted := set(sites) & set(map(state.name_now, extract.refused)))
    ]
    check_kept(workspace, extracts)
    plan_text = stored_plan_text(workspace, state.plan_run or refused_run.run_id)
    job = begin(workspace, record, plan_text)
    decision = Accept(by=by, reason=reason, sites=sites, refused_run=refused_run.run_id)
    return job.recording(extracts=[*job.record.extracts, *extracts], decision=decision)
