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


def drafted(folder, rows, **options):
    rows.to_csv(folder / "extract.csv", index=False)
    return draft_plan(folder / "extract.csv", today=TODAY, **options).text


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
        draft_plan(tmp_path / "extract.csv", today=TODAY)


def test_the_command_never_overwrites_a_plan(export, tmp_path):
    app = typer.Typer()
    app.command()(init)
    words = [str(export[0]), "-o", str(tmp_path / "plan.yaml"), "--outcome", "died_1y", "--cost-ratio", "9"]
    assert "calwatch run" in CliRunner().invoke(app, words).output
    assert isinstance(CliRunner().invoke(app, [*words[:-1], "1"]).exception, UsageError)
    assert load_plan(tmp_path / "plan.yaml").threshold == 0.1


@pytest.mark.parametrize(
    ("name", "outcome", "site", "left_out"),
    [
        ("gusto_us.csv", "day30", "regl", {"grps"}),
        ("ist.csv", "ID14", "COUNTRY", {"HOSPNUM", "EXPD14", "randomised"}),
    ],
)
def test_real_extracts(shared, name, outcome, site, left_out):
    plan = edited(draft_plan(shared / "data" / name, today=TODAY).text, outcome)
    assert (plan.extract.id, plan.extract.site) == ("row", site)
    headers = set(pd.read_csv(shared / "data" / name, nrows=0))
    assert headers - set(plan.model_columns) == {"row", site, outcome} | left_out
    fitted(shared / "data" / name, plan)
