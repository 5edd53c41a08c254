from datetime import date

import numpy as np
import pandas as pd
import pytest

from calcore.errors import DataRefused, UsageError
from calcore.modelling import Equation
from expectations.plan import load_plan, parse_plan
from tasks.extracts.cleaning import clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract
from tasks.results.backtest import backtest_tables
from tasks.results.store import write_tables
from tests.monitoring.helpers import arrays, site
from tests.pipeline.helpers import FEED, SCORED, STUDY, patients, run

MODEL = Equation.of_risk_column()
FIRST_DAY = pd.Timestamp("2024-01-01")


def plan(follow_up=0, lag=0, extract="{date: day}"):
    return parse_plan(f"""
name: replay
extract: {extract}
outcome: {{column: event, follow_up_days: {follow_up}, reporting_lag_days: {lag}}}
model: {{risk_column: risk}}
decision: {{threshold: 0.1}}
""")


def frame(**sites):
    parts = [
        pd.DataFrame(dict(zip(["_outcome", "_risk", "_night"], arrays(it), strict=True))).assign(_site=name)
        for name, it in sites.items()
    ]
    rows = pd.concat(parts, ignore_index=True).astype({"_site": "category"})
    return rows.assign(_night=rows["_night"] + (FIRST_DAY - pd.Timestamp(0)).days)


@pytest.fixture(scope="module")
def rows():
    return frame(steady=site(1, 300), drifting=site(2, 300, shift=1, start=100), tiny=site(3, 2, 2))


@pytest.fixture(scope="module")
def tables(rows):
    return backtest_tables(rows, MODEL, plan())


def test_only_the_drifting_site_is_updated_and_it_gains(tables):
    sites = tables["backtest_sites"].set_index("site")
    assert sites.index.tolist() == ["all", "drifting", "steady", "tiny"]
    assert sites["verdict"][1:].tolist() == ["ok", "ok", "too_few_events"]
    assert (
        sites.loc["drifting", "gain_low"] > 0 == sites.loc["steady", "gain"] == sites.loc["steady", "updates"]
    )
    assert (
        "2024-04-10"
        <= sites.loc["drifting", "first_warning"]
        <= sites.loc["drifting", "first_breach"]
        < "2024-05-01"
    )
    timeline = tables["backtest_timeline"]
    assert set(timeline["site"]) == {"drifting"}
    made = timeline[timeline["kind"].notna()]
    assert made["event"].tolist() == ["update", *["reestimate"] * (len(made) - 1)]
    assert made["version"].tolist() == list(range(1, sites.loc["drifting", "updates"] + 1))
    assert sites["effect"].tolist() == ["helped", "helped", "none", "none"]
    assert sites.loc["drifting", "log_loss_change_high"] < 0


def test_never_updating_has_the_net_benefit_of_the_given_risks(rows, tables):
    admitted, event = rows["_risk"] >= 0.1, rows["_outcome"] == 1
    benefit = tables["backtest_benefit"].set_index(["site", "policy"])["net_benefit"]
    assert benefit["all", "never_updated"] == pytest.approx(
        ((admitted & event) - (admitted & ~event) / 9).mean()
    )
    gain = benefit["all", "updated"] - benefit["all", "never_updated"]
    assert tables["backtest_sites"].loc[0, "gain"] == pytest.approx(gain)


def test_periods_hold_each_patient_once_and_show_the_correction(tables):
    periods = tables["backtest_calibration"].query("site == 'drifting' and metric == 'intercept'")
    assert periods.groupby("policy")["n"].sum().tolist() == [7500, 7500]
    last = periods[periods["end"] == "2024-10-31"].set_index("policy")
    assert last.loc["updated", "low"] < 0 < last.loc["updated", "high"] < last.loc["never_updated", "low"]


def test_follow_up_and_lag_delay_every_signal(rows, tables):
    late = backtest_tables(rows, MODEL, plan(30, 14))["backtest_timeline"]
    prompt = tables["backtest_timeline"]
    assert (pd.to_datetime(late["date"]) - pd.to_datetime(prompt["date"]) == pd.Timedelta(days=44)).all()
    assert late["change_date"].equals(prompt["change_date"])


def test_a_version_scores_only_patients_who_arrive_after_the_day_it_was_made():
    rows = frame(one=site(4, 2, 3000, shift=1))
    rows.loc[3000:, "_night"] += 9  # ten days after the first patients
    gains = [backtest_tables(rows, MODEL, plan(days))["backtest_sites"].loc[0, "gain"] for days in (9, 10)]
    assert gains[0] > 0 == gains[1]


def test_row_order_changes_nothing(rows, tables):
    for name, table in backtest_tables(rows.sample(frac=1, random_state=0), MODEL, plan()).items():
        pd.testing.assert_frame_equal(table, tables[name])


def test_tables_keep_their_types_when_nothing_happens_and_can_be_stored(tables, tmp_path):
    quiet = backtest_tables(frame(tiny=site(3, 1, 1)), MODEL, plan())
    assert all(table.dtypes.equals(tables[name].dtypes) for name, table in quiet.items())
    write_tables(tmp_path, quiet, "run")
    assert pd.read_parquet(tmp_path / "backtest_benefit.parquet")["caught"].isna().all()


def test_undated_or_no_rows_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"extract\.date"):
        run(tmp_path / "undated", STUDY + SCORED, patients(50), kind="backtest")
    with pytest.raises(DataRefused, match="No row"):
        run(tmp_path / "early", FEED + SCORED, patients(50, days=5), as_of="2024-01-06", kind="backtest")


def test_the_stroke_trial_replays_with_its_known_faults(shared):
    stroke = load_plan(shared / "plans/ist.yaml")
    rows = judge_rows(
        clean(read_extract(shared / "data/ist.csv", stroke), stroke, site="main", as_of=date(2000, 1, 1)),
        stroke,
    )[0].rows
    sites = backtest_tables(rows[rows["_status"] == "kept"], MODEL, stroke)["backtest_sites"].set_index(
        "site"
    )
    assert len(sites) == 1 + 36
    assert np.all(sites.loc[["ARGE"], "updates"] > 0)
    assert sites.loc["ITAL", "updates"] == 0
