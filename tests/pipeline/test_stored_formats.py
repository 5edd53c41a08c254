"""A workspace stored in each released format still opens, whole.

Never make an archive again. For a new format, add one: `python -m tests.pipeline.test_stored_formats ZIP`.
"""

import json
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tasks.workspace.files import digest
from tests.pipeline.helpers import FEED, MODEL, decide, patients, run, saved, state_of

PLAN = FEED + MODEL
HERE = Path(__file__).parent


def north(start=date(2024, 1, 1)):
    return patients(900, seed=1, site="North", shift=1.0, start=start)


def stored_files(root):
    kept = [*root.glob("runs/*/*"), *root.glob("models/*"), *root.glob("private/rows/*")]
    return {path: path.read_bytes() for path in kept}


def by_hand(model_file, rows):
    """The risks that a stored model's own numbers give."""
    equation = json.loads(model_file.read_text())["equation"]
    troponin = rows["troponin_ng_l"]
    filled = np.log1p(troponin.fillna(equation["variables"][3]["fill"]))
    terms = [
        1,
        rows["age"],
        rows["sex"] == "M",
        rows["systolic_bp"],
        filled,
        troponin.isna(),
        rows["ecg_ischemia"],
    ]
    return expit(sum(b * x for b, x in zip(equation["coefficients"].values(), terms, strict=True)))


@pytest.mark.parametrize("archive", sorted(HERE.glob("format_?.zip")), ids=lambda it: it.stem)
def test_a_stored_workspace_is_audited_scored_and_continued(archive, root, command, tmp_path):
    shutil.unpack_archive(archive, root)
    head, stored = digest(max(root.glob("runs/*/manifest.json")).read_bytes()), stored_files(root)
    assert command("verify", "--expect", head, "--json")["records"] == 3
    assert "lead released" in command("history", "3")
    assert all(command("reproduce", number, "--json")["ok"] for number in (1, 2))
    (in_use,) = (it["model"] for it in command("models", "--site", "North", "--json")["models"][1:])
    scored = command("score", saved(north(), tmp_path / "new.csv"), "--json")
    assert scored["models"] == {"North": in_use}
    expected = by_hand(root / "models" / f"{in_use}.json", north())
    np.testing.assert_allclose(pd.read_csv(scored["path"])["risk"], expected, rtol=1e-12)

    (extract,) = root.glob("private/extracts/*/north.csv")
    manifest = run(root, PLAN, extract, north(date(2025, 1, 1)))
    assert (manifest.rows.already_known, manifest.rows.kept) == (900, 900)
    assert [site.judged for site in manifest.sites if site.site == "North"] == [in_use]
    assert manifest.judgements["North"].evidence.n == 900  # and none of the rows that made that version
    command("rollback", "North", "--reason", "To see that the old release can be undone")
    command("verify", "--expect", head)
    assert stored.items() <= stored_files(root).items()


@pytest.fixture
def undecided(root):
    """Three sites in breach: a proposal was rejected, one was rolled back, and one still waits.

    Its last run called them too_few_events, too_few_events and ok.
    """
    shutil.unpack_archive(HERE / "format_1_decisions.zip", root)


def test_old_verdicts_are_read_as_being_about_the_version_in_use(undecided, root, command):
    sites = command("status", "--json")["sites"]
    assert [(it["verdict"], it["in_use"]) for it in sites] == [("breach", state_of(root).first_model)] * 3
    assert {it["site"]: bool(it["proposal"]) for it in sites} == {
        "Rejected": False,
        "Returned": False,
        "Waiting": True,
    }
    last = command("history", "--json")["runs"][-1]
    assert [it["verdict"] for it in last["sites"]] == ["breach"] * 3
    assert "The risks are off at all 3 sites" in (root / "index.html").read_text()
    assert "The coding was under review" in next(root.glob("sites/rejected-*")).read_text()
    assert command("reproduce", "5", "--json")["differences"] == []
    assert "Several versions have that number" in command("export", "v2", status=2)


def test_an_old_proposal_is_checked_before_it_is_released(undecided, root, command):
    command("release", "Waiting", "--reason", "Agreed")
    assert [it["trigger"] for it in command("history", "--json")["runs"][-2:]] == ["upgrade", "manual"]
    verdicts = {it["site"]: it["verdict"] for it in command("status", "--json")["sites"]}
    assert verdicts["Rejected"] == verdicts["Returned"] == "breach" != verdicts["Waiting"]
    assert not any(site.proposal for site in state_of(root).sites.values())
    command("verify")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        made = Path(name, "workspace")
        run(made, PLAN, saved(patients(1500), made.with_name("central.csv")))
        run(made, PLAN, saved(north(), made.with_name("north.csv")))
        decide(made, "release", "North")
        for rebuilt in ("cache", "private/cache", "sites"):
            shutil.rmtree(made / rebuilt)
        (made / "index.html").unlink()
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", made)
