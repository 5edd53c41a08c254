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


def zipped(files):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in files.items():
            file.writestr(name, content)
    return archive.getvalue()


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
    "exponents": as_csv(ROWS.astype({"died": float}), float_format="%.6E"),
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
    "zip": zipped({"export/extract.csv": CSV, "__MACOSX/export/._extract.csv": "\0"}),
    "spaces": as_csv(sep=" "),
    "invisible characters": CSV.replace("000", "0\u200b0\xad0", 9).replace("North", "\u200eNor\u2060th", 3),
    "a server's footer": CSV + "\n(40 rows affected)\n\nCompletion time: 2025-06-01T02:00:01.123+00:00\n",
    "a rule under the header": f"{HEADER}\n{','.join(['---'] * 9)}\n{BODY}",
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
            *("%Y-%m-%d 2pm", "%d/%m/%Y 14h30", "%d.%m.%Y, 9.05 Uhr", "%Y%m%dT0830Z", "%d/%m/%y 0830 hrs"),
            *("14:30:00 %d/%m/%Y", "%a %b %d 23:10:00 UTC %Y", "%A, %B %d, %Y at 2:30\u202fPM"),
            *("%Y-%m-%d-14.30.00.000000", "%Y-%m-%d+01:00", "%Y-%m-%dT14", "%Y%m%d143000.5", "%d %b %Y noon"),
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
    "parquet in a delta encoding": lambda path: ROWS.to_parquet(
        path,
        use_dictionary=False,
        column_encoding={"id": "DELTA_BYTE_ARRAY", "sex": "DELTA_LENGTH_BYTE_ARRAY"},
    ),
    "parquet in a zip": lambda path: path.write_bytes(zipped({"a.parquet": ROWS.to_parquet()})),
    "stata's own floats and dates": lambda path: ROWS.astype({"lab_value": "float32"}).to_stata(
        path, write_index=False, version=118, convert_dates={"day": "td"}
    ),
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


@pytest.mark.parametrize(
    ("kind", "shown", "per_day"),
    [
        *(("xport", it, 86_400) for it in ("E8601DN", "DTDATE9", "NLDATM20")),
        *(("xport", it, 1) for it in ("EURDFDD10", "WORDDATX", "B8601DA")),
        ("dta", "%tdDD/NN/CCYY", 1),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 86_400_000),
    ],
)
def test_dates_come_from_the_formats_own_metadata(tmp_path, kind, shown, per_day):
    days = (ROWS["day"] - pd.Timestamp("1960-01-01")).dt.days + 0.9 * (per_day > 1)
    write = getattr(pyreadstat, f"write_{kind}")
    write(ROWS.assign(day=days * per_day), tmp_path / "extract", variable_format={"day": shown})
    assert_same(cleaned(tmp_path / "extract"), tmp_path)


def test_numbers_keep_the_precision_that_they_were_stored_at(tmp_path):
    risks = [0.21, 0.07, 0.5, 12.3, 0]
    pd.DataFrame({"x": risks}, dtype="float16").to_parquet(tmp_path / "half")
    # A transport file with numbers of LENGTH 4, made by declaring a column of four characters to be numbers.
    pyreadstat.write_xport(pd.DataFrame({"x": risks}), tmp_path / "long", file_format_version=5)
    pyreadstat.write_xport(pd.DataFrame({"x": ["abcd"] * 5}), tmp_path / "short", file_format_version=5)
    long, short = ((tmp_path / name).read_bytes() for name in ("long", "short"))
    cut = b"".join(long[-80:][at : at + 4] for at in range(0, 40, 8))
    (tmp_path / "short").write_bytes(
        short.replace(b"abcd" * 5, cut).replace(b"\0\2\0\0\0\4", b"\0\1\0\0\0\4")
    )
    assert pyreadstat.read_xport(tmp_path / "short")[0]["x"][0] < 0.21
    for name in ("half", "short"):
        cells = read_table(tmp_path / name).find("x")
        assert cells.values.take(cells.index).to_pylist() == risks


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    ROWS.to_parquet(folder := tmp_path / "export", partition_cols=["site"])
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.crc").write_text("sum")
    rows = cleaned(folder).rows.drop(columns="_line").sort_values("_id", ignore_index=True)
    pd.testing.assert_frame_equal(rows, from_text(tmp_path, CSV).rows.drop(columns="_line"))
    ROWS[["id"]].to_parquet(folder / "other.parquet")
    with pytest.raises(DataRefused, match="same columns"):
        cleaned(folder)


def test_one_header_never_serves_two_columns(tmp_path):
    given = plan(extract=None, columns="{hx___1: {type: flag}, hx____1: {type: flag}}")
    with pytest.raises(DataRefused, match=r"no column hx___1\."):
        from_text(tmp_path, "hx____1,died\n1,0\n", given)
    rows = from_text(tmp_path, "HX____1,HX___1,died\n1,0,0\n", given).rows
    assert (rows["hx___1"].item(), rows["hx____1"].item()) == (0, 1)


def test_a_row_that_holds_only_an_id_is_no_rival_to_the_real_one(tmp_path):
    extra = pd.concat([ROWS[["id", "site"]]] * 3)
    result = from_text(tmp_path, as_csv(pd.concat([ROWS, extra]), na_rep="NA"))
    assert_same(result, tmp_path)
    assert {why: len(rows) for why, rows in result.table.aside.items()} == {"holds only an id": 120}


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
        (CSV.encode().replace(b"none", b"caf\xc3", 1), "accents.*garbled.*broken character"),
        (ROWS.to_string(index=False), "fixed-width text"),
        (ROWS.to_html(), "a web page"),
        (ROWS.to_json(orient="records", date_format="iso"), "JSON"),
        (gzip.compress(b"X\n\0\0\0\3\0\4\3\1"), "an R data file"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "an R data file"),
        (b"SQLite format 3\0" + bytes(90), "an SQLite database"),
        (zipped({"a.csv": CSV, "b.csv": CSV}), "holds 2 files"),
        (gzip.compress(gzip.compress(CSV.encode())), "packed twice"),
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
