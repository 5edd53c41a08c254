"""The record of one run or decision, and the state that it leaves."""

from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1
WHOLE = "all"  # the site name of a run's sites together
WHOLE_FILE = ""  # stands for the site when a file that names its own sites cannot be read

Kind = Literal["run", "backtest", "release", "reject", "rollback"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Doubt(Stored):
    """Rows after a site's last event, taken in before the gate could tell that its feed had stopped."""

    after: date
    sent_by: date  # once a later extract carries them, they count again


class Standing(Stored):
    """Where one site stands."""

    latest: str
    in_use: str
    earlier_in_use: list[str] = []  # oldest first; what a rollback returns to
    versions: list[str] = []  # every version made for this site
    withdrawn: list[str] = []  # rejected or rolled back
    set_aside: str | None = None  # rows that a person's decision took out of the nightly evidence
    doubts: list[Doubt] = []
    ledger: str | None = None  # the cached ledger's file
    one_look: bool = True  # until rows count that came after the site's first extract
    verdict: str = "too_few_events"
    judged: str | None = None  # the version that the verdict is about
    breached: list[str] = []  # every version that has breached here
    action: str = ""
    findings: dict[str, str] = {}
    evidence_run: str | None = None
    last_extract: date  # the date of the newest extract that brought a new presentation
    last_arrival: date  # and the day that one last arrived
    silent: bool = False


class Refusal(Stored):
    run_id: str
    reasons: list[str]


class State(Stored):
    """All that the next run needs to know."""

    plan_run: str | None = None  # the run whose plan.yaml is in force
    plan_revision: int = 0
    first_model: str | None = None
    sites: dict[str, Standing] = {}
    refusals: dict[str, Refusal] = {}  # until the site's next accepted extract


class Extract(Stored):
    """One input file, as kept and as dated."""

    name: str
    sha256: str
    site: str | None
    as_of: date
    arrival: int = 0  # orders extracts that state no date, when they arrive on one day
    accepted: list[str] = []  # sites that a person let through the gate
    rows_file: str | None = None  # its cleaned rows that passed the gate
    refused: dict[str, list[str]] = {}
    unreadable: bool = False  # refused before the gate
    problems_file: str | None = None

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


class SiteResult(Stored):
    site: str
    verdict: str
    action: str
    model: str | None  # the site's latest version after this run
    in_use: str | None
    judged: str | None = None  # the version that the verdict is about, if this run judged it
    update: str | None = None
    findings: list[str] = []
    refused: list[str] = []


class PersonsDecision(Stored):
    by: str
    reason: str
    sites: list[str]
    version: str | None = None  # released, rejected, or rolled back to
    replaced: str | None = None  # in use until then
    refused_run: str | None = None  # whose extract was accepted


class Failure(Stored):
    """Why no model could be made."""

    kind: Literal["data", "fit"]
    message: str


class PlanRecord(Stored):
    name: str
    sha256: str
    seed: int
    changes: list[str] = []


class Manifest(Stored):
    format: int = FORMAT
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
    sites: list[SiteResult] = []
    overall: str | None = None  # the verdict on all sites together, where one look is valid
    failure: Failure | None = None
    decision: PersonsDecision | None = None
    models: dict[str, str] = {}  # the SHA-256 of each version that this run applied or made
    files: dict[str, str] = {}  # the SHA-256 of each file that it added outside its own folder
    outputs: dict[str, str] = {}  # and inside
    state: State

    @property
    def refused(self) -> bool:
        return any(extract.refused for extract in self.extracts)
