"""`calwatch check`: clean and gate an extract as a run would, and record nothing."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.exits import Exit
from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    AsOf,
    OutcomeFiles,
    PlanFile,
    SiteName,
    WorkspaceDir,
    iso_date,
)
from flows.commands.terminal import say, show_json, show_table


def check(
    plan: PlanFile,
    extract: Annotated[
        Path | None,
        typer.Argument(exists=True, help="A file of patient rows. By default, the plan's sources."),
    ] = None,
    outcomes: OutcomeFiles = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    site: SiteName = None,
    as_of: AsOf = None,
    as_json: AsJson = False,
) -> None:
    """Clean and gate an extract, without recording a run."""
    from expectations.plan import read_plan_text
    from flows.commands.summary import refusals, show_refusals
    from flows.order import take_in
    from flows.steps import Steps
    from tasks.inbox import named_files
    from tasks.run.accounting import rows_table
    from tasks.run.job import begin
    from tasks.status.gist import count_lines
    from tasks.workspace.chain import blank_record, run_ids
    from tasks.workspace.layout import Workspace

    sources = named_files([extract] if extract else [], outcomes, site, iso_date(as_of, "--as-of"))
    home = Workspace(workspace)
    job = begin(
        home, blank_record(len(run_ids(home)) + 1, "run", "check", None), read_plan_text(plan), sources
    )
    job = replace(job if sources else job.pulling(plan), record=job.record.but(extracts=[]), keeps=False)
    if not (sources or job.pulls):
        raise UsageError("Name an extract to check, or give the plan sources.")
    with TemporaryDirectory(dir=home.private_folder()) as folder:
        intake = take_in(job, Steps(), Path(folder))
    record = intake.record
    warnings = [f"{name}: {text}" for name, _, text in intake.notes]
    waiting = record.plan.waiting if record.plan else []
    warnings += [f"Checked without this change, which waits for `calwatch adopt`: {it}" for it in waiting]
    reasons, of_outcomes = (
        rows_table(it).groupby(["fate", "reason"], as_index=False)[["rows"]].sum()
        for it in (intake.account, intake.outcome_account)
    )
    if as_json:
        found = record.model_dump(include={"rows", "outcomes"}) | {"reasons": reasons.to_dict("records")}
        show_json({"passed": not record.refused, **found, "warnings": warnings, "refusals": refusals(record)})
    else:
        this = "this extract" if len(record.extracts) == 1 else "these extracts"
        say(f"The gate {'refuses' if record.refused else 'passes'} {this}.", "bold")
        for line, table in zip(count_lines(record), (reasons, of_outcomes), strict=True):
            if len(table):
                say(line)
                show_table(["Rows", "", "Why"], ((f"{n:,}", fate, why) for fate, why, n in table.to_numpy()))
        for line in warnings:
            say(line, "yellow")
        for problems in (it.problems_file for it in record.extracts if it.problems_file and not it.refused):
            say(f"The values that could not be used, with their line numbers: {workspace / problems}")
    show_refusals(workspace, record)
    if record.refused:
        raise typer.Exit(Exit.REFUSED)
