"""Each curve or table as a function of its own, at any risks or thresholds."""

import pandas as pd
from numpy.typing import ArrayLike

from calcore.evaluation import tables
from calcore.evaluation.sample import Options, Sample
from calcore.inputs import Floats, check_thresholds
from calcore.tally import Tally


def _sample(
    outcome: ArrayLike, risk: ArrayLike, patient: ArrayLike | None = None, level: float = 0.95, bins: int = 10
) -> Sample:
    return Sample(Tally.of(outcome, risk, patient), Options(level=level, bins=bins))


def _given(thresholds: ArrayLike | None) -> Floats | None:
    return None if thresholds is None else check_thresholds(thresholds)


def calibration_curve(
    outcome: ArrayLike, risk: ArrayLike, *, patient: ArrayLike | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The lowess curve with its pointwise band; above the diagonal, risks are too low."""
    return tables.curve_table(_sample(outcome, risk, patient, level))


def reliability_table(
    outcome: ArrayLike,
    risk: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    bins: int = 10,
    level: float = 0.95,
) -> pd.DataFrame:
    """Counts, mean risk and event rate (Wilson) in each bin that has patients, for both binnings.

    Examples
    --------
    >>> table = reliability_table([0, 1, 1], [0.1, 0.1, 0.8])
    >>> table.query("binning == 'width'")[["risk_to", "n", "observed"]]
       risk_to  n  observed
    0      0.1  2       0.5
    1      0.8  1       1.0
    """
    return tables.bins_table(_sample(outcome, risk, patient, level, bins))


def roc_curve(outcome: ArrayLike, risk: ArrayLike, *, thresholds: ArrayLike | None = None) -> pd.DataFrame:
    """Sensitivity and specificity, by default at every distinct risk."""
    sample = _sample(outcome, risk)
    return tables.roc_table(sample, sample.tally.risk if thresholds is None else _given(thresholds))


def risk_distribution(
    outcome: ArrayLike, risk: ArrayLike, *, patient: ArrayLike | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Events and non-events by band of risk. `thin` marks where there is too little data to judge."""
    return tables.distribution_table(_sample(outcome, risk, patient, level))


def decision_curve(
    outcome: ArrayLike,
    risk: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Net benefit with its band, beside treating everyone and no one, and the counts at each threshold.

    Examples
    --------
    >>> decision_curve([1, 1, 0, 0], [0.3, 0.3, 0.1, 0.1], thresholds=[0.1 + 0.2])["net_benefit"].item()
    0.5
    """
    return tables.decision_table(_sample(outcome, risk, patient, level), _given(thresholds))


def risk_strata(
    outcome: ArrayLike,
    risk: ArrayLike,
    *,
    patient: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Counts, event rate and likelihood ratio from each threshold up to the next.

    Examples
    --------
    >>> risk_strata([1, 0, 0, 1, 1, 0], [0.1] * 3 + [0.7] * 3, thresholds=[0.5])["likelihood_ratio"].tolist()
    [0.5, 2.0]
    """
    return tables.strata_table(_sample(outcome, risk, patient, level), _given(thresholds))
