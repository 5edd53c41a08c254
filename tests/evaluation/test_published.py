"""The tables that a run publishes, and the plots that are drawn from them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings, strategies as st
from matplotlib.figure import Figure

from calcore import plots
from calcore.cohort import Cohort
from calcore.errors import UsageError
from calcore.evaluation import evaluate
from calcore.verdict import Tolerance
from tasks.results.evaluation import SINGLE_GAPS, comparison_table, evaluation_tables
from tasks.results.store import labelled, read_tables, stacked, write_tables
from tests.evaluation.helpers import grouped, patients


def tables_of(outcome, risk, threshold=0.025, **subgroups):
    return evaluation_tables(
        outcome, risk, threshold=threshold, tolerance=Tolerance(), subgroups=subgroups, rng=0
    )


def test_the_same_columns_and_types_whatever_the_data():
    outcome, risk = map(np.append, patients(3000), patients(3000, 1, intercept=1), strict=True)
    full = tables_of(outcome, risk, sex=pd.Series(np.arange(6000) // 3000))
    assert all(len(table) for table in full.values())
    for rows in (([1], [0.3]), ([0, 0], [0.0, 1.0]), grouped((0.2, 50, 50))):
        for name, table in tables_of(*rows).items():
            assert table.dtypes.to_dict() == full[name].dtypes.to_dict(), name
    assert {str(kind) for table in full.values() for kind in table.dtypes} == {
        "str",
        "float64",
        "int64",
        "bool",
    }


def test_the_metrics_are_evaluates_with_the_counts_at_the_threshold():
    outcome, risk = patients(3000, centre=-1)
    metrics = tables_of(outcome, risk, threshold=0.2)["metrics"].set_index("metric")
    expected = evaluate(outcome, risk, threshold=0.2, rng=0).to_frame().drop(list(SINGLE_GAPS))
    pd.testing.assert_frame_equal(metrics.loc[expected.index, expected.columns], expected)
    assert metrics.estimate["caught"] == outcome[risk >= 0.2].sum()
    compared = comparison_table(Cohort.of(outcome), risk, risk**2, threshold=0.2, rng=0).set_index("metric")
    assert compared.estimate["extra_admissions"] == (risk**2 >= 0.2).sum() - metrics.estimate["admitted"]


@settings(max_examples=25)
@example(30, 1, 0.05)
@given(st.integers(10, 600), st.integers(0, 99), st.floats(0.005, 0.5))
def test_no_row_or_step_isolates_a_few_patients_or_shows_a_risk(n, seed, threshold):
    outcome, risk = patients(n, seed)
    tables = tables_of(outcome, risk, threshold)
    sizes = [tables[name].n for name in ("bins", "distribution", "strata")]
    for name in ("roc", "decision_curve"):
        sizes.append(np.diff([0, *np.searchsorted(np.sort(risk), tables[name].threshold), n]))
    assert not any(0 < size < 10 for size in np.concatenate(sizes))
    numbers = np.concatenate([table.select_dtypes("float").to_numpy().ravel() for table in tables.values()])
    assert not np.isclose(numbers[:, None], [*risk, *(1 - risk)], rtol=1e-11, atol=0).any()


def test_a_patient_with_many_rows_is_not_a_group():
    outcome, risk = map(np.append, patients(2000), grouped((0.9321, 80, 80)), strict=True)
    patient = np.arange(2080).clip(max=2000)
    tables = evaluation_tables(
        Cohort.of(outcome, patient=patient),
        risk,
        threshold=0.9,
        tolerance=Tolerance(),
        subgroups={"one": patient == 2000},
        rng=0,
    )
    for name in ("bins", "distribution", "strata"):
        groups = tables[name].query("n > 0 and subgroup == 'all'")
        for part in groups.groupby("binning").n if name == "bins" else [("", groups.n)]:
            in_order = np.split(patient[risk.argsort()], part[1].cumsum()[:-1])
            assert min(len(set(it)) for it in in_order) >= 10
    assert tables["curve"].risk.max() < 0.9
    assert (
        tables["metrics"]
        .query("(metric == 'ppv' and subgroup == 'all') or subgroup == 'one=True'")
        .reason.str.startswith("withheld")
        .all()
    )


def test_metrics_that_rest_on_one_patient_are_withheld():
    metrics = tables_of(*grouped((0.05, 200, 10), (0.9321, 1, 0)), threshold=0.5)["metrics"].set_index(
        "metric"
    )
    withheld = metrics.loc[["mce_width", "ppv", "admitted", "net_benefit"]]
    assert withheld.estimate.isna().all()
    assert withheld.reason.str.contains("under 10 patients").all()


def test_a_tiny_subgroup_is_not_described_in_words():
    outcome, risk = grouped((0.1, 500, 50), (0.001, 4, 4))
    tables = tables_of(outcome, risk, ward=pd.Series(["large"] * 500 + ["tiny"] * 4))
    assert "ward=tiny" not in tables["findings"].subgroup.tolist()
    assert tables["metrics"].query("subgroup == 'ward=tiny'").reason.str.startswith("withheld").all()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    sizes = {"north": 9000, "tiny": 4}
    write_tables(
        folder, stacked(labelled(tables_of(*patients(n)), site=site) for site, n in sizes.items()), "1"
    )
    return read_tables(folder)


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_stored_tables_and_results_draw_the_same_curve_zoomed_to_a_rare_outcome(stored):
    evaluation = evaluate(*patients(9000), threshold=0.025, resamples=0)
    ours, theirs = (
        figure.axes[0]
        for figure in (
            plots.calibration_plot(evaluation),
            plots.calibration_plot(stored, site="north", threshold=0.025),
        )
    )
    for ax in (ours, theirs):
        assert 0.15 < ax.get_xlim()[1] < 0.35
        assert lines(ax)["Threshold, 2.5%"].get_xdata()[0] == 0.025
    risk, observed = lines(theirs)["Smooth curve"].get_data()
    assert np.interp(risk, *lines(ours)["Smooth curve"].get_data()) == pytest.approx(observed)


def test_the_decision_and_roc_plots_draw_the_stored_values(stored):
    ax = Figure().add_subplot()
    assert plots.decision_plot(stored, site="north", ax=ax) is ax.figure
    curve = stored["decision_curve"].query("site == 'north'")
    assert list(lines(ax)["Follow the model"].get_ydata()) == (1000 * curve.net_benefit).tolist()
    point = lines(plots.roc_plot(stored, site="north", threshold=0.025).axes[0])["At the threshold"]
    assert (
        point.get_ydata()[0]
        == stored["metrics"].query("site == 'north' and metric == 'sensitivity'").estimate.item()
    )


def test_a_suppressed_site_draws_nothing_and_several_sites_are_refused(stored):
    figure = plots.overview_plot(stored, site="tiny")
    assert all("Too little data to draw" in [text.get_text() for text in ax.texts] for ax in figure.axes)
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(UsageError, match="site="):
        plots.roc_plot(stored)


@pytest.mark.parametrize("rows", [grouped((0.2, 40, 0)), ([0, 1], [0, 1]), grouped((0, 30, 0))])
def test_degenerate_results_are_drawn(rows):
    assert plots.overview_plot(evaluate(*rows, resamples=0))._repr_png_().startswith(b"\x89PNG")
