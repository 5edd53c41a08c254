"""How a run ends in the terminal: verdict and action first, then its exit status."""

from itertools import groupby
from pathlib import Path

import typer

from flows.commands.terminal import STYLES, say, show_json, show_table
from tasks.audit.evidence import evidence_lines, fit_lines, note_lines, stored_lines
from tasks.workspace.headlines import VERDICTS, rows_line
from tasks.workspace.manifest import Manifest, SiteResult

REFUSED, FIT_FAILED = 3, 4
MOST_LINES, MOST_FINDINGS = 10, 2


def finish(workspace: Path, manifest: Manifest, as_json: bool) -> None:
    folder = workspace.resolve() / "runs" / manifest.run_id
    if as_json:
        fields = manifest.model_dump(mode="json", include={"rows", "sites", "overall", "failure"})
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
    if manifest.failure:
        say(f"No model was made, and no row was taken in. {manifest.failure.message}", "red", stderr=True)
        raise typer.Exit(FIT_FAILED if manifest.failure.kind == "fit" else REFUSED)
    if manifest.refused:
        raise typer.Exit(REFUSED)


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
    _show_sites(manifest.sites, evidence_lines(folder))
    if manifest.overall and sum(bool(site.judged) for site in manifest.sites) > 1:
        say(f"\nAll sites together: {_verdict(manifest.overall)}", STYLES.get(manifest.overall, "bold"))
    say()
    for line in fit_lines(folder):
        say(line)
    changes = manifest.plan.changes if manifest.plan else []
    notes = [*(f"The plan changed: {change}" for change in changes), *note_lines(folder)]
    for line in _at_most(notes, MOST_LINES):
        say(line, "yellow")
    say(rows_line(manifest.rows))
    if any(site.model != site.in_use for site in manifest.sites):
        say(f"To see what a new version would change: calwatch release SITE --workspace {workspace}")
    say(f"Report: {folder / 'report.html'}")


def show_refusals(workspace: Path, manifest: Manifest) -> None:
    for extract in manifest.extracts:
        for site, reasons in extract.refused.items():
            say(f"\nRefused: {extract.name}{f', site {site}' if site else ''}", "bold red", stderr=True)
            for reason in reasons:
                say(f"  {reason}", stderr=True)
        if extract.refused and extract.problems_file:
            say(f"The rows at fault, with their lines: {workspace / extract.problems_file}", stderr=True)
        if extract.refused and not extract.unreadable and manifest.kind == "run" and manifest.prefect_run:
            command = f"calwatch accept {manifest.run_id} --workspace {workspace} --reason TEXT"
            say(f"If the data is right as it is: {command}", stderr=True)


def _verdict(verdict: str) -> str:
    short = {"too_few_events": "TOO FEW EVENTS to judge", "refused": "its extract was REFUSED"}
    return short.get(verdict, f"{verdict.upper()}, {VERDICTS[verdict]}")


def _at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"And {len(lines) - most} more in the report."]


def _show_sites(sites: list[SiteResult], evidence: dict[str, str]) -> None:
    """Worst first. Sites of which there is the same to say are told together."""

    def told(site: SiteResult) -> tuple[str, bool, list[str]]:
        findings = _at_most([f"Finding: {text}" for text in site.findings], MOST_FINDINGS)
        return site.verdict, site.model != site.in_use, [site.action, evidence.get(site.site, ""), *findings]

    ranked = sorted(sites, key=lambda site: (list(VERDICTS).index(site.verdict), site.model == site.in_use))
    groups = [(story, [site.site for site in same]) for story, same in groupby(ranked, told)]
    for (verdict, pending, lines), names in groups[:MOST_LINES]:
        if pending and verdict in ("ok", "too_few_events"):  # that is the waiting version's verdict
            headline = f"a NEW VERSION AWAITS RELEASE (its own verdict: {verdict.replace('_', ' ')})"
        elif verdict == "too_few_events" and not lines[1]:
            headline = "NOTHING YET to judge the model on"
        else:
            headline = _verdict(verdict) + ("; a new version is NOT YET IN USE" if pending else "")
        say(
            f"\n{'Site' if len(names) == 1 else 'Sites'} {', '.join(names)}: {headline}",
            STYLES.get("warning" if pending and verdict != "breach" else verdict, "bold"),
        )
        for line in filter(None, lines):
            say(f"  {line}")
    for verdict, rest in groupby(groups[MOST_LINES:], lambda group: group[0][0]):
        others = ", ".join(name for _, names in rest for name in names)
        say(f"\nAlso {verdict.replace('_', ' ')}: {others}", STYLES.get(verdict))


def _show_backtest(folder: Path) -> None:
    sites = stored_lines(folder, "backtest_sites")
    signalled = [line for line in sites if line["site"] == "all" or line["first_warning"]]

    def gain(line: dict[str, float | None]) -> str:
        value, low, high = (line[name] for name in ("gain", "gain_low", "gain_high"))
        if value is None or low is None or high is None:
            return ""
        return f"{1000 * value:+.2f} ({1000 * low:+.2f} to {1000 * high:+.2f})"

    if sites:
        say(f"\nOf {len(sites) - 1} sites replayed, {len(signalled) - 1} would have had a warning.", "bold")
        show_table(
            [
                "Site",
                "First warning",
                "First breach",
                "Updates",
                "Net benefit per 1,000, over never updating",
            ],
            (
                [it["site"], it["first_warning"], it["first_breach"], it["updates"], gain(it)]
                for it in signalled
            ),
        )
