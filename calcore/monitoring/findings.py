"""Findings that are as safe to read nightly as the verdict. Each watches a part of the site's rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from calcore.calibration_line import CalibrationLine
from calcore.chance import difference_p
from calcore.cohort import About, Outcomes
from calcore.errors import InvalidPredictions
from calcore.evaluation.findings import Finding
from calcore.evaluation.subgroups import Subgroups, subgroup_columns
from calcore.inputs import check_aligned, limited_logit
from calcore.monitoring.evidence import Sought
from calcore.monitoring.nightly import Monitoring, given_rows
from calcore.monitoring.rows import Rows
from calcore.monitoring.watch import AS_GIVEN, Rules, Watch, episode_for
from calcore.verdict import ALPHA, DEFAULT_TOLERANCE, Look, Tolerance
from calcore.words import NEUTRAL, WHOLE, Words, percent, subgroup_in_words

# In log-odds, on each side of the threshold.
NEAR_THRESHOLD = 0.5
# A test that is repeated every night for a year on growing rows is worth fewer independent ones than this.
_LOOKS = 20
# A part of the rows has few events, so its evidence wanders further than the whole site's.
_FALL_TO_CLEAR = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class SubgroupFinding:
    """A subgroup, such as "sex=Male", that is out of tolerance tonight and differs from the rest."""

    subgroup: str
    result: Monitoring

    @property
    def text(self) -> str:
        """Plain words with no figure in them, so that they can be shown for a group of any size."""
        look, faults = self.result.look, []
        if self.result.moved != "spread":
            faults.append("too low" if look.understates else "too high")
        if self.result.moved != "level":
            faults.append("too far apart" if (look.slope.value or 0) < 1 else "too close together")
        return f"Where {subgroup_in_words(self.subgroup)}, risks are {' and '.join(faults)}."


def _part(whole: Watch, rows: Rows, members: NDArray[np.bool_], **changes: Any) -> Watch:
    rules = replace(whole.rules, **changes)
    return Watch(whole.coefficients, rules, whole.once, among=whole.among).extended(rows.take(members), rules)


def _subgroups(
    whole: Watch, rows: Rows, groups: Mapping[str, Any], standing: Collection[str] = ()
) -> list[SubgroupFinding]:
    levels = {name: pd.factorize(pd.Series(labels), sort=True) for name, labels in groups.items()}
    if any(len(codes) != len(rows) for codes, _ in levels.values()):
        raise InvalidPredictions("Each patient needs one night, and one label in each grouping.")
    share = whole.rules.false_alarm / max(sum(len(labels) for _, labels in levels.values()), 1)
    findings = []
    for name, (codes, labels) in levels.items():
        for code, label in enumerate(labels):
            if not (own := _part(whole, rows, codes == code, false_alarm=share)).in_breach:
                continue
            since = rows.night >= own.rows_since_change.night.min()
            group, rest, both = (
                whole.tally(rows.take(since & it)) for it in (codes == code, codes != code, since)
            )
            p = difference_p(group, rest, CalibrationLine.of(both), whole.rules.tolerance.intercept / 2)
            if p < (ALPHA if f"subgroup/{name}={label}" in standing else share / _LOOKS):
                findings.append(SubgroupFinding(subgroup=f"{name}={label}", result=Monitoring(own)))
    return findings


def monitor_subgroups(
    outcome: Outcomes,
    risk: ArrayLike,
    night: ArrayLike,
    groups: Subgroups,
    *,
    episode: int | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    false_alarm: float = 0.05,
    **about: Unpack[About],
) -> list[SubgroupFinding]:
    """Monitor each level of each grouping, and return those in breach that differ from the other patients.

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
    labels = subgroup_columns(groups)
    check_aligned(outcome, risk, *labels.values())
    rows = given_rows(outcome, risk, night, about)
    rules = Rules(tolerance, false_alarm, episode=episode_for(episode, rows.cohort.horizon))
    return _subgroups(Watch(AS_GIVEN, rules), rows, labels)


def site_findings(
    watch: Watch, groups: Mapping[str, Any], standing: Collection[str] = (), words: Words = NEUTRAL
) -> list[Finding]:
    """What stands beside the verdict on a version. On one look, `evaluate` covers subgroups and the curve.

    Parameters
    ----------
    groups : Labels by name, for the rows that the version has met and in their order.
    standing : Last time's findings, each as "kind/subgroup". They stay on less evidence, and so are steady.
    """
    rows, rules, found = watch.rows_since(None), watch.rules, []

    def add(kind: Any, text: str, look: Look, subgroup: str = WHOLE) -> None:
        found.append(Finding(kind=kind, subgroup=subgroup, text=text, n=look.patients, events=look.events))

    for it in () if watch.once else _subgroups(watch, rows, groups, standing):
        add("subgroup", it.text, it.result.look, it.subgroup)
    if watch.seasonal:
        way = "low" if watch.since_change.understates else "high"
        text = f"Risks are too {way} at this time of year, and were on the same dates before."
        add("season", f"{text} A correction would be wrong again within months.", watch.since_change)
    if rules.threshold is None:
        return found

    def level_is_off(kind: str, members: NDArray[np.bool_], sought: Sought) -> Look | None:
        """Those rows' fit, if it signals and their level is outside tolerance; once found, half of it."""
        part = _part(watch, rows, members, sought=sought, fall_to_clear=_FALL_TO_CLEAR)
        if not (part.since_change.intercept_breached if watch.once else part.warning):
            return None
        look, whole = part.since_change, watch.since_change
        if f"{kind}/{WHOLE}" in standing:
            off = look.intercept_outside or abs(look.intercept.value or 0) > rules.tolerance.intercept / 2
        else:  # where the verdict itself says that risks are off this way, it would add nothing
            told = watch.in_breach and whole.intercept_breached and whole.understates == look.understates
            off = look.intercept_outside and not told
        return look if off and (look.understates or sought == "level") else None

    near = np.abs(rows.design @ watch.coefficients - limited_logit(rules.threshold)) <= NEAR_THRESHOLD
    if not watch.once and (look := level_is_off("curve", near, "level")):
        way, effect = ("low", "few") if look.understates else ("high", "many")
        text = f"Near the threshold of {percent(rules.threshold)}, risks are too {way}, beyond chance."
        add("curve", f"{text} So too {effect} patients are {words.treated}.", look)
    if rules.affects_outcome and (
        look := level_is_off("untreated", rows.untreated(watch.treats(rows)), "too_low")
    ):
        text = f"Among patients who are {words.untreated}, risks are too low, beyond chance."
        add("untreated", f"{text} Care that prevents {words.cases} among the rest can hide this.", look)
    return found
