"""Rows that are not where, or not what, they seem: another site's, sent again, in two units, or undated."""

import numpy as np
import pandas as pd
import pytest

from calcore.screening.origins import misspelt
from tests.pipeline.helpers import FEED, SCORED, counted_rows, patients, run, table

PLAN = FEED + SCORED
WITHOUT_ID = PLAN.replace("id: encounter_id, ", "")


@pytest.mark.parametrize("plan", [PLAN, WITHOUT_ID], ids=["id", "no id"])
def test_a_new_site_with_another_sites_rows_is_held_until_the_plan_lists_it(root, plan):
    rows = patients(900, site="North")
    run(root, plan, rows[:600])
    manifest = run(root, plan, rows[300:].assign(site="Royal Infirmary"), patients(600, 1, site="South"))
    assert list(manifest.refusals) == ["Royal Infirmary"] and manifest.passed == ["South"]
    assert "already known at North" in str(manifest.refusals) and "wrong folder" in str(manifest.refusals)
    assert not run(root, plan + "sites: {Royal Infirmary: {}}", rows.assign(site="Royal Infirmary")).refused


def test_a_name_one_letter_from_a_known_one_is_held(root):
    run(root, PLAN, patients(300, site="Hillcrest"))
    assert "spelt almost like Hillcrest" in str(run(root, PLAN, patients(30, 1, site="Hilcrest")).refusals)


def test_names_that_differ_on_purpose_are_not_slips():
    slips = {
        "Hillcerst": "Hillcrest",
        "Hollcrest": "Hillcrest",
        "St. Marys": "St Marys",
        "Hill crest": "Hillcrest",
    }
    assert all(misspelt(name, [known]) for name, known in slips.items())
    others = {
        "Site 12": "Site 1",
        "Ward B": "Ward A",
        "UK": "US",
        "South": "North",
        "ClinicB": "ClinicA",
        "H102": "H101",
    }
    assert not any(misspelt(name, [known]) for name, known in others.items())


FEW_VALUES = (
    "name: few\nextract: {date: arrived_on}\noutcome: {column: major_event_30d}\ndecision: {cost_ratio: 9}\n"
)


@pytest.mark.parametrize(
    ("plan", "digits"),
    [(WITHOUT_ID, 6), (FEW_VALUES.replace("date: arrived_on", "") + SCORED, 6), (FEW_VALUES + SCORED, 1)],
    ids=["many columns", "undated", "few values"],
)
def test_without_an_id_a_re_export_is_refused_and_new_rows_are_not(root, plan, digits):
    rows = patients(6000, days=90).round({"usual_risk": digits})
    assert not run(root, plan, rows[:2000]).refused
    assert run(root, plan, rows[:2000]).rows.already_known == 2000
    assert "would count twice" in str(run(root, plan, rows[:3000].sample(frac=1, random_state=0)).refusals)
    assert not run(root, plan, rows[2000:4000:2], rows[2001:4000:2], rows[4000:]).refused
    assert len(counted_rows(root)) == 6000


CREATININE = PLAN.replace("columns:", "columns:\n  creatinine: {type: number}").replace(
    SCORED, "model: {coefficients: {intercept: -3.2, creatinine: 0.01}}"
)


@pytest.mark.parametrize(("share", "history"), [(0.29, 0), (0.8, 0), (0.29, 1000)])
def test_two_units_scattered_through_a_column_are_refused(root, share, history):
    rng, rows = np.random.default_rng(0), patients(history + 300)
    rows["creatinine"] = rng.lognormal(0, 0.35, len(rows)).round(2)
    if history:
        assert not run(root, CREATININE, rows[:history]).refused
    mixed = rows[history:].assign(
        creatinine=lambda it: it["creatinine"] * np.where(rng.random(300) < share, 88, 1)
    )
    assert "creatinine" in str(said := run(root, CREATININE, mixed).refusals)
    assert history or "in two units" in str(said)


SHAPES = {
    "a long tail": lambda rng, n: rng.lognormal(2, 2, n),
    "a heavier one": lambda rng, n: rng.pareto(1, n) + 1,
    "a detection limit": lambda rng, n: np.where(rng.random(n) < 0.6, 0.01, rng.lognormal(3, 0.5, n)),
    "a few doses": lambda rng, n: rng.choice([5, 10, 250, 500], n),
    "the well and the ill": lambda rng, n: np.where(
        rng.random(n) < 0.8, rng.lognormal(1, 0.5, n), rng.lognormal(6, 1.6, n)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_column_in_one_unit_passes_whatever_its_shape(root, shape):
    rng = np.random.default_rng(1)
    sites = [
        patients(n, n, site=f"Site {n}").assign(creatinine=SHAPES[shape](rng, n)) for n in range(30, 900, 40)
    ]
    checks = table(root, run(root, CREATININE, pd.concat(sites), kind="run"), "gate", check="mixed_units")
    assert "refused" not in set(checks["status"]) and (checks["status"] == "passed").mean() > 0.9


@pytest.mark.parametrize("default", ["1900-01-01", "1901-01-01", "1970-01-01"])
def test_a_default_date_among_recent_ones_is_a_fault(root, default):
    def with_share(every):
        return rows.assign(arrived_on=rows["arrived_on"].mask(rows.index % every == 0, pd.Timestamp(default)))

    rows = patients(1000)
    assert "Systems write such a date" in str(run(root, PLAN, with_share(3)).refusals)
    manifest = run(root, PLAN, with_share(50))
    assert manifest.rows.excluded == 20 and "arrived_on" in " ".join(table(root, manifest, "notes")["text"])


def test_an_old_study_keeps_its_dates(root):
    rows = patients(1000)
    old = rows["arrived_on"] - pd.to_timedelta(np.where(rows.index < 990, 60, 30) * 365, "D")
    assert run(root, PLAN, rows.assign(arrived_on=old)).rows.kept == 1000


def test_rows_that_hold_only_an_id_overrule_nothing_and_a_failed_join_is_told(root):
    rows = patients(600)
    run(root, PLAN, rows[:300])
    extra = rows[["encounter_id", "site"]]
    manifest = run(root, PLAN, pd.concat([rows[300:400], extra[:5], extra[300:400]]))
    assert len(counted_rows(root)) == 400 and table(root, manifest, "notes").empty
    manifest = run(root, PLAN, pd.concat([rows[400:500], extra[500:]]))
    assert "100 rows of" in table(root, manifest, "notes")["text"].item()
    assert "Every row was set aside" in str(run(root, PLAN, pd.concat([rows[:0], extra])).refusals)
