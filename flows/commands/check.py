"""`calwatch check`: clean and gate an extract as a run would, and record nothing."""

import typer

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
    from flows.commands.summary import REFUSED, refusals, show_refusals
    from flows.order import take_in
    from flows.steps import PlainSteps
    from tasks.run.job import Source, trial
    from tasks.status.sentences import rows_line
    from tasks.workspace.layout import Workspace

    source = Source(extract, site, iso_date(as_of, "--as-of"))
    job = trial(Workspace(workspace), read_plan_text(plan), source)
    intake = take_in(job, PlainSteps())
    record = job.record.but(extracts=intake.extracts, rows=intake.account.counts())
    warnings = [f"{name}: {text}" for name, _, text in intake.notes]
    reasons = intake.account.table().groupby(["fate", "reason"], as_index=False)[["rows"]].sum()
    if as_json:
        found = {
            "rows": record.rows.model_dump(),
            "reasons": reasons.to_dict("records"),
            "warnings": warnings,
        }
        show_json({"passed": not record.refused} | found | {"refusals": refusals(record)})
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
        raise typer.Exit(REFUSED)
