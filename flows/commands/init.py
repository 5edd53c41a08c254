"""`calwatch init`: draft a plan from an extract, or from a database's tables."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.options import today
from flows.commands.terminal import say


def init(
    extract: Annotated[
        str, typer.Argument(help="A file of patient rows. With --url-env, a table or a SELECT.")
    ],
    outcomes: Annotated[
        str | None, typer.Option(help="The same for the outcomes, if they come apart.")
    ] = None,
    url_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds a database's URL.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The plan to write.")] = Path("plan.yaml"),
    outcome: Annotated[
        str | None, typer.Option(help="The column that holds the outcome, or its date.")
    ] = None,
    risk: Annotated[
        str | None, typer.Option(help="A column of risks to judge, in place of a new fit.")
    ] = None,
    cost_ratio: Annotated[
        float | None, typer.Option(help="How many needless treatments are as bad as one missed event.")
    ] = None,
    follow_up_days: Annotated[int | None, typer.Option(min=0, help="For how long an event counts.")] = None,
    horizon: Annotated[
        float | None, typer.Option(help="With follow-up times, the time that the risk is for.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet. By default the largest.")] = None,
    encoding: Annotated[str | None, typer.Option(help="A text file's encoding, if it is unusual.")] = None,
) -> None:
    """Draft a commented plan from an extract or a database, for you to read and complete."""
    from tasks.extracts.draft import draft_plan
    from tasks.extracts.draft.roles import LEAK
    from tasks.extracts.draft.text import Stated

    if output.exists():
        raise UsageError(f"{output} exists already, and is left as it is. Name another file with --output.")
    for name in (
        () if url_env else (it for it in (extract, outcomes) if it is not None and not Path(it).exists())
    ):
        raise UsageError(f"There is no file {name}. For a table in a database, add --url-env.")
    stated = Stated(
        outcome=outcome,
        risk=risk,
        cost_ratio=cost_ratio,
        follow_up_days=follow_up_days,
        horizon=horizon,
        sheet=sheet,
        encoding=encoding,
        url_env=url_env,
    )
    draft = draft_plan(extract, outcomes, stated, today=today(), folder=output.absolute().parent)
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error.strerror}.") from None

    roles = draft.roles
    named = roles.extract | {
        "risk": roles.risk,
        "outcome": roles.outcome.stated or roles.outcome.date,
        "time": roles.outcome.time,
    }
    found = {key: [it] for key, it in named.items() if it}
    found |= {"columns": roles.columns, "left out": [it for it, _ in roles.left_out]}
    say(
        f"Drafted {output} from {draft.rows:,} rows, to {'judge its risks' if roles.risk else 'fit a model'}."
    )
    for part, columns in found.items():
        more = f" and {len(columns) - 20:,} more" if len(columns) > 20 else ""
        say(f"  {part + ':':10}{', '.join(it.name for it in columns[:20]) or 'none'}{more}")
    for it, reason in roles.left_out:
        if reason == LEAK:
            say(f"{it.name} is left out: {reason}.", "yellow")
    task = (
        f"State the {' and the '.join(draft.unstated)} at the top of {output}"
        if draft.unstated
        else "Read it"
    )
    files = [] if url_env else [extract, *(["--outcomes", outcomes] if outcomes else [])]
    say(f"{task}, then:\n  {shlex.join(['calwatch', 'run', str(output), *files])}")
