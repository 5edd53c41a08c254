"""Where everything stands: a function of the records, and of nothing else."""

from contextlib import suppress
from datetime import date
from typing import Literal, assert_never

from pydantic import ValidationError

from calcore.errors import UsageError, WorkspaceError
from calcore.words import WHOLE
from expectations.fields import nearest
from tasks.workspace.chain import MANIFEST, RESTORE, number_of, numbered_twice, read_manifest, run_ids
from tasks.workspace.decisions import Accept, PersonsDecision, Reject, Release, Rollback
from tasks.workspace.facts import Evidence, Feed, Judgement, Proposed
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Extract, Holds, Manifest, VersionRows
from tasks.workspace.stored import WHOLE_FILE, Stored

CACHE = "cache/state.json"

Happening = Literal["proposed", "re-estimated", "lapsed", "released", "rejected", "rolled back"]


class LogEntry(Stored):
    """One thing that happened to a version at a site."""

    what: Happening
    version: str  # for a rollback, the one that returned
    replaced: str | None = None  # the version in use until then, or the proposal that was re-estimated
    run_id: str
    on: date
    data_date: date | None  # of the newest patient who counted by then
    kind: str | None = None  # of a new version
    by: str | None = None  # None where no person decided
    reason: str | None = None
    overridden: bool = False


class SiteRecord(Stored):
    """One site, as the records leave it."""

    feed: Feed
    evidence: Evidence  # on the version in use, always
    earlier_in_use: list[str] = []  # oldest first; what a rollback returns to
    findings: dict[str, str] = {}
    proposal: Proposed | None = None
    shares_fault: bool = False
    waiting_for: str | None = None
    set_aside: str | None = None
    declined: bool = False  # a person has turned a version down, and the site is yet to be judged again
    log: list[LogEntry] = []

    @property
    def in_use(self) -> str:
        return self.evidence.model

    @property
    def borrows(self) -> bool:
        return bool(self.proposal and self.proposal.borrowed)

    @property
    def versions(self) -> list[str]:
        """Every version that was made for this site."""
        return [entry.version for entry in self.log if entry.kind]

    @property
    def vetoed(self) -> bool:
        """Whether the last word that a person had here was no. No release is automatic until it is yes."""
        return next((entry.what != "released" for entry in reversed(self.log) if entry.by), False)


class Refusal(Stored):
    run_id: str
    files: list[str]
    reasons: list[str]
    by_the_gate: bool  # and so a person may accept it
    of_outcomes: bool = False  # and so only outcomes that pass will end it


class State(Stored):
    plan_run: str | None = None  # the run whose plan.yaml is in force
    plan_revision: int = 0
    first_model: str | None = None
    sites: dict[str, SiteRecord] = {}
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
    def versions(self) -> list[str]:
        own = [version for site in self.sites.values() for version in site.versions]
        return [self.first_model, *own] if self.first_model else []

    @property
    def unplaced(self) -> list[str]:
        """What went wrong with the data, where that belongs to no one site."""
        refused = (self.refusals[name] for name in (WHOLE_FILE, WHOLE) if name in self.refusals)
        return [*(reason for it in refused for reason in it.reasons), *self.failed_pulls.values()]

    def site(self, name: str) -> SiteRecord:
        """The site that a person names."""
        if name not in self.sites:
            raise UsageError(f"This workspace has no site {name}. {nearest(name, self.sites)}")
        return self.sites[name]


def apply(state: State, record: Manifest) -> State:
    """The state after one more record: what a person decided, then what came in, then what was found."""
    if record.kind == "backtest":
        return state
    sites, first_model = dict(state.sites), record.first_model or state.first_model
    if decision := record.decision:
        sites |= {
            name: _decided(sites[name], name, decision, record) for name in decision.sites if name in sites
        }
    for name, feed in record.feeds.items():
        untested = Evidence(model=str(first_model), run_id=record.run_id)
        sites[name] = (
            sites[name].but(feed=feed) if name in sites else SiteRecord(feed=feed, evidence=untested)
        )
    for name, judgement in record.judgements.items():
        sites[name] = _judged(sites[name], judgement, record)
    judged = {*record.judgements, WHOLE} if record.judgements else set()
    undated = (it.rank[0] for it in record.extracts if it.arrival and it.rows_file)
    state = state.but(
        faults={name: it for name, it in state.faults.items() if name not in judged} | record.faults,
        newest_undated=max([state.newest_undated, *undated]),
        first_model=first_model,
        sites=dict(sorted(sites.items())),
        network=record.network or state.network,
        version_rows=state.version_rows | record.version_rows,
        ledger_caches=state.ledger_caches | record.ledger_caches,
    )
    if record.kind != "run":
        return state
    state = _after_pulls(state, record).but(waiting=record.waiting)
    if record.failure:
        return state
    return state.but(
        plan_run=record.run_id if first_model else None,  # until there is a model, any plan will do
        plan_revision=state.plan_revision + bool(record.plan and record.plan.changes),
        refusals=_refusals(state.refusals, record),
        judged_in_format=record.format,
    )


def _after_pulls(state: State, record: Manifest) -> State:
    failed = dict(state.failed_pulls) if not record.plan_reads_otherwise else {}
    still = dict(state.still_to_pull) if not record.plan_reads_otherwise else {}
    for it in (it for it in record.extracts if it.since):
        failed.pop(it.holds, None)
        failed |= {it.holds: " ".join(it.refused[WHOLE_FILE])} if it.unreadable else {}
        if state.first_model:
            still[it.holds] = it.since if it.refused else None
    return state.but(failed_pulls=failed, still_to_pull=still)


def _refusals(before: dict[str, Refusal], record: Manifest) -> dict[str, Refusal]:
    passed = {
        False: {*record.passed, WHOLE_FILE} if record.passed else set(),
        True: {site for it in record.extracts if it.passed for site in (*it.passed, WHOLE_FILE)},
    }
    standing = {site: it for site, it in before.items() if site not in passed[it.of_outcomes]}
    for site in record.refusals:
        if own := [it for it in record.extracts if site in it.refused and not it.failed_pull]:
            standing[site] = Refusal(
                run_id=record.run_id,
                files=[it.name for it in own],
                reasons=list(dict.fromkeys(reason for it in own for reason in it.refused[site])),
                by_the_gate=not all(it.unreadable for it in own),
                of_outcomes=all(it.holds == "outcomes" for it in own),
            )
    return standing


def _decided(site: SiteRecord, name: str, decision: PersonsDecision, record: Manifest) -> SiteRecord:
    signed = {"by": decision.by, "reason": decision.reason}
    match decision:
        case Release():
            return _released(site, record, overridden=name in decision.overridden, **signed)
        case Reject():
            site = site.but(proposal=None, declined=True)
            return _logged(site, record, "rejected", decision.versions[name], **signed)
        case Rollback():
            back_to, earlier = decision.versions[name], site.earlier_in_use
            site = _logged(
                _lapsed(site, record), record, "rolled back", back_to, replaced=site.in_use, **signed
            )
            untested = Evidence(model=back_to, run_id=record.run_id)
            return _in_use(site, untested, earlier[: earlier.index(back_to)]).but(declined=True)
        case Accept():
            return site
        case _:
            assert_never(decision)


def _judged(site: SiteRecord, found: Judgement, record: Manifest) -> SiteRecord:
    site = site.but(evidence=found.evidence, declined=False)
    if found.proposal is None:
        site = _lapsed(site, record)
    elif found.update:
        earlier = site.proposal and site.proposal.version
        what: Happening = "re-estimated" if earlier or found.proposal.refines else "proposed"
        site = _logged(site, record, what, found.proposal.version, replaced=earlier, kind=found.update)
    site = site.but(
        findings=found.findings,
        proposal=found.proposal,
        shares_fault=found.shares_fault,
        waiting_for=found.waiting_for,
        set_aside=found.set_aside or site.set_aside,
    )
    return _released(site, record) if found.released else site


def _released(site: SiteRecord, record: Manifest, **details: object) -> SiteRecord:
    proposal = site.proposal
    assert proposal is not None
    site = _logged(site, record, "released", proposal.version, replaced=site.in_use, **details)
    return _in_use(site, proposal.evidence.but(run_id=record.run_id), [*site.earlier_in_use, site.in_use])


def _in_use(site: SiteRecord, evidence: Evidence, earlier: list[str]) -> SiteRecord:
    """Another version scores the patients. Of what was found, only what no update mends is carried over."""
    lasting = {key: text for key, text in site.findings.items() if key.startswith("discrimination/")}
    return SiteRecord(
        feed=site.feed, evidence=evidence, earlier_in_use=earlier, findings=lasting, log=site.log
    )


def _lapsed(site: SiteRecord, record: Manifest) -> SiteRecord:
    return _logged(site, record, "lapsed", site.proposal.version) if site.proposal else site


def _logged(
    site: SiteRecord, record: Manifest, what: Happening, version: str, **details: object
) -> SiteRecord:
    data_date = site.evidence.last_date or (site.log[-1].data_date if site.log else None)
    when = {"run_id": record.run_id, "on": record.today, "data_date": data_date}
    entry = LogEntry.model_validate({"what": what, "version": version} | when | details)
    return site.but(log=[*site.log, entry])


def current_state(workspace: Workspace, *, through: int | None = None) -> State:
    """The state after every record, or after those `through` a number.

    The cache saves reading them all. It is used only if a record holds its hash, so it cannot mislead.
    """
    known = [it for it in run_ids(workspace) if through is None or number_of(it) <= through]
    if twins := numbered_twice(known):
        raise WorkspaceError(f"{twins} {RESTORE}")
    cached = b""
    with suppress(OSError):
        cached = (workspace.root / CACHE).read_bytes()
    state, start, seal = State(), 0, digest(cached)
    # A crash after a commit leaves the cache one record behind. Further back, it is not worth looking.
    for at in range(len(known) - 1, max(len(known) - 3, -1), -1):
        if read_manifest(workspace, known[at]).state_cache == seal:
            with suppress(ValidationError):
                state, start = State.model_validate_json(cached), at + 1
            break
    for at in range(start, len(known)):
        record = read_manifest(workspace, known[at])
        # Without one of the records, the rest would put the wrong version into use.
        if record.previous != (file_digest(workspace.runs / known[at - 1] / MANIFEST) if at else None):
            raise WorkspaceError(
                f"Run {known[at]} does not follow the record that stands before it. {RESTORE}"
            )
        state = apply(state, record)
    return state


def cached_form(state: State) -> bytes:
    return state.model_dump_json(exclude_defaults=True).encode()
