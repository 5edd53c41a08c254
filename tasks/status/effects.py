"""What a decision changes, from the status before it and the status after."""

from collections.abc import Iterator, Sequence

from calcore.words import WHOLE, capital, plural
from expectations.plan import Plan
from tasks.status import status_of
from tasks.status.decisions import STATES, acknowledged
from tasks.status.sentences import VERDICTS, named
from tasks.workspace.decisions import Adopt, Prune, Rename
from tasks.workspace.effects import apply
from tasks.workspace.facts import SiteStatus
from tasks.workspace.manifest import Manifest
from tasks.workspace.state import State


def effect(
    before: State, old_plan: Plan, record: Manifest, plan: Plan, notes: Sequence[tuple[str, str]]
) -> list[str]:
    """`notes` are by site, and say what the record's steps found."""
    decision, state = record.decision, apply(before, record)
    was, now = (status_of(*it, record.today).sites for it in ((before, old_plan), (state, plan)))
    lines = [f"Plan: {it}" for it in decision.changes] if isinstance(decision, Adopt) else []
    if isinstance(decision, Prune):
        lines.append(f"{plural(len(record.tombstones), 'file')} under private/ will be deleted, for good.")
        lines.append(
            "Their cleaned rows stay. Those runs cannot be repeated, nor the files read for a new model."
        )
    if isinstance(decision, Rename) and decision.how != "part":
        lines.append(f"Files that name {decision.old}, old and new, belong to {decision.new}.")
        if (old := was.pop(decision.old, None)) and decision.how == "rename":
            was[decision.new] = old
        elif old and old.in_use and (in_use := now[decision.new].in_use) not in (None, old.in_use):
            lines.append(
                f"{decision.old}: {named(str(in_use))} will be in use, in place of {named(old.in_use)}."
            )
    told = [*notes, *((name, it) for name in was | now for it in _changes(was.get(name), now.get(name)))]
    lines += [
        text if site == WHOLE else f"{site}: {text}"
        for site, text in sorted(told, key=lambda it: (it[0] != WHOLE, it[0]))
    ]
    return lines or ["No site's status changes."]


def _changes(was: SiteStatus | None, now: SiteStatus | None) -> Iterator[str]:
    if was is None or now is None:
        yield (
            f"It is listed again, as {VERDICTS[now.verdict].label.lower()}."
            if now
            else "It is no longer listed."
        )
        return
    if was.verdict != now.verdict:
        yield f"{VERDICTS[was.verdict].label} becomes {VERDICTS[now.verdict].label.lower()}."
    if was.in_use and now.in_use and was.in_use != now.in_use:
        yield f"{capital(named(now.in_use))} will be in use, in place of {named(was.in_use)}."
    old, new = (it.proposal and it.proposal.version for it in (was, now))
    if old and old not in (new, now.in_use):
        yield f"The proposal of {named(old)} ends."
    if new and new != old:
        yield f"{capital(named(new))} is proposed."
    if was.state != now.state:
        yield STATES[now.state] or "It is checked, and calwatch gives risks again."
    if was.acknowledged_until != now.acknowledged_until and now.verdict == "breach":
        until = now.acknowledged_until
        yield (
            f"{acknowledged(until)} Until then it does not lead the page."
            if until
            else "Its breach leads the page again."
        )
    if was.refused and not now.refused:
        yield "Its refusal ends."
    yield from (f"Finding: {text}" for text in now.findings if text not in was.findings)
