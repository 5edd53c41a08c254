"""A workspace stored in each released format still opens, whole.

Never make an archive again. For a new format, add one: `python -m tests.pipeline.test_stored_formats ZIP`.
"""

import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

import pytest

from tasks.releases import record_decision
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import FEED, FITTED, patients, run, saved

PLAN = FEED + FITTED


def north(start=date(2024, 1, 1)):
    return patients(900, seed=1, site="North", shift=1.0, start=start)


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("format_*.zip")), ids=lambda it: it.stem
)
def test_a_stored_workspace_is_audited_scored_and_continued(archive, root, command, tmp_path):
    shutil.unpack_archive(archive, root)
    assert command("verify", "--json")["records"] == 3
    assert "lead released" in command("history", "3")
    (in_use,) = (it["model"] for it in command("models", "--site", "North", "--json")["models"][1:])
    assert command("score", saved(north(), tmp_path / "new.csv"), "--json")["models"] == {"North": in_use}

    (extract,) = root.glob("private/extracts/*/north.csv")
    manifest = run(root, PLAN, extract, north(date(2025, 1, 1)))
    assert (manifest.rows.already_known, manifest.rows.kept) == (900, 900)
    assert [site.judged for site in manifest.sites if site.site == "North"] == [in_use]
    command("verify")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        made = Path(name, "workspace")
        run(made, PLAN, saved(patients(1500), made.with_name("central.csv")))
        run(made, PLAN, saved(north(), made.with_name("north.csv")))
        record_decision(Workspace(made), "release", "North", by="lead", reason="Agreed")
        for rebuilt in ("cache", "private/cache"):
            shutil.rmtree(made / rebuilt)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", made)
