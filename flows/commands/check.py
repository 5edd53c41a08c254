"""`calwatch check`: clean and gate an extract as a run would, and record nothing."""

from dataclasses import replace

import typer

from flows.commands.exits import Exit
from flows.commands.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    AsOf,
    ExtractFile,
    PlanFile,
    SiteName,
    WorkspaceDir,
    iso_date,
)
from flows.commands.terminal import say, show_json, show_table


def check(
    plan: PlanFile,
    extract: ExtractFile,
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
    from tasks.inbox import Source
    from tasks.run.accounting import rows_table
    from tasks.run.job import begin
    from tasks.status.sentences import rows_line
    from tasks.workspace.chain import blank_record, run_ids
    from tasks.workspace.layout import Workspace

    source = Source(extract, site, iso_date(as_of, "--as-of"))
    home = Workspace(workspace)
    begun = blank_record(len(run_ids(home)) + 1, "run", "check", None)
    intake = take_in(replace(begin(home, begun, read_plan_text(plan), [source]), keeps=False), Steps())
    record = intake.record
    warnings = [f"{name}: {text}" for name, _, text in intake.notes]
    reasons = rows_table(intake.account).groupby(["fate", "reason"], as_index=False)[["rows"]].sum()
    if as_json:
        found = {"rows": record.rows.model_dump(), "reasons": reasons.to_dict("records")}
        show_json({"passed": not record.refused, **found, "warnings": warnings, "refusals": refusals(record)})
    else:
        say("The gate refuses this extract." if record.refused else "The gate passes this extract.", "bold")
        if len(reasons):
            say(rows_line(record.rows))
            show_table(
                ["Rows", "", "Why"], ((f"{count:,}", fate, why) for fate, why, count in reasons.to_numpy())
            )
        for line in warnings:
            say(line, "yellow")
        if not record.refused and (problems := record.extracts[0].problems_file):
            say(f"The values that could not be used, with their line numbers: {workspace / problems}")
    show_refusals(workspace, record)
    if record.refused:
        raise typer.Exit(Exit.REFUSED)
