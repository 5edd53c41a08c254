"""What a run is asked to do, fixed before any step starts."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import get_args

import numpy as np

from calcore.errors import UsageError, WorkspaceError
from expectations.plan import Plan, parse_plan
from tasks.inbox import Source, in_its_feed
from tasks.run.models import ModelStore
from tasks.run.plan_changes import as_agreed, plan_changes, reads_otherwise
from tasks.workspace.chain import RESTORE
from tasks.workspace.decisions import Adopt, OnData
from tasks.workspace.effects import before_judging, current_state
from tasks.workspace.erased import Erased, Subject
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Extract, Holds, Manifest, PlanRecord
from tasks.workspace.plans import plan_in_force, stored_plan_text, with_former_names
from tasks.workspace.state import State
from tasks.workspace.tombstones import Tombstones

PACKAGES = ("calwatch", "great-expectations", "numpy", "pandas", "prefect", "pyarrow", "scipy", "statsmodels")


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    record: Manifest  # as begun
    state: State  # before it
    plan: Plan
    plan_text: str
    sources: Sequence[Source] = ()  # new files, beside any kept ones that the record names
    keeps: bool = True  # a copy of each source. A trial reads the file itself
    writes: bool = True  # files under private/. A repeat or a preview does not
    pulls: Sequence[Holds] = ()  # the plan's queries that it is to pull
    plan_folder: Path = Path()  # where the path of an SQLite database starts
    since: date | None = None  # a person may ask a pull to reach further back
    subject: Subject | None = None  # who is to be erased

    def pulling(self, plan_file: Path, since: date | None = None) -> Job:
        pulls = [holds for holds in get_args(Holds) if getattr(self.plan.sources, holds)]
        if since and not pulls:
            raise UsageError("--since is for a plan with sources, and this one has none.")
        return replace(self, pulls=pulls, plan_folder=plan_file.absolute().parent, since=since)

    @cached_property
    def models(self) -> ModelStore:
        return ModelStore(self.workspace, self.now)

    @cached_property
    def now(self) -> State:
        """The state once the record's decision is made."""
        return before_judging(self.state, self.record)

    @cached_property
    def reading(self) -> Plan:
        """The plan as files are read by it."""
        return with_former_names(self.plan, self.now)

    @cached_property
    def old_plan(self) -> Plan:
        return (self.plan_changed and plan_in_force(self.workspace, self.state)) or self.plan

    @cached_property
    def erased(self) -> Erased:
        return Erased.of(self.workspace, self.state)

    @property
    def starts_a_generation(self) -> bool:
        it = self.record.decision
        return isinstance(it, Adopt) and it.new_model and not it.awaited

    @property
    def rereads(self) -> bool:
        return self.plan_changed and reads_otherwise(self.old_plan, self.plan)

    @property
    def revises(self) -> bool:
        """Whether the ledgers must be built again."""
        return isinstance(self.record.decision, OnData) or self.rereads or self.starts_a_generation

    def recording(self, **fields: object) -> Job:
        return replace(self, record=self.record.but(**fields))

    def stored(self, name: str, content: bytes) -> dict[str, str]:
        """Write a file now, where all of them would not fit in memory. Returns it as a record lists it."""
        if self.writes:
            self.workspace.write(name, content)
        return {name: digest(content)}

    @property
    def plan_changed(self) -> bool:
        return bool(self.record.plan and self.record.plan.changes)

    @property
    def plan_revision(self) -> int:
        return self.state.plan_revision + self.plan_changed

    @property
    def judges_all(self) -> bool:
        """Whether the rules have changed since the sites were last judged."""
        return self.plan_changed or self.revises or self.state.judged_in_format < FORMAT


def site_rng(plan: Plan, site: str) -> np.random.Generator:
    """Random numbers for one site, which depend on no other site and on no order of work."""
    return np.random.default_rng([plan.split.seed, zlib.crc32(site.encode())])


def package_versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in PACKAGES}


def begin(workspace: Workspace, record: Manifest, plan_text: str, sources: Sequence[Source] = ()) -> Job:
    """Check the plan against the workspace."""
    # A date in the future would make early outcomes count. The sender may be a time zone ahead.
    for day in (it.as_of for it in sources if it.as_of and it.as_of > record.today + timedelta(days=1)):
        raise UsageError(f"--as-of {day} is in the future. Give the day that the extract was taken.")
    state, waiting = current_state(workspace), list[str]()
    if record.kind == "run" and state.plan_run:
        plan_text, waiting = as_agreed(stored_plan_text(workspace, state.plan_run), plan_text)
    plan = parse_plan(plan_text)
    changes = plan_changes(plan_in_force(workspace, state), plan) if record.kind in ("run", "adopt") else []
    it = PlanRecord(
        name=plan.name,
        sha256=digest(plan_text.encode()),
        seed=plan.split.seed,
        changes=changes,
        waiting=waiting,
    )
    record = record.but(plan=it, packages=package_versions())
    if plan.outcome.apart:
        sources = [in_its_feed(source, workspace.root) for source in sources]
        record = record.but(extracts=state.waiting if record.kind == "run" else [])
    elif any(source.holds == "outcomes" for source in sources):
        raise UsageError("--outcomes needs outcome.feed in the plan: separate, or events.")
    return Job(workspace, record, state, plan, plan_text, sources)


def check_kept(workspace: Workspace, extracts: Sequence[Extract]) -> None:
    tombstones = Tombstones(workspace)
    for extract in (it for it in extracts if it.sha256):
        if (name := tombstones.in_place_of(extract.kept_as)) is None:
            raise UsageError(f"The copy of {extract.name} has been deleted. Send the file again.")
        path, sha256 = workspace.root / name, extract.sha256 if name == extract.kept_as else Path(name).stem
        if not path.exists() or file_digest(path) != sha256:
            raise WorkspaceError(f"{name} is missing or was changed. {RESTORE}")
