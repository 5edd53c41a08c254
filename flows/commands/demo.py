"""`calwatch demo`: four acts on synthetic patients, through the real flow."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from calcore.errors import UsageError
from flows.commands.running import connected
from flows.commands.terminal import say
from flows.commands.versions import release

DEFAULT_FOLDER = "calwatch-demo"
WRITTEN = "plan.yaml extracts index.html head.txt inbox runs models sites private prefect cache"


def demo(
    folder: Annotated[
        Path | None, typer.Argument(file_okay=False, help="The folder to make a workspace of.")
    ] = None,
) -> None:
    """Fit a model on synthetic patients, catch it out at a second site, and watch it for a year."""
    folder = _unused(folder)
    with connected(folder, progress=False):
        from flows.commands.summary import show_run
        from flows.pipeline import calibration_run
        from tasks.demo.story import write_story
        from tasks.results.lines import challenger_lines
        from tasks.status import commands, sentences
        from tasks.workspace.layout import Workspace
        from tasks.workspace.manifest import Manifest

        story, home = write_story(folder.resolve()), Workspace(folder)

        def run(extract: Path) -> Manifest:
            manifest = calibration_run(str(story.plan), str(folder.resolve()), [str(extract)], trigger="demo")
            assert manifest is not None
            return manifest

        say(
            "\n1. Central sends a year of chest pain. A model is fitted, and tested on held-out rows.",
            "bold",
        )
        manifest = run(story.first_site)
        show_run(folder, manifest)
        say("\n".join(challenger_lines(home.runs / manifest.run_id)))

        say("\n2. Riverside takes the model up. There, it doubles the true risk.", "bold")
        manifest = run(story.second_site)
        show_run(folder, manifest)
        say("\nA clinical lead looks at what that would change, and releases it.\n")
        release(["Riverside"], reason="Shows how a release is recorded.", by="demo", workspace=folder)

        say(
            "\n3. Three sites send monthly extracts. From 1 April, Hillcrest's events nearly double.",
            "bold",
        )
        for extract in story.year:
            manifest = run(extract)
            verdicts = (
                f"{it.site} {sentences.VERDICTS[it.verdict].label.lower()}"
                + (f", {sentences.named(str(it.model))} proposed" if it.update else "")
                for it in manifest.sites
            )
            say(f"  {manifest.data_date}  " + "".join(f"{text:<40}" for text in verdicts).rstrip())
        show_run(folder, manifest)

        say(
            "\n4. Lakeside joins. There the model is right, and admission prevents half of the events.",
            "bold",
        )
        show_run(folder, run(story.good_care))
    say(f"\nOpen {folder / 'index.html'}, or try: {commands.command(folder, 'status')}", "bold")


def _unused(folder: Path | None) -> Path:
    """The demo overwrites nothing: run again with no folder named, it takes the next free name."""
    if folder is None:
        names = (Path(DEFAULT_FOLDER if number == 1 else f"{DEFAULT_FOLDER}-{number}") for number in count(1))
        return next(path for path in names if not path.exists())
    if taken := [name for name in WRITTEN.split() if (folder / name).exists()]:
        raise UsageError(f"{folder} already holds {', '.join(taken)}. Name a new folder for the demo.")
    return folder
