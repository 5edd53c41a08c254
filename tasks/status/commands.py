"""The commands that pages and messages tell a person to type."""

import shlex
from pathlib import Path

from tasks.workspace.chain import number_of


def command(workspace: Path, name: str, *options: str, about: str = "") -> str:
    """A command that works as it is printed, from any folder."""
    where = ["--workspace", str(workspace.resolve())]
    words = [*options, *where, "--", about] if about.startswith("-") else [about, *options, *where]
    return shlex.join(["calwatch", name, *filter(None, words)])


def accept_command(workspace: Path, run_id: str, site: str = "") -> str:
    options = [f"--site={site}" if site else "", "--reason", "The data is right as it is"]
    return command(workspace, "accept", *options, about=str(number_of(run_id)))
