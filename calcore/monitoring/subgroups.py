"""Findings on subgroups that are as safe to read nightly as the site's verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.errors import InvalidPredictions
from calcore.inputs import check_predictions
from calcore.monitoring.rows import whole_nights
from calcore.monitoring.watch import Monitoring, Rules, monitor
from calcore.verdict import DEFAULT_TOLERANCE, Tolerance
from calcore.words import subgroup_in_words


@dataclass(frozen=True, kw_only=True, eq=False)
class SubgroupFinding:
    """A subgroup, such as "sex=Male", that is out of tolerance tonight."""

    subgroup: str
    result: Monitoring

    @property
    def text(self) -> str:
        """Plain words with no figure in them, so that they can be shown for a group of any size."""
        look, faults = self.result.look, []
        if self.result.moved != "spread":
            faults.append("too low" if look.events > look.expected else "too high")
        if self.result.moved != "level":
            faults.append("too far apart" if (look.slope.value or 0) < 1 else "too close together")
        return f"Where {subgroup_in_words(self.subgroup)}, risks are {' and '.join(faults)}."


def monitor_subgroups(
    outcome: ArrayLike,
    risk: ArrayLike,
    night: ArrayLike,
    groups: Mapping[str, ArrayLike],
    *,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    false_alarm: float = 0.05,
) -> list[SubgroupFinding]:
    """Monitor each level of each grouping, and return those in breach.

    All the levels share `false_alarm` equally, so it bounds the yearly chance of any false finding.
    A patient with no label is in none of that grouping's levels.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> night, sex = np.arange(200).repeat(50), rng.choice(["F", "M"], 10_000)
    >>> risk = rng.uniform(0.02, 0.2, 10_000)
    >>> outcome = rng.random(10_000) < np.where(sex == "F", 1.7 * risk, risk)
    >>> [finding.text for finding in monitor_subgroups(outcome, risk, night, {"sex": sex})]
    ['Where sex is F, risks are too low.']
    """
    outcome, risk = check_predictions(outcome, risk)
    night, rules = whole_nights(night), Rules(tolerance, false_alarm)
    levels = {name: pd.factorize(pd.Series(labels), sort=True) for name, labels in groups.items()}
    if night.shape != risk.shape or any(len(codes) != len(risk) for codes, _ in levels.values()):
        raise InvalidPredictions("Each patient needs one night, and one label in each grouping.")
    share = rules.false_alarm / max(sum(len(labels) for _, labels in levels.values()), 1)
    findings = []
    for name, (codes, labels) in levels.items():
        for code, label in enumerate(labels):
            members = np.flatnonzero(codes == code)
            result = monitor(
                outcome[members], risk[members], night[members], tolerance=tolerance, false_alarm=share
            )
            if result.verdict == "breach":
                findings.append(SubgroupFinding(subgroup=f"{name}={label}", result=result))
    return findings
