"""However a file was saved, it gives the clean file's rows or a message that names the cause."""

import csv
import gzip
import io
import unicodedata
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, strategies as st

from calcore.errors import DataRefused
from tasks.extracts import limits
from tasks.extracts.formats import delimited
from tasks.extracts.gate.rows import cleaning_notes
from tasks.extracts.table import read_table
from tests.extracts.helpers import cleaned, from_rows, from_text, patients, plan

ROWS = patients()
CSV = ROWS.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def as_csv(rows=ROWS, **options):
    return rows.to_csv(index=False, **options)


def assert_same(result, folder):
    expected = from_text(folder, CSV).rows
    assert (expected["_status"] == "kept").all()
    pd.testing.assert_frame_equal(result.rows.drop(columns="_line"), expected.drop(columns="_line"))


def test_the_clean_file_gives_what_it_holds(tmp_path):
    rows = from_text(tmp_path, CSV).rows
    assert rows["_id"].tolist() == ROWS["id"].tolist()
    assert rows["_site"].tolist() == ROWS["site"].tolist()
    assert rows["_line"].tolist() == list(range(2, 42))
    assert pd.to_datetime(rows["_night"], unit="D").tolist() == ROWS["day"].tolist()
    assert rows["sex"].str[0].tolist() == ROWS["sex"].tolist()
    pd.testing.assert_series_equal(rows["lab_value"], ROWS["lab_value"])


TEXTS = {
    "semicolons and decimal commas": as_csv(sep=";", decimal=","),
    "quoted decimal commas": as_csv(decimal=","),
    "thousands commas": as_csv(float_format="{:,.1f}".format),
    "thousands points": as_csv(sep=";", float_format=lambda x: f"{x:,.1f}".translate({44: ".", 46: ","})),
    "thousands spaces": as_csv(sep=";", float_format=lambda x: f"{x:,.1f}".translate({44: "\xa0", 46: ","})),
    "exponents": as_csv(float_format="%.6E"),
    "tabs": as_csv(sep="\t"),
    "bars": as_csv(sep="|"),
    "everything quoted": as_csv(quoting=csv.QUOTE_ALL),
    "spaces after separators": as_csv(sep="|", quoting=csv.QUOTE_NONNUMERIC).replace("|", ", "),
    "windows line ends": CSV.replace("\n", "\r\n"),
    "old mac line ends": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": as_csv(sep="\t").encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "accents stored apart": unicodedata.normalize("NFD", CSV),
    "gzip": gzip.compress(CSV.encode()),
    "title rows": "Chest pain, all sites\nExported:,2025-12-01\n\n" + CSV,
    "separator line": "sep=;\n" + as_csv(sep=";"),
    "empty rows": f"{HEADER}\n\n  \n{BODY},,,,,,,,\n\n",
    "units row": f"{HEADER}\n,,,years,,ng/L,,,\n{BODY}",
    "totals row": CSV + "Total,,,2100,,,20,20,\n",
    "database footer": CSV + "\n(40 rows affected)\n",
    "two files joined": as_csv(ROWS[:20]) + as_csv(ROWS[20:]),
    "rows end in a separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header ends in a separator": f"{HEADER},\n{BODY}",
    "header in words": HEADER.title().replace("_", " ").replace(",", " ,") + "\n" + BODY,
    "index column": ROWS.to_csv(),
    "the id twice": as_csv(pd.concat([ROWS, ROWS["id"]], axis=1)),
    "line breaks in cells": as_csv(ROWS.assign(note="one,\ntwo")),
    "words for missing": as_csv(na_rep="NULL"),
    "words for flags": as_csv(
        ROWS.assign(died=ROWS["died"] == 1, smoker=ROWS["smoker"].map({0: "N", 1: "y"}))
    ),
    "whole numbers with a point": as_csv(ROWS.astype({"age": float, "died": float})),
    "site in two cases": CSV.replace("North", "NORTH", 2),
    **{
        f"dates as {form}": as_csv(date_format=form)
        for form in (
            *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT23:30:00-05:00"),
            *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y:08:15:00"),
        )
    },
}


@pytest.mark.parametrize("form", TEXTS)
def test_a_text_file_as_people_save_it(tmp_path, form):
    assert_same(from_text(tmp_path, TEXTS[form]), tmp_path)


def test_a_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1024)
    rows = pd.concat([patients(600), patients(600)[:5]])
    result = from_rows(tmp_path, rows).rows
    assert result["_id"].tolist() == rows["id"].tolist()
    assert result["age"].tolist() == rows["age"].tolist()
    assert result["_status"].value_counts().to_dict() == {"kept": 600, "duplicate": 5}


def test_a_stray_quote_in_a_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1024)
    text = as_csv(patients(600).assign(note=["a"] * 300 + ["b"] + ["a"] * 299)).replace(",b\n", ',"b\n')
    with pytest.raises(DataRefused, match="Line 302 has a stray quotation mark"):
        from_text(tmp_path, text)


def write_workbook(path, sheets, **options):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, rows in sheets.items():
            rows.to_excel(writer, sheet_name=name, index=False, **options)


WRITERS = {
    "parquet": lambda path: ROWS.to_parquet(path),
    "parquet of other types": lambda path: ROWS.assign(
        site=pd.Categorical(ROWS["site"], ["Unused", "North", "Zürich Süd"]),
        day=(ROWS["day"] + pd.Timedelta(hours=23)).dt.tz_localize("America/New_York"),
        age=ROWS["age"].map(Decimal),
        lab_value=ROWS["lab_value"].astype("float32"),
        died=ROWS["died"] == 1,
    ).to_parquet(path),
    "parquet of dates": lambda path: ROWS.assign(day=ROWS["day"].dt.date).to_parquet(path),
    "workbook": lambda path: write_workbook(path, {"Notes": patients(90)[["note"]], "Data": ROWS}),
    "workbook of text": lambda path: write_workbook(
        path, {"Data": ROWS.astype("str")}, startrow=2, startcol=1
    ),
    "stata": lambda path: pyreadstat.write_dta(ROWS, path),
    "old stata": lambda path: ROWS.to_stata(path, write_index=False, version=114),
    "spss": lambda path: pyreadstat.write_sav(ROWS, path),
    "sas transport": lambda path: pyreadstat.write_xport(ROWS, path),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_is_known_by_its_content(tmp_path, form):
    WRITERS[form](tmp_path / "extract.xlsx")
    assert_same(cleaned(tmp_path / "extract.xlsx"), tmp_path)


@pytest.mark.parametrize("form", ["parquet", "workbook", "stata", "spss"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, form):
    WRITERS[form](path := tmp_path / "extract.xlsx")
    with pytest.raises(DataRefused, match="damaged"):
        from_text(tmp_path, path.read_bytes()[:-300])


def test_value_labels_outrank_their_codes(tmp_path):
    rows = ROWS.assign(sex=(ROWS["sex"] == "M") + 1, smoker=ROWS["smoker"] + 1)
    labels = {"sex": {1: "Female", 2: "Male"}, "smoker": {1: "No", 2: "Yes"}}
    pyreadstat.write_sav(rows, tmp_path / "extract.sav", variable_value_labels=labels)
    assert_same(cleaned(tmp_path / "extract.sav"), tmp_path)


def test_a_workbooks_odd_cells_and_its_row_numbers(tmp_path):
    write_workbook(path := tmp_path / "extract.xlsx", {"Data": ROWS}, startrow=2, startcol=1)
    book = openpyxl.load_workbook(path)
    for cell, value in {"G4": "#DIV/0!", "G5": 1.234, "G6": "12,5", "G7": True, "G8": 1}.items():
        book.active[cell] = value
    book.save(path)
    rows = cleaned(path).rows[:5]
    assert rows["_line"].tolist() == [4, 5, 6, 7, 8]
    assert rows["lab_value"].fillna(-1).tolist() == [-1, 1.234, 12.5, -1, 1]


def test_two_sheets_that_both_fit_need_the_plan_to_choose(tmp_path):
    write_workbook(path := tmp_path / "extract.xlsx", {"May": ROWS[:9], "June": ROWS[9:]})
    with pytest.raises(DataRefused, match=r"May, June.*extract\.sheet"):
        cleaned(path)
    assert len(cleaned(path, plan(extract="{sheet: june}")).rows) == 31


def test_another_encoding_is_named_in_the_plan(tmp_path):
    text = CSV.replace("Zürich Süd", "Київ").encode("cp1251")
    assert "Київ" in set(
        from_text(tmp_path, text, plan(extract="{site: site, encoding: cp1251}")).rows["_site"]
    )


def test_lines_are_those_that_an_editor_shows(tmp_path):
    text = 'Title\nx,died,note\n1,0,"a\nb"\n\n2,0\n3,1,c,d\n4,0,e\n'
    result = from_text(tmp_path, text, plan(extract=None, columns="{x: {type: number}}"))
    assert result.rows["_line"].tolist() == [3, 6, 7, 8]
    assert result.rows["_status"].tolist() == ["kept", *["wrong number of fields"] * 2, "kept"]
    assert cleaning_notes(result, plan())["note"].tolist() == [
        "skipped: lines above the header",
        "skipped: empty rows",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "header and no rows"),
        (HEADER + "\n,,,,,,,,\n", "header and no rows"),
        (BODY, "none of the plan's columns"),
        (CSV.replace("smoker", "smokes"), r"no column smoker \(is it smokes\?\)"),
        (CSV.replace("site", "place"), "no column site"),
        (CSV.replace("note", "age"), "2 columns named age"),
        (as_csv(ROWS.assign(note="a")).replace(",a\n", ',"a\n', 1), "Line 2 has a stray quotation mark"),
        (as_csv(ROWS.assign(note="a")).replace(",a\n", ',"\n', 2), "Line 2 has a stray quotation mark"),
        (HEADER + "\n" + "".join(f"r,{line}\n" for line in BODY.splitlines()), "row names"),
        (CSV.replace("North", "all").replace("Zürich Süd", "all"), 'names no site.*not "all"'),
        (gzip.compress(CSV.encode())[:-40], "cut short"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: "file" if len(value) > 45 else None,
)
def test_a_refusal_names_its_cause_and_no_patient(tmp_path, text, message):
    with pytest.raises(DataRefused, match=message) as refusal:
        from_text(tmp_path, text)
    assert "0000" not in str(refusal.value)
    assert refusal.value.__cause__ is None


@pytest.mark.parametrize(
    ("limit", "form", "what"),
    [
        ("MOST_BYTES", "parquet", "bytes"),
        ("MOST_ROWS", "parquet", "rows"),
        ("MOST_ROWS", "spss", "rows"),
        ("MOST_SHEET_CELLS", "workbook", "cells"),
        ("MOST_SITES", "parquet", "sites"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, form, what):
    WRITERS[form](path := tmp_path / "extract.xlsx")
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(DataRefused, match=f"more than 1 {what}"):
        cleaned(path)


def test_too_many_columns(tmp_path):
    with pytest.raises(DataRefused, match="more than 10,000 columns"):
        from_text(tmp_path, "x," * 10_001 + "\n1\n")


def test_a_small_file_that_unpacks_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", bytes(3_000_000))
    for packed in (gzip.compress(bytes(3_000_000)), archive.getvalue()):
        with pytest.raises(DataRefused, match="once unpacked"):
            from_text(tmp_path, packed)


def test_a_stray_cell_in_a_sheets_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "age", 1
    book.save(tmp_path / "extract.xlsx")
    with pytest.raises(DataRefused, match="between a sheet's corners"):
        cleaned(tmp_path / "extract.xlsx")


CELL = st.text('ab1 ,;\t"\né', max_size=6)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_cells_come_back_as_they_were_written(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [("row", "one", "two"), *((at, *row) for at, row in enumerate(cells))]
        csv.writer(file, delimiter=separator).writerows(rows)
    column = read_table(path, ["row", "one", "two"]).find("two")
    assert column.text.take(column.index).to_pylist() == [two.strip() for _, two in cells]


@given(st.binary(max_size=8), st.integers(0, len(CSV)))
def test_damage_gives_rows_or_a_refusal(tmp_path_factory, damage, at):
    try:
        rows = from_text(tmp_path_factory.getbasetemp(), CSV.encode()[:at] + damage + CSV.encode()[at:]).rows
    except DataRefused:
        return
    assert (rows["_status"] == "kept").sum() >= len(ROWS) - 1
