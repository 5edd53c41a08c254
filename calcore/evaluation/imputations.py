"""Pool the results of multiply imputed copies of the same rows, by Rubin's rules."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from calcore.calibration_line import CalibrationLine
from calcore.chance import level_p, slope_p
from calcore.errors import InvalidPredictions
from calcore.estimate import Estimate, normal_quantile, two_sided_p
from calcore.evaluation.intervals import ratio
from calcore.evaluation.sample import Estimates, Sample
from calcore.inputs import Floats, Indices, label_numbers
from calcore.verdict import Look, Tolerance, judge

MOST_IMPUTATIONS = 1000
# These are pooled on the log scale.
_RATIOS = ("oe_ratio", "lr_positive", "lr_negative", "likelihood_ratio")
# These can be below 0.
_SIGNED = r"intercept|slope|_difference|^net_|^extra_|^scaled_"
# The figures of tables whose intervals are not named after them.
_ENDS = {
    "observed": ("low", "high"),
    "net_benefit": ("low", "high"),
    "net_benefit_all": ("low_all", "high_all"),
    "likelihood_ratio": ("lr_low", "lr_high"),
}


def imputation_numbers(imputation: ArrayLike | None, size: int) -> Indices | None:
    """Number each row's imputation from 0, in an order that is not the rows'."""
    if imputation is None:
        return None
    numbers, count = label_numbers(imputation, size, "imputation", sort=True)
    if (numbers < 0).any() or count > MOST_IMPUTATIONS or np.ptp(np.bincount(numbers, minlength=1)):
        raise InvalidPredictions(
            f"Each row needs the number of its imputation, of which there may be {MOST_IMPUTATIONS:,}. Each "
            "imputation needs all the rows. Leave out the data as it was before imputing, often numbered 0."
        )
    return numbers if count > 1 else None


def copies(at: Indices, imputation: Indices) -> list[Indices]:
    """These rows, split by imputation. A subgroup that was itself imputed may be absent from some."""
    at = at[imputation[at].argsort(kind="stable")]
    return np.split(at, np.flatnonzero(np.diff(imputation[at])) + 1)


class _Rubin(NamedTuple):
    value: Floats
    low: Floats
    high: Floats
    between: Floats  # the variance that imputing adds
    freedom: Floats


def _rubin(name: str, value: Floats, low: Floats, high: Floats, level: float) -> _Rubin:
    """Over the first axis. Each arm of an interval is pooled by itself, so a skewed one stays skewed."""
    logs, count = name in _RATIOS and not (value == 0).any(), len(value)
    floor = -np.inf if re.search(_SIGNED, name) else 0
    shares = (np.fmax(value, high) <= 1).all(axis=0) & (floor == 0) & (name not in _RATIOS)
    with np.errstate(divide="ignore", invalid="ignore"):
        if logs:
            value, low, high = np.log([value, low, high])
        arms = np.mean(np.square([value - low, high - value]), axis=1) / normal_quantile(level) ** 2
        mean, spare = value.mean(axis=0), max(count - 1, 1)
        between = (1 + 1 / count) * ((value - mean) ** 2).sum(axis=0) / spare
        freedom = np.fmin(spare * (1 + arms.mean(axis=0) / between) ** 2, 1e9)
        reach = stdtrit(freedom, (1 + level) / 2) * np.sqrt(arms + between)
        found = np.array([mean, mean - reach[0], mean + reach[1]])
    mean, low, high = np.exp(found.clip(max=700)) if logs else found
    return _Rubin(
        mean, np.maximum(low, floor), np.minimum(high, np.where(shares, 1, np.inf)), between, freedom
    )


def _figures(name: str, each: Sequence[Estimate]) -> _Rubin:
    value, low, high = np.array([(it.value, it.low, it.high) for it in each], dtype=np.float64).T
    return _rubin(name, value, low, high, each[0].level)


def _pooled_estimate(name: str, each: Sequence[Estimate]) -> Estimate:
    if undefined := [it for it in each if it.value is None]:
        some = ", in some imputations" * (len(undefined) < len(each))
        return replace(undefined[0], reason=f"{undefined[0].reason}{some}")
    if name.endswith("_p"):
        return replace(each[0], value=float(np.median([it.value or 0 for it in each])))
    found = _figures(name, each)
    if np.isnan(found.low) or np.isnan(found.high):
        reason = next((it.reason for it in each if it.reason), None)
        return Estimate(value=float(found.value), level=each[0].level, reason=reason)
    errors = np.array([it.se for it in each], dtype=np.float64)
    se = None if np.isnan(errors).any() else float(np.sqrt(np.mean(errors**2) + found.between))
    return replace(each[0], value=float(found.value), low=float(found.low), high=float(found.high), se=se)


def pooled_metrics(each: Sequence[Mapping[str, Estimate]]) -> Estimates:
    found = {name: _pooled_estimate(name, [it[name] for it in each]) for name in each[0]}
    if (z := found.get("spiegelhalter_z")) and z.value is not None:
        value = z.value / float(np.sqrt(1 + _figures("", [it["spiegelhalter_z"] for it in each]).between))
        found |= {
            "spiegelhalter_z": replace(z, value=value),
            "spiegelhalter_p": replace(z, value=two_sided_p(value)),
        }
    return found


def mean_counts(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A whole number stays whole."""
    means = {name: it if it is None else np.mean([one[name] for one in each]) for name, it in each[0].items()}
    return {
        name: it if it is None else round(it) if isinstance(each[0][name], int) else float(it)
        for name, it in means.items()
    }


def pooled_table(each: Sequence[pd.DataFrame], level: float) -> pd.DataFrame:
    """Of tables that were made at the same edges. Counts are means, and a mark holds if any has it."""
    table = each[0].copy()
    numeric = map(str, table.select_dtypes(["number", "bool"]))
    values: dict[str, Any] = {name: np.stack([it[name].to_numpy() for it in each]) for name in numeric}
    for name, stack in values.items():
        if not (stack == stack[0]).all():
            mean = stack.mean(axis=0)
            typed = {"b": mean > 0, "i": mean.round()}.get(stack.dtype.kind, mean)
            table[name] = typed.astype(stack.dtype)
    for name in values:
        low, high = (f"{name}_low", f"{name}_high") if f"{name}_low" in values else _ENDS.get(name, ("", ""))
        if low in values:
            table[name], table[low], table[high], *_ = _rubin(
                name, values[name], values[low], values[high], level
            )
    return table


def pooled_look(samples: Sequence[Sample], looks: Sequence[Look], tolerance: Tolerance, among: int) -> Look:
    """A fault must be beyond chance by Rubin's t test, and by likelihood ratio in the median imputation."""
    lines = {name: [getattr(it, name) for it in looks] for name in ("intercept", "slope", "joint_intercept")}
    pooled = {name: _pooled_estimate(name, each) for name, each in lines.items()}
    joint = np.array([(it.joint_intercept.value or 0, it.slope.value or 0) for it in looks])
    between = (1 + 1 / len(looks)) * np.cov(joint.T, ddof=int(len(looks) > 1))
    line = CalibrationLine(**pooled, covariance=np.mean([it.covariance for it in looks], axis=0) + between)

    def p(name: str, ideal: float, margin: float) -> float:
        test, it = level_p if name == "intercept" else slope_p, pooled[name]
        testable = (one.tally if one.cohort.scarcer or name == "intercept" else None for one in samples)
        typical = float(np.median([test(tally, margin) if tally else 1 for tally in testable]))
        if it.value is None or not it.se:
            return typical
        beyond = ratio(abs(it.value - ideal) + np.array([-margin, margin]), it.se)
        return max(typical, float(stdtr(_figures(name, lines[name]).freedom, -beyond).sum()))

    fewest = min(samples, key=lambda it: it.cohort.scarcer).tally
    look = judge(
        fewest, line, tolerance, among=among, tests=(partial(p, "intercept", 0), partial(p, "slope", 1))
    )
    return replace(look, **mean_counts([it.sizes | {"expected": it.expected} for it in looks]))
