"""What a run is asked to do, fixed before any step starts."""

import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np

from calcore.errors import UsageError
from expectations.plan import Plan, parse_plan
from tasks.extracts import date_in_name
from tasks.run.plan_changes import plan_changes
from tasks.workspace.chain import RESTORE, blank_record, manifests, number_of, run_ids
from tasks.workspace.files import PRIVATE_FILE, digest, file_digest, move_into_place
from tasks.workspace.layout import Workspace, WorkspaceError
from tasks.workspace.manifest import FORMAT, Extract, Manifest, PlanRecord
from tasks.workspace.plans import plan_in_force
from tasks.workspace.state import State, current_state

PACKAGES = ("calwatch", "great-expectations", "numpy", "pandas", "prefect", "pyarrow", "scipy", "statsmodels")


@dataclass(frozen=True)
class Source:
    """A file to take in, with what the caller knows about it."""

    path: Path
    site: str | None = None
    as_of: date | None = None
    arrived: date | None = None


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    record: Manifest  # as begun
    state: State  # before it
    plan: Plan
    plan_text: str
    lists_problems: bool = True  # in a file under private/
    unkept: Path | None = None  # the extract itself, for a trial that keeps no copy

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


def begin(workspace: Workspace, record: Manifest, plan_text: str, sources: Sequence[Source]) -> Job:
    """Check the plan against the workspace, and keep a copy of each extract. The copy is what gets read."""
    job = _planned(workspace, record, plan_text)
    extracts = [_keep(workspace, record, source, place) for place, source in enumerate(sources)]
    kept = {
        "extracts": sorted(extracts, key=lambda extract: (extract.as_of, extract.arrival)),
        "files": {extract.kept_as: extract.sha256 for extract in extracts},
    }
    return replace(job, record=job.record.but(**kept))


def trial(workspace: Workspace, plan_text: str, source: Source) -> Job:
    """The job that a run would begin now, with no lock taken and no copy kept."""
    record = blank_record(len(run_ids(workspace)) + 1, "run", "check", None)
    extract = _described(workspace, record, source, file_digest(source.path), 0)
    record = record.but(run_id="check", extracts=[extract])
    return replace(_planned(workspace, record, plan_text), unkept=source.path)


def _planned(workspace: Workspace, record: Manifest, plan_text: str) -> Job:
    plan, state = parse_plan(plan_text), current_state(workspace)
    changes = plan_changes(plan_in_force(workspace, state), plan) if record.kind == "run" else []
    described = {
        "plan": PlanRecord(
            name=plan.name, sha256=digest(plan_text.encode()), seed=plan.split.seed, changes=changes
        ),
        "packages": package_versions(),
    }
    return Job(workspace, record.but(**described), state, plan, plan_text)


def check_kept(workspace: Workspace, extracts: Sequence[Extract]) -> None:
    for extract in extracts:
        path = workspace.root / extract.kept_as
        if not path.exists() or file_digest(path) != extract.sha256:
            raise WorkspaceError(f"{extract.kept_as} is missing or was changed. {RESTORE}")


def clear_inbox(sources: Sequence[Source], manifest: Manifest) -> None:
    """Remove the files that a committed run has kept. One written again meanwhile waits for the next."""
    kept = {(extract.name, extract.site, extract.sha256) for extract in manifest.extracts}
    for source in sources:
        with suppress(FileNotFoundError):
            if (source.path.name, source.site, file_digest(source.path)) in kept:
                source.path.unlink()


def _keep(workspace: Workspace, record: Manifest, source: Source, place: int) -> Extract:
    staged = workspace.staging / "extract"
    staged.touch(mode=PRIVATE_FILE)
    shutil.copyfile(source.path, staged)
    extract = _described(workspace, record, source, file_digest(staged), place)
    move_into_place(staged, workspace.private_folder("extracts", extract.sha256) / extract.name)
    return extract


def _described(workspace: Workspace, record: Manifest, source: Source, sha256: str, place: int) -> Extract:
    """Date an extract. A date in the future would make early outcomes count, and outrank every correction."""
    extract = partial(Extract, name=source.path.name, sha256=sha256, site=source.site)
    tomorrow = record.today + timedelta(days=1)  # the sender may be a time zone ahead
    if source.as_of and source.as_of > tomorrow:
        raise UsageError(f"--as-of {source.as_of} is in the future. Give the day that the extract was taken.")
    if (stated := source.as_of or date_in_name(source.path)) and stated <= tomorrow:
        return extract(as_of=stated)
    # The same file sent again is no newer than it was.
    if (workspace.private / "extracts" / sha256).exists():
        for manifest in manifests(workspace, newest_first=True):
            for earlier in manifest.extracts:
                if (earlier.sha256, earlier.site) == (sha256, source.site) and earlier.rows_file:
                    return extract(as_of=earlier.as_of, arrival=earlier.arrival)
    return extract(
        as_of=source.arrived or record.today, arrival=(number_of(record.run_id) << 12) + min(place, 4095)
    )
