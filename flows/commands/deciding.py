"""What all of a person's decisions share on the command line: the effect first, then the reason."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.commands.options import person
from flows.commands.running import announce
from flows.commands.status import mend_pages
from flows.commands.terminal import say, show_json

if TYPE_CHECKING:
    from flows.decisions import Choice
    from tasks.workspace.decisions import PersonsDecision
    from tasks.workspace.erased import Subject
    from tasks.workspace.state import State

Site = Annotated[str, typer.Argument(help="The site.")]
Why = Annotated[
    str | None,
    typer.Option(
        help="Why, for the record, so name no patient. Without it, the effect is shown and no more."
    ),
]
Undo = Annotated[bool, typer.Option("--undo", help="Reverse this decision, which was made earlier.")]


def opened(workspace: Path) -> State:
    from tasks.workspace.effects import current_state
    from tasks.workspace.layout import Workspace
    from tasks.workspace.manifest import FORMAT

    home = Workspace.existing(workspace)
    state = current_state(home)
    if state.judged_in_format < FORMAT:
        from flows.decisions import bring_up_to_date

        bring_up_to_date(home)
        state = current_state(home)
    mend_pages(workspace)
    return state


def asked_why(reason: str | None, as_json: bool) -> str:
    if not reason and not as_json and sys.stdin.isatty():
        reason = typer.prompt(
            "To go on, say why (or press Enter to leave it)", default="", show_default=False
        )
    return (reason or "").strip()


def decide(
    workspace: Path,
    make: Callable[..., PersonsDecision],
    by: str | None,
    reason: str | None,
    as_json: bool,
    *,
    plan_text: str | None = None,
    subject: Subject | None = None,
) -> None:
    """`make` takes the state, and `by` and `reason` by name."""
    from flows.decisions import Choice, preview_decision
    from tasks.workspace.layout import Workspace

    def choice(why: str) -> Choice:
        return Choice(lambda state: make(state, by=person(by), reason=why), plan_text, subject)

    state, effect, why = opened(workspace), None, (reason or "").strip()
    # One approval of a plan changes nothing yet, and must still show what is approved.
    if not why or (plan_text and getattr(choice(why).decide(state), "awaited", False)):
        effect = preview_decision(Workspace(workspace), choice(why))
        _show(effect, as_json)
    if why := asked_why(why, as_json):
        record(workspace, choice(why), as_json, effect)
    elif as_json:
        show_json({"run_id": None, "effect": effect})
    else:
        say("Nothing was changed. To go on, give this command again with --reason and your reason.")


def record(workspace: Path, choice: Choice, as_json: bool, shown: list[str] | None = None) -> None:
    from flows.commands.summary import finish
    from flows.decisions import record_decision
    from tasks.workspace.layout import Workspace

    effect = list(shown or ())

    def show(lines: list[str]) -> None:
        effect.extend(lines)
        _show(lines, as_json)

    manifest = record_decision(Workspace(workspace), choice, show if shown is None else None)
    announce(workspace)
    finish(workspace, manifest, as_json, effect=effect)


def _show(effect: list[str], as_json: bool) -> None:
    if not as_json:
        say("The effect:", "bold")
        say("\n".join(f"  {line}" for line in effect))
