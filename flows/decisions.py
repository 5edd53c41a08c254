"""A person's decision. It is a record like a run's, with no extract, and needs no server."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from flows.judging import conclude
from flows.preparing import modelled_and_judged, prepared
from flows.steps import Steps
from tasks.run.intake import Intake
from tasks.run.job import Job, begin
from tasks.run.outcomes import match
from tasks.run.pruning import with_pruned
from tasks.run.record import PendingRecord
from tasks.status.effects import effect
from tasks.workspace.chain import next_record
from tasks.workspace.decisions import Adopt, PersonsDecision
from tasks.workspace.effects import current_state
from tasks.workspace.erased import Subject
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Manifest
from tasks.workspace.plans import newest_plan_text
from tasks.workspace.state import State


@dataclass(frozen=True)
class Choice:
    """`decide` is called under the lock, on the state as it then is."""

    decide: Callable[[State], PersonsDecision]
    plan_text: str | None = None  # that is to be adopted
    subject: Subject | None = None  # who is to be erased


def preview_decision(workspace: Workspace, choice: Choice) -> list[str]:
    """What a decision would change, found by working it out in full and recording nothing."""
    with workspace.locked():
        job = replace(_job(workspace, choice, in_full=True), writes=False)
        if choice.subject:  # judging would need the files that it has not written
            return [text for _, _, text in prepared(Intake(job), Steps()).notes]
        return _effect(job, _worked_out(job))


def record_decision(
    workspace: Workspace, choice: Choice, show: Callable[[list[str]], object] | None = None
) -> Manifest:
    """Judge its sites afresh, `show` the effect, and then give it effect."""
    with workspace.locked():
        pending = _worked_out(job := _job(workspace, choice))
        if show:
            show(_effect(job, pending))
        return conclude(job, pending, Steps())[0]


def bring_up_to_date(workspace: Workspace) -> None:
    """A proposal that was stored in an older format has had no checks, so judge every site first."""
    with workspace.locked():
        state = current_state(workspace)
        if state.plan_run and state.judged_in_format < FORMAT:
            job = begin(
                workspace, next_record(workspace, "run", "upgrade"), newest_plan_text(workspace, state)
            )
            conclude(job, _worked_out(job), Steps())


def _job(workspace: Workspace, choice: Choice, *, in_full: bool = False) -> Job:
    """`in_full` is as if everyone had approved, which is what each of them needs to see."""
    state = current_state(workspace)
    decision = choice.decide(state)
    if isinstance(decision, Adopt) and in_full:
        decision = decision.but(awaited=False)
    assert decision.kind != "accept"  # that is a run
    record = next_record(workspace, decision.kind, "manual").but(decision=decision)
    asked = choice.plan_text if isinstance(decision, Adopt) and not decision.awaited else None
    job = begin(workspace, record, asked or newest_plan_text(workspace, state))
    return replace(job, subject=choice.subject)


def _worked_out(job: Job) -> PendingRecord:
    return modelled_and_judged(match(prepared(Intake(job), Steps())), Steps())


def _effect(job: Job, pending: PendingRecord) -> list[str]:
    notes = pending.tables["notes"]
    told = [(site, text) for site, kind, text in notes.itertuples(index=False) if kind in ("effect", "model")]
    return effect(job.state, job.old_plan, with_pruned(job, pending.manifest), job.plan, told)
