"""Pulling rows and outcomes from SQLite, and from a real PostgreSQL."""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from calcore.errors import DataRefused, Unavailable
from expectations.sections import Query
from tasks.extracts import database
from tasks.extracts.table import read_table
from tests.pipeline.helpers import counted_rows, notified, run, table, words
from tests.pipeline.test_two_feeds import EVENTS, JOINED, bare, between, day, deaths, network

pytestmark = pytest.mark.xdist_group("databases")

ROWS = "rows: {url_env: WAREHOUSE, query: 'SELECT * FROM visits WHERE arrived_on >= :since'}"
OUTCOMES = "outcomes: {url_env: REGISTRY, query: 'SELECT * FROM deaths WHERE died_on >= :since;'}"
ONE, TWO = f"{JOINED}sources: {{{ROWS}}}\n", f"{EVENTS}sources: {{{ROWS}, {OUTCOMES}}}\n"


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """Make these the tables of an SQLite database beside the plan."""
    for name in ("WAREHOUSE", "REGISTRY"):
        monkeypatch.setenv(name, "sqlite:///a #1 hospital.db")

    def replace(**tables):
        with closing(sqlite3.connect(tmp_path / "a #1 hospital.db")) as connection:
            for name, rows in tables.items():
                rows.to_sql(name, connection, index=False, if_exists="replace")

    return replace


def result(tmp_path, query, variable="WAREHOUSE"):
    database.write_result(
        Query(url_env=variable, query=query), date(2024, 1, 2), tmp_path, tmp_path / "result"
    )
    return {name: it.text.take(it.index).to_pylist() for name, it in read_table(tmp_path / "result").columns}


def sinces(manifest):
    return [it.since for it in manifest.extracts]


def test_the_first_pull_takes_all_and_later_ones_reach_back_past_what_is_awaited(root, hold, command):
    rows = network(9000, 360)
    for today in (200, 230, 360):
        hold(visits=between(rows, 0, today))
        manifest = run(root, ONE, today=day(today), pulls=True)
        assert len(counted_rows(root)) == len(between(rows, 0, today - 37))
    # The newest row in hand was of 18 August. Follow-up, lag and the margin lead back to 12 June.
    assert sinces(manifest) == [date(2024, 6, 1)] and manifest.rows.read == len(between(rows, 152, 360))
    hold(visits=rows[:0])
    assert command("reproduce", 2, "--json")["ok"] and command("verify", "--json")["faults"] == []
    assert not run(root, ONE, today=day(361), pulls=True).refused
    changed = ONE.replace("*", "visits.*")
    assert sinces(run(root, changed, today=day(362), pulls=True)) == [date(1900, 1, 1)]


def test_an_outcome_that_comes_months_late_or_follow_up_that_grows_is_pulled(root, hold):
    rows = network(3000, 300).assign(days=10)
    hold(visits=rows.assign(died=rows["died"].mask(rows.index == 700)))
    timed = ONE.replace("follow_up_days: 30, reporting_lag_days: 7", "time: days, horizon: 5")
    for place, text in ((root, ONE), (root.with_name("timed"), timed)):
        run(place, text, today=day(340), pulls=True)
    hold(visits=rows)
    assert run(root, ONE, today=day(341), pulls=True).rows.kept == 1
    assert sinces(run(root, ONE, today=day(342), pulls=True)) == [date(2024, 8, 1)]
    assert sinces(run(root.with_name("timed"), timed, today=day(341), pulls=True)) == [date(1900, 1, 1)]


def test_two_pulls_of_one_day_correct_each_other_and_the_same_answer_falls_due(root, hold):
    rows = network(1000, 30)
    hold(visits=rows.assign(age=rows["age"].mask(rows.index < 5, 17)))
    run(root, ONE, today=day(30), pulls=True)
    hold(visits=rows)
    assert run(root, ONE, today=day(30), pulls=True).rows.kept == 5 and counted_rows(root).empty
    run(root, ONE, today=day(70), pulls=True)
    assert len(counted_rows(root)) == len(rows) and counted_rows(root)["age"].min() > 17


def test_a_site_that_is_behind_or_refused_and_a_registry_that_is_behind_lose_nothing(root, hold):
    rows = network(9000, 400, shifts=(0, 0))
    behind = (rows["site"] == "Site 1") & (rows["arrived_on"] > pd.Timestamp(day(200)))
    wrong = rows.assign(usual_risk=rows["usual_risk"] * np.where(behind, 100, 1))
    for today, visits in ((200, rows), (280, rows[~behind]), (360, wrong)):
        hold(visits=bare(between(visits, 0, today)), deaths=deaths(rows, 0, 100))
        manifest = run(root, TWO, today=day(today), pulls=True)
    assert list(manifest.refusals) == ["Site 1"] and {it.verdict for it in manifest.sites} == {"stalled"}
    hold(visits=bare(rows), deaths=deaths(rows))
    assert sinces(run(root, TWO, today=day(440), pulls=True))[0] > day(60)
    assert counted_rows(root)["_outcome"].agg(["size", "sum"]).tolist() == [len(rows), rows["died"].sum()]


def test_a_database_that_is_down_is_told_until_it_is_back_and_files_are_still_taken(root, hold, monkeypatch):
    rows = network()
    hold(visits=bare(rows), deaths=deaths(rows))
    with monkeypatch.context() as patch:
        patch.setenv("REGISTRY", "sqlite:///elsewhere.db")
        assert run(root, TWO, today=day(160), pulls=True).rows.kept == len(rows)
    assert not root.with_name("elsewhere.db").exists()
    run(root, TWO, outcomes=[deaths(rows, 0, 60)], as_of=day(60))
    assert "sources.outcomes. The file that REGISTRY names cannot be" in notified(root)["source/outcomes"]
    assert "cannot be opened" in words(root / "index.html") and len(counted_rows(root))
    assert sinces(run(root, TWO, today=day(161), pulls=True))[1] == date(1900, 1, 1)
    assert "source/outcomes" not in notified(root) and len(counted_rows(root)) == len(rows)


def test_dates_that_a_database_would_compare_wrongly_are_refused(root, hold):
    hold(visits=network().assign(arrived_on=lambda it: it["arrived_on"].dt.strftime("%d/%m/%Y")))
    assert "cannot be compared with :since" in str(run(root, ONE, pulls=True).refusals)
    assert not run(root, ONE.replace(" WHERE arrived_on >= :since", ""), pulls=True).refused


def test_check_pulls_and_keeps_nothing(root, hold, command):
    hold(visits=bare(rows := network()), deaths=deaths(rows))
    root.with_name("plan.yaml").write_text(TWO)
    found = command("check", root.with_name("plan.yaml"), "--json")
    assert (found["rows"]["kept"], found["outcomes"]["kept"]) == (len(rows), len(deaths(rows)))
    assert [path for path in root.rglob("*") if path.is_file()] == []


def test_a_result_is_streamed_though_its_types_change_on_the_way(tmp_path, hold, monkeypatch):
    monkeypatch.setattr(database, "BATCH", 2)
    hold(unused=pd.DataFrame({"a": [1]}))
    values = "(NULL, 1, 1, x'0a'), (NULL, 2, 2, NULL), (3, 0.21, '<5', NULL), (9007199254740993, 4, 4, NULL)"
    assert result(tmp_path, f"WITH it(a, b, c, d) AS (VALUES {values}) SELECT * FROM it") == {
        "a": ["", "", "3", "9007199254740993"],
        "b": ["1", "2", "0.21", "4"],
        "c": ["1", "2", "<5", "4"],
        "d": ["0a", "", "", ""],
    }
    assert pq.read_metadata(tmp_path / "result").num_row_groups == 2


@pytest.mark.parametrize(
    ("url", "query", "cause"),
    [
        ("", "SELECT 1", "WAREHOUSE is not set"),
        ("hunter2@somewhere", "SELECT 1", "does not hold an SQLAlchemy URL"),
        ("nosuch://me:hunter2@127.0.0.1/db", "SELECT 1", "no driver"),
        (None, "SELECT nothing_ FROM visits", "no such column: nothing_"),
        (None, "SELECT * FROM visits WHERE a > :until", "only :since is bound"),
        (None, "SELECT a, a FROM visits", "two columns named a"),
        (None, "DELETE FROM visits RETURNING a", "one SELECT that changes nothing"),
        (None, "SELECT 1; DELETE FROM visits", "one SELECT that changes nothing"),
    ],
)
def test_a_failed_pull_names_its_cause(tmp_path, hold, monkeypatch, url, query, cause):
    hold(visits=pd.DataFrame({"a": [1]}))
    with monkeypatch.context() as patch, pytest.raises(DataRefused, match=cause) as refusal:
        if url is not None:
            patch.setenv("WAREHOUSE", url)
        result(tmp_path, query)
    assert "hunter2" not in str(refusal.value) and result(tmp_path, "SELECT a FROM visits") == {"a": ["1"]}


def test_postgresql_gives_each_type_as_it_was_stored(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", f"{postgres.url}?options=-c TimeZone=America/New_York")
    stored = {
        "0.21::real": "0.21",
        "1.234::numeric(6, 3)": "1.234",
        "123456789012345678901::numeric": "123456789012345678901",
        "'NaN'::numeric": "",
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'2024-07-01 03:00Z'::timestamptz": "2024-06-30 23:00:00.000000",
        "true": "true",
        ":since::date": "2024-01-02",
        "'100%' LIKE '1%'": "true",
    }
    found = result(tmp_path, "SELECT " + ", ".join(f"{it} AS c{at}" for at, it in enumerate(stored)))
    assert [it[0] for it in found.values()] == list(stored.values())


def test_postgresql_is_only_read_and_its_errors_quote_no_secret(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", postgres.url)
    postgres.execute("CREATE TABLE kept AS SELECT 'Jane Doe' AS name")
    postgres.execute("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM kept; SELECT 1' LANGUAGE sql")
    for query, cause in {
        "SELECT wipe()": "changes nothing",
        "WITH gone AS (DELETE FROM kept RETURNING *) SELECT * FROM gone": "changes nothing",
        "SELECT 1; COMMIT; DELETE FROM kept": "changes nothing",
        "DELETE FROM kept": "syntax error",
        "SELECT password FROM kept": 'column "password" does not exist',
        "SELECT name::int FROM kept": "may quote a patient",
        "SELECT name::regclass FROM kept": "may quote a patient",
    }.items():
        with pytest.raises(DataRefused, match=cause) as refusal:
            result(tmp_path, query)
        assert "jane" not in str(refusal.value).lower()
    assert postgres.execute("SELECT * FROM kept") == [("Jane Doe",)]
    monkeypatch.setenv("WAREHOUSE", postgres.url.replace(postgres.password, "wrong"))
    with pytest.raises(DataRefused, match="refused the login") as refusal:
        result(tmp_path, "SELECT 1")
    assert not isinstance(refusal.value, Unavailable) and "warden" not in str(refusal.value)


def test_a_connection_that_is_lost_in_mid_pull_may_be_tried_again(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", postgres.url)
    ends = "CASE WHEN n = 120000 THEN pg_terminate_backend(pg_backend_pid()) END"
    with pytest.raises(Unavailable, match="stopped answering"):
        result(tmp_path, f"SELECT n, {ends} FROM generate_series(1, 200000) AS n")
    assert list(tmp_path.iterdir()) == []


def test_the_omop_example(root, postgres, monkeypatch):
    rows = network(2500, shifts=(0, 1))
    rows = rows.assign(
        visit_occurrence_id=rows.index + 1,
        person_id=rows["mrn"].str[1:].astype(int),
        care_site_id=rows["site"].str[-1].astype(int),
        visit_concept_id=np.array([9203, 262, 9202])[rows.index % 7 // 3],  # the last is an outpatient visit
        visit_start_date=rows["arrived_on"],
        measurement_date=rows["arrived_on"],
        measurement_datetime=rows["arrived_on"],
    )
    people = rows.drop_duplicates("person_id")
    sex, born = people["sex"].map({"F": 8532, "M": 8507}), 2024 - people["age"]
    postgres.load("person", people[["person_id"]].assign(gender_concept_id=sex, year_of_birth=born))
    postgres.load("care_site", pd.DataFrame({"care_site_id": [0, 1], "care_site_name": ["North", "South"]}))
    keys = ["visit_occurrence_id", "person_id"]
    postgres.load("visit_occurrence", rows[[*keys, "care_site_id", "visit_concept_id", "visit_start_date"]])
    for at, (concept, value) in enumerate(
        [(3004249, 120.0), (2000000001, rows["usual_risk"]), (2000000001, 0.9)]
    ):
        measured = {"measurement_concept_id": concept, "value_as_number": value, "measurement_id": at}
        postgres.load(
            "measurement", rows[[*keys, "measurement_date", "measurement_datetime"]].assign(**measured)
        )
    postgres.execute("CREATE INDEX ON measurement (visit_occurrence_id)")
    postgres.load("death", deaths(rows, by="person_id").rename(columns={"died_on": "death_date"}))
    monkeypatch.setenv("OMOP_URL", postgres.url)
    manifest = run(root, (Path(__file__).parents[2] / "docs/examples/omop.yaml").read_text(), pulls=True)
    expected, counted = rows[rows["visit_concept_id"] != 9202], counted_rows(root)
    assert counted["_outcome"].agg(["size", "sum"]).tolist() == [len(expected), expected["died"].sum()]
    assert counted["_risk"].sum() == pytest.approx(expected["usual_risk"].sum())
    assert [it.site for it in manifest.sites if it.verdict == "breach"] == ["South"]
    assert {"sex=Male", "age=65 to under 80"} <= set(table(root, manifest, "metrics")["subgroup"])
