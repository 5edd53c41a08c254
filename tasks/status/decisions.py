"""The sentences about people's decisions: what was decided, and what stands because of it."""

from collections.abc import Sequence
from datetime import date
from typing import assert_never

from calcore.words import WHOLE, capital, plural
from tasks.status.sentences import day, named, period
from tasks.workspace import decisions as kinds
from tasks.workspace.chain import number_of
from tasks.workspace.facts import SiteState
from tasks.workspace.state import State

STATES: dict[SiteState, str] = {
    "active": "",
    "suspended": "The model is suspended here, so calwatch gives no risks. Checking goes on.",
    "closed": "The site is closed. It is no longer checked, and calwatch gives no risks.",
}
JUMPS = {"higher": "have jumped up", "lower": "have jumped down", "otherwise": "have changed their spread"}


def named_or_counted(names: Sequence[str], noun: str) -> str:
    return ", ".join(names) if len(names) <= 3 else plural(len(names), noun)


def decided(decision: kinds.PersonsDecision) -> str:
    """A person's decision, without its reason."""
    return f"{decision.by} {_did(decision, named_or_counted(decision.sites, 'site'))}"


def _did(it: kinds.PersonsDecision, where: str) -> str:
    match it:
        case kinds.Release() | kinds.Reject() | kinds.Rollback():
            verb = {"release": "released", "reject": "rejected", "rollback": "rolled back to"}[it.kind]
            verb = "approved" if isinstance(it, kinds.Release) and it.awaited else verb
            what = named(it.versions[it.sites[0]]) if len(it.sites) == 1 else "the proposals"
            despite = ", overriding a failed check" if isinstance(it, kinds.Release) and it.overridden else ""
            return f"{verb} {what} at {where}{despite}"
        case kinds.Accept():
            return f"accepted what run {number_of(it.refused_run)} refused at {where}"
        case kinds.Withdraw():
            what = f"{named_or_counted([*it.extracts.values()], 'file')} of run {number_of(it.run)}"
            return f"{'restored' if it.undoes else 'withdrew'} {what}{f' at {where}' * bool(where)}"
        case kinds.Exclude():
            verb = "restored" if it.undoes else "excluded"
            return f"{verb} the patients seen {period(it.first, it.last)} at {where}"
        case kinds.Rename():
            forms = {
                "rename": "renamed {} to {}",
                "merge": "merged {} into {}",
                "part": "parted {} from {} again",
            }
            return forms[it.how].format(it.old, it.new)
        case kinds.SetState():
            forms = {
                "suspend": "suspended the model at {}",
                "resume": "resumed the model at {}",
                "close": "closed {}",
            }
            return forms[it.kind].format(where)
        case kinds.Acknowledge():
            if it.until:
                return f"acknowledged the breach at {where} until {day(it.until)}"
            return f"took back the acknowledgement at {where}"
        case kinds.Adopt():
            what = "a new model" if it.new_model else "a changed plan"
            return f"{'approved' if it.awaited else 'adopted'} {what}"
        case kinds.Erase():
            return f"erased a patient's data at {where}"
        case kinds.Prune():
            return f"pruned the extracts that had been kept for {plural(it.days, 'day')} or more"
        case _:
            assert_never(it)


def acknowledged(until: date) -> str:
    return f"The breach is acknowledged until {day(until)}."


def left_out(periods: Sequence[tuple[date, date]]) -> str:
    told = " and ".join(period(*it) for it in periods)
    return told and f"Patients seen {told} are excluded, and do not count."


def waiting_plan(state: State) -> str:
    changes = "; ".join(state.waiting_changes)
    told = (
        changes and f"These changes to the plan wait for `calwatch adopt`, and are not in force: {changes}."
    )
    people = ", ".join(it.by for it in state.adopting)
    return " ".join(
        filter(None, (told, people and f"A plan has been approved by {people}, and needs more people."))
    )


def standing_findings(state: State, name: str) -> dict[str, str]:
    """By key: what judging found at a site, and what its feed and people's decisions have left there."""
    site, found = state.sites[name], {}
    for run_id, removal in state.removals.items():
        for version in (it for it in (*site.earlier_in_use, site.in_use) if it in removal.rested):
            mend = (
                "Make it afresh with `calwatch adopt --refit`"
                if version == state.first_model
                else "Roll it back"
            )
            which = "" if version == site.in_use else ", on which the version in use is built,"
            found[f"rested/{version}"] = (
                f"{capital(named(version))}{which} was fitted on patients that were taken out in record "
                f"{number_of(run_id)}. {mend}, unless new patients show it to be right."
            )
    if jump := site.feed.jump or state.jumps.get(name):
        found[f"jump/{WHOLE}"] = risks_jumped(jump, corrected=state.is_corrected(name))
    return found | site.findings


def risks_jumped(way: str, *, corrected: bool) -> str:
    return (
        f"The risks that the model gives {JUMPS[way]}, beyond chance and the usual changes in who comes. "
        "Ask whether it has a new version, or its inputs have changed."
    ) + " If so, the correction in use was made for other risks: roll it back." * corrected
