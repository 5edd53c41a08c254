"""Censored and sampled extracts, through the real steps."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import calcore
from benchmarks.study_follow_up import HALF, SETTINGS, Setting, draw
from expectations.plan import PlanError, parse_plan
from tasks.reports import site_page_name
from tests.pipeline.helpers import calwatch, decide, run, saved, state_of, table, words
from tests.serving.helpers import environment

START = date(2010, 1, 1)
PLAN = """
name: five-year
extract: {id: id, site: site, weight: weight}
outcome: {column: status, time: years, horizon: 5, competing: [2]}
columns: {x: {type: number}, sex: {type: category, levels: [F, M]}}
subgroups: [sex]
decision: {threshold: 0.15}
"""
SCORED = PLAN + "model: {risk_column: risk}\n"
DATED = SCORED.replace("id: id,", "id: id, date: seen,") + "monitoring: {silent_days: 9999}\n"
WAITS = DATED.replace("horizon: 5,", "horizon: 5, follow_up_days: 1826,")
COX = PLAN + "model: {coefficients: {x: 0.9, sex M: 0.1}, baseline_survival: 0.88, centre: -1.75}\n"


def cohort(n, seed=0, setting=SETTINGS["All three"], shift=0.0, site="North", first_day=0, days=365):
    rng = np.random.default_rng([seed, first_day, *site.encode()])
    status, risk, about, at = draw(rng, n, setting, shift)
    seen = pd.Timestamp(START) + pd.to_timedelta(first_day + at * days // n, "D")
    rows = {"id": [f"{first_day}-{it}" for it in at], "site": site, "seen": seen, "status": status * 1}
    rows |= {"years": about["time"], "weight": about.get("weights", 1), "risk": risk, "x": logit(risk)}
    return pd.DataFrame(rows | {"sex": rng.choice(["F", "M"], at.size)})


def evaluated(rows, risk=None):
    about = {"time": rows.years, "horizon": 5, "weights": rows.weight, "site": rows.site}
    return calcore.evaluate(rows.status, rows.risk if risk is None else risk, threshold=0.15, **about)


def day(number):
    return START + timedelta(days=number)


def test_a_study_gives_what_evaluate_does_at_each_site_and_overall(root, command):
    rows = pd.concat(
        [cohort(6000), cohort(9000, setting=Setting(0.3, 0.25, 0.5), shift=0.7, site="South")],
        ignore_index=True,
    )
    manifest = run(root, SCORED + "challengers: {flat: {coefficients: {intercept: -1, x: 0.5}}}", rows)
    assert {it.site: it.verdict for it in manifest.sites} == {"North": "ok", "South": "breach"}
    for site, own in (("North", rows[rows.site == "North"]), ("all", rows)):
        metrics, expected = (
            table(root, manifest, "metrics", site=site, subgroup="all").set_index("metric"),
            evaluated(own),
        )
        for name in ("oe_ratio", "intercept", "slope", "auc", "sensitivity"):
            assert metrics.loc[name, ["estimate", "low"]].tolist() == pytest.approx(
                [expected[name].value, expected[name].low], rel=0.02 if name == "sensitivity" else 1e-6
            )
    (south,), expected = (
        table(root, manifest, "sites", site="South").itertuples(),
        evaluated(rows[rows.site == "South"]),
    )
    assert (south.intercept_low, south.expected) == pytest.approx(
        (expected["intercept"].low, expected.look.expected)
    )
    assert table(root, manifest, "challengers", site="South", metric="auc")["main"].item() == pytest.approx(
        expected["auc"].value
    )
    proposed = state_of(root).sites["South"].proposal.version
    assert table(root, manifest, "coefficients", model=proposed, term="intercept")[
        "estimate"
    ].item() == pytest.approx(south.intercept, abs=1e-6)
    said = f"{south.censored:,} censored before the horizon. Weighted, that is {south.weighted_events:,.0f}"
    pages = [words(root / "runs" / manifest.run_id / "report.html"), words(root / site_page_name("South"))]
    assert all(said in " ".join(text.split()) for text in (*pages, command("status")))
    caught = 1000 * expected.counts["weighted_caught"] / south.weighted_n
    assert all(f" {caught:.0f} " in text and "by a horizon of 5 (years)" in text for text in pages)
    command("reproduce", manifest.run_id)


def test_a_model_is_fitted_at_the_horizon_on_a_real_server(root, tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN + "model: {predictors: [x, sex]}\nsplit: {resamples: 20}")
    rows = saved(pd.concat([cohort(20_000), cohort(10_000, site="South")]), tmp_path / "rows.csv")
    found = calwatch("run", tmp_path / "plan.yaml", rows, "--workspace", root, "--json", env=environment())
    terms = pd.read_parquet(f"{found['run_dir']}/coefficients.parquet")
    assert (abs(terms["estimate"] - [0, 1, 0]) < 3 * terms["se"]).all() and terms["se"].max() < 0.15
    assert "breach" not in {it["verdict"] for it in found["sites"]}
    assert pd.read_parquet(f"{found['run_dir']}/leave_site_out.parquet")["estimate"].notna().all()


def test_a_cox_model_is_typed_in_judged_corrected_and_exported(root, command):
    rows = cohort(20_000, shift=0.7)
    risk = 1 - 0.88 ** np.exp(0.9 * rows.x + 0.1 * (rows.sex == "M") + 1.75)
    manifest = run(root, COX, rows)
    assert table(root, manifest, "sites")["intercept"].item() == pytest.approx(
        evaluated(rows, risk)["intercept"].value
    )
    assert "Hazard ratio" in words(root / "runs" / manifest.run_id / "report.html")
    decide(root, "release", "North")
    a, b = table(root, manifest, "coefficients", model=state_of(root).sites["North"].in_use)["estimate"]
    new = saved(rows[["id", "site", "x", "sex"]], root.with_name("new.csv"))
    command("score", new, "--out", root.with_name("scores.csv"))
    assert pd.read_csv(root.with_name("scores.csv"))["risk"].to_numpy() == pytest.approx(
        expit(a + b * logit(risk))
    )
    assert a > 0.3 and "cox_risk = 1 - 0.88 ^ exp(" in command("export", "--site", "North")


def test_a_horizon_that_few_reach_is_refused_and_can_be_mended_in_the_same_workspace(root):
    rows = cohort(2000, setting=HALF)
    for plan in (SCORED, PLAN + "model: {predictors: [x]}"):
        manifest = run(root, plan.replace("horizon: 5", "horizon: 40"), rows)
        assert "The longest that these rows support is" in manifest.failure.message
    assert run(root, SCORED, rows).sites[0].verdict != "breach"
    with pytest.raises(PlanError, match=r"changes outcome\.horizon"):
        run(root, SCORED.replace("horizon: 5", "horizon: 3"), rows)


def as_of(rows, today):
    """What was known of these patients on a day."""
    rows = rows[rows.seen <= pd.Timestamp(today)]
    years = (pd.Timestamp(today) - rows.seen).dt.days / 365
    return rows.assign(status=rows.status.where(rows.years <= years, 0), years=rows.years.clip(upper=years))


def test_a_site_with_short_follow_up_has_no_verdict_until_it_has_grown(root):
    old, new = cohort(4000, setting=HALF), cohort(4000, setting=HALF, shift=1, site="New", first_day=1500)
    both = pd.concat([old, new])
    manifest = run(root, DATED, as_of(both, day(2300)), as_of=day(2300))
    (site,) = (it for it in manifest.sites if it.site == "New")
    assert site.verdict == "too_few_events" and "Too few were followed" in site.evidence and not site.proposal
    assert "The longest that these rows support is 2" in words(
        root / "runs" / manifest.run_id / "report.html"
    )
    manifest = run(root, DATED, as_of(both, day(3800)), as_of=day(3800))
    assert state_of(root).sites["New"].evidence.verdict == "breach" and state_of(root).sites["New"].proposal
    assert not manifest.refusals and not table(root, manifest, "ledger")["late_outcomes"].any()


def test_a_registry_that_is_sent_again_as_it_grows_stays_quiet(root):
    rows = cohort(30_000, setting=Setting(0.2, 0.2), days=3650)
    for today in range(2400, 3650, 300):
        manifest = run(root, DATED, as_of(rows, day(today)), as_of=day(today))
        assert not manifest.refusals and manifest.sites[0].verdict in ("ok", "too_few_events")
        assert set(table(root, manifest, "gate")["status"]) == {"passed"}
    assert "auc" in set(table(root, manifest, "metrics")["metric"])


def test_a_feed_through_a_change_of_sampling_a_drift_a_rejection_and_its_second_year(root, command):
    def send(quarter, shift=0.0, plan=WAITS, setting=SETTINGS["All three"]):
        rows = cohort(4000, setting=setting, shift=shift, first_day=91 * quarter, days=91)
        return run(root, plan, rows, as_of=day(91 * quarter + 91 + 1826)).sites[0]

    # At first every patient is sent, and the plan has no weights.
    assert send(0, plan=WAITS.replace(", weight: weight", ""), setting=Setting(0.85, 0.25)).verdict == "ok"
    assert [send(at).verdict for at in (1, 2)] == ["ok", "ok"]
    assert send(3, 0.9).verdict == "breach"
    decide(root, "reject", "North")
    site = send(4, 0.9)
    assert site.verdict == "breach" and site.proposal.cleared
    decide(root, "release", "North")
    assert send(5, 0.9).verdict == "ok"
    assert "breach" not in {send(at, 0.9).verdict for at in (6, 7, 8)}
    command("reproduce", "last")
    command("verify")


@pytest.mark.parametrize(("shares", "base"), [((0.03, 1), 0), ((1, 0.03), 0), ((0.03, 1), -2.5)])
def test_a_change_of_sampling_is_no_fault_to_the_gate_and_moves_no_patients(root, shares, base):
    def send(quarter, kept, reverse=False):
        rows = cohort(30_000, setting=Setting(1e-6, kept=kept), shift=base, first_day=91 * quarter, days=91)
        rows = rows.assign(risk=expit(rows.x + base), status=(rows.pop("years") <= 5) ^ reverse)
        plan = DATED.replace(", time: years, horizon: 5, competing: [2]", "")
        manifest = run(root, plan, rows, as_of=day(91 * quarter + 91))
        return manifest, set(table(root, manifest, "gate", status="refused")["check"])

    send(0, shares[0])
    manifest, refusals = send(1, shares[1])
    shifts = table(root, manifest, "shifts")
    assert not refusals and len(shifts) and not shifts["moved"].any()
    assert "reversed" in send(2, shares[1], reverse=True)[1]


def test_a_backtest_weighs_its_gain_and_needs_to_know_when_outcomes_were_in(root):
    rows = pd.concat(
        [
            cohort(30_000, shift=0.9 * (np.arange(30_000) > 10_000), days=3300),
            cohort(30, setting=Setting(9), site="Brief"),
        ]
    )
    manifest = run(root, WAITS, rows, kind="backtest", as_of=day(5200))
    assert table(root, manifest, "backtest_sites").set_index("site")["effect"].to_dict() == {
        "all": "helped",
        "Brief": "none",
        "North": "helped",
    }
    never = table(root, manifest, "backtest_benefit", site="North", policy="never_updated")
    assert never["net_benefit"].item() == pytest.approx(
        evaluated(rows[rows.site == "North"])["net_benefit"].value
    )
    assert "Too few patients were followed" in words(root / "runs" / manifest.run_id / "report.html")
    with pytest.raises(PlanError, match="follow_up_days"):
        run(root, DATED, rows, kind="backtest")


def test_rows_without_a_time_or_a_weight_are_accounted_for_and_a_site_may_differ(root):
    rows = cohort(6000).astype({"years": object, "weight": float})
    rows.loc[:5, "years"], rows.loc[6:8, "weight"] = ["", "soon", -1, "", "", ""], [0, -1, np.nan]
    other = rows[9:].assign(
        site="Basel", status=rows.status.map({0: "Z", 1: "R", 2: "T"}), years=rows.years[9:] * 12
    )
    own = (
        "{status: {true_values: [R], false_values: [Z], competing: [T]}, years: {multiply: 0.0833333333333}}"
    )
    manifest = run(root, SCORED + f"sites: {{Basel: {{columns: {own}}}}}", pd.concat([rows, other]))
    assert manifest.rows.excluded == 9
    basel, north = table(root, manifest, "sites").sort_values("site")["intercept"]
    assert basel == pytest.approx(north)


def test_outcomes_that_look_censored_are_refused_without_a_time(root):
    rows = cohort(3000, setting=HALF)
    rows["status"] = ((rows.status == 1) & (rows.years <= 5)).mask((rows.status == 0) & (rows.years < 2))
    plan = SCORED.replace(", time: years, horizon: 5, competing: [2]", "")
    (site,) = run(root, plan, rows).sites
    assert site.verdict == "refused" and "looks like censored follow-up" in site.refused[0]
    assert not run(root, plan + "gate: {missing_outcomes: {warn: 0.1, refuse: 0.5}}", rows).refusals


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (SCORED.replace("horizon: 5, ", ""), "outcome.horizon.*in the unit of years"),
        (SCORED.replace("time: years, ", ""), "needs outcome.time"),
        (SCORED.replace("competing: [2]", "event: [2], competing: [2]"), "two meanings"),
        (
            PLAN.replace("{x:", "{years: {type: number}, x:") + "model: {predictors: [x, years]}",
            "the outcome's time",
        ),
        (COX.replace("x: 0.9", "intercept: 1, x: 0.9"), "no intercept"),
        (COX.replace("baseline_survival: 0.88, ", ""), "needs baseline_survival"),
        (COX.replace("0.88", "88"), "baseline_survival"),
    ],
)
def test_a_plan_that_lacks_a_part_says_which(plan, message):
    with pytest.raises(PlanError, match=message):
        parse_plan(plan)


def test_all_predictors_leaves_out_the_time_and_the_weight():
    listed = PLAN.replace("{x:", "{Years: {type: number}, weight: {type: number}, x:")
    assert parse_plan(listed + "model: {predictors: all}").model.predictors == ("x", "sex")
