"""A workspace at one moment, as the pages see it."""

from dataclasses import dataclass, field
from pathlib import Path

from calcore.verdict import DEFAULT_TOLERANCE
from expectations.plan import Plan
from tasks.reports.comparison import Compared
from tasks.reports.stored import Group, RunTables, Terms
from tasks.rules import tolerance_of
from tasks.status import Status
from tasks.workspace.layout import Workspace
from tasks.workspace.state import State


@dataclass(frozen=True)
class View:
    workspace: Workspace
    state: State
    plan: Plan | None
    status: Status
    staged: dict[str, Path] = field(default_factory=dict)  # the folder of a record that is not committed yet
    _stored: dict[str, RunTables] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.plan.name if self.plan else "calwatch"

    @property
    def terms(self) -> Terms:
        plan = self.plan
        if plan is None:
            return Terms(DEFAULT_TOLERANCE, None)
        return Terms(tolerance_of(plan), plan.threshold, words=plan.said, dated=bool(plan.extract.date))

    def stored(self, run_id: str) -> RunTables:
        if run_id not in self._stored:
            nightly = {name for name, site in self.state.sites.items() if not site.feed.one_look}
            folder = self.staged.get(run_id, self.workspace.runs / run_id)
            self._stored[run_id] = RunTables(folder, self.terms, nightly)
        return self._stored[run_id]

    def in_use(self, site: str) -> Group | None:
        """The newest statistics of the version in use at a site, if it has met any patients."""
        record = self.state.sites.get(site)
        return self.stored(record.evidence.run_id).group(site, record.in_use) if record else None

    def compared(self, site: str) -> Compared | None:
        """A site's proposal beside its version in use, as of the last record that checked it."""
        proposal = self.state.sites[site].proposal
        return Compared.of(self.stored(proposal.evidence.run_id), site) if proposal else None
