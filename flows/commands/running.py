"""What the commands that start a flow share: a Prefect server, progress, and the summary."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from calcore.errors import UsageError
from flows.commands.terminal import STYLES, say, show_json, show_table

if TYPE_CHECKING:
    from tasks.workspace.manifest import Manifest, RowCounts

REFUSED, FIT_FAILED = 3, 4
MOST_LINES = 12


class _Progress(logging.Handler):
    """Shows the flow's own progress lines and warnings. Prefect's lines are in its history."""

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress") or record.levelno == logging.WARNING:
            say(record.getMessage(), "dim", stderr=True)


@contextmanager
def connected(workspace: Path, *, progress: bool = True) -> Iterator[None]:
    """Have a Prefect server ready for flows. The slow imports happen while it starts."""
    from flows.server import prefect_session

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    say("Starting", "dim", stderr=True)
    with prefect_session(workspace) as session:
        import flows.pipeline  # noqa: F401

        session.wait()
        if progress:
            logging.getLogger("prefect.flow_runs").addHandler(_Progress())
        yield


def iso_date(text: str | None, option: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise UsageError(f"{option} must be a date written as YYYY-MM-DD, such as 2025-03-31.") from None


def summary(workspace: Path, manifest: "Manifest") -> dict[str, object]:
    fields = manifest.model_dump(mode="json", include={"rows", "sites", "overall", "failure"})
    place = {"run_id": manifest.run_id, "run_dir": str(workspace.resolve() / "runs" / manifest.run_id)}
    return place | fields | {"refusals": refusals(manifest)}


def refusals(manifest: "Manifest") -> list[dict[str, object]]:
    return [
        {
            "extract": extract.name,
            "site": site or None,
            "reasons": reasons,
            "problems_file": extract.problems_file,
        }
        for extract in manifest.extracts
        for site, reasons in extract.refused.items()
    ]


def rows_line(rows: "RowCounts") -> str:
    waiting = f" ({rows.awaiting_follow_up:,} await follow-up)" if rows.awaiting_follow_up else ""
    return f"Rows: {rows.read:,} read = {rows.kept:,} kept{waiting} + {rows.duplicates:,} duplicates + {rows.excluded:,} excluded"


def finish(
    workspace: Path, manifest: "Manifest", as_json: bool, more: dict[str, object] | None = None
) -> None:
    """Print the run's summary, and leave with its exit status."""
    if as_json:
        show_json(summary(workspace, manifest) | (more or {}))
    else:
        show_run(workspace, manifest)
    show_refusals(workspace, manifest)
    if manifest.failure:
        say(f"No model was made, and no row was taken in. {manifest.failure.message}", "red", stderr=True)
        raise typer.Exit(FIT_FAILED if manifest.failure.kind == "fit" else REFUSED)
    if manifest.refused:
        raise typer.Exit(REFUSED)


def show_run(workspace: Path, manifest: "Manifest") -> None:
    """Verdict and action first, worst first."""
    from tasks.audit.evidence import evidence_lines, note_lines
    from tasks.workspace.headlines import VERDICTS

    folder = workspace / "runs" / manifest.run_id
    evidence = evidence_lines(folder)
    sites = sorted(manifest.sites, key=lambda site: list(VERDICTS).index(site.verdict))
    for site in sites[:MOST_LINES]:
        say(
            f"\n{site.site}: {site.verdict.replace('_', ' ').upper()}, {VERDICTS[site.verdict]}",
            STYLES.get(site.verdict, "bold"),
        )
        for line in filter(
            None, (site.action, evidence.get(site.site), *(f"Finding: {text}" for text in site.findings))
        ):
            say(f"  {line}")
    if rest := sites[MOST_LINES:]:
        say()
        show_table(
            ["Other sites", ""],
            [
                (verdict, ", ".join(names))
                for verdict in VERDICTS
                if (names := [it.site for it in rest if it.verdict == verdict])
            ],
        )
    if manifest.overall and len(sites) > 1:
        say(f"\nAll sites together: {manifest.overall.replace('_', ' ')}, {VERDICTS[manifest.overall]}.")
    notes = [
        f"The plan changed: {change}" for change in (manifest.plan.changes if manifest.plan else ())
    ] + note_lines(folder)
    say()
    for line in notes[:MOST_LINES]:
        say(line, "yellow")
    if len(notes) > MOST_LINES:
        say(f"{len(notes) - MOST_LINES} more notes are in the report.", "yellow")
    say(rows_line(manifest.rows))
    if any(site.model != site.in_use for site in sites):
        say(
            f"To see what a new version would change, and release it: calwatch release SITE --workspace {workspace}"
        )
    say(f"Report: {folder / 'report.html'}")


def show_refusals(workspace: Path, manifest: "Manifest") -> None:
    for extract in manifest.extracts:
        for site, reasons in extract.refused.items():
            say(f"\nRefused: {extract.name}{f', site {site}' if site else ''}", "bold red", stderr=True)
            for reason in reasons:
                say(f"  {reason}", stderr=True)
        if extract.refused and extract.problems_file:
            say(
                f"The rows at fault, with their line numbers: {workspace / extract.problems_file}",
                stderr=True,
            )
        if extract.refused and not extract.unreadable and manifest.kind == "run" and manifest.prefect_run:
            command = f"calwatch accept {manifest.run_id} --workspace {workspace} --reason TEXT"
            say(f"If the data is right as it is: {command}", stderr=True)
