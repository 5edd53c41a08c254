"""The shared plans, as written, on real patients."""

import json

import pytest

from tasks.predictions.options import FileOptions
from tasks.predictions.reading import read_predictions
from tests.pipeline.helpers import run, table


def test_gusto_agrees_with_r(shared, root):
    expected = json.loads((shared / "reference/expected.json").read_text())
    plan = (shared / "plans/gusto.yaml").read_text()
    fitted = run(root, plan, shared / "data/gusto_non_us.csv")
    coefficients = table(root, fitted, "coefficients").set_index("term")["estimate"].to_dict()
    assert coefficients == pytest.approx(expected["gusto_coefficients"], abs=1e-5)

    validated = run(root, plan, shared / "data/gusto_us.csv")
    assert len(validated.sites) == 8 and not validated.refused
    metrics = table(root, validated, "metrics", site="all", subgroup="all", cohort="validation").set_index(
        "metric"
    )
    for name in ("intercept", "slope", "auc"):
        found = metrics.loc[name, ["estimate", "low", "high"]].tolist()
        assert found == pytest.approx(expected["evaluate"]["gusto_us"]["metrics"][name], abs=1e-5)


def test_ist_has_countries_that_are_off_and_a_finding_under_a_sound_whole(shared, root):
    manifest = run(root, (shared / "plans/ist.yaml").read_text(), shared / "data/ist.csv")
    assert (manifest.overall, len(manifest.sites), manifest.refused) == ("ok", 36, False)
    # Each of these would be in breach if it were looked at alone, and not as one of 36.
    off = table(root, manifest, "sites").set_index("site").loc[["ARGE", "NORW", "SWIT"]]
    assert (set(off["verdict"]), set(off["among"])) == ({"warning"}, {36})
    assert "RCONSC=unconscious" in set(table(root, manifest, "findings", site="all")["subgroup"])
    unconscious = table(root, manifest, "metrics", site="all", subgroup="RCONSC=unconscious").set_index(
        "metric"
    )
    assert unconscious.loc[["intercept", "slope"], "estimate"].tolist() == pytest.approx(
        [1.19, -0.13], abs=0.01
    )
    assert len(table(root, manifest, "pooled")) == 4


def test_uci_heart_validates_two_hospitals_and_refuses_the_third(shared, root):
    plan = (shared / "plans/uci_heart.yaml").read_text()
    runs = {
        name: run(root, plan, shared / f"data/uci_heart/{name}.csv", site=name)
        for name in ("cleveland", "hungarian", "va", "switzerland")
    }
    assert [manifest.refused for manifest in runs.values()] == [False, False, False, True]
    assert table(root, runs["hungarian"], "sites")[["cohort", "n"]].to_numpy().tolist() == [
        ["validation", 294]
    ]
    assert "chol" in " ".join(table(root, runs["va"], "notes", kind="gate")["text"])
    assert "chol" in runs["switzerland"].sites[0].refused[0]


SAME_PATIENTS = [
    *("clean.csv", "repeat_rows.csv", "single_floats.dta", "date_format.dta", "delta_strings.parquet"),
    *("half_floats.parquet", "server_footer.csv", "spaces.txt", "zipped.zip"),
]


@pytest.mark.parametrize("name", SAME_PATIENTS)
def test_each_shared_case_gives_the_clean_files_result(shared, root, name):
    manifest = run(root, (shared / "cases/plan.yaml").read_text(), shared / "cases" / name)
    metrics = table(root, manifest, "metrics", site="Zürich", subgroup="all").set_index("metric")
    assert (manifest.rows.kept, metrics["events"]["auc"], metrics["estimate"]["admitted"]) == (280, 74, 165)
    assert metrics["estimate"]["intercept"] == pytest.approx(0.004, abs=5e-4)
    read = read_predictions(shared / "cases" / name, FileOptions())
    assert (read.risk.size, read.cohort.events, (read.risk >= 0.21).sum()) == (280, 74, 165)


def test_the_shared_cases_with_a_broken_site(shared, root):
    plan = (shared / "cases/plan.yaml").read_text()
    assert "broken character" in str(run(root, plan, shared / "cases/cut_character.csv").refusals)
    assert read_predictions(shared / "cases/cut_character.csv", FileOptions()).risk.size == 280
    manifest = run(root, plan, shared / "cases/blank_site.csv")
    assert (manifest.passed, manifest.rows.kept, manifest.rows.excluded) == (["Zürich"], 278, 2)
