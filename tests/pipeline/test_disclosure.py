"""Someone with everything outside private/ tries to recover one patient, and fails."""

import os
import re
import stat
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from calcore.rare_levels import without_rare_levels
from calcore.shifts import shifts_table
from expectations.plan import parse_plan
from tasks.results.disclosure import guarded
from tasks.run.fingerprints import changed_patients, fingerprint
from tests.pipeline.helpers import (
    COLUMNS,
    MONTHLY,
    START,
    adopt,
    calwatch,
    counted_rows,
    month,
    run,
    saved,
    scores,
    send,
    table,
    words,
)

WHY = ("--reason", "Agreed")
PLAN = MONTHLY.replace("decision: {cost_ratio: 40}\n", "") + COLUMNS.replace("[M]}", "[M], Intersex: [X]}")
# Two people who have nothing in common.
ONE = {
    "age": 97,
    "sex": "M",
    "systolic_bp": 211,
    "troponin_ng_l": 48213.0,
    "usual_risk": 0.731,
    "major_event_30d": 1,
}
OTHER = {
    "age": 23,
    "sex": "F",
    "systolic_bp": 104,
    "troponin_ng_l": 3.0,
    "usual_risk": 0.004,
    "major_event_30d": 0,
}
HASHES = r"[0-9a-f]{10,}|\d{8}T\d{6}Z|\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\dZ)?"


def person(values, day, site="North"):
    return month(0, site=site, n=1).assign(
        encounter_id="lone", arrived_on=pd.Timestamp(START + timedelta(days=day)), **values
    )


def published(root):
    """All that is outside private/, but for hashes, clocks and the workspace's own name."""
    found = {}
    for path in sorted(
        it for it in root.rglob("*") if it.is_file() and "private" not in it.relative_to(root).parts
    ):
        text = (
            pd.read_parquet(path).to_csv(float_format="%.9g")
            if path.suffix == ".parquet"
            else path.read_text()
        )
        found[re.sub(HASHES, "", str(path.relative_to(root)))] = re.sub(
            HASHES, "", text.replace(root.parent.name, "")
        )
    return found


def assert_cannot_tell(tmp_path, story):
    """If all that is published is the same whoever the patient was, no subtraction can say."""
    roots = [tmp_path / name / "workspace" for name in ("world-a", "world-b")]
    for root, values, day in zip(roots, (ONE, OTHER), (0, 1), strict=True):
        root.parent.mkdir()
        story(root, values, day)
    first, second = map(published, roots)
    assert first.keys() == second.keys() and len(first) > 20
    assert [name for name in first if first[name] != second[name]] == []


def test_nights_that_differ_by_one_row(tmp_path):
    def story(root, values, day):
        for number in range(2):
            send(root, number, month(number), month(number, site="South"), plan=PLAN)
        assert send(root, 2, person(values, 61 + day), month(2, site="South"), plan=PLAN).rows.kept == 2501

    assert_cannot_tell(tmp_path, story)


@pytest.mark.parametrize("feed", ["with_rows", "events"])
def test_a_site_of_one(tmp_path, feed):
    plan = PLAN.replace("30d}", f"30d, feed: {feed}}}") + "sites: {Cottage: {}}"

    def story(root, values, day):
        rows = pd.concat([month(0), month(0, site="South"), person(values, 10 + day, "Cottage")])
        events = rows.query("major_event_30d == 1")[["encounter_id", "site", "major_event_30d"]]
        run(root, plan, rows, outcomes=[events] * (feed == "events"), as_of="2024-01-31")
        assert len(counted_rows(root)) == 5001

    assert_cannot_tell(tmp_path, story)


def test_the_whole_less_the_other_levels_or_sites_is_nobody_or_ten(root):
    north, south = month(0), month(0, site="South")
    north.loc[5, "sex"], south.loc[:11, "sex"] = "X", "X"
    record = send(root, 0, north, south, person(ONE, 3, "Cottage"), plan=PLAN + "sites: {Cottage: {}}")
    sizes = (
        table(root, record, "metrics", metric="intercept")
        .dropna(subset="n")
        .set_index(["site", "subgroup"])["n"]
    )
    assert sizes["all", "all"] == sizes["North", "all"] + sizes["South", "all"] and "Cottage" not in sizes
    for site in ("North", "South", "all"):
        assert sizes[site].drop("all").sum() == sizes[site, "all"] and sizes[site].min() >= 10
    assert sizes["all", "sex=Intersex"] == sizes["South", "sex=Intersex"] == 12
    assert "sex=Intersex" not in sizes["North"] and "sex=Female or rare" in sizes["North"]
    lone = table(root, record, "sites", site="Cottage")
    assert lone["suppressed"].item() and lone.filter(regex="date|first_").isna().all(axis=None)


def test_figures_return_with_the_tenth_patient_and_the_verdict_never_waits(root):
    send(root, 0, month(0), plan=PLAN)
    later = month(1, n=12)
    counts = [run(root, PLAN, later[at : at + 3]).judgements["North"].evidence.n for at in range(0, 12, 3)]
    assert counts == [2500, 2500, 2500, 2512]
    run(root, PLAN, month(2, n=3))
    (site,) = adopt(root, PLAN + "tolerance: {intercept: 0.01, slope: 0.01}").sites
    assert site.verdict == "too_few_events" and "figures are withheld" in site.evidence


def test_erasing_a_patient_or_withdrawing_a_file_does_not_give_one_away(root, command):
    send(root, 0, month(0), plan=PLAN)
    wrong = run(root, PLAN, month(1, n=300), person(ONE, 40))
    command("withdraw", wrong.run_id, "--file", "workspace-extract-0.csv", *WHY)
    assert "figures are withheld until 10 patients" in command("status")
    run(root, PLAN, month(2, n=40))
    command("erase", "lone", "--site", "North", *WHY)
    sizes = pd.concat(map(pd.read_parquet, root.glob("runs/*/metrics.parquet"))).query("subgroup == 'all'")[
        "n"
    ]
    assert set(sizes) == {2500, 2801, 2541} and len(counted_rows(root)) == 2540


@given(st.integers(10, 2000), st.floats(0, 50_000), st.integers(0, 99))
def test_one_patient_cannot_be_read_from_two_means(n, value, seed):
    """Even by someone who knows all the others: the means that are published fit half of the range."""
    others = pd.DataFrame({"x": [0, 50_000, *np.random.default_rng(seed).lognormal(2, 1, n)]})

    def mean_with(own):
        rows = pd.concat([others, pd.DataFrame({"x": [own]})], ignore_index=True)
        shifts = guarded({"shifts": shifts_table(others, rows, ["x"])})["shifts"]
        return shifts.query("measure == 'mean'")["recent"].item()

    assert mean_with(value) in (mean_with(max(value - 25_000, 0)), mean_with(min(value + 25_000, 50_000)))


def test_a_nightly_page_rounds_its_subgroups_counts(root):
    send(root, 0, month(0), plan=PLAN)
    record = send(root, 1, month(1), plan=PLAN)
    women = table(root, record, "metrics", metric="auc", site="North", subgroup="sex=Female")["n"].item()
    page = words(root / "runs" / record.run_id / "report.html")
    assert women % 5 and f"about {5 * round(women / 5):,}" in page and f"{women:,}" not in page


def test_evaluate_names_no_rare_level_on_the_terminal_or_in_json(tmp_path):
    rows = month(0).assign(ward=["Leprosy"] + ["A"] * 1499 + ["B"] * 1000)
    line = [
        "evaluate",
        saved(rows, tmp_path / "p.csv"),
        "--outcome",
        "major_event_30d",
        "--risk",
        "usual_risk",
    ]
    line += ["--subgroup", "ward", "--no-plots", "--out", tmp_path / "out"]
    groups = calwatch(*line, "--json")["subgroups"]
    assert {name: it["n"] for name, it in groups.items()} == {"ward=A": 1499, "ward=B or rare": 1001}
    assert "Leprosy" not in calwatch(*line) + str(published(tmp_path / "out"))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(1, 14)), min_size=1, max_size=16))
def test_no_level_and_no_level_less_its_sites_is_a_few_patients(cells):
    cells = [*cells, *((site, 0, 10) for site, _, _ in cells)]
    site, level = (np.repeat([it[at] for it in cells], [it[2] for it in cells]) for at in (0, 1))

    def groups(rows, **options):
        labels = np.asarray(without_rare_levels({"x": level[rows].astype(str)}, **options)["x"])
        return [frozenset(rows[labels == it]) for it in set(labels)]

    at_sites = [group for it in set(site) for group in groups(np.flatnonzero(site == it))]
    for group in (*at_sites, *groups(np.arange(len(site)), site=site)):
        mostly = [it for it in at_sites if 2 * len(it & group) > len(it)]
        assert len(group) >= 10 and not 0 < len(group ^ frozenset().union(*mostly)) < 10


@given(st.integers(1, 40), st.integers(0, 1000))
def test_a_fingerprint_never_counts_more_patients_than_have_changed(changed, seed):
    plan = parse_plan(MONTHLY.replace("site: site,", "site: site, patient: mrn,"))
    names = pd.Series(np.arange(900) + 1000 * seed).astype("str")
    rows = pd.DataFrame(
        {"_id": names, "_patient": names[:300].repeat(3).array, "_outcome": 0.0, "_risk": 0.1}
    )
    now = fingerprint(rows.assign(_outcome=np.arange(900) < 3 * changed)[::-1], plan)
    found = changed_patients(now, pd.DataFrame({"_sum": fingerprint(rows, plan)}))
    assert 0.75 * changed <= found <= changed


def test_a_stray_cell_in_a_scored_file_does_not_reach_the_record(root, command):
    send(root, 0, month(0, n=100))
    scores(command, root, month(1, n=20).assign(site=["Mrs Zqxj"] + ["North"] * 19))
    command("status")
    assert "Zqxj" not in str(published(root)) and "scored by version 1" in command("history")


def test_a_new_workspace_is_closed_to_other_users_until_its_owner_opens_it(root):
    umask = os.umask(0)
    try:
        send(root, 0, month(0, n=100))
    finally:
        os.umask(umask)
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    root.chmod(0o755)
    run(root, MONTHLY)
    assert stat.S_IMODE(root.stat().st_mode) == 0o755
