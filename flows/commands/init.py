"""`calwatch init`: draft a plan from an extract."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.options import ExtractFile, today
from flows.commands.terminal import say


def init(
    extract: ExtractFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The plan to write.")] = Path("plan.yaml"),
    outcome: Annotated[str | None, typer.Option(help="The column that holds the outcome.")] = None,
    cost_ratio: Annotated[
        float | None, typer.Option(help="How many needless treatments are as bad as one missed event.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet. By default the largest.")] = None,
    encoding: Annotated[str | None, typer.Option(help="A text file's encoding, if it is unusual.")] = None,
) -> None:
    """Draft a commented plan from an extract, for you to add the outcome and the cost ratio."""
    from tasks.extracts.draft import draft_plan

    if output.exists():
        raise UsageError(f"{output} exists already, and is left as it is. Name another file with --output.")
    draft = draft_plan(
        extract, today=today(), outcome=outcome, cost_ratio=cost_ratio, sheet=sheet, encoding=encoding
    )
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error.strerror}.") from None

    roles = draft.roles
    found = {key: [it] for key, it in roles.extract.items()}
    found |= {"columns": roles.predictors, "left out": [it for it, _ in roles.left_out]}
    say(f"Drafted {output} from {draft.rows:,} rows.")
    for part, columns in found.items():
        more = f" and {len(columns) - 20:,} more" if len(columns) > 20 else ""
        say(f"  {part + ':':10}{', '.join(it.name for it in columns[:20]) or 'none'}{more}")
    unstated = [name for name, it in {"outcome": outcome, "cost ratio": cost_ratio}.items() if it is None]
    task = f"State the {' and the '.join(unstated)} at the top of {output}" if unstated else "Read it"
    say(f"{task}, then:\n  {shlex.join(['calwatch', 'run', str(output), str(extract)])}")
