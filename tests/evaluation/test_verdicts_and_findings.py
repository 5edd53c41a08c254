import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from calcore.errors import InvalidPredictions, UsageError
from calcore.evaluation import evaluate
from calcore.verdict import Tolerance, one_look
from tests.evaluation.helpers import grouped, patients


@pytest.mark.parametrize(
    ("rows", "verdict", "breached"),
    [
        (patients(40_000), "ok", (False, False)),
        (patients(200_000, intercept=0.12), "ok", (False, False)),
        (patients(9000, intercept=-0.7), "breach", (True, False)),
        (patients(9000, centre=0, slope=0.6), "breach", (False, True)),
        (grouped((0.1, 250, 31), (0.2, 200, 47)), "warning", (False, False)),
        (grouped((0.05, 400, 20), (0.2, 100, 20)), "too_few_events", (False, False)),
        (grouped((0.95, 400, 380), (0.8, 100, 80)), "too_few_events", (False, False)),
        (grouped((0.02, 1000, 0), (0.1, 200, 0)), "breach", (True, False)),
        (grouped((0.01, 100, 0), (0.02, 1, 1)), "too_few_events", (False, False)),
        (grouped((0.4, 100, 0), (0.6, 100, 100)), "breach", (False, True)),
        (([], []), "too_few_events", (False, False)),
    ],
)
def test_one_look(rows, verdict, breached):
    look = one_look(*rows)
    assert (look.verdict, (look.intercept_breached, look.slope_breached)) == (verdict, breached)


def test_the_tolerance_decides_what_matters():
    rows = patients(200_000, intercept=0.12)
    assert one_look(*rows, tolerance=Tolerance(intercept=0.05)).verdict == "breach"
    with pytest.raises(UsageError):
        Tolerance(slope=0)


def test_ok_says_how_large_a_fault_is_not_excluded():
    evaluation = evaluate(*patients(40_000), resamples=0)
    furthest = max(abs(evaluation["intercept"].low), abs(evaluation["intercept"].high))
    assert f"cannot exclude an intercept off by {furthest:.2f}" in str(evaluation)


@pytest.mark.parametrize("n", [100, 1000])
def test_a_model_that_is_off_by_half_the_tolerance_breaches_in_under_5_percent_of_looks(n):
    breaches = [one_look(*patients(n, seed, intercept=0.1)).verdict == "breach" for seed in range(600)]
    assert np.mean(breaches) < 0.05


def test_sites_that_are_looked_at_together_share_their_5_percent():
    rows = grouped((0.1, 1000, 134))
    assert [one_look(*rows, among=sites).verdict for sites in (1, 20)] == ["breach", "warning"]


def kinds(evaluation):
    return [(finding.kind, finding.subgroup) for finding in evaluation.findings]


def test_a_sound_average_hides_a_subgroup():
    parts = [patients(20_000, 1, intercept=-0.05), patients(1000, 2, intercept=0.8), patients(30, 3)]
    outcome, risk = map(np.concatenate, zip(*parts, strict=True))
    ward = np.repeat(["large", "hidden", None], [20_000, 1000, 30])
    evaluation = evaluate(outcome, risk, threshold=0.03, subgroups={"ward": ward}, resamples=0)
    assert evaluation.verdict == "ok"
    assert kinds(evaluation) == [("subgroup", "ward=hidden")]
    assert "risks are too low" in evaluation.findings[0].text
    imprecise = {name: group.imprecise for name, group in evaluation.subgroups.items()}
    assert imprecise == {"ward=hidden": True, "ward=large": False, "ward=(missing)": True}
    assert (
        evaluation.subgroups["ward=hidden"].metrics
        == evaluate(*parts[1], threshold=0.03, resamples=0).metrics
    )


def test_subgroups_share_their_chance_of_a_false_finding():
    outcome, risk = grouped((0.1, 1000, 134), *[(0.1, 1000, 100)] * 9)
    assert one_look(outcome[:1000], risk[:1000]).verdict == "breach"
    assert not evaluate(outcome, risk, subgroups={"ward": np.arange(10_000) // 1000}, resamples=0).findings


def test_a_curve_that_is_off_at_the_threshold_alone():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-1.5, 1, 60_000))
    truth = expit(logit(risk) + 0.4 * np.cos(2.5 * (logit(risk) + 1.5)))
    evaluation = evaluate(rng.random(risk.size) < truth, risk, threshold=0.18, resamples=0)
    assert (evaluation.verdict, kinds(evaluation)) == ("ok", [("curve", "all")])
    assert "too few patients are treated" in evaluation.findings[0].text


@pytest.mark.parametrize(("threshold", "rule"), [(0.1, "everyone"), (0.35, "no one")])
def test_a_model_that_is_no_better_than_one_rule_for_all(threshold, rule):
    evaluation = evaluate(*grouped((0.05, 500, 100), (0.4, 500, 90)), threshold=threshold, resamples=0)
    assert kinds(evaluation) == [("net_benefit", "all")]
    assert f"no better than if {rule} were treated." in evaluation.findings[0].text


def test_a_calibrated_model_has_no_findings():
    outcome, risk = patients(30_000)
    assert not evaluate(outcome, risk, threshold=0.025, subgroups={"odd": np.arange(30_000) % 2}).findings


def test_subgroups_that_cannot_be_meant_are_refused():
    outcome, risk = patients(1000)
    with pytest.raises(InvalidPredictions, match="1,000 levels"):
        evaluate(outcome, risk, subgroups={"id": np.arange(1000)})
    with pytest.raises(InvalidPredictions, match="3 labels for 1,000 patients"):
        evaluate(outcome, risk, subgroups={"sex": ["F", "M", "F"]})


def test_unconscious_stroke_patients_are_a_finding_under_an_ok(shared):
    rows = pd.read_csv(shared / "data/ist.csv")
    evaluation = evaluate(
        rows.ID14, rows.EXPD14, threshold=0.05, subgroups=rows[["SEX", "RCONSC"]], resamples=0
    )
    unconscious = evaluation.subgroups["RCONSC=U"]
    assert evaluation.verdict == "ok"
    assert ("subgroup", "RCONSC=U") in kinds(evaluation)
    assert [round(unconscious[name].value, 2) for name in ("intercept", "slope")] == [1.19, -0.13]
