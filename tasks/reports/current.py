"""The pages that always show today: the overview, and one for each site.

Each carries a hash of all that it was drawn from. So a page that a crash left behind is found and replaced,
and one that has not changed costs nothing.
"""

import html
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from tasks.failures import attempt
from tasks.reports import OVERVIEW, site_page_name
from tasks.status import status_of
from tasks.workspace.chain import run_ids
from tasks.workspace.effects import current_state
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.plans import plan_in_force

STAMPED_BYTES = 512
UNDRAWN = '<!doctype html><html lang="en"><meta charset="utf-8"><title>calwatch</title><body><p>{}</p>'


def drawn(workspace: Workspace, page: Callable[[], bytes]) -> tuple[bytes, str | None]:
    """A page; or one that says why it could not be drawn, so that no older one misleads, and that reason."""
    result = attempt(workspace, page)
    if isinstance(result, bytes):
        return result, None
    fault = f"This page could not be drawn. The results stand, and `calwatch status` gives them. {result}"
    return UNDRAWN.format(html.escape(fault)).encode(), fault


def write_current_pages(workspace: Workspace, today: date) -> dict[str, str]:
    """Replace each outdated page, and say why any could not be drawn. Hold the workspace's lock."""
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
        return {}
    # Drawing takes libraries that a `calwatch status` with nothing to mend should not wait for.
    from tasks.reports.digest import current_digest
    from tasks.reports.overview import overview_page
    from tasks.reports.site import site_page
    from tasks.reports.view import View

    view, past, faults = View(workspace, state, plan, status), cache(lambda: current_digest(workspace)), {}
    pages = {site_page_name(it): partial(site_page, name=it, stamp=stamps[it]) for it in outdated}
    for name, page in (pages | {OVERVIEW: partial(overview_page, stamp=whole)}).items():
        content, faults[name] = drawn(workspace, lambda: page(view, past()).html())  # noqa: B023
        workspace.write(name, content)
    return {name: fault for name, fault in faults.items() if fault}


def _stamped(path: Path, stamp: str) -> bool:
    try:
        with path.open("rb") as file:
            return stamp.encode() in file.read(STAMPED_BYTES)
    except FileNotFoundError:
        return False
