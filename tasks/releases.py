"""Check what a person asks of a site's versions against the state, and make it a typed decision."""

from collections.abc import Collection, Mapping

from calcore.errors import UsageError
from calcore.words import NEUTRAL, Words
from expectations.fields import plain
from tasks.status.sentences import checks, named
from tasks.workspace.decisions import Reject, Release, Rollback
from tasks.workspace.facts import Proposed
from tasks.workspace.state import State
from tasks.workspace.versions import is_called


def proposal_at(state: State, site: str, looked_at: str | None = None) -> Proposed:
    """`looked_at` is the version that the person saw, which a run may have replaced since."""
    record = state.site(site)
    if record.proposal is None:
        raise UsageError(f"No version awaits release at {site}, where {named(record.in_use)} is in use.")
    if looked_at and not is_called(record.proposal.version, looked_at):
        raise UsageError(
            f"The proposal at {site} is {record.proposal.version}, not {looked_at}. Look at it first."
        )
    return record.proposal


def release(
    state: State,
    looked_at: Mapping[str, str | None],
    *,
    by: str,
    reason: str,
    override: bool = False,
    words: Words = NEUTRAL,
    approvals: int = 1,
) -> Release:
    proposals = {site: proposal_at(state, site, version) for site, version in looked_at.items()}
    failing = {site: it for site, it in proposals.items() if not it.cleared}
    if failing and not override:
        told = (
            f"At {site}, {named(it.version)} has not passed its checks. "
            + " ".join(check.text for check in checks(it, words) if not check.passed)
            for site, it in failing.items()
        )
        raise UsageError(
            f"Nothing was released. {' '.join(told)} Wait for more patients, or add --override, "
            "which goes on the record."
        )
    versions = {site: it.version for site, it in proposals.items()}
    awaited = [
        site
        for site, version in versions.items()
        if more_must_approve(state.sites[site].approved_by, by, approvals, f"{named(version)} at {site}")
    ]
    return Release(
        by=by,
        reason=reason,
        sites=list(versions),
        versions=versions,
        overridden=list(failing),
        awaited=awaited,
    )


def more_must_approve(earlier: Collection[str], by: str, needed: int, what: str) -> bool:
    people = {*map(plain, earlier), plain(by)}
    if len(people) == len(earlier) < needed:
        raise UsageError(f"{by} has approved {what} already. The plan asks for {needed} different people.")
    return len(people) < needed


def reject(state: State, site: str, looked_at: str | None = None, *, by: str, reason: str) -> Reject:
    return Reject(
        by=by, reason=reason, sites=[site], versions={site: proposal_at(state, site, looked_at).version}
    )


def rollback(state: State, site: str, to: str | None = None, *, by: str, reason: str) -> Rollback:
    record = state.site(site)
    if not record.earlier_in_use:
        raise UsageError(f"No version was in use at {site} before {named(record.in_use)}.")
    wanted = [version for version in record.earlier_in_use if to is None or is_called(version, to)]
    if not wanted:
        raise UsageError(f"{site} can be rolled back to {', '.join(record.earlier_in_use)}, and not to {to}.")
    return Rollback(by=by, reason=reason, sites=[site], versions={site: wanted[-1]})
