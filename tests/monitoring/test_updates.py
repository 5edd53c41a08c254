import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calcore.monitoring import Rows, fit_ladder
from calcore.verdict import one_look
from tests.monitoring.helpers import AS_GIVEN, each_night, one_step, site

MODEL = np.array([-2.0, 0.8, 0.5, 0.0, 0.4])


def with_terms(n, truth, change=None):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(n), rng.normal(size=(n, 3)), rng.random(n) < 0.3])
    if change:
        change(design)
    return Rows(rng.random(n) < expit(design @ truth), np.arange(n) // 50, design, np.arange(n))


def test_the_ladders_deviances_match_r_on_gusto(shared):
    expected = json.loads((shared / "reference/expected.json").read_text())
    us = pd.read_csv(shared / "data/gusto_us.csv")
    terms = [us.age, us.miloc == "Anterior", us.miloc == "Other", us.pmi == "yes", us.Killip != "I"]
    design = np.column_stack([np.ones(len(us)), *terms, us.sysbp.clip(upper=100), us.pulse])
    rows = Rows(us.day30, np.zeros(len(us)), design, us.index)
    ladder = fit_ladder(rows, np.array(list(expected["gusto_coefficients"].values())), can_refit=True)
    assert ladder.deviances == pytest.approx(expected["gusto_us_update_deviance"], abs=1e-5)


@pytest.mark.parametrize(
    ("truth", "kind"),
    [
        (MODEL + np.eye(5)[0], "intercept"),
        (MODEL * 0.5, "intercept_and_slope"),
        (np.array([-1.2, 0.2, 0.9, 0.6, 0.4]), "refit"),
    ],
)
def test_the_lightest_sufficient_update_is_taken(truth, kind):
    update = one_step(with_terms(20_000, truth), MODEL, can_refit=True).update
    assert (update.kind, update.provisional) == (kind, False)
    assert update.coefficients == pytest.approx(truth, abs=0.1)  # over 2.5 standard errors


@pytest.mark.parametrize(("n", "can_refit"), [(20_000, False), (550, True)])
def test_a_refit_needs_known_terms_and_a_large_sample(n, can_refit):
    rows = with_terms(n, np.array([-1.2, 0.2, 0.9, 0.6, 0.4]))
    assert "refit" not in one_step(rows, MODEL, can_refit=can_refit).update.deviances


def test_a_refit_keeps_the_coefficients_of_terms_that_the_site_cannot_estimate():
    def flatten(design):
        design[:, 4], design[:, 3] = 0.1, design[:, 1] - design[:, 2]

    rows = with_terms(8000, np.array([-1.2, 0.2, 0.9, 0, 0.4]), flatten)
    update = one_step(rows, MODEL, can_refit=True).update
    assert update.kind == "refit"
    assert update.coefficients[3:].tolist() == MODEL[3:].tolist()
    assert rows.design.T @ (rows.outcome - expit(rows.design @ update.coefficients)) == pytest.approx(
        0, abs=1e-5
    )


def test_a_rare_term_with_no_events_does_not_block_a_refit():
    rows = with_terms(8000, np.array([-1.2, 0.2, 0.9, 0.6, 0]))
    rows.design[:, 4] = np.isin(rows.index, np.flatnonzero(rows.outcome == 0)[:4])
    update = one_step(rows, MODEL, can_refit=True).update
    assert (update.kind, update.coefficients[4]) == ("refit", MODEL[4])


def test_a_separated_refit_gives_way_to_the_rung_below():
    rows = with_terms(8000, np.array([-0.5, 0.8, 0.5, 0, -50]))
    assert one_step(rows, MODEL, can_refit=True).update.kind == "intercept_and_slope"


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize(
    ("slope", "awaited"), [(-0.5, "a slope above 0"), (60, "a fit free of"), (1e9, "a fit free of")]
)
def test_a_reversed_or_separated_fit_is_never_adopted(slope, awaited, once):
    decision = one_step(site(1, 200, slope=slope), one_look=once)
    assert (decision.in_use.verdict, decision.update) == ("breach", None)
    assert decision.waiting_for.startswith(awaited)


def test_a_constant_risk_gets_a_new_intercept():
    rows = Rows(np.arange(1000) % 4 == 0, np.zeros(1000), [[1, -2.2]] * 1000, np.arange(1000))
    update = one_step(rows).update
    assert expit(update.coefficients @ [1, -2.2]) == pytest.approx(0.25)


def test_a_proposal_waits_for_30_events_and_is_reestimated_as_they_double():
    rows = site(3, 900, shift=-2, start=50)
    decisions = list(each_night(rows, release=False))
    first_breach = next(it for it in decisions if it.in_use.verdict == "breach")
    assert (first_breach.update, first_breach.waiting_for) == (None, "30 events, which an update needs")
    updates = [it.update for it in decisions if it.update]
    assert [it.provisional for it in updates] == [True, True, True, False]
    assert np.array([it.events for it in updates]) / [30, 60, 120, 240] == pytest.approx(1, abs=0.05)
    assert rows.night[updates[-1].used].min() == updates[-1].since == pytest.approx(50, abs=10)
    assert len(set(updates[-1].used)) == len(updates[-1].used)
    assert updates[-1].coefficients == pytest.approx([-2, 1], abs=0.15)
    assert {it.in_use.verdict for it in decisions[decisions.index(first_breach) :]} == {"breach"}


def test_a_slope_waits_for_100_events():
    decisions = list(each_night(site(1, 120, slope=0.3, shift=-0.2)))
    assert "100 events, which a new slope needs" in [it.waiting_for for it in decisions]
    update = next(it.update for it in decisions if it.update)
    assert update.kind == "intercept_and_slope"
    assert update.events >= 100


def test_a_new_intercept_bridges_the_wait_for_a_slope_on_nightly_data_only():
    rows = site(1, 10, slope=0.2, shift=1)
    nightly, once = one_step(rows), one_step(rows, one_look=True)
    assert (nightly.update.kind, nightly.update.provisional, once.update) == ("intercept", True, None)
    assert nightly.waiting_for == once.waiting_for == "100 events, which a new slope needs"


def test_one_look_uses_all_rows_and_leaves_a_slope_that_holds():
    rows = site(1, 100, 1000, shift=0.8, slope=0.9, start=30)
    decision = one_step(rows, one_look=True)
    assert (decision.in_use.verdict, decision.in_use.moved, decision.in_use.change_night) == (
        "breach",
        "level",
        None,
    )
    assert (decision.update.kind, len(decision.update.used)) == ("intercept", len(rows))


def test_one_look_gives_the_one_look_verdict():
    for seed in range(12):
        rows = site(seed, 5 * seed, shift=0.25)
        expected = one_look(rows.outcome, expit(rows.design[:, 1])).verdict
        assert one_step(rows, one_look=True).in_use.verdict == expected


def test_cross_validated_risks_are_honest_and_ignore_row_order():
    rows = with_terms(1500, np.array([-1.2, 0.2, 0.9, 0.6, 0.4]))
    order = np.random.default_rng(1).permutation(len(rows))
    update, again = (one_step(it, MODEL, can_refit=True).update for it in (rows, rows.take(order)))
    assert again.cross_validated_risk[again.used.argsort()] == pytest.approx(update.cross_validated_risk)
    chance = np.where(rows.outcome[update.used], update.cross_validated_risk, 1 - update.cross_validated_risk)
    # In theory the apparent deviance is optimistic by twice the 5 coefficients.
    assert -2 * np.log(chance).sum() - update.deviances["refit"] == pytest.approx(10, abs=7)


def test_a_decision_prints_no_patients_values():
    text = repr(one_step(site(1, 100, shift=1), AS_GIVEN))
    assert "used" not in text and "cross_validated" not in text and "design" not in text
