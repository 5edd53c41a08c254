"""Each site's model versions, and what has become of them."""

from calcore.errors import UsageError
from expectations.fields import nearest
from tasks.workspace.effects import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.sites import SiteRecord
from tasks.workspace.state import State
from tasks.workspace.versions import is_called, read_version, version_number


def known_version(state: State, name: str) -> str:
    """The id of a version that a committed run made, and not one that an interrupted run left behind."""
    found = [version for version in state.versions if is_called(version, name)]
    if not found:
        raise UsageError(f"There is no model version {name} here. {nearest(name, state.versions[-20:])}")
    if len(found) > 1:  # format 1 numbered each site's versions apart
        raise UsageError(f"Several versions have that number. Name one of {', '.join(found)}.")
    return found[0]


def version_lines(workspace: Workspace, only: str | None) -> list[dict[str, object]]:
    state = current_state(workspace)
    lines: list[dict[str, object]] = []
    for site, record in ({only: state.site(only)} if only else state.sites).items():
        for version_id in sorted(
            {*state.generations, *record.versions}, key=lambda it: (version_number(it), it)
        ):
            version = read_version(workspace, version_id).version
            lines.append(
                {
                    "site": site,
                    "model": version_id,
                    "status": _fate(record, version_id),
                    "kind": version.description,
                    "parent": version.parent,
                    "events": version.events or None,
                    "run_id": version.run_id,
                }
            )
    return lines


def _fate(site: SiteRecord, version_id: str) -> str:
    if version_id == site.in_use:
        return "in use"
    if site.proposal and version_id == site.proposal.version:
        return "awaits release"
    last = next((it.what for it in reversed(site.log) if version_id in (it.version, it.replaced)), "")
    return {"lapsed": "lapsed", "rejected": "withdrawn", "rolled back": "withdrawn"}.get(last, "superseded")
