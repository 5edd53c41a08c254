"""The pages that always show today: the overview, and one for each site.

Each carries a hash of all that it was drawn from. So a page that a crash left behind is found and replaced,
and one that has not changed costs nothing.
"""

from collections.abc import Iterator
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from slugify import slugify

from tasks.reports import OVERVIEW
from tasks.status import status_of
from tasks.workspace.chain import run_ids
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.plans import plan_in_force
from tasks.workspace.state import current_state

if TYPE_CHECKING:
    from tasks.reports.blocks import Page

STAMPED_BYTES = 512


def site_key(site: str) -> str:
    """A name for a site that is safe in a path and in a link, and that no other site shares."""
    return f"{slugify(site, max_length=40) or 'site'}-{digest(site.encode())[:8]}"


def site_page_name(site: str) -> str:
    return f"sites/{site_key(site)}.html"


def outdated_pages(workspace: Workspace, today: date) -> Iterator[tuple[str, "Page"]]:
    """Each page that needs writing, by its path within the workspace."""
    state = current_state(workspace)
    plan = plan_in_force(workspace, state)
    status = status_of(state, plan, today)
    setting = f"{version('calwatch')} {workspace.root.resolve()} {plan and plan.model_dump_json()}"
    stamps = {}
    for name, site in status.sites.items():
        parts = (site, state.sites.get(name), state.refusals.get(name))
        stamps[name] = digest(" ".join([setting, *(it.model_dump_json() for it in parts if it)]).encode())
    whole = digest(" ".join([setting, *run_ids(workspace)[-1:], *stamps.values()]).encode())
    outdated = [
        it for it, stamp in stamps.items() if not _stamped(workspace.root / site_page_name(it), stamp)
    ]
    if not outdated and _stamped(workspace.root / OVERVIEW, whole):
        return
    # Drawing takes libraries that a `calwatch status` with nothing to mend should not wait for.
    from tasks.reports.digest import current_digest
    from tasks.reports.overview import overview_page
    from tasks.reports.site import site_page
    from tasks.reports.view import View

    view, past = View(workspace, state, plan, status), current_digest(workspace)
    for name in outdated:
        yield site_page_name(name), site_page(view, past, name, stamps[name])
    yield OVERVIEW, overview_page(view, past, whole)


def _stamped(path: Path, stamp: str) -> bool:
    try:
        with path.open("rb") as file:
            return stamp.encode() in file.read(STAMPED_BYTES)
    except FileNotFoundError:
        return False
