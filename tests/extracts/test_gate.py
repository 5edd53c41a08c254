"""Data faults are refused. Drift, case mix and chance are not."""

import copy
import json
import re
from dataclasses import replace
from datetime import date, timedelta

import great_expectations as gx
import numpy as np
import pandas as pd
import pytest
from great_expectations.datasource.fluent.interfaces import Batch
from scipy import stats

from benchmarks.study_gate import (
    FAULTS,
    PLAN_TEXT,
    START,
    Network,
    feed,
    nightly,
    nights_to_refusal,
    setting,
)
from calcore.screening.baseline import Ranks
from calcore.screening.measures import binomial_evidence
from expectations.plan import PlanError, load_plan, parse_plan
from expectations.rows import rows_suite
from expectations.sites import sites_suite
from tasks.extracts.gate import stored_suites
from tasks.extracts.gate.problems import write_problems

OUTCOME = "major_event_30d"
PAST = feed("north", -200, 200, np.random.default_rng(1))
SAYS = {
    "troponin 1,000 times smaller": r"troponin_ng_l is about (1,000|900) times smaller.*multiply",
    "troponin 10 times larger": r"troponin_ng_l is about (10|9) times larger",
    "pressure in kPa": "systolic_bp: out of range.*multiply",
    "troponin turned to text": "troponin_ng_l: not a number.*missing_values",
    "troponin empty": "troponin_ng_l is never recorded",
    "pressure and heart rate swapped": "systolic_bp and heart_rate seem to be swapped",
    "age and heart rate swapped": "age and heart_rate seem to be swapped",
    "smoking and ischemia swapped": "current_smoker and ecg_ischemia seem to be swapped",
    "heart rate constant": "heart_rate is constant",
    "diabetes always no": "diabetes is constant",
    "diabetes reversed": "diabetes seems to have its two codes reversed",
    "outcome reversed": f"{OUTCOME} seems to have its two codes reversed",
    "outcome empty": f"{OUTCOME} is never recorded",
    "outcome always no": "outcome feed may have stopped",
}


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("network"))
    report = network.receive(PAST)
    assert (report.refused, report.warnings) == ({}, {})
    return network


@pytest.fixture
def network(started):
    return replace(started, history=copy.copy(started.history))


def plan_with(old="name: chest-pain", new="name: chest-pain", more=""):
    assert old in PLAN_TEXT
    return parse_plan(PLAN_TEXT.replace(old, new) + more)


def said(messages, site="north"):
    return " ".join(messages.get(site, []))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_newest_rows_of_a_full_export(network, rng, fault):
    report = network.receive(pd.concat([PAST, FAULTS[fault](feed("north", 0, 40, rng))]))
    assert re.search(SAYS[fault], said(report.refused)), report.refused
    assert re.search(r"the newest [\d,]+ rows", said(report.refused))


# At a site with no past, these could be its patients.
LIKE_CASE_MIX = {"smoking and ischemia swapped", "diabetes reversed", "outcome always no"}


@pytest.mark.parametrize("fault", sorted(set(FAULTS) - LIKE_CASE_MIX))
def test_a_fault_in_a_new_sites_first_extract_leaves_other_sites_alone(network, rng, fault):
    report = network.receive(pd.concat([FAULTS[fault](feed("south", 0, 40, rng)), feed("north", 0, 5, rng)]))
    assert list(report.refused) == ["south"]
    assert re.search(SAYS[fault], said(report.refused, "south")), report.refused


@pytest.mark.parametrize(
    ("fault", "nights"),
    [
        ("troponin 1,000 times smaller", 1),
        ("heart rate constant", 1),
        ("diabetes always no", 7),
        ("outcome always no", 21),
    ],
)
def test_a_fault_that_arrives_25_rows_a_night(tmp_path, rng, fault, nights):
    assert max(nights_to_refusal(tmp_path, [fault] * 2, rng, nights)) <= nights


def test_a_year_of_sound_nights_has_no_refusal(network, rng):
    # Each night is given as a site of its own, with the nights before it as its history. That makes the
    # same 365 looks in one call of the gate. The study runs years night by night.
    year = pd.concat([PAST, feed("north", 0, 365, rng)]).drop_duplicates()
    year.to_csv(path := network.folder / "year.csv", index=False)
    rows = network.judge(path, START + timedelta(365))[0].rows.query("_status == 'kept'")
    first = (START - date(1970, 1, 1)).days
    network.history = {f"night {at}": rows[rows["_night"] < first + at][-5000:] for at in range(365)}
    nights = year[year["arrived_on"] >= pd.Timestamp(START)]
    nights.assign(site="night " + (nights["arrived_on"] - pd.Timestamp(START)).dt.days.astype(str)).to_csv(
        path, index=False
    )
    report = network.judge(path, START + timedelta(365))[1]
    assert report.table["site"].nunique() == 365
    assert report.refused == {}
    assert len(report.warnings) <= 5


@pytest.mark.parametrize("drift", [{"shift": -0.7}, {"shift": 1.0}, {"slope": 0.5}])
def test_drift_is_for_the_monitor(network, rng, drift):
    assert network.receive(feed("north", 0, 100, rng, **drift)).refused == {}


def test_a_unit_that_differs_by_a_small_factor(network, rng):
    rows = feed("north", 0, 1, rng).assign(heart_rate=lambda rows: rows["heart_rate"].clip(upper=130) * 2.2)
    assert "heart_rate is higher in the 25 rows" in said(network.receive(rows[:25]).refused)


def test_other_patients_are_not_a_fault(network, rng):
    rows = feed("south", 0, 400, rng).query(
        "age > 62 and (troponin_ng_l > 8 or ecg_ischemia == 1 or sex == 'M')"
    )
    assert network.receive(rows).refused == {}


def test_a_flag_that_may_be_reversed_at_a_new_site_warns(network, rng):
    report = network.receive(FAULTS["diabetes reversed"](feed("south", 0, 10, rng)))
    assert report.refused == {}
    assert "codes reversed" in said(report.warnings, "south")


def test_a_site_that_never_had_events_gets_a_verdict(network, rng):
    rows = FAULTS["outcome always no"](feed("south", 0, 80, rng))
    assert network.receive(rows[:1000]).refused == {}
    assert network.receive(rows[1000:]).refused == {}


def test_events_that_vanish_from_a_full_export(network):
    assert "may have stopped" in said(network.receive(FAULTS["outcome always no"](PAST)).refused)


def test_healthier_patients_explain_fewer_events(network, rng):
    rows = FAULTS["outcome always no"](feed("north", 0, 30, rng))
    first = (START - date(1970, 1, 1)).days
    network.risk = lambda rows: np.where(rows["_night"] < first, 0.04, 0.004)
    assert network.receive(rows).refused == {}


def test_a_rolling_window_whose_newest_rows_are_not_due(tmp_path, rng):
    network = Network(tmp_path, plan_with(f"{OUTCOME}}}", f"{OUTCOME}, follow_up_days: 30}}"))
    rows = pd.concat([PAST, FAULTS["outcome always no"](feed("north", 0, 70, rng))])

    def window(last, nights):
        age = (pd.Timestamp(START) - rows["arrived_on"]).dt.days + last
        return rows.assign(**{OUTCOME: rows[OUTCOME].mask(age < 30)})[age.between(0, nights - 1)]

    for last, nights in [(20, 300), (21, 1), (30, 45), (35, 45)]:
        report = network.receive(window(last, nights))
        assert (report.refused, report.warnings) == ({}, {})
    assert "may have stopped" in said(network.receive(window(55, 55)).refused)


def test_a_refusal_asks_for_the_rows_that_passed_before_it(network, rng):
    rows = FAULTS["outcome always no"](feed("north", 0, 20, rng)).drop_duplicates()
    assert network.receive(rows[:200]).refused == {}
    assert re.search(
        r"and the \d+ before them.*send the earlier rows again", said(network.receive(rows[200:]).refused)
    )


def test_a_fault_that_a_person_accepted_only_warns_from_then_on(network, rng):
    rows = FAULTS["troponin 1,000 times smaller"](feed("north", 0, 3, rng))
    first = rows["arrived_on"] == pd.Timestamp(START)
    assert network.receive(rows[first], accept=True).refused
    for report in nightly(network, rows[~first]):
        assert report.refused == {}
        assert "accepted before" in said(report.warnings)


def test_a_unit_that_was_wrong_for_a_month_of_the_very_first_extract(tmp_path):
    wrong = PAST["arrived_on"].dt.month == 11
    rows = PAST.assign(troponin_ng_l=PAST["troponin_ng_l"] / np.where(wrong, 1000, 1))
    assert "smaller in a stretch of" in said(Network(tmp_path).receive(rows).refused)


def test_one_site_of_the_very_first_extract_in_other_units(tmp_path, rng):
    odd = FAULTS["troponin 1,000 times smaller"](feed("south", -200, 20, rng))
    assert list(Network(tmp_path).receive(pd.concat([PAST, odd, feed("east", -200, 50, rng)])).refused) == [
        "south"
    ]


@pytest.mark.parametrize("rows", [3, 5000])
@pytest.mark.parametrize("column", ["troponin_ng_l", "age", OUTCOME])
def test_a_column_that_is_all_empty_in_the_very_first_extract(tmp_path, column, rows):
    report = Network(tmp_path).receive(PAST[:rows].assign(**{column: ""}))
    assert f"{column} is never recorded" in said(report.refused)


def test_a_constant_predictor_in_the_very_first_extract(tmp_path):
    report = Network(tmp_path).receive(PAST.assign(age=60, prior_mi=0))
    assert "age is constant" in said(report.refused)
    assert "prior_mi is constant" in said(report.warnings)


def test_a_jump_in_missing_values_warns_or_refuses_as_the_plan_says(network, rng):
    rows = feed("north", 0, 10, rng)
    rows.loc[::2, "troponin_ng_l"] = np.nan
    strict = replace(network, plan=plan_with(more="gate: {missing_rise: {warn: 0.1, refuse: 0.3}}"))
    assert "troponin_ng_l is missing in" in said(strict.receive(rows).refused)
    report = network.receive(rows)
    assert report.refused == {}
    assert re.search(r"troponin_ng_l is missing in \d+% of .* against 1\d% as a rule", said(report.warnings))


def test_what_a_nights_patients_share_may_be_constant(tmp_path, rng):
    network = Network(
        tmp_path, plan_with("columns:", "columns:\n  month: {type: number}\n  beds: {type: number}")
    )
    more = setting(month=lambda rows: rows["arrived_on"].dt.month, beds=lambda rows: rows["site"].str.len())
    for rows in (
        pd.concat([PAST, feed("east", -200, 200, rng)]),
        feed("north", 0, 9, rng),
        feed("infirmary", 0, 9, rng),
    ):
        assert network.receive(more(rows)).refused == {}


def test_a_column_that_the_model_does_not_read_only_warns(network, rng):
    network.plan = plan_with("predictors: all", "predictors: [age]")
    report = network.receive(FAULTS["heart rate constant"](feed("north", 0, 2, rng)))
    assert report.refused == {}
    assert "heart_rate is constant" in said(report.warnings)


@pytest.mark.parametrize("rows", [100, 5000])
def test_outcomes_coded_1_and_2(tmp_path, rows):
    report = Network(tmp_path).receive(PAST[:rows].assign(**{OUTCOME: PAST[OUTCOME] + 1}))
    assert re.search(f"{OUTCOME}: unknown code.*outcome.event", said(report.refused))


def test_risks_as_percentages_are_refused_and_doubled_risks_are_not(tmp_path, rng):
    network = Network(tmp_path, plan_with("predictors: all", "risk_column: risk"))
    assert "risk_scale" in said(network.receive(PAST.assign(risk=PAST["age"] / 10)).refused)
    assert network.receive(PAST.assign(risk=rng.beta(1, 20, len(PAST)))).refused == {}
    assert (
        network.receive(
            feed("north", 0, 20, rng).assign(risk=lambda rows: 2 * rng.beta(1, 20, len(rows)))
        ).refused
        == {}
    )


def test_a_second_visit_under_a_patients_id_is_not_merged_in_silence(network, rng):
    tonight = feed("north", 0, 1, rng)[:25]
    for known in (tonight["encounter_id"][1], PAST["encounter_id"][100]):
        rows = tonight.assign(encounter_id=[known, *tonight["encounter_id"][1:]])
        report = replace(network, history=dict(network.history)).receive(rows)
        assert "may not be one per presentation" in said(report.warnings)
    renumbered = tonight.assign(encounter_id=PAST["encounter_id"][100:125].to_numpy())
    assert "may not be one per presentation" in said(network.receive(renumbered).refused)


def test_a_correction_is_not_another_presentation(network):
    report = network.receive(PAST[-500:].assign(age=PAST["age"] + 1))
    assert (report.refused, report.warnings) == ({}, {})


def test_too_few_rows_and_too_many_excluded(network, rng):
    rows = feed("north", 0, 10, rng)
    report = replace(network, plan=plan_with(more="gate: {min_rows: 1000}")).receive(rows)
    assert "gate.min_rows" in said(report.refused)
    rows["systolic_bp"] = np.where(np.arange(len(rows)) % 3, 0, rows["systolic_bp"])
    assert re.search('excluded.*"systolic_bp: sentinel".*if_missing', said(network.receive(rows).refused))


def test_the_report_holds_no_cell_and_the_private_file_has_each(network, rng):
    feed("north", 0, 1, rng)[:25].assign(sex="SECRET").to_csv(
        path := network.folder / "night.csv", index=False
    )
    _, report = network.judge(path, START)
    assert report.refused["north"][0].startswith("sex: unknown code in 25 of the 25 rows")
    assert report.table.query("check == 'bad_values' and status == 'refused'")["rows"].tolist() == [25]
    assert "SECRET" not in report.table.to_string() + report.notes.to_string()
    write_problems(report, problems := network.folder / "problems.csv")
    assert pd.read_csv(problems).query("problem == 'unknown code'")["value"].tolist() == ["SECRET"] * 25


def test_the_suite_sees_rows_before_any_is_excluded_and_its_results_decide(tmp_path, monkeypatch):
    rows = PAST.drop_duplicates().query("systolic_bp > 0 and heart_rate < 999")[:300].astype(object)
    for at, (column, cell) in enumerate([("age", 400), ("age", "old"), ("sex", "X"), ("diabetes", None)]):
        rows.iloc[at, rows.columns.get_loc(column)] = cell
    rows = pd.concat([rows, rows[-1:]])
    report = Network(tmp_path).receive(rows)
    counts = report.counts.query("unexpected > 0 and column != 'troponin_ng_l'")
    assert set(counts["n"]) == {301}
    assert counts[["column", "expectation", "unexpected"]].to_numpy().tolist() == [
        ["encounter_id", "expect_column_values_to_be_unique", 2],
        ["age", "expect_column_values_to_be_readable", 1],
        ["age", "expect_column_values_to_be_between", 1],
        ["sex", "expect_column_values_to_be_in_set", 1],
        ["diabetes", "expect_column_values_to_not_be_null", 1],
    ]
    assert (report.cleaned.rows["_status"] != "kept").sum() == 5
    # Were there a second check of the range anywhere, it would still exclude the age of 400.
    monkeypatch.setattr("expectations.rows._bounds", lambda column: {})
    assert Network(tmp_path).receive(rows).cleaned.rows.loc[0, ["age", "_status"]].tolist() == [400, "kept"]


def test_an_extract_is_validated_once_however_many_sites_it_has(tmp_path, rng, monkeypatch):
    batches, validate = [], Batch.validate
    monkeypatch.setattr(Batch, "validate", lambda *args, **it: batches.append(1) or validate(*args, **it))
    Network(tmp_path).receive(pd.concat(feed(f"site {at}", 0, 4, rng) for at in range(12)))
    assert len(batches) == 3  # the rows, the positions of those that failed, and the sites


OWN = "gate: {expectations: {pressure above rate: {column: systolic_bp, %s}}}"


@pytest.mark.parametrize(
    ("rule", "excluded"),
    [
        ("above: heart_rate", [1, 2]),
        ("at_least: heart_rate", [2]),
        ("equals: heart_rate", [0, 2]),
        ("one_of: [90]", [0, 2]),
    ],
)
def test_a_plans_own_expectation_excludes_the_rows_that_break_it(tmp_path, rule, excluded):
    rows = PAST.drop_duplicates()[:5].assign(
        systolic_bp=[120, 90, 80, 0, 500], heart_rate=90, troponin_ng_l=5
    )
    status = Network(tmp_path, plan_with(more=OWN % rule)).receive(rows).cleaned.rows["_status"]
    assert np.flatnonzero(status == "pressure above rate: not met").tolist() == excluded
    assert status[3:].tolist() == ["systolic_bp: sentinel", "systolic_bp: out of range"]


def test_a_plans_own_expectation_refuses_only_the_site_that_breaks_it(tmp_path, rng):
    swapped = FAULTS["pressure and heart rate swapped"](feed("south", 0, 3, rng))
    report = Network(tmp_path, plan_with(more=OWN % "above: heart_rate")).receive(pd.concat([PAST, swapped]))
    assert list(report.refused) == ["south"]
    assert "pressure above rate: not met in" in said(report.refused, "south")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("above: heart_rat", "Did you mean heart_rate"),
        ("above: sex", "not a number"),
        ("row_condition: age > 1", "not a key"),
        ("above: age, equals: age", "exactly one"),
    ],
)
def test_an_own_expectation_is_data_from_a_fixed_list(rule, message):
    with pytest.raises(PlanError, match=message):
        plan_with(more=OWN % rule)


def test_the_stored_suites_are_ones_that_great_expectations_reads_back():
    plan = plan_with(more=OWN % "above: heart_rate")
    rows, sites = (gx.ExpectationSuite(**it) for it in json.loads(stored_suites(plan)))
    assert (rows.expectations, sites.expectations) == (
        rows_suite(plan).expectations,
        sites_suite(plan).expectations,
    )


def test_the_statistics_agree_with_scipy(rng):
    usual, new = rng.integers(0, 9, 300).astype(float), rng.integers(2, 12, 40).astype(float)
    pairs = stats.mannwhitneyu(new, usual).statistic / (300 * 40)
    assert Ranks.among(usual).centred(new).mean() + 0.5 == pytest.approx(pairs)
    counts = np.arange(26.0)
    np.testing.assert_allclose(
        binomial_evidence(counts, np.array(25.0), 0.2), -stats.binom.logsf(counts - 1, 25, 0.2), atol=1e-9
    )


def judged(shared, plan, first, *later):
    network = Network(shared, load_plan(shared / "plans" / plan))
    reports = []
    for name in (first, *later):
        cleaned, report = network.judge(shared / "data" / name, date(2026, 1, 1), "north")
        network.reference = cleaned.rows.query("_status == 'kept'") if name == first else network.reference
        reports.append(report)
    return reports


def test_no_gusto_region_and_no_ist_country_is_refused(shared):
    reports = [
        *judged(shared, "gusto.yaml", "gusto_non_us.csv", "gusto_us.csv"),
        *judged(shared, "ist.yaml", "ist.csv"),
    ]
    assert [report.table["site"].nunique() for report in reports] == [8, 8, 36]
    assert [report.refused for report in reports] == [{}] * 3


def test_the_four_heart_hospitals(shared):
    files = (f"uci_heart/{name}.csv" for name in ("cleveland", "hungarian", "va", "switzerland"))
    cleveland, hungary, va, switzerland = judged(shared, "uci_heart.yaml", *files)
    assert cleveland.refused == hungary.refused == hungary.warnings == va.refused == {}
    assert "chol has a value that the plan lists as a sentinel for not recorded in 28%" in said(va.warnings)
    assert said(switzerland.refused).startswith(
        "chol has a value that the plan lists as a sentinel for not recorded in each"
    )
