import json

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from calcore.errors import FitError, UsageError
from calcore.evaluation import evaluate, log_loss
from calcore.recalibration import KINDS, Intercept, Isotonic, Platt, Recalibrator
from tests.evaluation.helpers import grouped, patients

FAULTY = {"centre": -1, "intercept": -0.6, "slope": 0.6}


@pytest.mark.parametrize("kind", KINDS.values())
def test_each_helps_new_patients_keeps_their_order_and_survives_json(kind):
    fitted = kind.fit(*patients(20_000, 1, **FAULTY))
    outcome, risk = patients(20_000, 2, **FAULTY)
    corrected = fitted.apply(risk)
    assert log_loss(outcome, corrected, resamples=0).value < log_loss(outcome, risk, resamples=0).value
    assert (np.diff(fitted.apply([0, *np.sort(risk), 1])) >= 0).all()
    stored = Recalibrator.from_json(fitted.to_json())
    assert stored == fitted
    assert (stored.apply(risk) == corrected).all()
    with pytest.raises(FitError, match="no events"):
        kind.fit([0, 0], [0.1, 0.2])


def test_the_logistic_corrections_leave_the_ideal_values():
    outcome, risk = patients(5000, **FAULTY)
    level, both = (
        evaluate(outcome, kind.fit(outcome, risk).apply(risk), resamples=0) for kind in (Intercept, Platt)
    )
    assert (level["oe_ratio"].value, both["oe_ratio"].value, both["slope"].value) == pytest.approx((1, 1, 1))


def test_isotonic_matches_scikit_learn_with_ties():
    outcome, risk = patients(3000, **FAULTY)
    risk, grid = risk.round(2), np.linspace(0, 1, 333)
    peer = IsotonicRegression(out_of_bounds="clip").fit(risk, outcome)
    assert Isotonic.fit(outcome, risk).apply(grid) == pytest.approx(peer.predict(grid))


def test_a_slope_that_would_reverse_the_ranking_is_never_adopted():
    with pytest.raises(FitError, match="reverse"):
        Platt.fit(*grouped((0.1, 100, 30), (0.3, 100, 10)))


def test_the_first_stored_format_still_loads():
    text = '{"format": 1, "kind": "intercept_and_slope", "n": 9, "events": 3, "intercept": 0, "slope": 2}'
    assert Recalibrator.from_json(text).apply([0.25]) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade"),
        ({"kind": "beta"}, "not a"),
        ({"slope": -1}, "damaged"),
        ({"slope": "1"}, "damaged"),
    ],
)
def test_json_that_is_not_ours_is_refused(change, message):
    stored = json.loads(Platt(intercept=0, slope=1).to_json()) | change
    with pytest.raises(UsageError, match=message):
        Recalibrator.from_json(json.dumps(stored))
