"""One site as the records leave it, and what each thing that can happen there does to it."""

from datetime import date
from typing import Literal

from tasks.workspace.decisions import Acknowledge, PersonsDecision, Reject, Release, Rollback, SetState
from tasks.workspace.facts import Evidence, Feed, Judgement, Proposed, SiteState
from tasks.workspace.manifest import Manifest
from tasks.workspace.stored import Stored

type OfProposal = Literal["proposed", "re-estimated", "lapsed", "approved", "rejected"]
type Happening = OfProposal | Literal["released", "rolled back", "adopted", "vendor changed"]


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
    vendor_version: str | None = None  # the one that the site changed to


class SiteRecord(Stored):
    feed: Feed
    evidence: Evidence  # on the version in use, always
    state: SiteState = "active"
    acknowledged_until: date | None = None
    earlier_in_use: list[str] = []  # oldest first; what a rollback returns to
    by_vendor_version: dict[str, list[str]] = {}  # the same and the one in use, under the vendor's others
    findings: dict[str, str] = {}
    proposal: Proposed | None = None
    shares_fault: bool = False
    waiting_for: str | None = None
    set_aside: str | None = None
    set_aside_after: str | None = None  # the proposal whose lapse set those rows aside, if no person did
    declined: bool = False  # a person has turned a version down, and the site is yet to be judged again
    published: str | None = None  # the file of fingerprints that goes with its last figures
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
        last = next((entry.what for entry in reversed(self.log) if entry.by), None)
        return last in ("rejected", "rolled back")

    @property
    def approved_by(self) -> list[str]:
        """Approvals are of one version, so a proposal that is re-estimated starts again."""
        version = self.proposal and self.proposal.version
        return [it.by for it in self.log if it.what == "approved" and it.version == version and it.by]


def untested(version: str, record: Manifest) -> Evidence:
    return Evidence(model=version, run_id=record.run_id)


def decided(site: SiteRecord, name: str, decision: PersonsDecision, record: Manifest) -> SiteRecord:
    signed = {"by": decision.by, "reason": decision.reason}
    match decision:
        case Release() if name in decision.awaited:
            return _logged(site, record, "approved", decision.versions[name], **signed)
        case Release():
            return _released(site, record, overridden=name in decision.overridden, **signed)
        case Reject():
            site = site.but(proposal=None, declined=True)
            return _logged(site, record, "rejected", decision.versions[name], **signed)
        case Rollback():
            stack = site.earlier_in_use[: site.earlier_in_use.index(decision.versions[name]) + 1]
            return _changed_to(site, record, "rolled back", stack, **signed).but(declined=True)
        case SetState(kind="close"):
            return lapsed(site, record).but(state="closed", shares_fault=False)
        case SetState():
            return site.but(state="suspended" if decision.kind == "suspend" else "active")
        case Acknowledge():
            return site.but(acknowledged_until=decision.until)
        case _:
            return site


def adopted(site: SiteRecord, record: Manifest) -> SiteRecord:
    """A new generation: no correction and no finding of the old one applies to it."""
    assert record.decision and record.first_model
    signed = {"by": record.decision.by, "reason": record.decision.reason}
    site = _changed_to(site, record, "adopted", [record.first_model], **signed)
    return site.but(findings={}, by_vendor_version={})


def fed(site: SiteRecord, feed: Feed, record: Manifest, first_model: str) -> SiteRecord:
    """A correction goes out of use with the vendor's version that it was made for, and returns with it."""
    old, new = site.feed.vendor_version, feed.vendor_version
    if old and new and old != new and not record.first_model:
        stacks = site.by_vendor_version | {old: [*site.earlier_in_use, site.in_use]}
        site = _changed_to(site, record, "vendor changed", stacks.pop(new, [first_model]), vendor_version=new)
        site = site.but(findings={}, by_vendor_version=stacks)
    return site.but(feed=feed)


def replayed(site: SiteRecord, record: Manifest) -> SiteRecord:
    """Its rows are others now, so nothing that was found on the old ones stands."""
    return site.but(evidence=untested(site.in_use, record), findings={})


def judged(site: SiteRecord, found: Judgement, record: Manifest) -> SiteRecord:
    if found.set_aside:
        site = site.but(set_aside_after=site.proposal and site.proposal.version)
    site = site.but(evidence=found.evidence, declined=False)
    if found.proposal is None:
        site = lapsed(site, record)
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
        acknowledged_until=site.acknowledged_until if found.evidence.verdict == "breach" else None,
        published=record.fingerprints if found.publishes else site.published,
    )
    return _released(site, record) if found.released else site


def lapsed(site: SiteRecord, record: Manifest) -> SiteRecord:
    if site.proposal is None:
        return site
    return _logged(site, record, "lapsed", site.proposal.version).but(proposal=None)


def _released(site: SiteRecord, record: Manifest, **details: object) -> SiteRecord:
    proposal = site.proposal
    assert proposal is not None
    site = _logged(site, record, "released", proposal.version, replaced=site.in_use, **details)
    return _in_use(site, proposal.evidence.but(run_id=record.run_id), [*site.earlier_in_use, site.in_use])


def _changed_to(
    site: SiteRecord, record: Manifest, what: Happening, stack: list[str], **details: object
) -> SiteRecord:
    """The last of `stack` goes into use, and the others are what a rollback would return to."""
    site = _logged(lapsed(site, record), record, what, stack[-1], replaced=site.in_use, **details)
    return _in_use(site, untested(stack[-1], record), stack[:-1])


def _in_use(site: SiteRecord, evidence: Evidence, earlier: list[str]) -> SiteRecord:
    """Another version scores the patients. Of what was found, only what no update mends is carried over."""
    lasting = {key: text for key, text in site.findings.items() if key.startswith("discrimination/")}
    kept = {name: getattr(site, name) for name in ("feed", "state", "by_vendor_version", "published", "log")}
    return SiteRecord(evidence=evidence, earlier_in_use=earlier, findings=lasting, **kept)


def _logged(
    site: SiteRecord, record: Manifest, what: Happening, version: str, **details: object
) -> SiteRecord:
    data_date = site.evidence.last_date or (site.log[-1].data_date if site.log else None)
    when = {"run_id": record.run_id, "on": record.today, "data_date": data_date}
    entry = LogEntry.model_validate({"what": what, "version": version} | when | details)
    return site.but(log=[*site.log, entry])
