"""What each record does to the state, which is a function of the records and of nothing else."""

from contextlib import suppress

from pydantic import ValidationError

from calcore.errors import WorkspaceError
from calcore.words import WHOLE
from tasks.workspace import sites as site_changes
from tasks.workspace.chain import MANIFEST, RESTORE, number_of, numbered_twice, read_manifest, run_ids
from tasks.workspace.decisions import Adopt, Exclude, Rename, SetState, Withdraw
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.sites import SiteRecord
from tasks.workspace.state import Refusal, Removal, State
from tasks.workspace.stored import WHOLE_FILE

CACHE = "cache/state.json"


def apply(state: State, record: Manifest) -> State:
    """The state after one more record: what a person decided, then what came in, then what was found."""
    if record.kind == "backtest":
        return state
    if scoring := record.scoring:
        others = {name: it for name, it in state.jumps.items() if name not in scoring.versions}
        return state.but(jumps=others | scoring.jumps)
    state = before_judging(state, record)
    found = {
        name: site_changes.judged(state.sites[name], it, record) for name, it in record.judgements.items()
    }
    judged = {*found, WHOLE} if found else set()
    undated = (it.rank[0] for it in record.extracts if it.arrival and it.rows_file)
    known = {*state.sites, WHOLE}
    state = state.but(
        faults={name: it for name, it in state.faults.items() if name in known - judged} | record.faults,
        newest_undated=max([state.newest_undated, *undated]),
        sites=state.sites | found,
        network=record.network or state.network,
        ledger_caches={k: it for k, it in (state.ledger_caches | record.ledger_caches).items() if k in known},
    )
    adopts = isinstance(record.decision, Adopt) and not record.decision.awaited
    if record.kind == "run":
        state = _after_pulls(state, record).but(waiting=record.waiting)
    elif adopts:
        state = _after_pulls(state, record).but(waiting_changes=[])
    if record.failure or not (adopts or record.kind == "run"):
        return state
    if record.plan and not record.decision and record.trigger != "upgrade":
        state = state.but(waiting_changes=record.plan.waiting, untold={})
    return state.but(
        plan_run=record.run_id if state.first_model else None,  # until there is a model, any plan will do
        plan_revision=state.plan_revision + bool(record.plan and record.plan.changes),
        refusals=_refusals(state.refusals, record),
        judged_in_format=record.format,
    )


def before_judging(state: State, record: Manifest) -> State:
    """A record's decision, its new files and its feeds: all that its sites are then judged under."""
    if record.decision:
        state = _decided(state.but(untold=state.untold | {record.run_id: record.decision}), record)
    if record.first_model not in (None, *state.generations):
        sites = {name: site_changes.adopted(it, record) for name, it in state.sites.items()}
        generations = [*state.generations, record.first_model]
        state = state.but(generations=generations, sites=sites, network=None, challengers=None, jumps={})
    state = _with_files(_replayed(state, record), record)
    sites, retired, first = dict(state.sites), dict(state.retired), str(state.first_model)
    for name, feed in record.feeds.items():
        if name not in sites:
            log = retired.pop(name).log if name in retired else []
            sites[name] = SiteRecord(feed=feed, evidence=site_changes.untested(first, record), log=log)
        sites[name] = site_changes.fed(sites[name], feed, record, first)
    return state.but(sites=dict(sorted(sites.items())), retired=retired)


def _decided(state: State, record: Manifest) -> State:
    match decision := record.decision:
        case None:
            return state
        case Withdraw() | Exclude() if decision.undoes:
            return state.but(removals=_without(state.removals, *decision.undoes))
        case Withdraw() | Exclude():
            removal = Removal(decision=decision, rested=record.replay.rested if record.replay else [])
            state = state.but(removals=state.removals | {record.run_id: removal})
            return _withdrawn(state, decision) if isinstance(decision, Withdraw) else state
        case Rename():
            return _renamed(state, decision, record)
        case Adopt():
            return state.but(adopting=[*state.adopting, decision] if decision.awaited else [])
        case SetState(kind="close"):
            state = state.but(refusals=_without(state.refusals, *decision.sites))
    named = (name for name in decision.sites if name in state.sites)
    changed = {name: site_changes.decided(state.sites[name], name, decision, record) for name in named}
    return state.but(sites=state.sites | changed)


def _withdrawn(state: State, decision: Withdraw) -> State:
    """What was refused or is waiting goes too, and a database is asked for that stretch again."""
    whose = {*decision.sites, *[WHOLE_FILE, WHOLE] * (not decision.only)}
    ended = (name for name, it in state.refusals.items() if it.run_id == decision.run and name in whose)
    still = {
        holds: min(filter(None, (since, decision.pulled_since.get(holds))), default=None)
        for holds, since in state.still_to_pull.items()
    }
    waiting = [it for it in state.waiting if it.identity not in decision.extracts]
    return state.but(refusals=_without(state.refusals, *ended), still_to_pull=still, waiting=waiting)


def _renamed(state: State, decision: Rename, record: Manifest) -> State:
    old, new = decision.old, decision.new
    sites, retired, refusals = dict(state.sites), dict(state.retired), dict(state.refusals)
    if decision.how == "part":
        # A record of an earlier generation stays retired, or its correction would return.
        if old in retired and state.first_model in (*retired[old].earlier_in_use, retired[old].in_use):
            pair = retired.pop(old), sites[new]
            sites[old], sites[new] = pair[::-1] if decision.keeps_old else pair
        return state.but(sites=sites, retired=retired, renamed=_without(state.renamed, old))
    if (refusal := refusals.pop(old, None)) and decision.how == "rename":
        refusals[new] = refusal
    if old in sites and decision.how == "merge":
        pair = sites.pop(old), sites[new]
        ended, kept = pair[::-1] if decision.keeps_old else pair
        retired[old] = _retired(state, old, site_changes.lapsed(ended, record))
        sites[new] = kept.but(state="suspended" if ended.state == "suspended" else kept.state)
    elif old in sites:
        sites[new] = sites.pop(old)
    renamed = _without(state.renamed, new) | {old: new}
    return state.but(sites=sites, retired=retired, renamed=renamed, refusals=refusals)


def _replayed(state: State, record: Manifest) -> State:
    if (replay := record.replay) is None:
        return state
    sites, retired = dict(state.sites), dict(state.retired)
    for name, site in state.sites.items():
        rested = site.proposal and site.proposal.version in replay.rested
        if rested or name in replay.emptied or (site.borrows and replay.changed):  # it drew on the network
            site = site_changes.lapsed(site, record)
        site = site_changes.replayed(site, record) if name in replay.changed else site
        sites[name] = site.but(published=replay.published.get(name, site.published))
        # A site with a correction or a suspension stays, or its scores would change in silence.
        if name in replay.emptied and site.in_use == state.first_model and site.state == "active":
            retired[name] = _retired(state, name, sites.pop(name))
    return state.but(sites=sites, retired=retired, network=None if replay.changed else state.network)


def _retired(state: State, name: str, site: SiteRecord) -> SiteRecord:
    """The log is what keeps a version's number from being used again."""
    return site.but(log=[*state.retired[name].log, *site.log]) if name in state.retired else site


def _with_files(state: State, record: Manifest) -> State:
    if moved := {it.name: it.successor for it in record.tombstones if it.successor}:
        state = state.but(
            treated=state.treated and (state.treated[0], moved.get(state.treated[1], state.treated[1])),
            **{
                key: {
                    k: it.but(set_aside=moved.get(str(it.set_aside), it.set_aside)) for k, it in its.items()
                }
                for key, its in (("sites", state.sites), ("retired", state.retired))
            },
        )
    return state.but(
        version_rows=state.version_rows | record.version_rows,
        challengers=state.challengers if record.challengers is None else record.challengers,
        treated=(record.run_id, record.treated) if record.treated else state.treated,
        erased=[*state.erased, record.erased] if record.erased else state.erased,
        pruned_through=max(state.pruned_through, record.pruned_through),
    )


def _without[Value](items: dict[str, Value], *keys: str) -> dict[str, Value]:
    return {key: it for key, it in items.items() if key not in keys}


def _after_pulls(state: State, record: Manifest) -> State:
    failed = dict(state.failed_pulls) if not record.plan_reads_otherwise else {}
    still = dict(state.still_to_pull) if not record.plan_reads_otherwise else {}
    for it in (it for it in record.extracts if it.since):
        failed.pop(it.holds, None)
        failed |= {it.holds: " ".join(it.refused[WHOLE_FILE])} if it.unreadable else {}
        if state.first_model:
            still[it.holds] = it.since if it.refused else None
    return state.but(failed_pulls=failed, still_to_pull=still)


def _refusals(before: dict[str, Refusal], record: Manifest) -> dict[str, Refusal]:
    passed = {
        False: {*record.passed, WHOLE_FILE} if record.passed else set(),
        True: {site for it in record.extracts if it.passed for site in (*it.passed, WHOLE_FILE)},
    }
    standing = {site: it for site, it in before.items() if site not in passed[it.of_outcomes]}
    for site in record.refusals:
        if own := [it for it in record.extracts if site in it.refused and not it.failed_pull]:
            standing[site] = Refusal(
                run_id=record.run_id,
                files=[it.name for it in own],
                reasons=list(dict.fromkeys(reason for it in own for reason in it.refused[site])),
                by_the_gate=not all(it.unreadable for it in own),
                of_outcomes=all(it.holds == "outcomes" for it in own),
            )
    return standing


def current_state(workspace: Workspace, *, through: int | None = None) -> State:
    """The state after every record, or after those `through` a number.

    The cache saves reading them all. It is used only if a record holds its hash, so it cannot mislead.
    """
    known = [it for it in run_ids(workspace) if through is None or number_of(it) <= through]
    if twins := numbered_twice(known):
        raise WorkspaceError(f"{twins} {RESTORE}")
    cached = b""
    with suppress(OSError):
        cached = (workspace.root / CACHE).read_bytes()
    state, start, seal = State(), 0, digest(cached)
    # A crash after a commit leaves the cache one record behind. Further back, it is not worth looking.
    for at in range(len(known) - 1, max(len(known) - 3, -1), -1):
        if read_manifest(workspace, known[at]).state_cache == seal:
            with suppress(ValidationError):
                state, start = State.model_validate_json(cached), at + 1
            break
    for at in range(start, len(known)):
        record = read_manifest(workspace, known[at])
        # Without one of the records, the rest would put the wrong version into use.
        if record.previous != (file_digest(workspace.runs / known[at - 1] / MANIFEST) if at else None):
            raise WorkspaceError(
                f"Run {known[at]} does not follow the record that stands before it. {RESTORE}"
            )
        state = apply(state, record)
    return state


def cached_form(state: State) -> bytes:
    return state.model_dump_json(exclude_defaults=True).encode()
