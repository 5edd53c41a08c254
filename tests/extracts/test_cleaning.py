import csv
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from calcore.errors import DataRefused
from tasks.extracts.cells import spreadsheet_safe
from tasks.extracts.dates import date_in_name
from tasks.extracts.gate.problems import write_problems
from tasks.extracts.gate.report import GateReport
from tasks.extracts.gate.rows import cleaning_notes
from tests.extracts.helpers import from_rows, from_text, one_column, patients, plan

NUMBER = "{type: number}"


def days(rows):
    return rows["_night"].to_numpy().astype("datetime64[D]").astype(str).tolist()


def dated(folder, cells, extract="{date: day}"):
    return from_rows(folder, patients(len(cells)).assign(day=cells), plan(extract=extract)).rows


def test_every_spelling_of_an_event_is_the_same_event_and_an_unknown_code_is_none(tmp_path):
    cells = [" yes", "Yes", "TRUE", "1.0", "no", "0", "maybe", "2", ""]
    result = from_rows(tmp_path, patients(9).assign(died=cells))
    assert result.rows["_outcome"].fillna(-1).tolist() == [1, 1, 1, 1, 0, 0, -1, -1, -1]
    assert result.rows["_status"][6:].tolist() == [*["died: unknown code"] * 2, "died: missing"]
    assert "maybe" not in cleaning_notes(result, plan()).to_string()


@pytest.mark.parametrize(
    ("outcome", "cells", "expected"),
    [
        ("event: [2], no_event: [1]", ["2.0", "1", "0", "yes"], [1, 0, -1, -1]),
        ("event: [2]", ["2", "1", "0"], [1, -1, 0]),
        ("event: [0], no_event: [1]", ["0", "1", "yes", "no"], [1, 0, -1, -1]),
        ("event: [1, 2], no_event: [0]", ["TRUE", "2", "no"], [1, 1, 0]),
        ("event: [Dead], no_event: ['']", ["dead", "", "alive"], [1, 0, -1]),
    ],
)
def test_an_outcomes_own_codes(tmp_path, outcome, cells, expected):
    rows = from_rows(
        tmp_path, patients(len(cells)).assign(died=cells), plan(outcome=f"{{column: died, {outcome}}}")
    ).rows
    assert rows["_outcome"].fillna(-1).tolist() == expected


def test_an_unlisted_level_is_never_the_reference_even_where_gaps_are_imputed(tmp_path):
    rows = one_column(tmp_path, ["a", "B ", "c", ""], "{type: category, levels: [A, B], if_missing: impute}")
    assert rows["x"].cat.codes.tolist() == [0, 1, -1, -1]
    assert rows["_status"].tolist() == ["kept", "kept", "x: unknown code", "kept"]


def test_levels_that_look_like_numbers_or_gaps_stay_apart(tmp_path):
    levels = ["01", "1", "1.10", "1.1", "NA", "None", "m", "M"]
    rows = one_column(tmp_path, [*levels, "1.0"], f"{{type: category, levels: [{', '.join(levels)}]}}")
    assert rows["x"].cat.codes.tolist() == [*range(8), -1]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("limit", [5, 50000, 5, 7]), ("half_limit", [2.5, 50000, 2.5, 7]), ("missing", [0, 0, 0, 7])],
)
def test_values_beyond_detection_are_censored_by_the_plans_rule(tmp_path, rule, expected):
    given = plan(columns=f"{{lab_value: {{type: number, censored: {rule}, if_missing: indicator}}}}")
    result = from_rows(tmp_path, patients(4).assign(site="A", lab_value=["<5", ">50000", "≤ 5", "7"]), given)
    assert result.rows["lab_value"].fillna(0).tolist() == expected
    note = "beyond detection, imputed" if rule == "missing" else "censored"
    assert cleaning_notes(result, given).to_numpy().tolist() == [["A", "lab_value", note, 3]]


def test_each_fault_of_a_number_has_its_reason(tmp_path):
    cells = {
        "120": "kept",
        "120 mmHg": "kept",
        "\uff11\uff12\uff10": "kept",
        "0.0": "x: sentinel",
        "unk": "x: sentinel",
        "301": "x: out of range",
        "n/a": "x: missing",
        "not done": "x: missing",
        "high": "x: not a number",
        "inf": "x: not a number",
        "120/80": "x: not a number",
        "16 kPa": "x: text beside the number",
    }
    column = "{type: number, range: [40, 300], sentinels: [0, UNK], unit: mmHg}"
    rows = one_column(tmp_path, list(cells), column, extract="{missing_values: [Not done]}")
    assert rows["_status"].tolist() == list(cells.values())
    assert rows["x"].dropna().tolist() == [120] * 3


def test_a_value_that_its_transform_cannot_take_is_out_of_range_unless_capped(tmp_path):
    assert one_column(tmp_path, [0, 1], "{type: number, transform: log}")["_status"][0] == "x: out of range"
    assert one_column(tmp_path, [0, 1], "{type: number, transform: log, cap: [0.5, null]}")["x"][0] == 0


@pytest.mark.parametrize(
    ("cells", "separator", "decimal", "expected"),
    [
        (["1.234", "12"], ",", None, 1.234),
        (["1.234", "0.5"], ";", None, 1.234),
        (["1.234", "0,5"], ";", None, 1234),
        (["1,234", "0,5"], ";", None, 1.234),
        (["1,234", "1,000,000"], ",", None, 1234),
        (["1.234", "12"], ";", ",", 1234),
        (["1,234", "12"], ",", ".", 1234),
        (["1.234", "12"], ";", None, None),
        (["1,234", "12"], ",", None, None),
    ],
)
def test_a_doubtful_mark_is_settled_by_the_file_or_the_plan(tmp_path, cells, separator, decimal, expected):
    extract = decimal and f"{{decimal: '{decimal}'}}"
    if expected is None:
        with pytest.raises(DataRefused, match=r"extract\.decimal"):
            one_column(tmp_path, cells, NUMBER, separator)
    else:
        assert one_column(tmp_path, cells, NUMBER, separator, extract=extract)["x"][0] == expected


def test_another_column_can_settle_the_mark(tmp_path):
    given = plan(extract=None, columns=f"{{x: {NUMBER}, z: {NUMBER}}}")
    assert from_text(tmp_path, "x\tz\tdied\n1.234\t0,5\t0\n", given).rows["x"][0] == 1234


def test_a_column_has_one_order_of_day_and_month(tmp_path):
    assert days(dated(tmp_path, ["29.01.2025", "02.03.2025"])) == ["2025-01-29", "2025-03-02"]
    assert days(dated(tmp_path, ["1/29/2025", "2/3/2025"])) == ["2025-01-29", "2025-02-03"]
    assert days(dated(tmp_path, ["03.03.2025"])) == ["2025-03-03"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["02.03.2025", "04.03.2025"], "every date"), (["29/01/2025", "01/29/2025"], "month first")],
)
def test_dates_in_doubt_ask_for_the_format(tmp_path, cells, cause):
    with pytest.raises(DataRefused, match=rf"{cause}.*extract\.date_format"):
        dated(tmp_path, cells)


@pytest.mark.parametrize(
    ("form", "expected"),
    [("day_first", "2025-03-02"), ("month_first", "2025-02-03"), ("'%y/%m/%d %H:%M'", "2002-03-25")],
)
def test_the_plan_settles_dates(tmp_path, form, expected):
    assert days(dated(tmp_path, ["02/03/25 10:30"], f"{{date: day, date_format: {form}}}")) == [expected]


def test_serials_among_dates_are_the_same_dates(tmp_path):
    assert days(dated(tmp_path, ["45686", "45686.75", "29/01/2025", "2025-01-29"])) == ["2025-01-29"] * 4


def test_days_that_cannot_be(tmp_path):
    rows = dated(tmp_path, ["2025-02-30", "1900-01-01", "2026-01-02", "", "12"])
    reasons = ["not a date", "out of range", "after the extract was taken", "missing", "not a date"]
    assert rows["_status"].tolist() == [f"day: {reason}" for reason in reasons]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ed_2025-01-31.csv", date(2025, 1, 31)),
        ("ed_20250131_0200.csv.gz", date(2025, 1, 31)),
        ("2025_01_01-2025_01_31.csv", date(2025, 1, 31)),
        ("2024-05-05/batch_20251399.csv", None),
        ("01-02-2025.csv", None),
    ],
)
def test_the_date_in_a_files_name(name, expected):
    assert date_in_name(name) == expected


def test_an_outcome_is_needed_only_once_it_is_due(tmp_path):
    given = plan(outcome="{column: died, follow_up_days: 30, reporting_lag_days: 14}")
    rows = patients(4).assign(
        day=["2025-11-18", "2025-11-19", "2025-11-19", "2025-12-30"], died=["", "", "1", "pending"]
    )
    result = from_rows(tmp_path, rows, given).rows
    assert result["_due"].tolist() == [True, False, False, False]
    assert result["_status"].tolist() == ["died: missing", "kept", "kept", "kept"]


def test_repeats_count_once_and_rows_that_disagree_are_all_set_aside(tmp_path):
    rows = patients(3).assign(site="A").iloc[[0, 0, 1, 1, 1, 2, 2]]
    rows = rows.assign(age=[50, "50.0", 60, 60, 61, 70, 70], site=list("AAAAAAB"))
    assert from_rows(tmp_path, rows).rows["_status"].tolist() == [
        "kept",
        "duplicate",
        *["id: rows disagree"] * 3,
        "kept",
        "kept",
    ]
    assert set(from_rows(tmp_path, rows, plan(extract=None)).rows["_status"]) == {"kept"}


def test_repeats_are_found_among_very_many_ids(tmp_path):
    ids = np.append(np.arange(100_010), [7, 12_345])
    text = "id,x,died\n" + "".join(f"{id_},1,0\n" for id_ in ids)
    status = from_text(tmp_path, text, plan(extract="{id: id}", columns=f"{{x: {NUMBER}}}")).rows["_status"]
    assert status.index[status != "kept"].tolist() == [100_010, 100_011]


def test_ids_stay_text(tmp_path):
    ids = ["007", "7", "999", "1e5", "", "1.23457E+11"]
    rows = from_rows(
        tmp_path, patients(6).assign(id=ids), plan(extract="{id: id, missing_values: [999]}")
    ).rows
    assert rows["_id"][:4].tolist() == ids[:4]
    assert rows["_status"][3:].tolist() == ["kept", "id: missing", "id: rounded by a spreadsheet"]


def test_a_stray_cell_does_not_become_a_site(tmp_path):
    rows = patients(40).assign(site=["North"] * 20 + ["a stray cell", "Tiny"] + ["South"] * 18)
    cleaned = from_rows(tmp_path, rows, plan(sites={"Tiny": {}})).rows
    assert list(cleaned["_site"].cat.categories) == ["North", "South", "Tiny"]
    assert cleaned["_status"][20:22].tolist() == ["site: named by one row only", "kept"]
    with pytest.raises(DataRefused, match="may hold ids"):
        from_rows(tmp_path, rows.assign(site=[f"P{number}" for number in range(40)]))


def test_sites_of_one_patient_are_kept_where_small_sites_are_usual(tmp_path):
    rows = patients(12).assign(site=list("AABBBCCCCDEF"))
    assert set(from_rows(tmp_path, rows).rows["_status"]) == {"kept"}


def test_rows_that_name_no_site(tmp_path):
    rows = patients(3).assign(site=["NA", "", "NA"])
    alone = from_rows(tmp_path, rows).rows
    assert (set(alone["_site"]), alone["_status"][1], alone["_id"].count()) == ({"NA"}, "site: missing", 2)
    assert from_rows(tmp_path, rows, site="East").rows["_site"].tolist() == ["NA", "East", "NA"]
    assert set(from_rows(tmp_path, rows.drop(columns="site"), site="East").rows["_site"]) == {"East"}


ABROAD = """
  zürich süd:
    date_format: month_first
    missing_values: [fehlt]
    columns:
      id: {source: Fall}
      lab_value: {source: Labor, multiply: 1000, add: 1}
      sex: {levels: {Female: [M], Male: [F]}}
      died: {true_values: [2], false_values: [1]}"""


def test_a_site_with_its_own_names_codes_units_and_dates(tmp_path):
    usual = patients()
    own = usual.assign(
        Fall=usual["id"],
        Labor=((usual["lab_value"] - 1) / 1000).astype(object).fillna("fehlt"),
        sex=usual["sex"].map({"F": "M", "M": "F"}),
        died=usual["died"] + 1,
        day=usual["day"].dt.strftime("%m/%d/%Y"),
    ).drop(columns=["id", "lab_value"])
    abroad = usual["site"] != "North"
    mixed = pd.concat([usual[~abroad].astype({"day": "str"}), own[abroad]]).sort_index()
    expected = from_rows(tmp_path, usual).rows
    pd.testing.assert_frame_equal(from_rows(tmp_path, mixed, plan(sites=ABROAD)).rows, expected)
    alone = from_rows(tmp_path, own[abroad].drop(columns="site"), plan(sites=ABROAD), site="Zürich Süd").rows
    np.testing.assert_allclose(alone["lab_value"], expected["lab_value"][abroad])


def test_risks_are_never_rescaled_on_a_guess(tmp_path):
    rows = patients(4).assign(risk=["0.5", "12", "12%", "1.0000001"], other=["0.1", "", "0.1", "0.1"])
    given = plan(model="{risk_column: risk}", challengers="{old: {risk_column: other}}")
    result = from_rows(tmp_path, rows, given).rows
    assert result["_risk"].fillna(-1).tolist() == [0.5, -1, 0.12, 1]
    result = from_rows(tmp_path, rows, plan(model="{risk_column: risk, risk_scale: percent}")).rows
    assert result["_risk"][:3].tolist() == [0.005, 0.12, 0.12]


def test_rows_to_score_need_only_what_the_model_reads(tmp_path):
    rows = pd.DataFrame({"id": [1, 1, 2], "age": [50, 50, 5]})
    result = from_rows(tmp_path, rows, plan(model="{predictors: [age]}"), to_score=True).rows
    assert result["_status"].tolist() == ["kept", "kept", "age: out of range"]


CELLS = st.sampled_from(["1", "0", "50", "", "x", "999", "F"])


@given(st.lists(st.tuples(st.sampled_from("abc"), CELLS, CELLS), min_size=1, max_size=12), st.randoms())
def test_every_row_is_accounted_for_whatever_the_order(tmp_path_factory, cells, random):
    given = plan(extract="{id: id}", columns="{age: {type: number, range: [0, 115]}}")

    def kept(rows):
        rows = pd.DataFrame([*rows, ("d", "1", "1")], columns=["id", "age", "died"])
        cleaned = from_rows(tmp_path_factory.getbasetemp(), rows, given)
        result = cleaned.rows
        assert result["_status"].count() + sum(map(len, cleaned.table.aside.values())) == len(rows)
        return sorted(result.loc[result["_status"] == "kept", ["_id", "age", "_outcome"]].to_numpy().tolist())

    assert kept(cells) == kept(random.sample(cells, len(cells)))


def test_offending_rows_are_listed_privately_and_safely(tmp_path):
    rows = patients(4).assign(site="A", age=[50, 200, 50, 50], sex=["F", "F", "=cmd|' /C calc'!A0", ""])
    assert (
        write_problems(
            GateReport(from_rows(tmp_path, rows), [], None, None), path := tmp_path / "problems.csv"
        )
        == 3
    )
    assert path.stat().st_mode & 0o077 == 0
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:] == [
        ["3", "A", "00001", "age", "out of range", "200"],
        ["4", "A", "00002", "sex", "unknown code", "'=cmd|' /C calc'!A0"],
        ["5", "A", "00003", "sex", "missing", ""],
    ]


def test_no_file_is_written_for_a_clean_extract(tmp_path):
    assert (
        write_problems(GateReport(from_rows(tmp_path, patients()), [], None, None), tmp_path / "problems.csv")
        == 0
    )
    assert not (tmp_path / "problems.csv").exists()


@given(st.text("=+-@a;,\t\n ", max_size=8))
def test_no_piece_of_a_cell_starts_a_formula(text):
    pieces = spreadsheet_safe(text).translate(dict.fromkeys(map(ord, ";,\t"), "\n")).split("\n")
    assert not any(piece.strip().startswith(tuple("=+-@")) for piece in pieces)
