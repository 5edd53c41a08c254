"""The docs' examples run, their links lead somewhere, and they name every command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from flows.cli import COMMANDS
from tests.serving.helpers import environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    scripts = [[sys.executable, "-W", "error", "-c", "\n".join(blocks(page, "python"))]]
    if page.name == "tutorial.md":
        scripts.append(["sh", "-ec", "\n".join(blocks(page, "sh"))])
    for script in scripts:
        env = environment(PATH=path, MPLBACKEND="agg")
        done = subprocess.run(
            script, cwd=tmp_path, env=env, input="", capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
    if page.name == "tutorial.md":
        assert "South: BREACH" in done.stdout and "(new intercept) is proposed" in done.stdout
        assert "Oncology: BREACH" in done.stdout and "Site Central: OK" in done.stdout
        assert "censored before the horizon" in (tmp_path / "relapse-evaluation" / "report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], anchor


def test_every_command_and_page_is_listed():
    listed = re.findall(r"^\| `([a-z-]+)", (ROOT / "docs/commands.md").read_text(), flags=re.M)
    assert {command.__name__.replace("_", "-") for command in COMMANDS} <= set(listed)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
