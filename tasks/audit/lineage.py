"""Each site's model versions, and what has become of them."""

from calcore.errors import UsageError
from expectations.fields import nearest
from tasks.workspace.chain import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Standing, State
from tasks.workspace.versions import Version, read_version


def standing_of(state: State, site: str) -> Standing:
    if site not in state.sites:
        raise UsageError(f"This workspace has no site {site}. {nearest(site, state.sites)}")
    return state.sites[site]


def known_version(workspace: Workspace, state: State, version_id: str) -> Version:
    """A version that a committed run made, and not one that an interrupted run left behind."""
    if version_id != state.first_model and not any(version_id in it.versions for it in state.sites.values()):
        raise UsageError(f"There is no model version {version_id} here. `calwatch models` lists them.")
    return read_version(workspace, version_id).version


def version_lines(workspace: Workspace, only: str | None) -> list[dict[str, object]]:
    state = current_state(workspace)
    lines: list[dict[str, object]] = []
    for site, standing in ({only: standing_of(state, only)} if only else state.sites).items():
        for version_id in (str(state.first_model), *standing.versions):
            version = read_version(workspace, version_id).version
            lines.append(
                {
                    "site": site,
                    "model": version_id,
                    "status": _status(standing, version_id),
                    "kind": version.description,
                    "parent": version.parent,
                    "events": version.events or None,
                    "run_id": version.run_id,
                }
            )
    return lines


def _status(standing: Standing, version_id: str) -> str:
    if version_id == standing.in_use:
        return "in use"
    if version_id == standing.latest:
        return "awaits release"
    return "withdrawn" if version_id in standing.withdrawn else "superseded"
