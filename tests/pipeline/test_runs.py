"""A run's steps, from an extract to an updated model."""

import json
import stat

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from expectations.plan import PlanError
from tasks.demo.patients import as_exported
from tasks.workspace.layout import Workspace
from tasks.workspace.rows import read_rows
from tasks.workspace.versions import read_version
from tests.pipeline.helpers import FITTED, SCORED, STUDY, adopt, patients, run, saved, state_of, table


def version(root, version_id):
    return read_version(Workspace(root), version_id).version


def test_the_first_run_fits_on_the_recorded_rows_and_judges_on_the_rest(root):
    rows = as_exported(patients(6000), rng=np.random.default_rng(0))
    manifest = run(root, STUDY + FITTED, rows)

    counts, unique = manifest.rows, rows.drop_duplicates()
    assert (counts.read, counts.duplicates) == (len(rows), len(rows) - len(unique))
    assert counts.excluded == (unique["systolic_bp"] == 0).sum()
    assert (
        counts.read
        == counts.duplicates + counts.excluded + counts.kept
        == table(root, manifest, "rows")["rows"].sum()
    )

    seen = read_rows(Workspace(root), manifest.version_rows[manifest.first_model].seen)
    training = unique[unique["encounter_id"].isin(seen["_id"][seen["_fitted"]])]
    troponin = training["troponin_ng_l"]
    fill = version(root, manifest.sites[0].model).equation["variables"][3]["fill"]
    assert fill == pytest.approx(troponin.median(), rel=0.01)  # smoothed, so that it is no patient's value
    design = np.column_stack(
        [
            training["age"],
            training["sex"] == "M",
            training["systolic_bp"],
            np.log1p(troponin.fillna(fill)),
            troponin.isna(),
            training["ecg_ischemia"],
        ]
    ).astype(float)
    expected = sm.Logit(training["major_event_30d"], sm.add_constant(design)).fit(disp=0).params
    assert sorted(table(root, manifest, "coefficients")["estimate"]) == pytest.approx(
        sorted(expected), abs=1e-6
    )
    metrics = table(root, manifest, "metrics", subgroup="all", metric="auc")
    assert metrics[["site", "cohort", "n"]].to_numpy().tolist() == [
        [site, "holdout", counts.kept - len(training)] for site in ("Central", "all")
    ]


def test_row_order_changes_nothing(root, tmp_path):
    rows, other = patients(4000), tmp_path / "other"
    first, second = (
        run(root, STUDY + FITTED, rows),
        run(other, STUDY + FITTED, rows.sample(frac=1, random_state=1)),
    )
    for name in ("coefficients", "metrics"):
        np.testing.assert_allclose(
            table(root, first, name)["estimate"], table(other, second, name)["estimate"], rtol=1e-7, atol=1e-9
        )


@pytest.mark.parametrize(
    ("fault", "kind"), [({"shift": -0.8}, "intercept"), ({"slope": 0.5}, "intercept_and_slope")]
)
def test_a_breach_makes_the_lightest_version_for_that_site_alone(root, fault, kind):
    both = pd.concat([patients(12_000, site="Sound"), patients(12_000, seed=1, site="Off", **fault)])
    manifest = run(root, STUDY + SCORED, both)

    off, sound = manifest.sites
    assert (off.verdict, off.update, sound.verdict, sound.update) == ("breach", kind, "ok", None)
    assert off.in_use == sound.model == version(root, off.model).parent != off.model
    assert "awaits a person's release" in off.action
    assert set(table(root, manifest, "metrics", model=off.model)["cohort"]) == {"cross_validated"}

    # The verdict stays about the version in use. Only rows that the proposal has never seen judge that.
    later = patients(9_000, seed=2, site="Off", **fault).assign(
        encounter_id=lambda it: "L" + it["encounter_id"]
    )
    manifest = run(root, STUDY + SCORED, pd.concat([both[both["site"] == "Off"], later]))
    assert [(it.verdict, it.judged, it.model) for it in manifest.sites] == [("breach", off.in_use, off.model)]
    own = manifest.judgements["Off"].proposal.evidence
    assert (own.verdict, own.n) == ("ok", 9_000)
    assert set(table(root, manifest, "comparison")["n"]) == {21_000}


def test_a_breach_on_too_few_events_waits_and_says_for_what(root):
    site = run(root, STUDY + SCORED, patients(1000).assign(major_event_30d=0)).sites[0]
    assert (site.verdict, site.update) == ("breach", None)
    assert "30 events" in site.action


def test_an_automatic_plan_releases_by_itself(root):
    site = run(root, STUDY + SCORED + "updates: {release: automatic}", patients(6000, shift=0.8)).sites[0]
    assert site.in_use == site.model != site.judged


def test_a_refused_site_does_not_stop_the_others_and_changes_no_model(root):
    first = run(root, STUDY + FITTED, patients(5000))
    wrong_unit = patients(2000, seed=1, site="Other").assign(
        troponin_ng_l=lambda it: it["troponin_ng_l"] / 1000
    )
    manifest = run(root, STUDY + FITTED, pd.concat([wrong_unit, patients(2000, seed=2, site="Third")]))

    assert [(it.site, it.verdict == "refused") for it in manifest.sites] == [
        ("Other", True),
        ("Third", False),
    ]
    assert "troponin_ng_l" in manifest.sites[0].refused[0]
    assert (manifest.rows.refused, manifest.rows.kept) == (2000, 2000)
    assert set(state_of(root).sites) == {"Central", "Third"}
    assert [path.stem for path in (root / "models").iterdir()] == [first.sites[0].model]


def test_an_unreadable_file_is_a_recorded_refusal(root):
    manifest = run(root, STUDY + FITTED, patients(100).drop(columns="age"))
    assert manifest.refused and state_of(root).first_model is None
    assert "age" in state_of(root).refusals[""].reasons[0]
    assert table(root, manifest, "metrics").empty
    run(root, STUDY + FITTED, patients(5000))
    assert not state_of(root).refusals


def test_separation_stops_the_run_and_takes_no_row_in(root):
    rows = patients(5000)
    manifest = run(root, STUDY + FITTED, rows.assign(ecg_ischemia=rows["major_event_30d"]))
    assert manifest.failure.kind == "fit"
    assert "ecg_ischemia" in manifest.failure.message and "separat" in manifest.failure.message.lower()
    assert not state_of(root).sites and not list((root / "models").iterdir())
    assert run(root, STUDY + FITTED, rows).rows.kept == 5000


def test_without_an_id_equal_rows_are_patients_and_only_a_repeated_file_is_known(root, tmp_path):
    plan = STUDY.replace("id: encounter_id, ", "") + SCORED
    rows = patients(1500)
    path = saved(pd.concat([rows, rows.head(5)]), tmp_path / "twice.csv")
    assert run(root, plan, path).rows.kept == 1505
    assert run(root, plan, path).rows.already_known == 1505


def test_a_site_keeps_its_identity_in_another_letter_case(root):
    run(root, STUDY + SCORED, patients(500, site="North"))
    run(root, STUDY + SCORED, patients(600, site="NORTH"))
    assert list(state_of(root).sites) == ["North"]


def test_a_changed_plan_is_recorded_and_every_site_is_judged_again(root):
    rows = patients(40_000, shift=0.14)
    assert run(root, STUDY + SCORED, rows).sites[0].verdict == "ok"
    manifest = adopt(root, STUDY + SCORED + "tolerance: {intercept: 0.05}")
    assert manifest.plan.changes == ["tolerance.intercept: 0.2 -> 0.05"]
    assert manifest.sites[0].verdict == "breach"


def test_a_plan_may_gain_a_subgroup(root):
    run(root, STUDY + SCORED, patients(500))
    wider = STUDY.replace("columns:", "columns:\n  diabetes: {type: flag}").replace(
        "[sex]", "[sex, diabetes]"
    )
    manifest = run(root, wider + SCORED, patients(900, start=pd.Timestamp("2025-01-01").date()))
    sizes = table(root, manifest, "metrics", site="Central", metric="mean_risk").set_index("subgroup")["n"]
    assert (sizes["all"], sizes["diabetes=no"] + sizes["diabetes=yes"]) == (1400, 900)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("major_event_30d", "diabetes", "outcome.column"),
        ("id: encounter_id", "id: arrived_on", "extract.id"),
        ("study", "other", "name"),
    ],
)
def test_a_plan_that_no_longer_fits_is_refused_with_the_way_forward(root, old, new, named):
    run(root, STUDY + FITTED, patients(4000))
    with pytest.raises(PlanError, match=rf"changes {named}\..*new --workspace"):
        run(root, (STUDY + FITTED).replace(old, new))
    assert len(list((root / "runs").iterdir())) == 1


def test_one_query_reads_the_whole_history_and_small_groups_are_blank(root):
    run(root, STUDY + FITTED, patients(5).drop(columns="age"))
    run(root, STUDY + FITTED, patients(5000))
    run(root, STUDY + FITTED, patients(7, site="Tiny"))
    history = duckdb.sql(f"select * from '{root}/runs/*/metrics.parquet'").df()
    assert history["run_id"].nunique() == 2
    tiny = history[history["site"] == "Tiny"]
    assert len(tiny) and tiny["suppressed"].all() and tiny[["estimate", "n", "events"]].isna().all(axis=None)
    for name in {path.name for path in root.glob("runs/*/*.parquet")}:
        assert "run_id" in duckdb.sql(f"select * from '{root}/runs/*/{name}'").df()


def test_models_are_readable_json_and_private_is_its_owners_alone(root):
    manifest = run(root, STUDY + FITTED, patients(4000))
    stored = json.loads((root / "models" / f"{manifest.sites[0].model}.json").read_text())
    assert (stored["format"], stored["run_id"], stored["parent"]) == (2, manifest.run_id, None)
    for path in (root / "private", *(root / "private").rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
