"""How many patients it takes to develop a model, or to validate one."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr, expit, logit, ndtri

from calcore.errors import UsageError
from calcore.inputs import Floats, check_fraction

# Riley and colleagues' advice where nothing is known: expect 15% of the greatest possible R².
DEFAULT_NAGELKERKE = 0.15
# As rounded in the published criteria, so that the sizes are theirs to the patient.
Z = 1.96


@dataclass(frozen=True, kw_only=True)
class SampleSize:
    """The rows that each criterion asks for, by what it secures; the largest decides."""

    criteria: dict[str, int]
    event_rate: float

    @property
    def rows(self) -> int:
        return max(self.criteria.values())

    @property
    def events(self) -> int:
        return self.events_in(self.rows)

    def events_in(self, rows: int) -> int:
        return math.ceil(round(rows * self.event_rate, 6))

    def to_frame(self) -> pd.DataFrame:
        table = [(criterion, rows, self.events_in(rows)) for criterion, rows in self.criteria.items()]
        return pd.DataFrame(table, columns=["criterion", "rows_needed", "events_needed"])


def _log_odds_spread(event_rate: float, auc: float) -> tuple[Floats, Floats]:
    """Log-odds and their weights, for a calibrated model whose scores are normal in each outcome."""
    if not 0.5 < auc < 1:
        raise UsageError("auc must be above 0.5 and below 1.")
    nodes = np.linspace(-9, 9, 361)
    weights = np.exp(-(nodes**2) / 2)
    gap = math.sqrt(2) * ndtri(auc)
    log_odds = logit(event_rate) + gap * np.concatenate((nodes - gap / 2, nodes + gap / 2))
    return log_odds, np.concatenate((weights * (1 - event_rate), weights * event_rate)) / weights.sum()


def _r_squared(event_rate: float, left: float = 0) -> float:
    """Cox and Snell's R² of a model that leaves this much log loss per patient."""
    return -math.expm1(2 * (left - entr(event_rate) - entr(1 - event_rate)))


def development_sample_size(
    terms: int,
    event_rate: float,
    *,
    auc: float | None = None,
    r_squared: float | None = None,
    shrinkage: float = 0.9,
) -> SampleSize:
    """The rows needed to fit so many terms, the intercept apart; with fewer, expect overfitting.

    State how good the model is expected to be by `auc` or by Cox and Snell's `r_squared`. With
    neither, Nagelkerke's R² is taken to be 0.15.

    Notes
    -----
    Riley's three criteria for a binary outcome, as in R's pmsampsize.

    Examples
    --------
    >>> size = development_sample_size(24, 0.174, r_squared=0.288)
    >>> size.rows, size.events
    (662, 116)
    """
    check_fraction(event_rate, "the event rate")
    check_fraction(shrinkage, "shrinkage")
    if terms < 1:
        raise UsageError("A model needs at least one term.")
    if auc is not None and r_squared is not None:
        raise UsageError("State the expected AUC or R², not both.")
    greatest = _r_squared(event_rate)
    if auc is not None:
        log_odds, weights = _log_odds_spread(event_rate, auc)
        r_squared = _r_squared(event_rate, float(weights @ (entr(expit(log_odds)) + entr(expit(-log_odds)))))
    expected = DEFAULT_NAGELKERKE * greatest if r_squared is None else r_squared
    if not 0 < expected < min(greatest, shrinkage):
        raise UsageError(f"Cox and Snell's R² must be above 0 and below {min(greatest, shrinkage):.3f} here.")

    def rows_for(slope: float) -> int:
        return math.ceil(terms / ((slope - 1) * math.log1p(-expected / slope)))

    criteria = {
        f"expected slope of {shrinkage:g} or more": rows_for(shrinkage),
        "R² overstated by 0.05 at most": rows_for(expected / (expected + 0.05 * greatest)),
        "overall risk within 0.05": math.ceil((Z / 0.05) ** 2 * event_rate * (1 - event_rate)),
    }
    return SampleSize(criteria=criteria, event_rate=event_rate)


def validation_sample_size(
    event_rate: float, auc: float, *, oe_width: float = 0.2, slope_width: float = 0.2, auc_width: float = 0.1
) -> SampleSize:
    """The rows needed for 95% intervals of O:E, slope and AUC that are no wider than stated.

    Notes
    -----
    Riley's criteria for validation, for a calibrated model. The slope's variance is from the
    information of log-odds that are normal in each outcome, and the AUC's is Newcombe's.

    Examples
    --------
    >>> validation_sample_size(0.1, 0.8).criteria["O:E interval 0.2 wide"]
    3469
    """
    check_fraction(event_rate, "the event rate")
    if not all(0.001 <= width < math.inf for width in (oe_width, slope_width, auc_width)):
        raise UsageError("The width of an interval must be 0.001 or more.")
    log_odds, weights = _log_odds_spread(event_rate, auc)
    weights = weights * expit(log_odds) * expit(-log_odds)
    slope_information = float(weights @ (log_odds - np.average(log_odds, weights=weights)) ** 2)
    # Newcombe's variance is (1 + (n / 2 - 1) k) / n² times a constant, so n solves a quadratic.
    k = (1 - auc) / (2 - auc) + auc / (1 + auc)
    bound = (auc_width / (2 * Z)) ** 2 * event_rate * (1 - event_rate) / (auc * (1 - auc))
    rows = {
        f"O:E interval {oe_width:g} wide": (1 / event_rate - 1) * (Z / math.asinh(oe_width / 2)) ** 2,
        f"slope interval {slope_width:g} wide": (2 * Z / slope_width) ** 2 / slope_information,
        f"AUC interval {auc_width:g} wide": (k / 2 + math.sqrt(k**2 / 4 + 4 * bound * (1 - k))) / (2 * bound),
    }
    return SampleSize(criteria={name: math.ceil(n) for name, n in rows.items()}, event_rate=event_rate)
