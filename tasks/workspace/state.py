"""Where everything stands: the plan, the model, each site, and what people have decided."""

from datetime import date
from typing import Any

from calcore.errors import UsageError
from calcore.words import WHOLE
from expectations.fields import nearest, plain
from tasks.workspace.decisions import Adopt, Exclude, PersonsDecision, Withdraw
from tasks.workspace.facts import Evidence
from tasks.workspace.manifest import FORMAT, Extract, Holds, VersionRows
from tasks.workspace.sites import SiteRecord
from tasks.workspace.stored import WHOLE_FILE, Stored
from tasks.workspace.versions import version_number


class Refusal(Stored):
    run_id: str
    files: list[str]
    reasons: list[str]
    by_the_gate: bool  # and so a person may accept it
    of_outcomes: bool = False  # and so only outcomes that pass will end it


class Removal(Stored):
    """A withdrawal or an exclusion that stands."""

    decision: Withdraw | Exclude
    rested: list[str]  # the versions that were fitted on its rows


class State(Stored):
    plan_run: str | None = None  # the record whose plan.yaml is in force
    plan_revision: int = 0
    waiting_changes: list[str] = []  # to the plan, until someone adopts them
    adopting: list[Adopt] = []  # the approvals so far, where that takes several people
    generations: list[str] = []  # the first version of each
    challengers: dict[str, dict[str, Any]] | None = None  # where they are no longer the first version's own
    treated: tuple[str, str] | None = None  # the last adoption, and its file of who was treated until then
    sites: dict[str, SiteRecord] = {}
    retired: dict[str, SiteRecord] = {}  # merged into another, or left without a row
    renamed: dict[str, str] = {}  # from each former name to the next
    removals: dict[str, Removal] = {}  # by record
    erased: list[str] = []  # the files of keyed hashes
    pruned_through: int = 0
    untold: dict[str, PersonsDecision] = {}  # by record: those since the last run, which tells of them
    jumps: dict[str, str] = {}  # by site, as its last scores showed them
    network: Evidence | None = None
    refusals: dict[str, Refusal] = {}  # until the site's next accepted extract
    faults: dict[str, str] = {}  # why a site, or `all`, could not be judged; until it has been
    failed_pulls: dict[Holds, str] = {}  # why, until that query gives a result
    still_to_pull: dict[Holds, date | None] = {}  # from when. A query that is not here has it all to do
    waiting: list[Extract] = []
    newest_undated: date = date.min  # the date that the newest extract without one ranks as
    version_rows: dict[str, VersionRows] = {}
    ledger_caches: dict[str, str] = {}
    judged_in_format: int = FORMAT  # under an older one, the next run judges every site afresh

    @property
    def first_model(self) -> str | None:
        """The version that serves every site which has no correction of its own."""
        return self.generations[-1] if self.generations else None

    @property
    def versions(self) -> list[str]:
        own = (it for site in (*self.sites.values(), *self.retired.values()) for it in site.versions)
        return [*self.generations, *own]

    @property
    def highest_version_number(self) -> int:
        return max(map(version_number, self.versions), default=0)

    @property
    def watched(self) -> dict[str, SiteRecord]:
        return {name: site for name, site in self.sites.items() if site.state != "closed"}

    @property
    def unplaced(self) -> list[str]:
        """What went wrong with the data, where that belongs to no one site."""
        refused = (self.refusals[name] for name in (WHOLE_FILE, WHOLE) if name in self.refusals)
        return [*(reason for it in refused for reason in it.reasons), *self.failed_pulls.values()]

    def site(self, name: str) -> SiteRecord:
        """The site that a person names."""
        if name in self.renamed:
            raise UsageError(f"{name} is now {self.name_now(name)}. Give that name.")
        if name not in self.sites:
            raise UsageError(f"This workspace has no site {name}. {nearest(name, self.sites)}")
        return self.sites[name]

    def is_corrected(self, name: str) -> bool:
        """Whether the site uses a version of its own."""
        return name in self.sites and self.sites[name].in_use != self.first_model

    def name_now(self, name: str) -> str:
        """Files, old and new, may go on using a former name."""
        while name in self.renamed:
            name = self.renamed[name]
        return name

    def names_of(self, site: str) -> set[str]:
        """Its present name, and every former one."""
        now = self.name_now(site)
        return {now, *(it for it in self.renamed if self.name_now(it) == now)}

    @property
    def plain_names_now(self) -> dict[str, str]:
        """The same, for names as outcomes store them."""
        return {plain(old): plain(self.name_now(old)) for old in self.renamed}

    def set_aside(self, name: str) -> str | None:
        """The rows that may not make a proposal. One that rested on rows which are gone bars none."""
        site = self.sites[name]
        return (
            None
            if any(site.set_aside_after in it.rested for it in self.removals.values())
            else site.set_aside
        )

    def excluded(self, site: str) -> list[tuple[date, date]]:
        periods = (it.decision for it in self.removals.values() if isinstance(it.decision, Exclude))
        return [(it.first, it.last) for it in periods if site in map(self.name_now, it.sites)]
