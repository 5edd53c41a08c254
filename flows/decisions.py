"""A person's decision on versions. It is a record like a run's, with no extract, and needs no server."""

from collections.abc import Callable

from flows.judging import conclude, judge
from flows.steps import Steps
from tasks.run.intake import Intake
from tasks.run.job import Job, begin
from tasks.run.outcomes import match
from tasks.workspace.chain import next_record
from tasks.workspace.decisions import OnVersions
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Manifest
from tasks.workspace.plans import stored_plan_text
from tasks.workspace.state import State, current_state


def record_decision(workspace: Workspace, decide: Callable[[State], OnVersions]) -> Manifest:
    """Make the decision against the state as it is under the lock, and judge its sites afresh."""
    with workspace.locked():
        state = current_state(workspace)
        decision = decide(state)
        record = next_record(workspace, decision.kind, "manual").but(decision=decision)
        return _judged(begin(workspace, record, stored_plan_text(workspace, str(state.plan_run))))


def bring_up_to_date(workspace: Workspace) -> None:
    """A proposal that was stored in an older format has had no checks, so judge every site first."""
    with workspace.locked():
        state = current_state(workspace)
        if state.plan_run and state.judged_in_format < FORMAT:
            record = next_record(workspace, "run", "upgrade")
            _judged(begin(workspace, record, stored_plan_text(workspace, state.plan_run)))


def _judged(job: Job) -> Manifest:
    return conclude(job, judge(match(Intake(job)), None, Steps()), Steps())[0]
