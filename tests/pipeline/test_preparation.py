"""What a plan prepares: a filter, an outcome from dates, survival, points, bands and day numbers."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from expectations.plan import PlanError, parse_plan
from tasks import inbox
from tasks.reports import site_page_name
from tests.pipeline.helpers import counted_rows, decide, notified, patients, run, saved, table, words

SECTIONS = {
    "name": "prepared",
    "extract": "{id: encounter_id, site: site, date: arrived_on}",
    "outcome": "{column: major_event_30d}",
    "model": "{risk_column: usual_risk}",
    "decision": "{threshold: 0.05}",
}
ROWS = patients(2000)
WARDS = ROWS.assign(ward=np.array(["ED", " ed", "Clinic", "Clinic", "Clinic"])[ROWS.index % 5])
IN_THE_ED = "{id: encounter_id, site: site, date: arrived_on, keep: {Ward: [ED]}}"


def plan(**sections):
    return "".join(f"{key}: {value}\n" for key, value in (SECTIONS | sections).items())


def fates(root, manifest):
    return table(root, manifest, "rows").groupby("reason")["rows"].sum().to_dict()


def test_rows_outside_the_study_are_counted_and_never_judged(root, command):
    rows = WARDS.assign(
        usual_risk=WARDS["usual_risk"].astype(str).mask(WARDS["ward"] == "Clinic", "not scored")
    )
    manifest = run(root, plan(extract=IN_THE_ED), path := saved(rows, root.with_name("all.csv")))
    assert fates(root, manifest) == {"Ward: not in the study": 1200, "outcome due": 800}
    assert manifest.rows.read == 2000 and set(table(root, manifest, "gate")["status"]) == {"passed"}
    scored = pd.read_csv(command("score", path, "--json")["path"])
    assert scored["id"].tolist() == rows["encounter_id"].tolist() and scored["risk"].count() == 800
    assert not run(root, plan(extract=IN_THE_ED), rows[rows["ward"] == "Clinic"]).refused


def test_a_filter_that_leaves_nothing_is_refused(root):
    assert "extract.keep" in str(run(root, plan(extract=IN_THE_ED.replace("ED", "A&E")), WARDS).refusals)


def test_a_narrower_plan_takes_rows_out_and_another_row_of_the_same_id_does_not(root):
    run(root, plan(), WARDS[:1000], as_of="2024-07-01")
    run(root, plan(), WARDS[1000:], as_of="2025-01-01")
    run(root, plan(extract=IN_THE_ED), WARDS, as_of="2025-01-02")
    assert len(counted_rows(root)) == 800 and "Central/stalled" not in notified(root)
    run(root, plan(extract=IN_THE_ED), WARDS.assign(ward="Clinic", usual_risk=0.5), as_of="2025-01-03")
    assert len(counted_rows(root)) == 800
    run(root, plan(), WARDS, as_of="2025-01-04")
    assert len(counted_rows(root)) == 2000


def test_a_filter_takes_a_levels_name_and_any_spelling_of_yes(root):
    extract = "{id: encounter_id, keep: {sex: [Female], diabetes: [yes]}}"
    run(
        root, plan(extract=extract, columns="{sex: {type: category, levels: {Female: [F], Male: [M]}}}"), ROWS
    )
    assert len(counted_rows(root)) == len(ROWS.query("sex == 'F' and diabetes == 1"))


@pytest.mark.parametrize("column", ["", "column: status, "])
def test_an_outcome_from_dates(root, column):
    after = pd.Series([0, 30, 31, -1, *np.where(ROWS["major_event_30d"][4:] == 1, 5, np.nan)])
    seen = after.fillna(9) if column else after  # with a status, the date may be that of the last contact
    rows = ROWS.assign(status=after.notna(), ended=ROWS["arrived_on"] + pd.to_timedelta(seen, "D"))
    manifest = run(root, plan(outcome=f"{{{column}date: ended, follow_up_days: 30}}"), rows)
    assert fates(root, manifest) == {"ended: before the presentation": 1, "outcome due": 1999}
    outcomes = counted_rows(root).set_index("_id")["_outcome"]
    assert outcomes[rows["encounter_id"].drop(3)].tolist() == [1, 1, 0, *ROWS["major_event_30d"][4:]]


def test_an_event_without_its_date_is_not_no_event(root):
    rows = ROWS.assign(ended=ROWS["arrived_on"].mask(ROWS.index == ROWS["major_event_30d"].idxmax()))
    manifest = run(root, plan(outcome="{column: major_event_30d, date: ended, follow_up_days: 30}"), rows)
    assert fates(root, manifest) == {"ended: missing": 1, "outcome due": 1999}


def test_day_numbers_and_chances_of_survival_give_the_same_rows(tmp_path):
    run(tmp_path / "plain", plan(), rows := ROWS.assign(usual_risk=ROWS["usual_risk"].round(2)))
    days = (rows["arrived_on"] - pd.Timestamp("1960-01-01")).dt.days + 0.75
    given = plan(
        extract="{id: encounter_id, site: site, date: arrived_on, date_origin: 1960-01-01}",
        model="{risk_column: usual_risk, risk_of: no_event, risk_scale: percent}",
    )
    run(
        tmp_path / "other",
        given,
        rows.assign(arrived_on=days, usual_risk=(100 - 100 * rows["usual_risk"]).round()),
    )
    pd.testing.assert_frame_equal(
        counted_rows(tmp_path / "other"), counted_rows(tmp_path / "plain"), check_exact=True
    )


def test_bands_make_a_number_a_subgroup(root):
    manifest = run(root, plan(columns="{age: {type: number, bands: [50, 65]}}", subgroups="[age]"), ROWS)
    sizes = table(root, manifest, "metrics", metric="auc", site="Central").set_index("subgroup")["n"]
    expected = pd.cut(ROWS["age"], [0, 50, 65, 200], right=False).value_counts(sort=False).tolist()
    assert sizes[["age=under 50", "age=50 to under 65", "age=65 and over"]].tolist() == expected


BANDS = "[{up_to: 3, risk: 0.017}, {up_to: 6, risk: 0.166}, {up_to: 10, risk: 0.501}]"
HEART = f"{{points: {{column: heart, bands: {BANDS}}}}}"


def test_a_points_score_is_corrected_and_comes_back_as_a_table_of_bands(root, command):
    rng = np.random.default_rng(0)
    points = rng.binomial(10, 0.4, 9000)
    given = np.select([points <= 3, points <= 6], [0.017, 0.166], 0.501)
    rows = patients(9000).assign(heart=points, major_event_30d=rng.random(9000) < expit(logit(given) + 1.5))
    manifest = run(root, plan(model=HEART), rows.assign(heart=[-99, 11, *points[2:]]))
    assert fates(root, manifest) == {"heart: out of range": 2, "outcome due": 8998}
    assert manifest.sites[0].verdict == "breach"
    assert "in place of 1.7% (not treated)" in " ".join(command("release", "Central").split())
    assert "The risk in each band" in words(root / site_page_name("Central"))
    decide(root, "release", "Central")
    bands = pd.DataFrame(command("export", "--json")["bands"])
    np.testing.assert_allclose(logit(bands["risk"]) - logit(bands["given_risk"]), 1.5, atol=0.1)
    assert bands["treated"].all() and "over 3, up to 6" in command("export")
    path = saved(pd.DataFrame({"heart": [0, 3, 4, 10], "site": "Central"}), root.with_name("new.csv"))
    np.testing.assert_allclose(
        pd.read_csv(command("score", path, "--json")["path"])["risk"], bands["risk"][[0, 0, 1, 2]]
    )


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"model": HEART.replace("6,", "2,")}, "must rise"),
        ({"model": "{predictors: [a], risk_of: no_event}"}, "is for a model with a risk_column"),
        ({"columns": "{age: {type: number}}", "subgroups": "[age]"}, "Give it bands"),
        ({"extract": "{date_origin: 1.1.60}"}, "must be a date"),
        ({"extract": "{keep: {ward: []}}"}, "keep.ward"),
        ({"sources": "{rows: {url_env: 'sqlite:///a.db', query: SELECT 1}}"}, "url_env"),
    ],
)
def test_a_plan_that_cannot_be_prepared_says_why(sections, cause):
    with pytest.raises(PlanError, match=cause):
        parse_plan(plan(**sections))


def test_a_folder_of_parts_in_the_inbox_is_one_extract_once_it_is_finished(root, monkeypatch, command):
    monkeypatch.setattr(inbox, "QUIET_SECONDS", -1)
    folder = root / "inbox" / "Central" / "export_2025-02-01"
    ROWS.to_parquet(folder, partition_cols=["sex"])
    (folder / "_SUCCESS").touch()
    manifest = run(root, plan(), inbox=True)
    assert [it.as_of for it in manifest.extracts] == [date(2025, 2, 1)] and manifest.rows.kept == 2000
    assert not folder.exists() and command("reproduce", 1, "--json")["ok"]
