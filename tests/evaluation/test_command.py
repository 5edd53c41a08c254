"""`calwatch evaluate`, on files as people save them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from calcore import evaluation as ev
from calcore.errors import DataRefused, UsageError
from flows.commands.evaluate import evaluate
from tasks.predictions.options import FileOptions
from tasks.predictions.reading import read_predictions
from tasks.results.store import read_tables
from tests.evaluation.helpers import patients

app = typer.Typer()
app.command()(evaluate)


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome, risk = patients(800, centre=-1, intercept=0.6)
    table = pd.DataFrame(
        {"outcome": outcome, "risk": risk.round(4), "ward": np.where(risk > 0.3, "=a", "../b")}
    )
    table.to_csv("p.csv", index=False)
    return table


def run(*words):
    return CliRunner().invoke(app, [*words, "--no-plots", "--resamples", "50"], catch_exceptions=False).stdout


def as_json(*words):
    return json.loads(run(*words, "--json"))


def read(text, **layout):
    Path("given.csv").write_text(text)
    return read_predictions(Path("given.csv"), FileOptions(**layout))


def test_the_command_writes_tables_and_plots_without_the_heavy_libraries(rows):
    code = """
import sys
from flows.cli import main
try:
    main()
finally:
    assert not {"prefect", "great_expectations", "matplotlib.pyplot"} & set(sys.modules)
"""
    words = ["evaluate", "p.csv", "--threshold", "0.2", "--json"]
    printed = json.loads(
        subprocess.run([sys.executable, "-c", code, *words], capture_output=True, check=True).stdout
    )
    expected = ev.evaluate(rows.outcome, rows.risk, threshold=0.2)
    assert (printed["n"], printed["events"], printed["verdict"]) == (800, rows.outcome.sum(), "breach")
    for name, one in expected.metrics.items():
        assert [printed["metrics"][name][key] for key in ("estimate", "low", "high")] == [
            one.value,
            one.low,
            one.high,
        ]
    folder = Path("p-evaluation")
    assert {path.stem for path in folder.glob("*.png")} >= {
        "calibration",
        "reliability",
        "decision_curve",
        "roc",
    }
    site = read_tables(folder)["sites"].squeeze()
    assert (site.verdict, site.n, site.threshold, site.tolerance_slope) == ("breach", 800, 0.2, 0.2)


def test_the_verdict_comes_first_and_then_all_that_was_asked_for(rows):
    rows.assign(new=rows.risk**0.5).rename(columns={"ward": "=ward"}).to_csv("p.csv", index=False)
    printed = run(
        "p.csv",
        "--cost-ratio",
        "4",
        "--subgroup",
        "=ward",
        "--compare",
        "new",
        "--adjust-prevalence",
        "--csv",
    )
    assert printed.startswith("Verdict: breach: risks are too low")
    assert all(
        part in printed
        for part in ("threshold of 20%", "ward=../b", "Model B less model A", "log-odds are moved")
    )
    named = "Model A is the column risk, and model B the column new."
    assert named in printed and named in Path("p-evaluation/report.html").read_text()
    assert {"comparison", "adjusted_metrics", "prevalence"} <= set(read_tables(Path("p-evaluation")))
    assert set(pd.read_csv("p-evaluation/metrics.csv").subgroup) == {"all", "'=ward=../b", "'=ward==a"}
    assert list(as_json("p.csv", "--subgroup", "=ward", "--metrics", "auc, brier")["metrics"]) == [
        "auc",
        "brier",
    ]
    assert "intercept" in run("p.csv", "--subgroup", "=ward", "--metrics", "brier")


def test_only_its_own_unchanged_files_are_replaced():
    assert as_json("p.csv", "--csv")["out"] == as_json("p.csv")["out"] == "p-evaluation"
    assert not list(Path("p-evaluation").glob("*.csv"))
    Path("p-evaluation/metrics.parquet").write_text("mine")
    assert as_json("p.csv")["out"] == "p-evaluation-2"
    for taken in ("p-evaluation", ".", "p.csv"):
        with pytest.raises(UsageError, match="new or empty folder"):
            run("p.csv", "--out", taken)
    assert Path("p-evaluation/metrics.parquet").read_text() == "mine"


@pytest.mark.parametrize("header", [True, False])
def test_calzones_format(header):
    rng = np.random.default_rng(0)
    # Few distinct rows, so that many equal the first, which a reader could take for repeated headers.
    probabilities = np.array([[0.25, 0.25, 0.5], [0.1, 0.7, 0.2]])[rng.integers(2, size=300)]
    table = pd.DataFrame(probabilities).add_prefix("proba_")
    table = table.assign(subgroup_1=rng.choice(["A", "B"], 300), label=rng.integers(3, size=300))
    table.to_csv("c.csv", index=False, header=header)
    printed = as_json("c.csv", "--event", "2")
    assert (printed["n"], printed["events"]) == (300, (table.label == 2).sum())
    assert printed["subgroups"]["subgroup_1=B"]["n"] == (table.subgroup_1 == "B").sum()
    assert printed["metrics"]["mean_risk"]["estimate"] == pytest.approx(table.proba_2.mean())
    top = ev.top_class_errors(table.label, probabilities)["top_ece_width"].value
    assert printed["metrics"]["top_ece_width"]["estimate"] == top
    assert as_json("c.csv", "--top-class")["metrics"]["ece_width"]["estimate"] == top


@pytest.mark.parametrize("name", ["simulated_welldata", "simulated_data_subgroup"])
def test_calzones_own_files_with_and_without_their_header(shared, name):
    text = (shared / f"data/calzone/{name}.csv").read_text()
    table = pd.read_csv(shared / f"data/calzone/{name}.csv")
    for content in (text, text.partition("\n")[2]):
        found = read(content)
        assert np.sort(found.risk) == pytest.approx(np.sort(table.proba_1))
        assert found.cohort.outcome @ found.risk == pytest.approx(table.label @ table.proba_1)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("Export of May\n\nOutcome;Risk\n Yes;0,25\nno;0,5\n", {}),
        ("label,risk\nTRUE,25%\nFALSE,50%\n", {}),
        ("outcome,risk\n1.0,25\n0.0,50\n", {"percent": True}),
        ("y,p\n2,0.25\n1,0.5\n", {"outcome": "y", "risk": "p", "event": "2"}),
        ("outcome,risk\n1,0.25\n2,0.5\n", {"event": "1"}),
        ("outcome,risk\ndied,0.25\nalive,0.5\n", {"event": "died"}),
        ("outcome,risk\n1,0.25\n0,0.5\n1,NA\n,0.1\n", {"drop_missing": True}),
    ],
)
def test_ways_to_write_two_patients(text, layout):
    found = read(text, **layout)
    assert (found.cohort.outcome.tolist(), found.risk.tolist()) == ([1, 0], [0.25, 0.5])


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("outcome,risk\n1,77.7\n0,0.5\n", {}, "1 of 2 rows, first on line 2. .*--percent"),
        ("outcome,risk\n1,0.2\n2,0.777\n", {}, "line 3. .*--event 2"),
        ("outcome,risk\n1,0.2\n0,NaN\n", {}, "line 3. .*--drop-missing"),
        ("outcome,risk\n1,0.2\n0,<0.777\n", {}, "not a plain number"),
        ("outcome,risk\ndied,0.2\nalive,0.2\n777,0.2\n", {"event": "died"}, "--no-event"),
        ("outcome,risk\ndied,0.2\nalive,0.2\n", {"event": "dead"}, "Check --event"),
        ("outcome,risk\n1,0.2\n0,0,777\n1,0.1\n", {}, "number of fields"),
        ("outcome,risks\n1,0.777\n", {}, r"is it risks\?.*--risk"),
        ("1,0.777\n0,0.2\n", {}, "no header"),
        ("0.3,0.7,A,A,1\n0.223,0.777,A,B,0\n0.5,0.5,B,B,0\n", {}, "no header"),
        ("yes,0.777\nno,0.2\n", {}, "--outcome"),
        ("outcome;risk\n1;7.777\n0;1.234\n", {"percent": True}, "--decimal"),
        ("outcome,risk\n", {}, "no rows"),
        ("outcome,risk\n1,\n", {"drop_missing": True}, "No row has"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_mend_and_no_cell(text, layout, message):
    with pytest.raises(DataRefused, match=message) as refusal:
        read(text, **layout)
    assert "77" not in str(refusal.value)


def test_a_level_is_one_level_however_it_is_typed():
    labels = ["North", " north", "North", "NORTH", "South", "NA", ""]
    found = read("outcome,risk,subgroup_1\n" + "".join(f"1,0.5,{label}\n" for label in labels))
    assert found.subgroups["subgroup_1"].value_counts().to_dict() == {"North": 4, "South": 1}


def test_dropped_rows_are_accounted_for(rows):
    rows.assign(risk=rows.risk.mask(rows.index < 7)).to_parquet("p.parquet")
    assert as_json("p.parquet", "--drop-missing")["rows"] == {"read": 800, "excluded": 7, "kept": 793}
    assert "rows with a missing value, 7" in run("p.parquet", "--drop-missing")


def test_a_patients_id_is_used_if_named_and_pointed_out_if_not(rows):
    visits = rows.loc[rows.index.repeat(3)].assign(patient_age=70).rename_axis("Patient ID").reset_index()
    visits.to_csv("visits.csv", index=False)
    assert "--patient 'Patient ID'" in " ".join(run("visits.csv").split())
    named = as_json("visits.csv", "--patient", "patient id")
    assert (named["n"], named["patients"], named["events"]) == (2400, 800, rows.outcome.sum())
    assert named["caution"] is as_json("p.csv")["caution"] is None
    assert "2,400 patients" not in run("visits.csv", "--patient", "patient id")


def test_the_visits_of_patients_with_cirrhosis(shared):
    found = as_json(
        str(shared / "data/follow_up/pbc_visits.csv"), "--outcome", "died", "--patient", "patient"
    )
    assert found["verdict"] != "breach"
    intercept = found["metrics"]["intercept"]
    assert [round(intercept[it], 2) for it in ("estimate", "low", "high")] == [-0.20, -0.46, 0.05]


def test_a_filter_missing_values_and_chances_of_survival_are_as_in_a_plan(rows):
    expected = as_json("p.csv", "--threshold", "0.21")
    mixed = pd.concat(
        [
            rows.assign(kind="ED"),
            rows.assign(kind="clinic", outcome="?"),
            rows[:5].assign(kind=" ed", risk=100),
        ]
    )
    mixed.assign(risk=(1 - mixed["risk"]).round(4)).to_csv("mixed.csv", index=False)
    words = [
        "mixed.csv",
        "--threshold",
        "0.21",
        "--risk-of",
        "no_event",
        "--missing-values=-99",
        "--drop-missing",
    ]
    found = as_json(*words, "--keep", "Kind=ED", "--keep", "kind=ward")
    assert found["metrics"] == expected["metrics"] and found["rows"] == {
        "read": 1605,
        "excluded": 805,
        "kept": 800,
    }
    with pytest.raises(DataRefused, match=r"Every row was set aside.*--keep"):
        run(*words, "--keep", "kind=theatre")
    with pytest.raises(UsageError, match="a column and a value"):
        run(*words, "--keep", "ED")
