"""`calwatch history`, `verify` and `reproduce`. None changes anything, or needs Prefect."""

from collections import Counter
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Literal

import typer

from flows.commands.exits import Exit
from flows.commands.options import DEFAULT_WORKSPACE, AsJson, RunId, WorkspaceDir, iso_date
from flows.commands.terminal import say, show_json, show_table

MOST_LISTED = 10
Day = Annotated[str | None, typer.Option(metavar="DATE", help="The day of the record, as YYYY-MM-DD.")]


def history(
    subject: Annotated[
        str | None, typer.Argument(help="A run or a model version, to tell its story.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="Only this site.")] = None,
    verdict: Annotated[
        Literal["breach", "stalled", "warning", "ok", "too_few_events", "refused"] | None,
        typer.Option(help="Only this verdict, or the runs that refused an extract."),
    ] = None,
    since: Day = None,
    until: Day = None,
    changes: Annotated[
        bool, typer.Option("--changes", help="Only new versions, releases and people's decisions.")
    ] = False,
    scored: Annotated[
        str | None,
        typer.Option(metavar="ID", help="When this presentation or patient was scored, and by what."),
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many of the newest to list; 0 for all.")] = 50,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """List the runs, or tell the story of one run or model version."""
    from tasks.audit.history import Filter, matching, run_story, version_story
    from tasks.status.gist import gist
    from tasks.workspace.chain import find_run, read_manifest
    from tasks.workspace.effects import current_state
    from tasks.workspace.layout import Workspace

    home = Workspace.existing(workspace)
    if subject:
        is_version = subject.startswith("v")
        story = list(
            version_story(home, subject)
            if is_version
            else run_story(home, read_manifest(home, find_run(home, subject)), site)
        )
        return show_json({"story": story}) if as_json else say("\n".join(story))
    names = None if site is None else current_state(home).names_of(site)
    wanted = Filter(names, verdict, iso_date(since, "--since"), iso_date(until, "--until"), changes)
    if scored:
        from tasks.audit.scores import times_scored

        times = list(times_scored(home, wanted, scored))[::-1]
        if as_json:
            return show_json({"scored": times})
        return (
            show_table([*times[0]], ([*it.values()] for it in times)) if times else say("No record matches.")
        )
    found = list(islice(matching(home, wanted), limit + 1 if limit else None))
    shown = found[: limit or None][::-1]
    if as_json:
        fields = {
            "run_id",
            "kind",
            "at",
            "user",
            "trigger",
            "rows",
            "sites",
            "decision",
            "scoring",
            "failure",
        }
        return show_json(
            {
                "runs": [it.model_dump(mode="json", include=fields) for it in shown],
                "more": len(found) > len(shown),
            }
        )
    if len(found) > len(shown):
        say(f"The newest {limit}. For all, add --limit 0.", "dim")
    lines = [
        f"{it.run_id}  {it.trigger if it.kind == 'run' else it.kind:<11}  {gist(it, wanted.sites_of(it))}"
        for it in shown
    ]
    say("\n".join(lines) or "No record matches.")
    return None


def verify(
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    expect: Annotated[
        str | None, typer.Option(metavar="HEAD", help="A head noted at an earlier audit.")
    ] = None,
    private: Annotated[bool, typer.Option(help="Check the files under private/ too.")] = True,
    as_json: AsJson = False,
) -> None:
    """Find any changed, missing or reordered record."""
    from tasks.audit.verify import verify as verify_workspace
    from tasks.workspace.layout import Workspace

    result = verify_workspace(Workspace.existing(workspace), private=private, expect=expect)
    if as_json:
        show_json({"ok": not result.faults} | asdict(result))
    elif result.faults:
        say("\n".join(["The record is NOT intact:", *(f"  {fault}" for fault in result.faults)]), "red")
    else:
        say(f"The record is intact. Records: {result.records:,}. Files: {result.files:,}.", "green")
        if result.head:
            say(f"Head: {result.head}\nKeep that elsewhere. `verify --expect HEAD` then shows any rewriting.")
        if result.unused_models:
            say(f"Left by interrupted runs, with no effect: {', '.join(result.unused_models)}")
        for why, count in Counter(it["why"] for it in result.tombstones).items():
            say(f"Files {why}: {count:,}. With --json, each is listed.")
            for it in [it for it in result.tombstones if it["why"] == why][-MOST_LISTED:]:
                say(f"  {it['run_id']}  {it['name']}")
        if result.undeleted:
            say(
                "Some of those are still here, after an interruption. `calwatch status` deletes them.",
                "yellow",
            )
    if result.faults:
        raise typer.Exit(Exit.DOES_NOT_HOLD)


def reproduce(run_id: RunId, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False) -> None:
    """Compute a run again from what was stored, and compare."""
    from flows.order import replay, work
    from flows.steps import Steps
    from tasks.audit.reproduce import beyond_repeating, differences, job_of
    from tasks.run.job import package_versions
    from tasks.workspace.chain import find_run, read_manifest
    from tasks.workspace.layout import Workspace

    home = Workspace.existing(workspace)
    manifest = read_manifest(home, find_run(home, run_id))
    if reasons := beyond_repeating(home, manifest):
        if as_json:
            show_json({"run_id": manifest.run_id, "ok": None, "differences": [], "cannot_repeat": reasons})
        else:
            say("\n  ".join([f"Run {manifest.run_id} can no longer be repeated:", *reasons]), "yellow")
        raise typer.Exit(Exit.CANNOT_REPEAT)
    again = (replay if manifest.kind == "backtest" else work)(job_of(home, manifest), Steps())
    found, then, now = differences(home, manifest, again), manifest.packages, package_versions()
    upgraded = [f"{it} {was} is now {now[it]}" for it, was in then.items() if now.get(it, was) != was]
    if as_json:
        show_json({"run_id": manifest.run_id, "ok": not found, "differences": found, "packages": upgraded})
    elif found:
        say("\n  ".join([f"Run {manifest.run_id} does NOT reproduce:", *found, *upgraded]), "red")
    else:
        agreed = "its counts, verdicts, models and tables agree"
        if manifest.format == 1:
            agreed = (
                "its counts, first model and metrics agree. Its verdicts and updates followed older rules"
            )
        say(f"Run {manifest.run_id} reproduces: {agreed}.", "green")
    if found:
        raise typer.Exit(Exit.DOES_NOT_HOLD)
