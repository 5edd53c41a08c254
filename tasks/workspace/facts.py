"""What a record establishes about a site: its feed, the evidence on its versions, and its status."""

from datetime import date
from typing import Literal

from tasks.workspace.stored import Stored

Verdict = Literal["breach", "warning", "ok", "too_few_events"]
SiteState = Literal["active", "suspended", "closed"]
Jump = Literal["higher", "lower", "otherwise"]
Figure = tuple[float | None, float | None, float | None]  # estimate, low and high


class SuspectPeriod(Stored):
    """Rows after a site's last event, taken in before the gate could tell that its feed had stopped."""

    after: date
    sent_by: date  # once a later extract carries them, they count again


class Feed(Stored):
    """How a site's rows have been arriving."""

    last_extract: date  # the date of the newest extract that brought a new presentation
    last_arrival: date  # and the day that one last arrived
    repeats: bool = False  # more than one run has brought new presentations
    one_look: bool = True  # until rows count that came after the site's first extract
    among: int = 1  # the sites that were first looked at in the same run, and shared its 5%
    uncounted: bool = False  # most rows that fell due lately were never counted
    outcomes_late: bool = False  # they come apart, and have stopped keeping up with the rows
    suspect: list[SuspectPeriod] = []
    vendor_version: str | None = None  # that of its newest rows, where the plan has a version column
    jump: Jump | None = None  # how its newest risks differ from before


class Evidence(Stored):
    """How one version fares on patients that it has never seen. A row of `sites.parquet` has these fields.

    The counts and estimates are of the rows from `first_date`, or from `change_date` if a signal dates a
    change. A group too small to publish has none. `n`, `observed` and `expected` count rows, and `events`
    counts patients with the event. With weights or follow-up times, `expected` is weighted too.
    """

    model: str
    run_id: str
    verdict: Verdict = "too_few_events"
    cohort: str = "validation"
    rule: Literal["one_look", "nightly", "first_look_stands"] = "nightly"
    among: int = 1  # the looks that shared one 5%
    seasonal: bool = False  # the same dates in earlier years account for the signal
    suppressed: bool = False
    held: bool = False  # too few patients have changed for new figures, so any here are the earlier ones
    understates: bool | None = None  # all that is told of the network's level, while a site's is withheld
    moved: Literal["level", "spread", "both"] | None = None
    first_date: date | None = None
    last_date: date | None = None
    first_warning: date | None = None
    first_breach: date | None = None
    change_date: date | None = None
    n: int | None = None
    patients: int | None = None
    events: int | None = None
    observed: int | None = None
    censored: int = 0
    weighted_n: float | None = None
    weighted_events: float | None = None
    expected: float | None = None
    intercept: float | None = None
    intercept_low: float | None = None
    intercept_high: float | None = None
    slope: float | None = None
    slope_low: float | None = None
    slope_high: float | None = None
    real_threshold: float | None = None  # the true risk of a patient who is put at the threshold
    real_threshold_low: float | None = None
    real_threshold_high: float | None = None
    warning_evidence: float | None = None
    breach_evidence: float | None = None
    signal_level: float | None = None

    def figure(self, metric: str) -> Figure:
        """The intercept, the slope or the real threshold."""
        return getattr(self, metric), getattr(self, f"{metric}_low"), getattr(self, f"{metric}_high")

    @property
    def stands_from_first_look(self) -> bool:
        """Whether one look found this breach, and the nightly evidence has yet to take it over."""
        return self.verdict == "breach" and self.rule != "nightly"


class Proposed(Stored):
    """A version that waits for release."""

    version: str
    evidence: Evidence  # on the patients that came after it was made
    checks: dict[str, bool] = {}
    refines: bool = False  # it re-estimates a provisional version in use, and answers no breach
    lowers_risks: bool = False
    borrowed: bool = False  # it corrects a fault that the network shares, and its checks rest on the network

    @property
    def cleared(self) -> bool:
        return bool(self.checks) and all(self.checks.values())


class Judgement(Stored):
    """What judging a site found, about the version that was in use there."""

    evidence: Evidence
    findings: dict[str, str] = {}
    proposal: Proposed | None = None  # one that is no longer here has lapsed, or was re-estimated
    update: str | None = None  # the proposal's kind, if this record made it
    released: bool = False  # the proposal then went into use, as the plan allows
    shares_fault: bool = False  # the network is in breach, and this site's own rows do not say otherwise
    publishes: bool = False  # new figures, which the record's fingerprints are of
    waiting_for: str | None = None
    set_aside: str | None = None  # a file of the rows that may not make another proposal


class Check(Stored):
    name: str
    passed: bool
    text: str


class ProposalStatus(Stored):
    version: str
    cleared: bool
    checks: list[Check]
    approved_by: list[str] = []  # so far, where a release takes several people
    explanations: list[str] = []  # what else could account for the fault


class SiteStatus(Stored):
    """All that any output says of a site. `tasks.status` derives it, and nothing else does."""

    site: str
    verdict: Verdict | Literal["stalled", "refused"]
    in_use: str | None
    state: SiteState = "active"
    acknowledged_until: date | None = None  # a breach that a person knows of, and that no longer leads
    excluded: list[tuple[date, date]] = []  # the periods whose patients do not count
    evidence: str = ""
    action: str = ""
    findings: list[str] = []
    proposal: ProposalStatus | None = None
    refused: list[str] = []


class SiteResult(SiteStatus):
    """A site's status as a record left it, and what that record did there."""

    model: str | None  # the proposal, or else the version in use
    judged: str | None = None  # the version that this record judged
    update: str | None = None
