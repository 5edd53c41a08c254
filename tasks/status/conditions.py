"""The status as notifications take it."""

from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.status import Status, decisions, sentences, status_of
from tasks.workspace.chain import number_of
from tasks.workspace.decisions import Accept, OnVersions, Release
from tasks.workspace.effects import apply
from tasks.workspace.files import digest
from tasks.workspace.manifest import Manifest
from tasks.workspace.state import State


def conditions(state: State, status: Status) -> dict[str, str]:
    """All that now calls for attention, by a key that stays the same for as long as it does."""
    found = {}
    silent = status.stalls.keys() - state.faults
    for name, site in ((name, it) for name, it in status.sites.items() if it.state != "closed"):
        if site.verdict in ("breach", "stalled", "warning"):
            stall = f" {status.stalls[name]}" if site.verdict == "stalled" and name in silent else ""
            found[f"{name}/{site.verdict}"] = sentences.one_line(name, site.verdict) + stall
        if site.verdict == "breach" and name in silent:
            found[f"{name}/silent"] = f"{name}: {status.stalls[name]}"
        if site.proposal:
            stage = "update" if site.proposal.cleared else "proposal"
            found[f"{name}/{stage}/{site.proposal.version}"] = f"{name}: {site.action}"
        if record := state.sites.get(name):
            found |= {f"{name}/{key}": f"{name}: {text}" for key, text in _lasting(state, name).items()}
            if record.acknowledged_until and not site.acknowledged_until:
                text = f"{name}: the breach goes on, and its acknowledgement has run out."
                found[f"{name}/unacknowledged/{record.acknowledged_until}"] = text
    shared = any(site.shares_fault for site in state.sites.values())
    if status.network.verdict == "breach" and (
        shared or all(it.verdict != "breach" or it.state == "closed" for it in status.sites.values())
    ):
        found[f"{WHOLE}/breach"] = sentences.one_line("All sites together", "breach")
    for name, fault in state.faults.items():
        found[f"{name}/fault"] = sentences.could_not_judge(name, fault)
    for name, it in state.refusals.items():
        files = f"{', '.join(it.files)} {'was' if len(it.files) == 1 else 'were'}"
        text = f"{name and f'{name}: '}{files} refused in run {number_of(it.run_id)}."
        # While the gate refuses a site's nightly files it is one condition. Each unreadable file is news.
        for key in ["", *(f"/{file}" for file in it.files if not it.by_the_gate)]:
            found[f"{name}/refused{key}"] = " ".join([text, *it.reasons])
    if state.waiting_changes:
        found[f"plan/waiting/{digest(str(state.waiting_changes).encode())[:8]}"] = status.waiting
    return found | _decisions(state) | {f"source/{holds}": why for holds, why in state.failed_pulls.items()}


def conditions_after(before: State, run: Manifest, plan: Plan, faults: dict[str, str]) -> dict[str, str]:
    """Those that a run leaves, with what went wrong in it that no state keeps."""
    state = apply(before, run)
    found = _decisions(before) | conditions(state, status_of(state, plan, run.today))
    if run.failure:
        found["no-model"] = f"No model could be made. {run.failure.message}"
    return found | {f"fault/{name}": f"{name}: {fault}" for name, fault in faults.items()}


def _decisions(state: State) -> dict[str, str]:
    """Those since the last run. What became of a version is told by its site."""
    return {
        f"decision/{number_of(run_id)}": f"{decisions.decided(it)}."
        for run_id, it in state.untold.items()
        if not isinstance(it, OnVersions | Accept) or (isinstance(it, Release) and it.awaited)
    }


def _lasting(state: State, name: str) -> dict[str, str]:
    """The findings, and the last thing that became of a proposal or of the version in use."""
    site = state.sites[name]
    found = {f"finding/{key}": text for key, text in decisions.standing_findings(state, name).items()}
    if site.log and not site.proposal:
        last = site.log[-1]
        found[f"{last.what.replace(' ', '-')}/{last.version}"] = sentences.happened(last)
    return found
