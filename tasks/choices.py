"""Check what a person asks of the data, a site or the plan, and make it a typed decision."""

import re
from datetime import date, timedelta
from typing import Literal, TypedDict, Unpack

from calcore.errors import UsageError
from expectations.fields import nearest, plain
from expectations.plan import parse_plan
from tasks.extracts.sites import NAMES, site_name
from tasks.releases import more_must_approve
from tasks.run.plan_changes import is_another_model, plan_changes
from tasks.status.sentences import day
from tasks.workspace.chain import find_run, manifests, number_of, read_manifest
from tasks.workspace.decisions import Acknowledge, Adopt, Erase, Exclude, Prune, Rename, SetState, Withdraw
from tasks.workspace.erased import Subject
from tasks.workspace.files import digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Extract
from tasks.workspace.plans import current_plan
from tasks.workspace.rows import read_rows
from tasks.workspace.state import State
from tasks.workspace.stored import WHOLE_FILE
from tasks.workspace.tombstones import Tombstones

LONGEST_ACKNOWLEDGEMENT = timedelta(days=366)


class Signature(TypedDict):
    by: str
    reason: str


def withdraw(
    workspace: Workspace,
    state: State,
    run: str,
    site: str | None = None,
    file: str | None = None,
    *,
    undo: bool = False,
    **signed: Unpack[Signature],
) -> Withdraw:
    record = read_manifest(workspace, find_run(workspace, run))
    names = [it.name for it in record.extracts if it.sha256 and record.kind == "run"]
    if not names or file not in (None, *names):
        advice = nearest(file, names) if file and names else "`calwatch history` lists the runs."
        raise UsageError(
            f"Run {number_of(record.run_id)} took in no {f'file {file}' if file else 'extract'}. {advice}"
        )
    sent = [(it, _sites_in(workspace, it)) for it in record.extracts if it.sha256 and file in (None, it.name)]
    only, known = list[str](), {name: state.name_now(name) for _, sites in sent for name in sites}
    if site is not None:
        only = sorted(name for name, now in known.items() if plain(now) == plain(state.name_now(site)))
        if not only:
            raise UsageError(
                f"That run took in no rows of {site}. {nearest(site, sorted({*known.values()}))}"
            )
        # The outcomes of several sites vouch for one another's quiet nights, so they go whole or not at all.
        sent = [
            (it, sites) for it, sites in sent if sites & {*only} and (it.holds == "rows" or sites <= {*only})
        ]
        if not sent:
            raise UsageError(
                f"{site}'s outcomes came in a file with other sites'. Withdraw that whole, with --file."
            )
    extracts = {it.identity: it.name for it, _ in sent}
    standing = {
        run_id: it
        for run_id, removal in state.removals.items()
        if isinstance(it := removal.decision, Withdraw)
        and it.extracts.keys() <= extracts.keys()
        and (it.only == only or (undo and not only))
    }
    if undo and not standing:
        raise UsageError("No such withdrawal stands. Give the run, site and file as they were given then.")
    if not undo and any(it.extracts == extracts for it in standing.values()):
        raise UsageError("That has been withdrawn already. To take it back in, add --undo.")
    return Withdraw(
        sites=sorted(
            {state.name_now(name) for _, sites in sent for name in sites if not only or name in only}
        ),
        run=record.run_id,
        extracts=extracts,
        only=only,
        pulled_since={it.holds: it.since for it, _ in sent if it.since},
        undoes=[*standing] if undo else [],
        **signed,
    )


def _sites_in(workspace: Workspace, extract: Extract) -> set[str]:
    """As the file names them. A file of outcomes has a site only if it was sent for one."""
    found = {*extract.refused} - {WHOLE_FILE}
    if extract.holds == "outcomes":
        return found | {*filter(None, [extract.site])}
    name = extract.rows_file and Tombstones(workspace).in_place_of(extract.rows_file)
    return found | (set(read_rows(workspace, name)["_site"].unique()) if name else set())


def exclude(
    workspace: Workspace,
    state: State,
    site: str,
    first: date,
    last: date,
    *,
    undo: bool = False,
    **signed: Unpack[Signature],
) -> Exclude:
    state.site(site)
    if not current_plan(workspace, state).extract.date:
        raise UsageError(
            "The plan has no extract.date, so no row belongs to a period. Use `calwatch withdraw`."
        )
    if last < first:
        raise UsageError(f"--to {last} is before --from {first}.")
    standing = [
        run_id
        for run_id, removal in state.removals.items()
        if isinstance(it := removal.decision, Exclude)
        and (it.first, it.last, state.name_now(it.sites[0])) == (first, last, site)
    ]
    if undo != bool(standing):
        periods = "; ".join(f"{a} to {b}" for a, b in state.excluded(site)) or "none"
        raise UsageError(
            f"That period is {'not' if undo else 'already'} excluded at {site}. Excluded now: {periods}."
        )
    return Exclude(sites=[site], first=first, last=last, undoes=standing, **signed)


def rename(
    workspace: Workspace, state: State, old: str, new: str, *, undo: bool = False, **signed: Unpack[Signature]
) -> Rename:
    if undo:
        return _reversed(workspace, state, old, new, **signed)
    if old not in state.refusals or old == WHOLE_FILE:  # a new site that the gate holds has no record yet
        state.site(old)
    if not (name := site_name(new)) or name == old:
        raise UsageError(f"That is no new name for a site. {NAMES}")
    name = next((it for it in (*state.sites, *state.renamed) if plain(it) == plain(name) and it != old), name)
    if name in state.renamed and state.name_now(name) != old:
        raise UsageError(f"{name} is a former name of {state.name_now(name)}. Give that name, or another.")
    if name not in state.sites:
        return Rename(sites=[name], old=old, new=name, how="rename", **signed)
    keeps_old = state.is_corrected(old) and not state.is_corrected(name)
    return Rename(sites=[name], old=old, new=name, how="merge", keeps_old=keeps_old, **signed)


def _reversed(workspace: Workspace, state: State, old: str, new: str, **signed: Unpack[Signature]) -> Rename:
    if state.renamed.get(old) != new or new in state.renamed:
        raise UsageError(
            f"{old} was not renamed to {new}, or that has been renamed since. Undo the newest first."
        )
    decisions = (it.decision for it in manifests(workspace, newest_first=True))
    done = next(it for it in decisions if isinstance(it, Rename) and it.old == old)
    if done.how == "merge":
        return done.but(sites=[old, new], how="part", **signed)
    return Rename(sites=[old], old=new, new=old, how="rename", **signed)


def set_state(
    state: State, site: str, kind: Literal["suspend", "resume", "close"], **signed: Unpack[Signature]
) -> SetState:
    if not (kind == "close" and site in state.refusals and site not in state.sites):
        now = state.site(site).state
        if now == {"suspend": "suspended", "resume": "active", "close": "closed"}[kind]:
            raise UsageError(f"{site} is {now} already.")
    return SetState(kind=kind, sites=[site], **signed)


def acknowledge(
    state: State, site: str, until: date | None, today: date, **signed: Unpack[Signature]
) -> Acknowledge:
    record = state.site(site)
    if until is None and record.acknowledged_until is None:
        raise UsageError(f"No breach is acknowledged at {site}.")
    if until and record.evidence.verdict != "breach":
        raise UsageError(f"{site} is not in breach, so there is nothing to acknowledge.")
    if until and not today <= until <= today + LONGEST_ACKNOWLEDGEMENT:
        raise UsageError(
            f"--until must be from today to {day(today + LONGEST_ACKNOWLEDGEMENT)}. It can be renewed."
        )
    return Acknowledge(sites=[site], until=until, **signed)


def adopt(
    workspace: Workspace, state: State, plan_text: str, *, refit: bool = False, **signed: Unpack[Signature]
) -> Adopt:
    """The plan in force says how many people it takes, so that no one can lower that alone."""
    old, new = current_plan(workspace, state), parse_plan(plan_text)
    if not (changes := plan_changes(old, new)) and not refit:
        raise UsageError(
            "That is the plan in force. To make its model afresh on the rows now held, add --refit."
        )
    it = Adopt(
        sites=[],
        plan=digest(plan_text.encode()),
        changes=changes,
        new_model=refit or is_another_model(old, new),
        **signed,
    )
    earlier = [
        other.by
        for other in state.adopting
        if (other.plan, other.changes, other.new_model) == (it.plan, it.changes, it.new_model)
    ]
    return it.but(awaited=more_must_approve(earlier, it.by, old.updates.approvals, "this plan"))


def prune(workspace: Workspace, state: State, days: int | None, **signed: Unpack[Signature]) -> Prune:
    days = current_plan(workspace, state).retention.extract_days if days is None else days
    if days is None:
        raise UsageError("The plan has no retention.extract_days. Give --older-than, in days.")
    return Prune(sites=[], days=days, **signed)


def erase(state: State, subject: Subject, **signed: Unpack[Signature]) -> Erase:
    if subject.site not in {*state.refusals, *state.retired} - {*state.renamed} and state.first_model:
        state.site(subject.site)
    if not subject.id or re.search(
        rf"(?<!\w){re.escape(subject.id)}(?!\w)", " ".join(map(str, signed.values())), re.I
    ):
        raise UsageError(
            "Give the id, and keep it out of --reason and --by: those stay on the record for ever."
        )
    return Erase(sites=[subject.site], **signed)
