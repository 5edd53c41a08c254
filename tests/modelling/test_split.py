import numpy as np
import pytest
from hypothesis import given, strategies as st

from calcore.errors import DataRefused
from calcore.modelling.splitting import stratified_folds
from tasks.development import holdout_mask
from tests.modelling.helpers import cohort, plan_with

ROWS = cohort(900, sites=6)
EXTRACT = {"id": "id", "site": "site", "date": "date"}
PLANS = {
    "id": plan_with(extract=EXTRACT),
    "no id": plan_with(),
    "patient": plan_with(extract=EXTRACT | {"patient": "patient"}),
    "patient, no id": plan_with(extract={"patient": "patient"}, split={"by": "patient"}),
    "time": plan_with(extract=EXTRACT, split={"by": "time"}),
    "site": plan_with(extract=EXTRACT, split={"by": "site"}),
}


@given(plan=st.sampled_from(list(PLANS.values())), seed=st.integers(0, 1000))
def test_the_order_of_rows_and_sites_does_not_matter(plan, seed):
    shuffled = ROWS.sample(frac=1, random_state=seed)
    shuffled["_site"] = shuffled["_site"].cat.set_categories(["unused", *shuffled["_site"].unique()])
    assert (holdout_mask(shuffled, plan) == holdout_mask(ROWS, plan)[shuffled.index]).all()


@given(share=st.floats(0, 0.9), seed=st.integers(0, 1000))
def test_each_outcome_and_site_gives_its_share(share, seed):
    held = ROWS.assign(held=holdout_mask(ROWS, plan_with(split={"holdout": share, "seed": seed})))
    for by, slack in ((["_outcome"], 0.5), (["_outcome", "_site"], 1)):
        counts = held.groupby(by)["held"].agg(["sum", "size"])
        assert (counts["sum"] - share * counts["size"]).abs().max() <= slack + 1e-9


def test_the_seed_matters_and_other_columns_and_the_day_of_the_run_do_not():
    held = holdout_mask(ROWS, PLANS["id"])
    assert (held != holdout_mask(ROWS, plan_with(extract=EXTRACT, split={"seed": 2}))).mean() > 0.3
    assert (held == holdout_mask(ROWS.assign(age=0.0), PLANS["id"])).all()
    assert (holdout_mask(ROWS, PLANS["no id"]) == holdout_mask(ROWS.assign(_night=1), PLANS["no id"])).all()


def test_equal_rows_without_an_id_are_separate_patients():
    assert holdout_mask(ROWS.iloc[[0] * 100], PLANS["no id"]).sum() == 30


@pytest.mark.parametrize("plan", ["patient", "patient, no id"])
def test_a_patient_is_never_on_both_sides(plan):
    rows = ROWS.assign(_patient=ROWS["_patient"].mask(ROWS.index < 100))
    rows["held"] = holdout_mask(rows, PLANS[plan])
    assert rows.groupby("_patient")["held"].nunique().max() == 1
    assert rows["held"].mean() == pytest.approx(0.3, abs=0.04)
    assert 15 < rows["held"][:100].sum() < 45


def test_by_time_holds_out_the_latest_whole_nights():
    held = holdout_mask(ROWS, PLANS["time"])
    assert ROWS["_night"][held].min() > ROWS["_night"][~held].max()
    assert held.mean() == pytest.approx(0.3, abs=0.01)


def test_by_site_holds_out_whole_sites():
    share = ROWS.assign(held=holdout_mask(ROWS, PLANS["site"])).groupby("_site")["held"].mean()
    assert sorted(share) == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(("by", "same"), [("time", {"_night": 5}), ("site", {"_site": "one"})])
def test_one_date_or_site_cannot_be_split(by, same):
    with pytest.raises(DataRefused, match=f"split by {by} needs"):
        holdout_mask(ROWS.assign(**same), PLANS[by])


def test_folds_share_the_events_and_keep_patients_whole():
    outcome, rng = ROWS["_outcome"].to_numpy(), np.random.default_rng(0)
    assert np.ptp(np.bincount(stratified_folds(outcome, 10, rng=rng), outcome)) <= 1
    folds = stratified_folds(outcome, 10, patients=np.arange(900) // 3, rng=rng)
    assert not np.ptp(folds.reshape(-1, 3), axis=1).any()
