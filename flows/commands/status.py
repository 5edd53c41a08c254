"""`calwatch status`: where every site stands today."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from flows.commands.options import DEFAULT_WORKSPACE, AsJson, WorkspaceDir, today
from flows.commands.terminal import STYLES, say, show_json


def status(workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False) -> None:
    """Say which version scores each site's patients, and whether it can be trusted."""
    from flows.commands.summary import show_sites
    from tasks.reports import OVERVIEW
    from tasks.status import sentences, status_of
    from tasks.workspace.effects import current_state
    from tasks.workspace.layout import Workspace
    from tasks.workspace.plans import plan_in_force

    home = Workspace.existing(workspace)
    state = current_state(home)
    found = status_of(state, plan_in_force(home, state), today())
    mend_pages(workspace)
    if as_json:
        sites = [site.model_dump(mode="json") for site in found.sites.values()]
        whole = {"as_of": found.as_of, "network": asdict(found.network)}
        return show_json(
            whole | {"sites": sites, "unreadable": state.unplaced, "waiting_changes": state.waiting_changes}
        )
    say(found.headline, "bold")
    show_sites(workspace, state, list(found.sites.values()), most=len(found.sites))
    if len(state.watched) > 1:
        say(
            f"\n{sentences.one_line('All sites together', found.network.verdict)}",
            STYLES.get(found.network.verdict),
        )
        say(f"  {found.network.evidence}")
    if found.waiting:
        say(f"\n{found.waiting}", "yellow")
    if state.unplaced:
        say(f"\n{sentences.not_taken(state.unplaced)}", "red")
    return say(f"\nThe same as a page: {workspace / OVERVIEW}")


def mend_pages(workspace: Path) -> None:
    """Replace any page that a crash, an upgrade or the calendar has left behind.

    A run that holds the lock will do so itself, and an auditor's copy is not ours to change.
    """
    from calcore.errors import WorkspaceError
    from tasks.reports.current import write_current_pages
    from tasks.workspace.chain import finish_deleting
    from tasks.workspace.layout import Workspace

    home = Workspace(workspace)
    if home.private.is_dir():
        with suppress(WorkspaceError), home.locked(wait=False):
            finish_deleting(home)
            for name, fault in write_current_pages(home, today()).items():
                say(f"{name}: {fault}", "yellow", stderr=True)
