"""The record of one run or decision. It holds what happened; `state.apply` works out what follows."""

from datetime import date, datetime
from typing import Any, Literal

from tasks.workspace.decisions import PersonsDecision
from tasks.workspace.facts import Evidence, Feed, Judgement, Jump, SiteResult
from tasks.workspace.stored import Stored

FORMAT = 2

type Computed = Literal["run", "backtest", "score"]
type OfSites = Literal["release", "reject", "rollback", "acknowledge", "suspend", "resume", "close", "rename"]
type Kind = Computed | OfSites | Literal["withdraw", "exclude", "adopt", "erase", "prune"]
Holds = Literal["rows", "outcomes"]


class VersionRows(Stored):
    """The patients' files behind a version. They are named here, so that its id does not depend on them."""

    seen: str | None = None  # the rows that counted when it was made, and which of them fitted it
    reference: str | None = None  # a sample of those, with their values, for the gate


class Extract(Stored):
    """One input file, as kept and as dated."""

    name: str
    sha256: str  # empty where no copy could be kept
    site: str | None
    as_of: date
    holds: Holds = "rows"
    since: date | None = None  # if it was pulled from a database, how far back the query reached
    arrival: int = 0  # orders extracts that state no date, when they arrive on one day
    ranks_as: date | None = None  # for such an extract, the later date that it takes if the clock went back
    accepted: list[str] = []  # sites that a person let through the gate
    rows_file: str | None = None  # its cleaned rows that passed the gate
    passed: list[str] = []  # for outcomes, `all`, and the sites whose refusals it ends
    refused: dict[str, list[str]] = {}
    unreadable: bool = False  # turned away whole, and not by the gate
    problems_file: str | None = None
    redacted: str | None = None  # if it held an erased patient, the copy without them; empty if none

    @property
    def rank(self) -> tuple[date, int]:
        """Of two extracts that carry one row, the higher wins."""
        return self.ranks_as or self.as_of, self.arrival

    @property
    def identity(self) -> str:
        """The same for one delivery, in however many runs it was read."""
        return f"{self.sha256} {self.as_of} {self.holds} {self.site or ''}"

    @property
    def failed_pull(self) -> bool:
        return self.since is not None and self.unreadable

    @property
    def as_asked(self) -> Extract:
        """As it was before it was read, to be read again."""
        return self.but(
            rows_file=None, problems_file=None, redacted=None, passed=[], refused={}, unreadable=False
        )

    @property
    def kept_as(self) -> str:
        return f"private/extracts/{self.sha256}/{self.name}"


class RowCounts(Stored):
    """`read` is `duplicates` + `excluded` + `kept`; the last three are parts of those."""

    read: int = 0
    duplicates: int = 0
    excluded: int = 0
    kept: int = 0
    already_known: int = 0  # of duplicates
    refused: int = 0  # of excluded
    awaiting_follow_up: int = 0  # of kept


class OutcomeCounts(Stored):
    """Of outcomes that came apart. `read` is `duplicates` + `excluded` + `kept`."""

    read: int | None = 0  # a record withholds those that would count a few events
    duplicates: int | None = 0
    excluded: int | None = 0
    kept: int | None = 0
    unmatched: int | None = 0  # of all that were ever kept, those that have found no presentation yet


class Failure(Stored):
    """Why no model could be made."""

    kind: Literal["data", "fit"]
    message: str


class PlanRecord(Stored):
    name: str
    sha256: str
    seed: int
    changes: list[str] = []
    waiting: list[str] = []  # changes that were asked for, and take effect only by `adopt`


class Revision(Stored):
    """What building the ledgers again found."""

    changed: list[str] = []  # the sites whose presentations are no longer the same
    emptied: list[str] = []  # and those that have none left
    rested: list[str] = []  # the versions that were fitted on presentations that are gone
    published: dict[str, str] = {}  # by site: an earlier publication whose patients are nearly today's


class Tombstone(Stored):
    """A file under private/ that this record deletes."""

    name: str
    why: Literal["erased", "pruned"]
    successor: str | None = None  # the same file without an erased patient


class Scoring(Stored):
    """One call of `score`."""

    extract: str
    sha256: str
    scores: str  # the file under private/ that says who got which risk from which version
    versions: dict[str, list[str]]  # by site, with `all` for any that are not known
    threshold: float
    jumps: dict[str, Jump] = {}


class Manifest(Stored):
    format: Literal[1, 2] = 2  # as stored: an older record is read into this shape
    run_id: str
    kind: Kind
    at: datetime
    today: date  # the machine's own date, by which extracts arrive and sites fall silent
    user: str
    trigger: str
    prefect_run: str | None = None
    previous: str | None  # the SHA-256 of the manifest before this one
    plan: PlanRecord | None = None
    packages: dict[str, str] = {}
    extracts: list[Extract] = []
    fit_until: date | None = None  # as asked of a backtest
    rows: RowCounts = RowCounts()
    outcomes: OutcomeCounts | None = None
    waiting: list[Extract] = []  # with two feeds and no model yet, those that the next run takes again
    failure: Failure | None = None
    decision: PersonsDecision | None = None
    replay: Revision | None = None
    reread: dict[str, str] | None = None  # every rows file that a new plan reads otherwise, and its new one
    treated: str | None = None  # a file of who was treated under the plan that this record replaces
    erased: str | None = None  # a file of the keyed hashes by which later extracts are kept clear
    tombstones: list[Tombstone] = []
    pruned_through: int = 0  # the last record whose extracts have been pruned
    scoring: Scoring | None = None
    challengers: dict[str, dict[str, Any]] | None = None  # their equations, if the plan's have changed
    fingerprints: str | None = None  # a file that tells how many patients have changed since these figures
    first_model: str | None = None  # if this record made it, and so began a generation
    version_rows: dict[str, VersionRows] = {}  # of the versions that it made
    passed: list[str] = []  # the sites whose rows were taken in
    feeds: dict[str, Feed] = {}  # those that changed
    judgements: dict[str, Judgement] = {}
    network: Evidence | None = None  # on every site's patients, each under the version in use there
    overall: str | None = None  # the verdict on this run's sites together, where one look is valid
    faults: dict[str, str] = {}  # why a site, or `all` of them together, could not be judged
    page_fault: str | None = None  # why this record's page could not be drawn
    sites: list[SiteResult] = []
    models: dict[str, str] = {}  # the SHA-256 of each version that this run applied or made
    files: dict[str, str] = {}  # the SHA-256 of each file that it added outside its own folder
    outputs: dict[str, str] = {}  # and inside
    ledger_caches: dict[str, str] = {}  # the SHA-256 of each cache that it left, so that none is trusted
    state_cache: str | None = None

    @property
    def refusals(self) -> dict[str, list[str]]:
        """The reasons by site, over all the extracts."""
        reasons: dict[str, list[str]] = {}
        for extract in self.extracts:
            for site, texts in extract.refused.items():
                reasons[site] = list(dict.fromkeys([*reasons.get(site, []), *texts]))
        return reasons

    @property
    def refused(self) -> bool:
        return bool(self.refusals)

    @property
    def plan_reads_otherwise(self) -> bool:
        """Whether the plan has changed in a way that could make other rows of the same database."""
        reading = ("sources", "extract", "outcome", "columns", "sites", "model", "challengers")
        return any(change.startswith(reading) for change in (self.plan.changes if self.plan else ()))

    @property
    def data_date(self) -> date | None:
        return max((extract.as_of for extract in self.extracts), default=None)
