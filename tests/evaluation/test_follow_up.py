"""Censoring, competing events and sampling weights. fixtures/make_follow_up.R made the rows and figures."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from statsmodels.duration.survfunc import SurvfuncRight

import calcore
from benchmarks.study_follow_up import HALF, SETTINGS, Setting, coverage, draw, one_look
from calcore import compare, evaluate
from calcore.errors import DataRefused, InvalidPredictions, UsageError
from calcore.evaluation.metrics import FUNCTION_NAMES
from calcore.words import TABLES
from tests.evaluation.helpers import patients

FIXTURES = Path(__file__).parent / "fixtures"
IN_R = json.loads((FIXTURES / "follow_up.json").read_text())
ROWS = pd.read_csv(FIXTURES / "follow_up.csv")
TIMED = {"time": ROWS.months, "horizon": 24}
EVENT = (ROWS.status == 1) & (ROWS.months <= 24)


def assert_agrees(expected, error, outcome=ROWS.status, **about):
    options = {"threshold": 0.25, "resamples": 5000, **about}
    ours = (
        evaluate(outcome, ROWS.risk, **options).metrics
        | compare(outcome, ROWS.risk, ROWS.other, **options).metrics
    )
    for name, figures in expected.items():
        value, *se = np.atleast_1d(figures)
        assert ours[name].value == pytest.approx(value, rel=1e-7), name
        if se and name != "ece_width":  # a jackknife does not suit a sum of absolute values
            assert (ours[name].high - ours[name].low) / 3.92 == pytest.approx(se[0], rel=error), name


def test_the_fixture_has_ties_of_every_kind():
    assert set(ROWS.query("months == 24").status) == {0, 1, 2}
    assert (ROWS.query("months < 24").groupby("months").status.nunique() == 3).sum() > 15


def test_beside_riskregression_and_aalen_johansen():
    # The Brier score's interval is from 5,000 resamples, and the rate's is Wilson's.
    assert_agrees(IN_R["packaged"], 0.03, **TIMED)


def test_beside_the_survey_package():
    assert_agrees(IN_R["sampled"], 0.01, EVENT, weights=ROWS.weight, patient=ROWS.patient)


@pytest.mark.parametrize(
    ("case", "about"),
    [
        ("censored", {}),
        ("by_site", {"site": ROWS.site}),
        ("together", {"site": ROWS.site, "weights": ROWS.weight, "patient": ROWS.patient}),
    ],
)
def test_beside_a_jackknife_that_estimates_the_weights_again(case, about):
    # A jackknife's errors run a few percent above a sandwich's where weights are heavy.
    assert_agrees(IN_R["jackknife"][case], 0.08, **TIMED, **about)


def test_two_papers_figures(shared):
    assert not runpy.run_path(str(shared / "checks" / "follow_up.py"))["main"]()


def test_intervals_cover_and_a_sound_model_seldom_breaches():
    rng, hardest = np.random.default_rng(0), {"All three": SETTINGS["All three"]}
    # Of 300 runs, the standard error is 1.3 points.
    assert coverage(rng, 300, hardest).drop(columns="censored").stack().between(91, 99).all()
    assert one_look(rng, 300, hardest).stack().max() <= 7


def test_whole_weights_give_what_copies_of_the_rows_would():
    (outcome, risk), times = patients(700, centre=-1), np.random.default_rng(0).integers(1, 5, 700)
    options = {"threshold": 0.3, "resamples": 0}
    weighted = evaluate(outcome, risk, weights=times, **options)
    copied = evaluate(outcome.repeat(times), risk.repeat(times), **options)
    tests = ["spiegelhalter_z", "spiegelhalter_p", "hl_width_p", "hl_count_p"]
    assert weighted.to_frame().estimate.drop(tests).to_dict() == pytest.approx(
        copied.to_frame().estimate.drop(tests).to_dict()
    )
    for table, column in (
        ("curve", "observed"),
        ("bins", "observed"),
        ("roc", "sensitivity"),
        ("strata", "likelihood_ratio"),
        ("decision_curve", "net_benefit"),
        ("thresholds", "ppv"),
    ):
        assert getattr(weighted, table)[column].tolist() == pytest.approx(
            getattr(copied, table)[column].tolist(), nan_ok=True
        ), table
    assert weighted.distribution.weighted_events.tolist() == copied.distribution.events.tolist()
    assert (weighted.n, weighted.look.weighted_n) == (700, times.sum())
    assert weighted.counts["weighted_missed"] == copied.counts["missed"] > weighted.counts["missed"]
    assert weighted["auc"].se > 1.4 * copied["auc"].se


def test_equal_weights_and_complete_follow_up_change_nothing():
    outcome, risk = patients(800, centre=-1)
    plain = evaluate(outcome, risk, threshold=0.3)
    for about in ({"weights": np.full(800, 7.3)}, {"time": np.where(outcome, 2, 5), "horizon": 5}):
        assert evaluate(outcome, risk, threshold=0.3, **about).metrics == plain.metrics


rows = st.tuples(
    st.integers(0, 2),
    st.one_of(st.floats(0, 1), st.sampled_from([0, 0.3, 1])),
    st.integers(0, 8),
    st.sampled_from([0, 0.1, 1, 1, 5, 1e6]),
    st.integers(0, 30),
    st.integers(0, 2),
)


@given(
    st.lists(rows, min_size=1, max_size=60),
    st.sets(st.sampled_from(["weights", "patient", "site"])),
    st.randoms(),
)
def test_any_cohort_is_refused_or_evaluated_alike_in_any_order(table, given, random):
    def evaluated():
        status, risk, time, *more = zip(*table, strict=True)
        about = {
            name: it for name, it in zip(("weights", "patient", "site"), more, strict=True) if name in given
        }
        return evaluate(status, risk, time=time, horizon=4, threshold=0.3, resamples=30, **about)

    try:
        first = evaluated()
    except DataRefused as error:
        assert "horizon" in str(error) or "weight" in str(error)
        return
    random.shuffle(table)
    pd.testing.assert_series_equal(first.to_frame().estimate, evaluated().to_frame().estimate, atol=1e-6)
    for name, it in first.metrics.items():
        assert it.reason if it.value is None else np.isfinite(it.value), name
        assert it.low is None or it.low <= it.value + 1e-12 <= it.high + 2e-12, name
    for groups in (first.distribution, first.strata, *(bins for _, bins in first.bins.groupby("binning"))):
        assert (groups.n.sum(), groups.events.sum()) == (len(table), first.look.observed)
        assert groups.weighted_n.sum() == pytest.approx(first.look.weighted_n)
    assert first.look.weighted_n == pytest.approx(
        sum(it[3] for it in table) if "weights" in given else len(table)
    )
    assert first.verdict in str(first)


def test_neither_row_order_nor_the_weights_scale_moves_an_interval():
    def frame(rows, scale):
        about = {
            "time": rows.months,
            "weights": rows.weight * scale,
            "patient": rows.patient,
            "site": rows.site,
        }
        return evaluate(rows.status, rows.risk, horizon=24, threshold=0.25, **about).to_frame()

    pd.testing.assert_frame_equal(frame(ROWS, 1), frame(ROWS.sample(frac=1, random_state=0), 1 / 64))


def test_every_function_takes_them_and_gives_what_evaluate_does():
    about = TIMED | {"weights": ROWS.weight, "patient": ROWS.patient, "site": ROWS.site}
    whole = evaluate(ROWS.status, ROWS.risk, threshold=0.25, resamples=50, rng=1, thresholds=[0.1], **about)
    for name, estimate in whole.metrics.items():
        if not name.endswith("_flagged"):
            function = getattr(calcore, FUNCTION_NAMES.get(name, name))
            assert function(ROWS.status, ROWS.risk, threshold=0.25, resamples=50, rng=1, **about) == estimate
    pd.testing.assert_frame_equal(calcore.reliability_table(ROWS.status, ROWS.risk, **about), whole.bins)
    alone = calcore.threshold_table(ROWS.status, ROWS.risk, thresholds=[0.1], **about)
    pd.testing.assert_frame_equal(alone, whole.thresholds[:1])
    assert calcore.one_look(ROWS.status, ROWS.risk, **about) == whole.look
    assert calcore.Intercept.fit(ROWS.status, ROWS.risk, **about).intercept == whole["intercept"].value
    for kind in (calcore.Platt, calcore.Isotonic):
        corrected = kind.fit(ROWS.status, ROWS.risk, **about).apply(ROWS.risk)
        assert calcore.calibration_intercept(ROWS.status, corrected, **about).value == pytest.approx(
            0, abs=0.01
        )
    assert calcore.adjust_prevalence(ROWS.status, ROWS.risk, **about).after[
        "intercept"
    ].value == pytest.approx(0, abs=1e-3)
    with pytest.raises(TypeError, match="no option 'weight'"):
        calcore.auc(EVENT, ROWS.risk, weight=ROWS.weight)


def test_each_subgroup_has_its_own_kaplan_meier_and_one_with_short_follow_up_has_none():
    status = ROWS.status.where(ROWS.status < 2, 0)
    late = (np.arange(len(ROWS)) % 5 == 0) & (ROWS.months < 12)
    labels = ROWS.site.mask(late, "new")
    found = evaluate(status, ROWS.risk, subgroups={"site": labels}, **TIMED)
    for site in ("east", "west"):
        curve = SurvfuncRight(ROWS.months[labels == site], status[labels == site])
        rate = found.subgroups[f"site={site}"]["observed_rate"]
        assert rate.value == pytest.approx(1 - curve.surv_prob[curve.surv_times <= 24][-1])
        assert rate.se == pytest.approx(curve.surv_prob_se[curve.surv_times <= 24][-1], rel=0.02)
    assert "site=new" not in found.subgroups and "site is new, too few are followed" in str(found)


def test_weights_are_estimated_within_each_site_and_a_short_one_joins_another():
    status, risk, about, _ = draw(
        np.random.default_rng(0), 60_000, SETTINGS["Censoring that differs by site"]
    )
    assert evaluate(status, risk, **about)["slope"].value == pytest.approx(1, abs=0.04)
    assert evaluate(status, risk, **about | {"site": None})["slope"].value > 1.07
    # Alone, a site with a year of follow-up would give its events and none of the patients without one.
    new = np.arange(status.size) % 3 == 0
    status, time = (
        np.where(new & (about["time"] > 1), 0, status),
        np.where(new, about["time"].clip(max=1), about["time"]),
    )
    found = evaluate(status, risk, time=time, horizon=5, site=np.where(new, 2, about["site"]))
    assert found["oe_ratio"].value == pytest.approx(1, abs=0.08) and found.look.weighted_n == pytest.approx(
        60_000
    )


def test_a_horizon_that_few_reach_is_refused_with_the_longest_that_works():
    status, risk, about, _ = draw(np.random.default_rng(0), 600, Setting(censoring=2))
    with pytest.raises(
        DataRefused, match=r"horizon of 9 .* The longest that these rows support is"
    ) as refusal:
        evaluate(status, risk, time=about["time"], horizon=9)
    longest = float(str(refusal.value).split("support is ")[1].split(". ")[0])
    assert longest not in about["time"] and (about["time"] > longest).sum() >= 10
    assert evaluate(status, risk, time=about["time"], horizon=longest).n == 600
    with pytest.raises(DataRefused):
        evaluate(status, risk, time=about["time"], horizon=longest + 0.1)


def test_follow_up_that_was_cut_at_the_horizon_reaches_it():
    status, risk, about, _ = draw(np.random.default_rng(0), 2000, HALF)
    cut = np.where(about["time"] > 5, 0, status), risk
    assert (
        evaluate(*cut, time=about["time"].clip(max=5), horizon=5).metrics
        == evaluate(status, risk, **about).metrics
    )
    with pytest.raises(DataRefused, match=r"support is 5\."):
        evaluate(*cut, time=about["time"].clip(max=5), horizon=5.01)


@pytest.mark.parametrize(
    ("outcome", "about", "error", "message"),
    [
        (ROWS.status, {"time": ROWS.months}, UsageError, "both time and horizon"),
        (ROWS.status, TIMED | {"horizon": [12, 24]}, UsageError, "one number above 0"),
        (
            ROWS.status,
            TIMED | {"time": ROWS.months * 30, "horizon": 2},
            DataRefused,
            "in the unit of the times",
        ),
        (ROWS.status, TIMED | {"time": ROWS.months - 3}, InvalidPredictions, "time must be 0 or more"),
        (ROWS.status, TIMED | {"time": pd.to_timedelta(ROWS.months, "D")}, InvalidPredictions, "dt.days"),
        (ROWS.status, TIMED | {"time": ROWS.months[::-1]}, InvalidPredictions, "different orders"),
        (ROWS.status + 1, TIMED, InvalidPredictions, "2 for any competing event"),
        (ROWS.status, {}, InvalidPredictions, "If 2 is a competing event, pass `time`"),
        (EVENT.where(ROWS.status > 0), {}, InvalidPredictions, "looks like censored follow-up"),
        (EVENT, {"weights": ROWS.weight.where(EVENT)}, InvalidPredictions, "weights is missing"),
        (EVENT, {"weights": ROWS.weight[:9]}, InvalidPredictions, "each of the 900 rows"),
        (EVENT, {"weights": ROWS.weight * 0}, InvalidPredictions, "Every weight is 0"),
    ],
)
def test_bad_input_names_its_mend(outcome, about, error, message):
    with pytest.raises(error, match=message):
        evaluate(outcome, ROWS.risk, **about)


def test_enough_events_are_real_ones_less_what_unequal_weights_cost():
    outcome, risk = patients(200, centre=-2.3)
    assert evaluate(outcome, risk, weights=np.where(outcome, 1000, 1001)).verdict == "too_few_events"
    outcome, risk = patients(3000, centre=-1)
    assert not evaluate(outcome, risk, weights=1 + np.arange(3000) % 2).imprecise
    assert evaluate(outcome, risk, weights=np.where(np.arange(3000) % 100, 1, 100)).imprecise


def test_censoring_that_goes_with_risk_is_a_finding_unless_the_sites_explain_it():
    def said(setting, **more):
        status, risk, about, _ = draw(np.random.default_rng(0), 5000, setting)
        found = evaluate(status, risk, resamples=0, **about | more).findings
        return [it.text[:22] for it in found if it.kind == "censoring"]

    by_site = SETTINGS["Censoring that differs by site"]
    assert said(HALF) == said(by_site) == []
    assert said(Setting(0.76, by_risk=2.5)) == said(by_site, site=None) == ["Patients with higher r"]
    assert said(Setting(0.76, by_risk=0.4)) == ["Patients with lower ri"]


def test_published_groups_hold_ten_patients_whose_outcomes_are_known():
    status, risk, about, _ = draw(np.random.default_rng(3), 300, Setting(censoring=1.6))
    known = np.sort(risk[(status > 0) | (about["time"] > 5)])
    found = evaluate(status, risk, threshold=0.15, smallest_group=10, **about)
    for name in set(TABLES) - {"curve"}:
        table = getattr(found, name).query("binning == 'width'") if name == "bins" else getattr(found, name)
        cuts = np.unique([0, *table.get("threshold", table.get("risk_from")).clip(upper=1), 1])
        for risks in (known, np.sort(risk)):
            between = np.diff(risks.searchsorted(cuts))
            assert ((between == 0) | (between >= 10)).all(), name


def test_the_share_of_patients_ever_flagged_and_of_events_flagged_in_time():
    found = evaluate(EVENT, ROWS.risk, patient=ROWS.patient, threshold=0.4, thresholds=[0.2, 0.6])
    for line in found.thresholds.itertuples():
        flagged = ROWS.risk >= line.threshold
        assert line.patients_flagged == pytest.approx(flagged.groupby(ROWS.patient).any().mean())
        assert line.events_flagged == pytest.approx(flagged[EVENT].groupby(ROWS.patient).any().mean())
    at = found.thresholds.set_index("threshold").loc[0.4]
    for name in ("patients_flagged", "events_flagged", "sensitivity", "npv", "net_benefit"):
        assert [at[name], at[f"{name}_low"]] == pytest.approx([found[name].value, found[name].low])
    assert "patients_flagged" not in evaluate(EVENT, ROWS.risk, threshold=0.4).metrics
    # A patient who is sampled stands for others.
    weights = 1 + ROWS.patient % 4
    weighted = evaluate(EVENT, ROWS.risk, patient=ROWS.patient, weights=weights, threshold=0.4)
    ever = (ROWS.risk >= 0.4).groupby(ROWS.patient).any()
    assert weighted["patients_flagged"].value == pytest.approx(np.average(ever, weights=1 + ever.index % 4))


@given(st.integers(0, 1000), st.floats(0.1, 0.6))
def test_published_thresholds_enclose_ten_patients_however_many_rows_each_has(seed, threshold):
    rng = np.random.default_rng(seed)
    patient = rng.geometric(0.03, 500)
    risk = (rng.random(patient.max() + 1)[patient] * 0.7 + rng.random(500) / 20).round(3)
    found = evaluate(
        rng.random(500) < risk, risk, patient=patient, threshold=threshold, resamples=0, smallest_group=10
    )
    between = pd.Series(patient).groupby(found.decision_curve.threshold.searchsorted(risk, "right")).nunique()
    assert between.min() >= 10 or "admitted" in found.identifying
    assert len(between) > 4
