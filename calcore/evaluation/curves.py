"""Each curve or table as a function of its own, at any risks or thresholds.

Each takes `patient`, `weights`, `time`, `horizon` and `site`, as `evaluate` does.
"""

from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.cohort import About, Outcomes
from calcore.cohort_tally import CohortTally
from calcore.evaluation import edges, tables
from calcore.evaluation.sample import Options, Sample
from calcore.inputs import check_thresholds


def _sample(outcome: Outcomes, risk: ArrayLike, about: About, **options: Any) -> Sample:
    tally = CohortTally.of(outcome, risk, **about)
    return Sample(tally, Options(**options).about(tally.cohort))


def calibration_curve(
    outcome: Outcomes, risk: ArrayLike, *, level: float = 0.95, **about: Unpack[About]
) -> pd.DataFrame:
    """The lowess curve with its pointwise band; above the diagonal, risks are too low."""
    sample = _sample(outcome, risk, about, level=level)
    return tables.curve_table(sample, edges.of_curve(sample))


def reliability_table(
    outcome: Outcomes, risk: ArrayLike, *, bins: int = 10, level: float = 0.95, **about: Unpack[About]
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
    sample = _sample(outcome, risk, about, level=level, bins=bins)
    return tables.filled_bins(tables.bins_table(sample, edges.of_bins(sample)))


def roc_curve(
    outcome: Outcomes, risk: ArrayLike, *, thresholds: ArrayLike | None = None, **about: Unpack[About]
) -> pd.DataFrame:
    """Sensitivity and specificity, by default at every distinct risk."""
    sample = _sample(outcome, risk, about)
    return tables.roc_table(sample, sample.tally.risk if thresholds is None else check_thresholds(thresholds))


def risk_distribution(
    outcome: Outcomes, risk: ArrayLike, *, level: float = 0.95, **about: Unpack[About]
) -> pd.DataFrame:
    """Events and non-events by band of risk. `thin` marks where there is too little data to judge."""
    sample = _sample(outcome, risk, about, level=level)
    return tables.distribution_table(sample, edges.of_distribution(sample))


def decision_curve(
    outcome: Outcomes,
    risk: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    level: float = 0.95,
    **about: Unpack[About],
) -> pd.DataFrame:
    """Net benefit with its band, beside treating everyone and no one, and the counts at each threshold.

    Examples
    --------
    >>> decision_curve([1, 1, 0, 0], [0.3, 0.3, 0.1, 0.1], thresholds=[0.1 + 0.2])["net_benefit"].item()
    0.5
    """
    sample = _sample(outcome, risk, about, level=level)
    return tables.decision_table(sample, sample.cuts if thresholds is None else check_thresholds(thresholds))


def threshold_table(
    outcome: Outcomes, risk: ArrayLike, *, thresholds: ArrayLike, level: float = 0.95, **about: Unpack[About]
) -> pd.DataFrame:
    """At each threshold: the counts, and sensitivity, specificity, PPV, NPV and net benefit with intervals.

    Where patients return, also the share of them that is ever flagged, and of those with the event
    the share that is flagged in time: on a row that the event followed.

    Examples
    --------
    >>> table = threshold_table([0, 1, 0], [0.6, 0.2, 0.1], thresholds=[0.15, 0.5], patient=list("aab"))
    >>> table[["threshold", "patients_flagged", "events_flagged"]]
       threshold  patients_flagged  events_flagged
    0       0.15               0.5             1.0
    1       0.50               0.5             0.0
    """
    sample = _sample(outcome, risk, about, level=level)
    return tables.thresholds_table(sample, np.unique(check_thresholds(thresholds)))


def risk_strata(
    outcome: Outcomes,
    risk: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    level: float = 0.95,
    **about: Unpack[About],
) -> pd.DataFrame:
    """Counts, event rate and likelihood ratio from each threshold up to the next.

    Examples
    --------
    >>> risk_strata([1, 0, 0, 1, 1, 0], [0.1] * 3 + [0.7] * 3, thresholds=[0.5])["likelihood_ratio"].tolist()
    [0.5, 2.0]
    """
    sample = _sample(outcome, risk, about, level=level)
    return tables.strata_table(
        sample, edges.of_strata(sample, None if thresholds is None else check_thresholds(thresholds))
    )
