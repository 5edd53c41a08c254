"""How a run ends in the terminal: verdict and action first, then its exit status."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import typer

from calcore.words import WHOLE, plural
from flows.commands.exits import Exit
from flows.commands.terminal import STYLES, say, show_json, show_table
from tasks.results.lines import Line, fit_lines, note_lines, stored_lines
from tasks.status import commands, sentences
from tasks.status.decisions import decided, left_out, waiting_plan
from tasks.status.gist import count_lines
from tasks.workspace.chain import number_of
from tasks.workspace.effects import current_state
from tasks.workspace.facts import SiteStatus
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.state import State

MOST_LINES, MOST_FINDINGS = 10, 2


def finish(workspace: Path, manifest: Manifest | None, as_json: bool, **more: object) -> None:
    """`more` joins the JSON."""
    assert manifest is not None  # only a run started by an arrival may find nothing to do
    folder = workspace.resolve() / "runs" / manifest.run_id
    if as_json:
        shown = {"rows", "outcomes", "sites", "overall", "failure", "decision", "faults"}
        fields = manifest.model_dump(mode="json", include=shown)
        fields |= {"waiting_changes": manifest.plan.waiting if manifest.plan else [], **more}
        if manifest.kind == "backtest":
            fields |= {
                name: stored_lines(folder, f"backtest_{name}") for name in ("sites", "timeline", "benefit")
            }
        show_json(
            {"run_id": manifest.run_id, "run_dir": str(folder), "refusals": refusals(manifest)} | fields
        )
    else:
        show_run(workspace, manifest)
    show_refusals(workspace, manifest)
    for site, fault in manifest.faults.items():
        say(sentences.could_not_judge(site, fault), "red", stderr=True)
    if manifest.faults and manifest.kind == "run":
        raise typer.Exit(Exit.INCOMPLETE)
    if manifest.failure:
        say(f"No model was made, and no row was taken in. {manifest.failure.message}", "red", stderr=True)
        raise typer.Exit(Exit.FIT_FAILED if manifest.failure.kind == "fit" else Exit.REFUSED)
    if manifest.refused:
        raise typer.Exit(Exit.REFUSED)


def refusals(manifest: Manifest) -> list[dict[str, object]]:
    return [
        {"extract": it.name, "site": site or None, "reasons": reasons, "problems_file": it.problems_file}
        for it in manifest.extracts
        for site, reasons in it.refused.items()
    ]


def show_run(workspace: Path, manifest: Manifest) -> None:
    folder = workspace / "runs" / manifest.run_id
    if manifest.kind == "backtest":
        _show_backtest(folder)
    if manifest.decision:
        say(f"{decided(manifest.decision)}. Recorded as {manifest.run_id}.", "bold")
    state = current_state(Workspace(workspace), through=number_of(manifest.run_id))
    show_sites(workspace, state, manifest.sites)
    if manifest.overall and len(manifest.judgements) > 1:
        together = sentences.one_line(f"These {len(manifest.judgements):,} sites together", manifest.overall)
        say(f"\n{together}", STYLES.get(manifest.overall, "bold"))
    say()
    for line in fit_lines(folder):
        say(line)
    changes = manifest.plan.changes if manifest.plan else []
    notes = [*(f"The plan changed: {change}" for change in changes), *note_lines(folder)]
    notes = [] if manifest.decision and manifest.kind != "run" else notes  # its effect has been shown
    for line in _at_most(notes, MOST_LINES):
        say(line, "yellow")
    if waiting := waiting_plan(state):
        say(waiting, "yellow")
    for line in filter(None, count_lines(manifest)):
        say(line)
    say(f"Report: {folder / 'report.html'}")


def show_refusals(workspace: Path, manifest: Manifest) -> None:
    for extract in manifest.extracts:
        for site, reasons in extract.refused.items():
            title = f"Refused: {extract.name}{f', site {site}' if site else ''}"
            say(f"\n{'A pull failed' if extract.failed_pull else title}", "bold red", stderr=True)
            for reason in reasons:
                say(f"  {reason}", stderr=True)
        if extract.refused and extract.problems_file:
            say(f"The rows at fault, with their lines: {workspace / extract.problems_file}", stderr=True)
        if extract.refused and not extract.unreadable and manifest.kind == "run" and manifest.prefect_run:
            command = commands.accept_command(workspace, manifest.run_id)
            say(f"If the data is right as it is: {command}", stderr=True)


def _at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"And {len(lines) - most} more in the report."]


def show_sites(workspace: Path, state: State, sites: Sequence[SiteStatus], most: int = MOST_LINES) -> None:
    """Worst first. Sites of which there is the same to say are told together."""

    def told(site: SiteStatus) -> tuple[str, list[str]]:
        lines = [
            site.action,
            left_out(site.excluded),
            *_at_most([f"Finding: {text}" for text in site.findings], MOST_FINDINGS),
        ]
        if site.in_use:
            lines[:0] = [sentences.scored_by(site), sentences.estimates(state.sites[site.site].evidence)]
        if site.proposal:
            lines.append(
                f"To see what it would change: {commands.command(workspace, 'release', about=site.site)}"
            )
        return site.verdict, lines

    ranked = sorted(sites, key=sentences.rank)
    groups = [(story, [site.site for site in same]) for story, same in groupby(ranked, told)]
    for (verdict, lines), names in groups[:most]:
        said = sentences.VERDICTS[verdict]
        title = f"{'Site' if len(names) == 1 else 'Sites'} {', '.join(names)}"
        say(f"\n{title}: {said.label.upper()}, {said.meaning}", STYLES.get(verdict, "bold"))
        for line in filter(None, lines):
            say(f"  {line}")
    for verdict, rest in groupby(groups[most:], lambda group: group[0][0]):
        others = ", ".join(name for _, names in rest for name in names)
        say(f"\nAlso {sentences.VERDICTS[verdict].label.lower()}: {others}", STYLES.get(verdict))


def _show_backtest(folder: Path) -> None:
    sites = stored_lines(folder, "backtest_sites")
    signalled = [line for line in sites if line["site"] == WHOLE or line["first_warning"]]

    def change(line: Line, name: str, scale: int, form: str) -> str:
        value, low, high = (line[name + end] for end in ("", "_low", "_high"))
        if not line["updates"] or low is None:
            return ""
        return f"{scale * value:{form}} ({scale * low:{form}} to {scale * high:{form}})"

    if sites:
        say(f"\n{sentences.EFFECTS[sites[0]['effect']]}.", "bold")
        say(f"Of {plural(len(sites) - 1, 'site')} replayed, {len(signalled) - 1} would have had a warning.")
        show_table(
            [
                "Site",
                "First warning",
                "First breach",
                "Updates",
                "Change in net benefit per 1,000",
                "Change in log loss",
            ],
            (
                [
                    *(it[name] for name in ("site", "first_warning", "first_breach", "updates")),
                    change(it, "gain", 1000, "+z.2f"),
                    change(it, "log_loss_change", 1, "+z.4f"),
                ]
                for it in signalled
            ),
        )
