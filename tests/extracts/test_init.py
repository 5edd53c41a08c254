import re
from datetime import date

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from benchmarks.study_gate import Network, feed
from calcore.errors import DataRefused, UsageError
from expectations.plan import PlanError, load_plan, parse_plan
from flows.commands.init import init
from tasks.development import develop_model
from tasks.extracts.draft import draft_plan
from tasks.extracts.draft.text import Stated
from tests.pipeline.helpers import counted_rows, patients, run, saved

TODAY = date(2026, 1, 1)
CLINICAL = [
    "age",
    "sex",
    "systolic_bp",
    "heart_rate",
    "troponin_ng_l",
    "diabetes",
    "current_smoker",
    "prior_mi",
    "ecg_ischemia",
]


def hospital_export():
    rng = np.random.default_rng(4)
    rows = pd.concat(feed(site, 0, 80, rng) for site in ("north", "south")).drop_duplicates()
    n = len(rows)
    return rows.assign(
        arrived_on=rows["arrived_on"].dt.strftime("%d/%m/%Y"),
        MRN=rng.integers(10**6, 10**6 + n, n),
        surname=[f"Secret{at}" for at in rng.integers(0, 900, n)],
        date_of_birth=pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 9000, n), "D"),
        ward_code=rng.integers(100, 160, n),
        serial=rng.permutation(n),
        beds=np.where(rows["site"] == "north", 300, 800),
        length_of_stay=rng.poisson(3, n),
        died_1y=rng.integers(0, 2, n),
        age_in_months=rows["age"] * 12,
        rare_test=np.where(rng.random(n) < 0.1, rng.normal(size=n), np.nan),
        body_mass_index=rng.normal(27, 4, n).round(1),
        infarct_site=np.where(np.arange(n) < 3, "SecretRare", rng.choice(["front", "back", "Back"], n)),
    )


def draft_of(path, outcomes=None, **stated):
    return draft_plan(str(path), outcomes and str(outcomes), Stated(**stated), today=TODAY)


def drafted(folder, rows, **options):
    rows.to_csv(folder / "extract.csv", index=False)
    return draft_of(folder / "extract.csv", **options).text


def edited(text, outcome):
    return parse_plan(
        text.replace("  column: ", f"  column: {outcome}", 1).replace("cost_ratio: ", "cost_ratio: 9", 1)
    )


def fitted(path, plan):
    cleaned, report = Network(path.parent, plan).judge(path, TODAY)
    assert report.refused == {}
    kept = cleaned.rows[cleaned.rows["_status"] == "kept"]
    assert len(kept) > 0.98 * len(cleaned.rows)
    quick = plan.model_copy(update={"split": plan.split.model_copy(update={"resamples": 0})})
    risk = develop_model(kept, quick).equation.risk(kept)
    assert risk.mean() == pytest.approx(kept["_outcome"].mean(), rel=0.02)
    return kept


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return folder / "extract.csv", drafted(folder, hospital_export())


def test_only_what_describes_the_patient_on_arrival_is_a_predictor(export):
    plan = edited(export[1], "major_event_30d")
    assert list(plan.model_columns) == [*CLINICAL, "body_mass_index", "infarct_site"]
    found = plan.extract
    assert (found.id, found.patient, found.site, found.date) == ("encounter_id", "MRN", "site", "arrived_on")
    assert found.date_format == "day_first"
    assert (plan.columns["systolic_bp"].sentinels, plan.columns["heart_rate"].sentinels) == (("0",), ("999",))
    assert (plan.columns["troponin_ng_l"].transform, plan.columns["troponin_ng_l"].if_missing) == (
        "log1p",
        "indicator",
    )
    assert plan.subgroups == ("sex",)


def test_the_draft_runs_after_one_edit(export):
    assert len(fitted(export[0], edited(export[1], "major_event_30d"))) > 3_900


def test_the_draft_holds_no_patients_values(export):
    assert "Secret" not in export[1]
    values = "".join(line for line in re.sub("#.*", "", export[1]).splitlines() if "type:" in line)
    assert set(re.findall(r"\b\d+\b", values)) == {"0", "999"}


def test_the_unedited_draft_says_what_to_fill_in(export):
    with pytest.raises(PlanError) as error:
        parse_plan(export[1])
    outcome, cost_ratio = str(error.value).splitlines()[1:]
    assert outcome.startswith("  outcome.column (line 4): fill in")
    assert cost_ratio.startswith("  decision.cost_ratio (line 6): fill in")
    assert "perhaps major_event_30d, died_1y" in export[1]


def test_an_outcome_that_was_drafted_as_a_predictor_is_still_one_edit(export):
    assert "prior_mi" not in edited(export[1], "prior_mi").model_columns


def test_odd_headers_and_levels_stay_text(tmp_path):
    rng = np.random.default_rng(1)
    levels = ["a: b", "#1", "null ok", "007", "[x]", "né"]
    headers = ["_hidden", "a: b # c", "two\nlines", "intercept"]
    rows = pd.DataFrame({name: rng.normal(size=400) for name in headers})
    rows = rows.assign(kind=rng.choice(levels, 400), died=rng.integers(0, 2, 400))
    plan = parse_plan(drafted(tmp_path, rows, outcome="died", cost_ratio=4))
    assert len(plan.model_columns) == 5
    assert set(fitted(tmp_path / "extract.csv", plan)["kind"]) == set(levels)


def test_a_file_of_predictions_becomes_a_plan_that_checks_them(tmp_path):
    rows = pd.DataFrame({"outcome": [0, 1] * 100, "predicted_risk": np.linspace(0.01, 0.9, 200)})
    assert edited(drafted(tmp_path, rows), "outcome").model.risk_column == "predicted_risk"


def test_a_file_without_a_header_is_refused(tmp_path):
    hospital_export()[:200].to_csv(tmp_path / "extract.csv", index=False, header=False)
    with pytest.raises(DataRefused, match="no header"):
        draft_of(tmp_path / "extract.csv")


def test_the_command_never_overwrites_a_plan(export, tmp_path):
    app = typer.Typer()
    app.command()(init)
    words = [str(export[0]), "-o", str(tmp_path / "plan.yaml"), "--outcome", "died_1y", "--cost-ratio", "9"]
    assert "calwatch run" in CliRunner().invoke(app, words).output
    assert isinstance(CliRunner().invoke(app, [*words[:-1], "1"]).exception, UsageError)
    assert load_plan(tmp_path / "plan.yaml").threshold == 0.1


def test_what_names_people_or_tells_the_future_is_left_out_with_its_reason(tmp_path):
    rng, n = np.random.default_rng(2), 3000
    died, stay = (rng.random(n) < 0.1).astype(int), rng.integers(0, 900, n)
    expected = {
        "stay_id": (30_000_000 + stay * 37, "an id"),
        "patientunitstayid": (141_000 + rng.permutation(900)[stay], "an id"),
        "c17": (rng.integers(1000, 2000, n), "an id"),
        "ward_no": (rng.integers(1, 9, n), "an id"),
        "surgeon": (rng.integers(1, 30, n), "staff"),
        "edtime": (rng.exponential(300, n).round(), "afterwards"),
        "left_as": (np.where(died, "Death", rng.choice(["Home", "Transfer"], n)), "afterwards"),
        "last_lactate": (rng.normal(2 + 4 * died, 1).round(1), "gives the outcome away"),
        "autopsy": ((rng.random(n) < 0.15 * died).astype(int), "gives the outcome away"),
        "walk_test": (np.where(died, np.nan, rng.normal(300, 50, n).round()), "gives the outcome away"),
    }
    sound = {"age": rng.normal(60 + 8 * died, 12).round(), "platelets": rng.normal(250, 60, n).round() * 1000}
    sound |= {"opioid": rng.integers(0, 2, n), "number_of_drugs": rng.poisson(5, n)}
    columns = {name: values for name, (values, _) in expected.items()}
    rows = pd.DataFrame({"subject_id": stay // 2, **sound, **columns, "y1": died})
    roles = draft_of(saved(rows, tmp_path / "extract.csv"), outcome="y1").roles
    assert [it.name for it in roles.predictors] == list(sound) and roles.extract[
        "patient"
    ].name == "subject_id"
    reasons = {it.name: reason for it, reason in roles.left_out}
    assert [name for name, (_, why) in expected.items() if why not in reasons[name]] == []


@pytest.mark.parametrize("name", ["id", "stay_id", "PatientNo"])
def test_an_id_that_repeats_is_the_patients(tmp_path, name):
    rows = patients(600).drop(columns="encounter_id").assign(**{name: np.arange(600) // 12})
    assert edited(drafted(tmp_path, rows), "major_event_30d").extract.patient == name


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("usual_risk", lambda risk: risk),
        ("M7", lambda risk: risk),
        ("Risk (%)", lambda risk: (100 * risk).round(4)),
        ("survival_probability", lambda risk: (1 - risk).round(6)),
    ],
)
def test_a_column_of_risks_is_judged_and_no_row_is_lost_to_another_column(tmp_path, name, written):
    rows = patients(3000).assign(fio2=np.random.default_rng(0).uniform(0.2, 1, 3000))
    risk = rows.pop("usual_risk")
    text = drafted(tmp_path, rows.assign(**{name: written(risk)}), outcome="major_event_30d", cost_ratio=40)
    assert (parse_plan(text).model.risk_column, list(parse_plan(text).columns)) == (name, ["sex"])
    run(tmp_path / "workspace", text, tmp_path / "extract.csv")
    np.testing.assert_allclose(
        np.sort(counted_rows(tmp_path / "workspace")["_risk"]), np.sort(risk), atol=1e-9
    )


def test_a_share_that_is_no_risk_does_not_stop_a_fit(tmp_path):
    rows = (
        patients(3000).drop(columns="usual_risk").assign(fio2=np.random.default_rng(0).uniform(0.2, 1, 3000))
    )
    rows.insert(1, "expected_stay", rows["age"] / 7)
    assert "sex" in edited(drafted(tmp_path, rows), "major_event_30d").model.predictors


def test_follow_up_times_weights_and_codes_are_drafted(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"risk": rng.random(500), "futime": rng.integers(1, 3000, 500)})
    rows = rows.assign(sampling_weight=rng.choice([1, 4.5], 500), status=rng.choice(["Alive", "Dead"], 500))
    with pytest.raises(PlanError, match=r"horizon.*fill in"):
        parse_plan(drafted(tmp_path, rows, outcome="status", cost_ratio=4))
    plan = parse_plan(drafted(tmp_path, rows, outcome="Status", cost_ratio=4, horizon=365))
    assert (plan.outcome.time, plan.outcome.event, plan.extract.weight) == (
        "futime",
        ("Dead",),
        "sampling_weight",
    )


@pytest.mark.parametrize("feed", ["separate", "events"])
def test_two_files_become_a_plan_with_two_feeds(tmp_path, feed):
    rows = patients(3000).assign(event_date=lambda it: it["arrived_on"] + pd.Timedelta(days=3))
    events = rows.loc[rows["major_event_30d"] == 1, ["encounter_id", "event_date", "prior_mi"]]
    first = saved(rows.drop(columns=["major_event_30d", "event_date"]), tmp_path / "rows.csv")
    second = saved(
        events if feed == "events" else rows[["encounter_id", "major_event_30d"]], tmp_path / "o.csv"
    )
    assert draft_of(first, second).unstated == ["days of follow-up", "cost ratio"]
    text = draft_of(first, second, cost_ratio=40, follow_up_days=30).text
    run(tmp_path / "workspace", text, first, outcomes=[second])
    assert parse_plan(text).outcome.feed == feed
    assert counted_rows(tmp_path / "workspace")["_outcome"].agg(["size", "sum"]).tolist() == [
        3000,
        len(events),
    ]


def test_gusto_is_fitted(shared):
    path = shared / "data" / "gusto_us.csv"
    plan = edited(draft_of(path).text, "day30")
    assert (plan.extract.id, plan.extract.site) == ("row", "regl")
    assert set(pd.read_csv(path, nrows=0)) - set(plan.model_columns) == {"row", "regl", "day30", "grps"}
    fitted(path, plan)


def test_the_stroke_trials_own_risk_is_judged(shared):
    plan = edited(draft_of(shared / "data" / "ist.csv").text, "ID14")
    assert (plan.extract.id, plan.extract.site, plan.model.risk_column) == ("row", "COUNTRY", "EXPD14")
