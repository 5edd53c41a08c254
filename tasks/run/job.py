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
from tasks.run.plan_changes import plan_changes
from tasks.workspace.chain import RESTORE
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Extract, Holds, Manifest, PlanRecord
from tasks.workspace.plans import plan_in_force
from tasks.workspace.state import State, current_state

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
    lists_problems: bool = True  # in a file under private/
    pulls: Sequence[Holds] = ()  # the plan's queries that it is to pull
    plan_folder: Path = Path()  # where the path of an SQLite database starts
    since: date | None = None  # a person may ask a pull to reach further back

    def pulling(self, plan_file: Path, since: date | None = None) -> Job:
        pulls = [holds for holds in get_args(Holds) if getattr(self.plan.sources, holds)]
        if since and not pulls:
            raise UsageError("--since is for a plan with sources, and this one has none.")
        return replace(self, pulls=pulls, plan_folder=plan_file.absolute().parent, since=since)

    @cached_property
    def models(self) -> ModelStore:
        return ModelStore(self.workspace, self.state)

    @property
    def plan_changed(self) -> bool:
        return bool(self.record.plan and self.record.plan.changes)

    @property
    def plan_revision(self) -> int:
        return self.state.plan_revision + self.plan_changed

    @property
    def judges_all(self) -> bool:
        """Whether the rules have changed since the sites were last judged."""
        return self.plan_changed or self.state.judged_in_format < FORMAT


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
    plan, state = parse_plan(plan_text), current_state(workspace)
    changes = plan_changes(plan_in_force(workspace, state), plan) if record.kind == "run" else []
    it = PlanRecord(name=plan.name, sha256=digest(plan_text.encode()), seed=plan.split.seed, changes=changes)
    record = record.but(plan=it, packages=package_versions())
    if plan.outcome.apart:
        sources = [in_its_feed(source, workspace.root) for source in sources]
        record = record.but(extracts=state.waiting if record.kind == "run" else [])
    elif any(source.holds == "outcomes" for source in sources):
        raise UsageError("--outcomes needs outcome.feed in the plan: separate, or events.")
    return Job(workspace, record, state, plan, plan_text, sources)


def check_kept(workspace: Workspace, extracts: Sequence[Extract]) -> None:
    for extract in (it for it in extracts if it.sha256):
        path = workspace.root / extract.kept_as
        if not path.exists() or file_digest(path) != extract.sha256:
            raise WorkspaceError(f"{extract.kept_as} is missing or was changed. {RESTORE}")
