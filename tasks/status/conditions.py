"""The status as notifications take it."""

from tasks.status import Status, sentences
from tasks.workspace.chain import number_of
from tasks.workspace.state import SiteRecord, State
from tasks.workspace.stored import WHOLE, WHOLE_FILE


def conditions(state: State, status: Status) -> dict[str, str]:
    """All that now calls for attention, by a key that stays the same for as long as it does."""
    found = {}
    for name, site in status.sites.items():
        if site.verdict in ("breach", "stalled", "warning"):
            stall = f" {status.stalls[name]}" if site.verdict == "stalled" else ""
            found[f"{name}/{site.verdict}"] = sentences.one_line(name, site.verdict) + stall
        if site.verdict == "breach" and name in status.stalls:
            found[f"{name}/silent"] = f"{name}: {status.stalls[name]}"
        if site.proposal:
            stage = "update" if site.proposal.cleared else "proposal"
            found[f"{name}/{stage}/{site.proposal.version}"] = f"{name}: {site.action}"
        if record := state.sites.get(name):
            found |= {f"{name}/{key}": f"{name}: {text}" for key, text in _lasting(record).items()}
    if status.network.verdict == "breach" and all(it.verdict != "breach" for it in status.sites.values()):
        found[f"{WHOLE}/breach"] = sentences.one_line("All sites together", "breach")
    for name, refusal in state.refusals.items():
        whose = "An extract" if name == WHOLE_FILE else f"{name}: an extract"
        found[f"{name}/refused"] = (
            f"{whose} was refused in run {number_of(refusal.run_id)}. {' '.join(refusal.reasons)}"
        )
    return found


def _lasting(site: SiteRecord) -> dict[str, str]:
    """The findings, and the last thing that became of a proposal or of the version in use."""
    found = {f"finding/{key}": text for key, text in site.findings.items()}
    if site.log and not site.proposal:
        last = site.log[-1]
        found[f"{last.what.replace(' ', '-')}/{last.version}"] = sentences.happened(last)
    return found
