"""One record, as its own page sees it."""

from dataclasses import dataclass
from pathlib import Path

from expectations.plan import Plan, load_plan
from tasks.reports.stored import RunTables
from tasks.reports.view import View
from tasks.status import status_of
from tasks.workspace.effects import apply
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.plans import PLAN_FILE
from tasks.workspace.state import State


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    plan: Plan
    before: State
    view: View  # of the workspace as this record leaves it

    @classmethod
    def of(cls, workspace: Workspace, folder: Path, manifest: Manifest, before: State) -> Run:
        plan, state = load_plan(folder / PLAN_FILE), apply(before, manifest)
        status = status_of(state, plan, manifest.today)
        return cls(manifest, plan, before, View(workspace, state, plan, status, {manifest.run_id: folder}))

    @property
    def stored(self) -> RunTables:
        return self.view.stored(self.manifest.run_id)
