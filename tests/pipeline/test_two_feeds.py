"""Outcomes that come apart from their presentations."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies as st

from calcore.errors import UsageError
from expectations.plan import PlanError, parse_plan
from flows.judging import conclude
from flows.order import work
from flows.steps import Steps
from tasks import inbox
from tasks.audit.verify import verify
from tasks.run.acceptance import accepting
from tasks.workspace.chain import next_record
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import (
    counted_rows,
    decide,
    notified,
    patients,
    run,
    saved,
    state_of,
    table,
    words,
)

START = date(2024, 1, 1)
BASE = """
name: feeds
extract: {id: encounter_id, patient: mrn, site: site, date: arrived_on}
columns:
  age: {type: number, range: [16, 115]}
  troponin_ng_l: {type: number, transform: log1p, if_missing: impute}
decision: {cost_ratio: 40}
"""
SCORED, FITTED = "model: {risk_column: usual_risk}\n", "model: {predictors: all}\nsplit: {resamples: 0}\n"


def plan(outcome, model=SCORED):
    return f"{BASE}{model}outcome: {{{outcome}, follow_up_days: 30, reporting_lag_days: 7}}\n"


JOINED, SEPARATE, EVENTS = (
    plan("column: died"),
    plan("column: died, feed: separate"),
    plan("date: died_on, feed: events"),
)


def day(number):
    return START + timedelta(days=int(number))


def network(n=3000, days=120, seed=0, shifts=(0.0,)):
    """Patients who may come back. A death counts for each visit in the 30 days before it."""
    rng = np.random.default_rng(seed)
    sites = [patients(n, seed + at, days=days, site=f"Site {at}", shift=it) for at, it in enumerate(shifts)]
    rows = pd.concat(sites, ignore_index=True).rename(columns={"major_event_30d": "died"})
    rows["encounter_id"] = [f"{at:06}" for at in rng.permutation(len(rows))]
    again = (rng.random(len(rows)) < 0.1) & (rows.index % n >= 60)
    earlier = rows.index - again * rng.integers(1, 60, len(rows))
    alike = rows["died"].to_numpy()[earlier] == rows["died"]  # or the risks would no longer be right
    rows["mrn"] = "P" + pd.Series(np.where(alike, earlier, rows.index)).astype(str)
    wait = pd.to_timedelta(np.minimum(rng.exponential(8, len(rows)), 30).astype(int), "D")
    rows["died_on"] = (
        (rows["arrived_on"] + wait).where(rows["died"] == 1).groupby(rows["mrn"]).transform("min")
    )
    rows = rows[~(rows["died_on"] < rows["arrived_on"])].reset_index(drop=True)
    return rows.assign(died=((rows["died_on"] - rows["arrived_on"]).dt.days <= 30).astype(int))


def bare(rows):
    return rows.drop(columns=["died", "died_on"])


def answers(rows):
    return rows[["encounter_id", "died"]]


def deaths(rows, first=0, last=9999, by="mrn"):
    within = rows["died_on"].between(pd.Timestamp(day(first)), pd.Timestamp(day(last)))
    return rows.loc[within, [by, "died_on"]].drop_duplicates()


def between(rows, first, last):
    return rows[rows["arrived_on"].between(pd.Timestamp(day(first)), pd.Timestamp(day(last)))]


def found(root):
    """What counts, and what is made of it."""
    state = state_of(root)
    evidence = {name: it.evidence.model_dump(exclude={"model", "run_id"}) for name, it in state.sites.items()}
    return counted_rows(root), evidence | {"all": state.network.verdict}


def assert_same(one, other):
    pd.testing.assert_frame_equal(one[0], other[0], check_like=True)
    assert one[1]["all"] == other[1]["all"]
    for site in one[1].keys() - {"all"}:
        close = {
            k: pytest.approx(it, rel=1e-6) if isinstance(it, float) else it
            for k, it in other[1][site].items()
        }
        assert one[1][site] == close


WAYS = {
    "separate by id": ("column: died, feed: separate", answers),
    "separate by patient": ("date: died_on, feed: separate", lambda it: it[["mrn", "arrived_on", "died_on"]]),
    "events by id": ("date: died_on, feed: events", lambda it: deaths(it, by="encounter_id")),
    "events without dates": ("feed: events", lambda it: it.loc[it["died"] == 1, ["site", "encounter_id"]]),
    "events by patient": ("date: died_on, feed: events", deaths),
}


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=2, phases=[Phase.generate])
@given(st.integers(0, 1000), st.permutations(range(4)), st.sampled_from([SCORED, FITTED]))
def test_a_joined_file_two_feeds_in_any_order_and_sql_agree(tmp_path_factory, way, seed, order, model):
    folder, (outcome, of) = tmp_path_factory.mktemp("ways"), WAYS[way]
    rows, today = network(1500, seed=seed, shifts=(0, 0.9)), day(140)
    rows = rows[~(rows["died_on"] > pd.Timestamp(today)) | (rows["died"] == 0)]
    rows = rows.assign(died_on=rows["died_on"].mask(rows["died_on"] > pd.Timestamp(today)))
    run(folder / "joined", plan("column: died", model), rows, as_of=today)
    expected, apart, outcomes = found(folder / "joined"), plan(outcome, model), of(rows)
    assert 2000 < len(expected[0]) < len(rows)

    # In one run, or each feed in a run of its own. Either feed comes in two files.
    files = [bare(rows)[::2], bare(rows)[1::2], outcomes[::2], outcomes[1::2]]
    feeds = [{"rows": [], "outcomes": []} for _ in range(2)]
    for at in order:
        feeds[(at < 2) != (order[0] < 2) and order[1] % 2]["rows" if at < 2 else "outcomes"].append(files[at])
    for it in feeds:
        run(folder / "files", apart, *it["rows"], outcomes=it["outcomes"], as_of=today)
    assert_same(found(folder / "files"), expected)

    with closing(sqlite3.connect(folder / "hospital.db")) as database:
        bare(rows).to_sql("visits", database, index=False)
        outcomes.to_sql("outcomes", database, index=False)
    queries = "rows: {url_env: DB, query: SELECT * FROM visits}, "
    queries += "outcomes: {url_env: DB, query: SELECT * FROM outcomes}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DB", "sqlite:///hospital.db")
        run(folder / "pulled", f"{apart}sources: {{{queries}}}", today=today, pulls=True)
    assert_same(found(folder / "pulled"), expected)


@pytest.mark.parametrize("text", [SEPARATE, EVENTS], ids=["separate", "events"])
@settings(max_examples=2, phases=[Phase.generate])
@given(st.permutations(range(6)))
def test_rows_that_are_sent_once_count_whatever_the_order_of_the_files(tmp_path_factory, text, order):
    root, rows = tmp_path_factory.mktemp("once") / "workspace", network()
    for at in order:
        first, last = at % 3 * 40, at % 3 * 40 + 39
        if at < 3:
            run(root, text, bare(between(rows, first, last)), as_of=day(last))
        else:
            part = (
                answers(between(rows, first, last))
                if text == SEPARATE
                else deaths(rows, first + 40 * (at > 3), last + 40)
            )
            run(root, text, outcomes=[part], as_of=day(last + 40))
    counted = counted_rows(root)
    assert dict(zip(counted["_id"], counted["_outcome"], strict=True)) == dict(answers(rows).to_numpy())


def test_a_page_does_not_give_the_number_of_a_nights_few_events(root):
    rows = network()
    run(root, EVENTS, bare(rows), outcomes=[deaths(rows)[:-3]], as_of=day(159))
    record = run(root, EVENTS, outcomes=[deaths(rows)[-3:]], as_of=day(160))
    page = words(root / "runs" / record.run_id / "report.html")
    assert record.outcomes.read is None and "What became of the outcomes" not in page
    assert not any("outcome_rows" in name for name in record.outputs)


def test_outcomes_that_come_first_are_counted_and_wait(root, command):
    rows = network()
    first = run(root, EVENTS, outcomes=[deaths(rows)], as_of=day(160))
    assert (first.outcomes.kept, first.outcomes.unmatched, first.failure) == (len(deaths(rows)),) * 2 + (
        None,
    )
    assert "There is no model yet" in words(root / "runs" / first.run_id / "report.html")
    second = run(root, EVENTS, bare(between(rows, 0, 59)), as_of=day(160))
    assert 0 < second.outcomes.unmatched < first.outcomes.unmatched and state_of(root).waiting == []
    assert f"no presentation yet: {second.outcomes.unmatched}." in " ".join(
        table(root, second, "notes")["text"]
    )
    assert run(root, EVENTS, bare(between(rows, 60, 120)), as_of=day(160)).outcomes.unmatched == 0
    shutil.rmtree(root / "private" / "cache")
    assert all(command("reproduce", number, "--json")["ok"] for number in (1, 2, 3))
    assert verify(Workspace(root)).faults == []


def test_a_slip_in_the_plan_does_not_lose_the_files_that_wait(root):
    rows, text = network(), plan("column: died, feed: separate", FITTED)
    run(root, text, bare(rows), as_of=day(120))
    assert run(root, text.replace("troponin_ng_l", "troponin")).refused
    assert run(root, text, outcomes=[answers(rows)], as_of=day(160)).first_model
    assert len(counted_rows(root)) == len(rows)


STOPS = {
    "no more files": lambda rows, today: [],
    "the same export under each new date": lambda rows, today: [deaths(rows, 0, 100)],
    "files without rows": lambda rows, today: [deaths(rows)[:0]],
    "ids of another kind": lambda rows, today: [
        deaths(rows, today - 19, today).assign(mrn=lambda it: "X" + it["mrn"])
    ],
}


@pytest.mark.parametrize("stop", STOPS)
def test_a_feed_of_events_that_stops_stalls_the_site_until_it_is_made_good(root, stop):
    rows = network(10_000, 200)
    run(root, EVENTS, bare(between(rows, 0, 100)), outcomes=[deaths(rows, 0, 100)], as_of=day(100))
    for today in (120, 140, 160, 180):
        new = bare(between(rows, today - 19, today))
        (site,) = run(root, EVENTS, new, outcomes=STOPS[stop](rows, today), as_of=day(today)).sites
        counted = counted_rows(root)
        assert counted["_outcome"].sum() == rows["died"][rows["encounter_id"].isin(counted["_id"])].sum()
    assert (
        site.verdict == "stalled"
        and "Check that the outcome feed is running" in notified(root)["Site 0/stalled"]
    )
    (site,) = run(root, EVENTS, outcomes=[deaths(rows, 90, 181)], as_of=day(181)).sites
    assert site.verdict == "ok" and len(counted_rows(root)) == len(between(rows, 0, 181 - 37))


def test_a_late_file_of_events_leaves_a_gap_that_it_later_fills(root):
    rows = network(5000, 150)
    months = [(deaths(rows, last - 29, last), day(last)) for last in range(29, 230, 30)]
    run(root, EVENTS, bare(rows), as_of=day(150))
    for part, today in months[:2] + months[3:]:
        run(root, EVENTS, outcomes=[part], as_of=today)
    nights = counted_rows(root)["_night"] - (START - date(1970, 1, 1)).days
    assert not nights.between(32, 88).any() and nights.min() == 0 and nights.max() == 149
    run(root, EVENTS, outcomes=[months[2][0]], as_of=months[2][1])
    assert counted_rows(root)["_outcome"].sum() == rows["died"].sum() and len(counted_rows(root)) == len(rows)


def test_a_file_that_is_missing_from_a_regular_feed_shows_however_few_its_events(root):
    rows = network(600, 150)
    weeks = [
        saved(deaths(rows, at - 6, at), root.with_name(f"deaths_{day(at)}.csv")) for at in range(6, 200, 7)
    ]
    run(root, EVENTS, bare(rows), as_of=day(150))
    run(root, EVENTS, outcomes=weeks[:10] + weeks[11:])
    assert not set(counted_rows(root)["_id"]) & set(between(rows, 40, 76)["encounter_id"])
    run(root, EVENTS, outcomes=weeks[10:11])
    assert len(counted_rows(root)) == len(rows)


def test_an_event_whose_site_is_empty_is_not_lost(root):
    rows = network(1000, shifts=(0, 0))
    events = rows.loc[rows["died"] == 1, ["site", "encounter_id", "died_on"]]
    run(
        root,
        EVENTS,
        bare(rows),
        outcomes=[events.assign(site=events["site"].mask(events.index % 9 == 0))],
        as_of=day(160),
    )
    assert counted_rows(root)["_outcome"].agg(["size", "sum"]).tolist() == [len(rows), len(events)]


def test_rows_from_before_the_feed_of_events_began_do_not_count(root):
    rows = network(8000, 300)
    manifest = run(root, EVENTS, bare(rows), outcomes=[deaths(rows, 200)], as_of=day(340))
    assert manifest.sites[0].verdict != "breach" and len(counted_rows(root)) <= len(between(rows, 200, 300))
    assert "wait for the outcome feed" in " ".join(table(root, manifest, "notes")["text"])


def test_one_sites_events_say_nothing_of_another_and_the_networks_speak_for_a_site_with_none(root):
    rows = network(shifts=(0, 0))
    tiny = bare(between(rows, 10, 10)).assign(
        site="Tiny", encounter_id=lambda it: "T" + it["encounter_id"], mrn="T1"
    )
    events = rows.loc[rows["died"] == 1, ["site", "encounter_id", "died_on"]]
    run(root, EVENTS, bare(rows), tiny, outcomes=[events[events["site"] == "Site 0"]], as_of=day(160))
    assert set(counted_rows(root)["_site"]) == {"Site 0"}
    run(root, EVENTS, outcomes=[events], as_of=day(161))
    assert len(counted_rows(root)) == len(rows) + len(tiny)


@pytest.mark.parametrize("sent", ["only events", "before they were due", "zeros"])
def test_a_separate_feed_that_would_mislead_is_not_counted(root, sent):
    rows = network(8000, 200)
    early, late = between(rows, 0, 99), between(rows, 100, 199)
    run(root, SEPARATE, bare(early), outcomes=[answers(early)], as_of=day(140))
    if sent == "before they were due":
        run(root, SEPARATE, outcomes=[answers(late)], as_of=day(141))
        late_ones = answers(early)[:1]
    else:
        late_ones = answers(late).assign(died=0) if sent == "zeros" else answers(late)[late["died"] == 1][:60]
    (site,) = run(root, SEPARATE, bare(late), outcomes=[late_ones], as_of=day(240)).sites
    assert site.verdict == "stalled" and len(counted_rows(root)) <= len(between(rows, 0, 105))


def test_events_may_be_sent_as_they_happen_and_the_rest_when_they_are_due(root):
    rows = network(1500, 60)
    run(root, SEPARATE, bare(rows), outcomes=[answers(rows)[rows["died"] == 1]], as_of=day(60))
    assert counted_rows(root).empty
    run(root, SEPARATE, outcomes=[answers(rows)[rows["died"] == 0]], as_of=day(100))
    assert len(counted_rows(root)) == len(rows)


def test_reversed_outcomes_are_refused_until_outcomes_pass_or_a_person_accepts(root):
    rows = network()
    early, late = between(rows, 0, 59), between(rows, 60, 119)
    run(root, SEPARATE, bare(early), outcomes=[answers(early)], as_of=day(160))
    refused = run(root, SEPARATE, outcomes=[answers(late).assign(died=1 - late["died"])], as_of=day(161))
    assert "codes reversed" in str(refused.refusals) and refused.outcomes.excluded == len(late)
    run(root, SEPARATE, bare(late), as_of=day(162))
    assert "Site 0/refused" in notified(root) and len(counted_rows(root)) == len(early)
    home = Workspace(root)
    with home.locked():
        job = accepting(home, next_record(home, "run", "accept"), "2", [], "lead", "It is right")
        conclude(job, work(job, Steps()), Steps())
    assert "Site 0/refused" not in notified(root) and len(counted_rows(root)) == len(rows)


def test_an_event_that_cannot_be_read_is_not_no_event_and_can_be_mended_or_taken_back(root):
    rows = network()
    events = deaths(rows).astype(str)
    unread, wrong = events["mrn"].iloc[40], events["mrn"].iloc[50]

    def outcomes_of(patient):
        return (
            counted_rows(root)
            .query("_patient == @patient", local_dict={"patient": patient})["_outcome"]
            .tolist()
        )

    run(
        root,
        EVENTS,
        bare(rows),
        outcomes=[events.assign(died_on=events["died_on"].mask(events["mrn"] == unread, "soon"))],
        as_of=day(160),
    )
    assert outcomes_of(unread) == [] and 1 in outcomes_of(wrong)
    mended = pd.concat([events[events["mrn"] == unread], pd.DataFrame({"mrn": [wrong], "died_on": [""]})])
    manifest = run(root, EVENTS, outcomes=[mended], as_of=day(161))
    assert 1 in outcomes_of(unread) and set(outcomes_of(wrong)) == {0}
    assert "changed after they were due" in " ".join(table(root, manifest, "notes")["text"])


@pytest.mark.parametrize("text", [SEPARATE, plan("column: died, feed: events")], ids=["separate", "events"])
def test_two_files_of_one_date_that_disagree_leave_the_outcome_open_and_lose_no_span(root, text):
    rows = network(1000, shifts=(0, 0, 0))
    sent = rows[["site", "encounter_id", "died"]]
    disputed = sent[sent["died"] == 1].groupby("site").head(1)[:2]
    run(root, text, bare(rows), outcomes=[sent, disputed.assign(died=0)], as_of=day(160))
    assert set(rows["encounter_id"]) - set(counted_rows(root)["_id"]) == set(disputed["encounter_id"])


def test_a_backtest_takes_two_feeds(tmp_path):
    rows = network(shifts=(0.9,))
    joined = run(tmp_path / "joined", JOINED, rows, kind="backtest")
    apart = run(tmp_path / "apart", EVENTS, bare(rows), outcomes=[deaths(rows)], kind="backtest")
    found = [
        table(tmp_path / name, it, "backtest_sites").drop(columns="run_id")
        for name, it in (("joined", joined), ("apart", apart))
    ]
    pd.testing.assert_frame_equal(*found)
    assert found[0]["updates"].sum() > 0 and state_of(tmp_path / "apart").waiting == []


def test_an_id_that_two_sites_use_needs_its_site(root):
    rows = network(1000, shifts=(0, 0))
    rows["encounter_id"] = rows.groupby("site").cumcount()
    manifest = run(
        root, SEPARATE, bare(rows), outcomes=[answers(rows[rows["site"] == "Site 0"])], as_of=day(160)
    )
    assert len(counted_rows(root)) < 20 and "names no site where several" in " ".join(
        table(root, manifest, "notes")["text"]
    )
    named = rows[["site", "encounter_id", "died"]].assign(site=rows["site"].str.upper())
    run(root, SEPARATE, outcomes=[named], as_of=day(161))
    assert counted_rows(root)["_outcome"].sum() == rows["died"].sum()


def test_events_that_cannot_be_placed_do_not_pass_for_fewer_events(root):
    rows = network(4000, shifts=(0, 0)).sample(frac=1, random_state=0)
    rows = pd.concat([rows[rows["site"] == "Site 0"], rows[rows["site"] == "Site 1"][:1300]])
    rows["encounter_id"] = rows.groupby("site").cumcount()
    events = rows.loc[rows["died"] == 1, ["site", "encounter_id", "died_on"]]
    run(root, EVENTS, bare(rows), outcomes=[events.drop(columns="site")], as_of=day(160))
    assert counted_rows(root).empty
    run(root, EVENTS, outcomes=[events], as_of=day(161))
    assert counted_rows(root)["_outcome"].agg(["size", "sum"]).tolist() == [len(rows), len(events)]


def test_the_networks_file_speaks_for_a_site_that_it_does_not_name_tonight(root):
    rows = network(1500, shifts=(0, 0))
    rows = rows[
        (rows["site"] == "Site 0") | ((rows.index % 10 == 0) & ~(rows["died_on"] > pd.Timestamp(day(99))))
    ]
    events = rows.loc[rows["died"] == 1, ["site", "encounter_id", "died_on"]]
    early = events["died_on"] <= pd.Timestamp(day(99))
    run(root, EVENTS, bare(rows), outcomes=[events[early]], as_of=day(120))
    run(root, EVENTS, outcomes=[events[~early]], as_of=day(160))
    assert events["site"][~early].nunique() == 1 and len(counted_rows(root)) == len(rows)


def test_ids_whose_zeros_a_spreadsheet_took_off_still_match(root):
    rows = network()
    events = deaths(rows, by="encounter_id").astype({"encounter_id": int})
    assert run(root, EVENTS, bare(rows), outcomes=[events], as_of=day(160)).outcomes.unmatched == 0
    assert counted_rows(root)["_outcome"].sum() == rows["died"].sum()


def test_follow_up_times_may_come_apart(tmp_path):
    rng, rows = np.random.default_rng(0), network(1500, shifts=(0, 0))
    rows = rows.assign(
        days=rng.uniform(1, 60, len(rows)).round(),
        died=rows["died"] + 2 * (rng.random(len(rows)) < 0.05) * (1 - rows["died"]),
    )
    outcome = "column: died, time: days, horizon: 30, competing: [2]"
    run(tmp_path / "joined", plan(outcome), rows, as_of=day(160))
    apart = plan(f"{outcome}, feed: separate")
    run(tmp_path / "apart", apart, bare(rows).drop(columns="days"), as_of=day(120))
    run(tmp_path / "apart", apart, outcomes=[rows[["encounter_id", "died", "days"]]], as_of=day(160))
    assert_same(found(tmp_path / "apart"), found(tmp_path / "joined"))


def test_a_site_moves_to_two_feeds_in_its_second_year_and_its_proposal_is_released(root):
    rows = network(14_000, 500, shifts=(0.8,))
    run(root, JOINED, between(rows, 0, 364), as_of=day(364))
    run(root, EVENTS, bare(between(rows, 365, 499)), outcomes=[deaths(rows, 320)], as_of=day(540))
    assert counted_rows(root)["_outcome"].sum() == rows["died"].sum() and len(counted_rows(root)) == len(rows)
    assert decide(root, "release", "Site 0").sites[0].verdict != "breach"
    with pytest.raises(PlanError, match=r"outcome\.feed"):
        run(root, JOINED)


def test_the_inbox_has_folders_for_outcomes(root, monkeypatch):
    monkeypatch.setattr(inbox, "QUIET_SECONDS", -1)
    rows = network(1000, shifts=(0, 0))
    first, second = (rows[rows["site"] == site] for site in ("Site 0", "Site 1"))
    files = {
        "rows.csv": bare(rows),
        "Outcomes/a.csv": answers(first),
        "Site 1/outcomes/b.csv": answers(second),
    }
    for name, part in (files | {"misplaced.csv": answers(first)}).items():
        (root / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
        saved(part, root / "inbox" / name)
    manifest = run(root, SEPARATE, inbox=True)
    assert len(counted_rows(root)) == len(rows) and "folder named outcomes" in str(manifest.refusals)
    assert not list(root.glob("inbox/**/*.csv"))


@pytest.mark.parametrize(
    ("text", "content", "cause"),
    [
        (EVENTS, "ERROR: the connection was lost\n", "no column encounter_id and no column mrn"),
        (EVENTS, "mrn,day\n", "no column died_on"),
        (plan("feed: events"), "encounter_id,usual_risk\n1,0.1\n", "may list every presentation"),
        (EVENTS, "mrn,died_on\n" + "".join(f"P{at},soon\n" for at in range(20)), "died_on: not a date"),
    ],
)
def test_a_file_of_outcomes_that_is_not_one_is_refused(root, tmp_path, text, content, cause):
    (tmp_path / "events.csv").write_text(content)
    assert cause in str(run(root, text, outcomes=[tmp_path / "events.csv"]).refusals)


def test_a_site_that_only_the_outcomes_name_is_not_published(root):
    rows = network(1000, shifts=(0, 0))
    events = rows.loc[rows["died"] == 1, ["site", "encounter_id", "died_on"]]
    run(
        root,
        EVENTS,
        bare(rows),
        outcomes=[events.assign(site=["Jane Doe", *events["site"][1:]])],
        as_of=day(160),
    )
    tables = " ".join(pd.read_parquet(path).to_csv() for path in root.glob("runs/*/*.parquet"))
    assert "jane" not in (tables + " ".join(it.read_text() for it in root.glob("runs/*/*.[jh]*"))).lower()


def test_a_plan_says_what_two_feeds_need(root):
    for extract, outcome, cause in (
        ("{}", "{column: y, feed: separate}", "needs extract.id, or else extract.patient and extract.date"),
        ("{id: a}", "{feed: events, match: patient}", "needs extract.patient and outcome.date"),
        ("{id: a, date: b}", "{date: y}", "follow_up_days.*fill in"),
        ("{id: a}", "{column: y, feed: events, time: t, horizon: 1}", "goes with neither"),
    ):
        with pytest.raises(PlanError, match=cause):
            parse_plan(
                f"name: a\nextract: {extract}\noutcome: {outcome}\n{SCORED}decision: {{threshold: 0.1}}"
            )
    with pytest.raises(UsageError, match=r"needs outcome\.feed"):
        run(root, JOINED, outcomes=[answers(network(100))])
