"""`calwatch evaluate` on censored, sampled and imputed rows, and its output for a paper."""

import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import calcore
from calcore import plots
from calcore.errors import DataRefused, UsageError
from calcore.words import percent
from tasks.results.store import read_tables
from tests.evaluation.test_command import app, as_json, run
from tests.evaluation.test_follow_up import EVENT, IN_R, ROWS, TIMED
from tests.pipeline.helpers import words

TIME = ["--outcome", "status", "--time", "months", "--horizon", "24"]
FOLLOWED = [*TIME, "--competing", "2"]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("p.csv", index=False)


def saved(rows, **options):
    rows.to_csv("q.csv", index=False, **options)
    return "q.csv"


def test_all_of_them_together_give_what_r_does_and_the_page_weighs_its_figures():
    more = ["--weight", "weight", "--site", "site", "--patient", "patient", "--threshold", "0.25"]
    found = as_json("p.csv", *FOLLOWED, *more, "--compare", "other")
    for name, (value, _) in IN_R["jackknife"]["together"].items():
        assert (found["metrics"] | found["comparison"])[name]["estimate"] == pytest.approx(value), name
    assert (found["n"], found["observed"], found["weighted_n"]) == (
        900,
        EVENT.sum(),
        pytest.approx(ROWS.weight.sum()),
    )
    assert found["weighted_admitted"] == pytest.approx(ROWS.weight @ (ROWS.risk >= 0.25))
    assert found["admitted"] == (ROWS.risk >= 0.25).sum()
    assert found["censored"] == ((ROWS.status == 0) & (ROWS.months <= 24)).sum()
    page, caught = (
        words(Path("p-evaluation/report.html")),
        1000 * found["weighted_caught"] / found["weighted_n"],
    )
    assert f" {caught:.0f} " in page and f"{found['censored']} censored before the horizon" in page
    assert f"Weighted, that is {found['weighted_events']:,.0f} in {found['weighted_n']:,.0f}" in page
    assert "horizon of 24 (months), with 2 as competing" in page and "treated in time" in page


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        (["Censored", "Relapse", "DEATH"], ["--event", "relapse", "--competing", "death"]),
        (["0", "2", "1"], ["--event", "2", "--competing", "1"]),
        (["", "yes", "2.0"], ["--no-event", "", "--competing", "2"]),
    ],
)
def test_other_codes_and_decimal_commas_give_the_same(codes, options):
    rows = ROWS.assign(status=np.array(codes)[ROWS.status], months=ROWS.months / 16)
    found = as_json(saved(rows, sep=";", decimal=","), *TIME[:-1], "1.5", *options)
    assert found["metrics"]["auc"]["estimate"] == pytest.approx(IN_R["packaged"]["auc"][0])


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        (ROWS, TIME, DataRefused, "--no-event for censored, or --competing"),
        (ROWS[ROWS.status > 0], [*TIME, "--event", "1"], DataRefused, "or --competing"),
        (ROWS, TIME[:2], DataRefused, "If 2 is a competing event, add --time"),
        (ROWS, TIME[:4], UsageError, "both --time and a --horizon"),
        (ROWS, ["--competing", "2"], UsageError, "need --time"),
        (ROWS, [*TIME, "--competing", "1"], UsageError, "have another meaning"),
        (
            ROWS,
            [*TIME[:-1], "400", "--competing", "2"],
            DataRefused,
            "The longest that these rows support is",
        ),
        (ROWS.assign(months=ROWS.months - 2), FOLLOWED, DataRefused, "months is below 0"),
        (
            ROWS.assign(weight=ROWS.weight.mask(ROWS.index == 5)),
            [*FOLLOWED, "--weight", "weight"],
            DataRefused,
            "line 7",
        ),
        (ROWS, [*FOLLOWED, "--format", "tiff"], UsageError, "png, svg or pdf"),
        (ROWS, [*FOLLOWED, "--thresholds", "5,10"], UsageError, "5%,10%"),
    ],
)
def test_what_would_take_a_guess_is_refused(rows, options, error, message):
    with pytest.raises(error, match=message):
        run(saved(rows), *options)


@pytest.mark.parametrize("options", [[], ["--drop-missing"]])
def test_many_missing_outcomes_are_not_dropped_into_a_verdict(options):
    rows = ROWS[["risk"]].assign(outcome=(EVENT * 1).mask((ROWS.status == 0) & (ROWS.months <= 24)))
    with pytest.raises(DataRefused, match="looks like censored follow-up") as refusal:
        run(saved(rows), *options)
    assert "--drop-missing" not in str(refusal.value)
    few = rows.assign(outcome=(EVENT * 1).mask(rows.index < 30))
    assert as_json(saved(few), "--drop-missing")["rows"] == {"read": 900, "excluded": 30, "kept": 870}


def test_a_column_that_looks_like_follow_up_is_pointed_out():
    rows = ROWS[["risk", "months"]].assign(outcome=ROWS.status == 1)
    assert "add --time months" in as_json(saved(rows))["caution"]
    assert as_json(saved(rows.rename(columns={"months": "age_in_months"})))["caution"] is None


def test_imputations_are_pooled_without_the_data_from_before_them():
    risks = [ROWS.risk.mask(ROWS.index % 3 == 0), ROWS.risk, ROWS.other, (ROWS.risk + ROWS.other) / 2]
    copies = [pd.DataFrame({".imp": at, "outcome": EVENT, "risk": it}) for at, it in enumerate(risks)]
    found = as_json(saved(pd.concat(copies)), "--imputation", ".imp")
    assert list(found["metrics"]["slope"].values())[:3] == pytest.approx(IN_R["rubin"]["slope"], rel=1e-6)
    assert found["rows"] == {"read": 3600, "excluded": 900, "kept": 2700} and found["n"] == 900
    assert "3,600 read, 900 left out" in words(Path("q-evaluation/report.html"))
    from_0 = pd.concat(copies[1:]).assign(**{".imp": lambda it: it[".imp"] - 1})
    assert as_json(saved(from_0), "--imputation", ".imp")["metrics"] == found["metrics"]


def test_one_table_across_thresholds():
    printed = run("p.csv", *FOLLOWED, "--threshold", "0.25", "--thresholds", "10%, 0.4,0.999")
    assert "Across thresholds" in printed and "leaves out the threshold of 99.9%" in " ".join(printed.split())
    table = read_tables(Path("p-evaluation"))["thresholds"].set_index("threshold")
    assert table.index.tolist() == [0.1, 0.25, 0.4]
    assert table.sensitivity[0.25] == pytest.approx(IN_R["jackknife"]["censored"]["sensitivity"][0])
    assert f"({percent(table.ppv_low[0.4])} to" in words(Path("p-evaluation/report.html"))


def test_several_models_are_drawn_together_in_each_format():
    name = r"_$\new^ <b>"
    options = [
        "--compare",
        "other",
        "--compare",
        name,
        "--format",
        "PNG,svg,pdf",
        "--resamples",
        "20",
        "--json",
    ]
    done = CliRunner().invoke(
        app, [saved(ROWS.assign(**{name: ROWS.risk**2})), *FOLLOWED, *options], catch_exceptions=False
    )
    assert list(json.loads(done.stdout)["comparisons"]) == ["other", name]
    out = Path("q-evaluation")
    for plot in ("calibration", "calibration_models", "decision_curve_models"):
        image = (out / f"{plot}.png").read_bytes()
        assert struct.unpack_from(">I", image, image.index(b"pHYs") + 4)[0] * 0.0254 == pytest.approx(
            300, abs=0.1
        )
        assert b"/Type3" not in (pdf := (out / f"{plot}.pdf").read_bytes()) and pdf.startswith(b"%PDF")
        assert "<svg" in (out / f"{plot}.svg").read_text()
    assert f"AUC {IN_R['packaged']['auc'][0]:.2f}" in (out / "calibration.svg").read_text()
    assert f"Beside {name}" in words(out / "report.html")
    assert set(read_tables(out)["metrics"].model) == {"file"}


def test_each_named_model_has_its_own_curve_and_figures():
    models = {
        name: calcore.evaluate(ROWS.status, ROWS[name], threshold=0.25, **TIMED) for name in ("risk", "other")
    }
    for plot, table, column, scale in (
        (plots.calibration_plot, "curve", "observed", 1),
        (plots.decision_plot, "decision_curve", "net_benefit", 1000),
    ):
        (ax,) = plot(models).axes
        drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
        for name, it in models.items():
            assert drawn[name] == pytest.approx(scale * getattr(it, table)[column].to_numpy())
        assert set(models) < {text.get_text() for text in ax.get_legend().get_texts()}
    (printed,) = plots.calibration_plot(models).axes[0].texts
    assert f"Slope {models['other']['slope'].value:.2f}" in printed.get_text().splitlines()[1]
    assert not plots.calibration_plot(models["risk"], statistics=False).axes[0].texts
    with pytest.raises(UsageError, match="up to 8 models"):
        plots.decision_plot(dict.fromkeys("abcdefghi", models["risk"]))
