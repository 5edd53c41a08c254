"""A person's decisions on a site's versions: release, reject and roll back. Each is a record in the chain."""

from pathlib import Path
from typing import Literal

import pandas as pd

from calcore.errors import UsageError
from calcore.monitoring import release_impact
from tasks.audit.lineage import standing_of
from tasks.reports import write_overview
from tasks.results.store import suppressed
from tasks.run.cases import unseen_by
from tasks.run.plan_changes import current_plan
from tasks.run.shelf import Shelf
from tasks.workspace.chain import commit, next_record
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import counted, positions
from tasks.workspace.ledgers import load_ledgers
from tasks.workspace.manifest import Manifest, PersonsDecision, Standing, State


def pending(state: State, site: str) -> Standing:
    standing = standing_of(state, site)
    if standing.latest == standing.in_use:
        raise UsageError(f"No version awaits release at {site}: the latest, {standing.latest}, is in use.")
    return standing


def impact_of_release(workspace: Workspace, state: State, site: str) -> pd.DataFrame:
    """What the latest version would have done otherwise, for the patients since the change.

    Rows that fitted it take their cross-validated risk.
    """
    standing, plan, shelf = pending(state, site), current_plan(workspace, state), Shelf(workspace)
    latest, in_use = shelf.model(standing.latest), shelf.model(standing.in_use)
    rows = counted(load_ledgers(workspace, state, [site], plan)[site])
    unseen, fitted = unseen_by(latest, shelf, site, rows)
    rows, fitted = rows[unseen | fitted], fitted[unseen | fitted]
    seen, risk = shelf.site_rows(latest.version.seen_rows, site), latest.equation.risk(rows)
    risk[fitted] = seen["_score"].to_numpy()[positions(rows["_id"][fitted], seen["_id"])]
    return release_impact(
        rows["_outcome"], in_use.equation.risk(rows), risk, threshold=plan.threshold
    ).to_frame()


def impact_lines(impact: pd.DataFrame) -> list[str]:
    figures = suppressed(impact).set_index("metric")[["estimate", "low", "high"]]

    def told(metric: str, form: str) -> str:
        value, low, high = figures.loc[metric].to_numpy(dtype=float)
        if pd.isna(value):
            return "not shown (too few patients)"
        return format(value, form) + ("" if pd.isna(low) else f" ({low:{form}} to {high:{form}})")

    return [
        f"Per 1,000 patients: {told('extra_discharges_per_1000', '+.0f')} sent home, "
        f"and {told('extra_missed_per_1000', '+.1f')} events missed.",
        *(
            f"Observed over expected events {side} the threshold: {told(f'oe_{side}_in_use', '.2f')} now, "
            f"{told(f'oe_{side}_new', '.2f')} after."
            for side in ("above", "below")
        ),
        "If events fall short only above it, admission may be preventing them, and the old model be right.",
    ]


def record_decision(
    workspace: Workspace,
    kind: Literal["release", "reject", "rollback"],
    site: str,
    *,
    by: str,
    reason: str,
    version: str | None = None,
) -> Manifest:
    """`version` is the one that the person looked at, or for a rollback the one to return to."""
    with workspace.locked():
        record, shelf = next_record(workspace, kind, "manual"), Shelf(workspace)
        if kind == "rollback":
            before = standing_of(record.state, site)
            subject = _earlier_version(before, site, version)
            after = _withdrawn(record, shelf, site, subject, f"Rolled back to {subject} by {by}.")
        else:
            before = pending(record.state, site)
            subject = before.latest
            if version not in (None, subject):
                raise UsageError(
                    f"The latest version at {site} is {subject}, not {version}. Look at it first."
                )
            if kind == "reject":
                after = _withdrawn(record, shelf, site, before.in_use, f"{subject} was rejected by {by}.")
            else:
                released = {"in_use": subject, "earlier_in_use": [*before.earlier_in_use, before.in_use]}
                after = before.model_copy(update=released | {"action": f"{subject} was released by {by}."})
        shelf.model(after.in_use)
        decided = {
            "decision": PersonsDecision(
                by=by, reason=reason, sites=[site], version=subject, replaced=before.in_use
            ),
            "models": {version_id: digest(file.content) for version_id, file in shelf.versions.items()},
            "state": record.state.model_copy(update={"sites": record.state.sites | {site: after}}),
        }
        manifest = commit(workspace, record.model_copy(update=decided), shelf.new_files, _no_outputs)
        write_overview(workspace)
        return manifest


def _no_outputs(folder: Path, manifest: Manifest) -> None:
    """A decision's manifest says all there is."""


def _earlier_version(standing: Standing, site: str, wanted: str | None) -> str:
    if not standing.earlier_in_use:
        raise UsageError(f"No version was in use at {site} before {standing.in_use}.")
    if wanted and wanted not in standing.earlier_in_use:
        raise UsageError(
            f"{site} can be rolled back to {', '.join(standing.earlier_in_use)}, and not to {wanted}."
        )
    return wanted or standing.earlier_in_use[-1]


def _withdrawn(record: Manifest, shelf: Shelf, site: str, back_to: str, action: str) -> Standing:
    """Return to an older version. Its evidence starts afresh, or the same update would be made again."""
    standing, workspace = record.state.sites[site], shelf.workspace
    ledger = load_ledgers(workspace, record.state, [site], current_plan(workspace, record.state))[site]
    earlier = standing.earlier_in_use
    kept = earlier[: earlier.index(back_to)] if back_to in earlier else earlier
    later = (
        standing.versions[standing.versions.index(back_to) + 1 :]
        if back_to in standing.versions
        else standing.versions
    )
    return standing.model_copy(
        update={
            "latest": back_to,
            "in_use": back_to,
            "earlier_in_use": kept,
            "withdrawn": list(dict.fromkeys([*standing.withdrawn, *later])),
            "set_aside": shelf.add_rows(counted(ledger)[["_id"]].assign(_site=site)),
            "one_look": False,
            "action": f"{action} The evidence starts afresh with the next rows.",
        }
    )
