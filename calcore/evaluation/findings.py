"""Faults that a sound average can hide. They stand beside the verdict and never cause an update."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calcore.cohort import Cohort
from calcore.evaluation.decisions import Confusion
from calcore.evaluation.intervals import ratio
from calcore.evaluation.sample import Sample
from calcore.inputs import limited_logit
from calcore.verdict import FEWEST_EVENTS, Look, Tolerance
from calcore.words import WHOLE, percent, subgroup_in_words

# Stricter than 95%, because the band leaves out the bias of smoothing.
CURVE_LEVEL = 0.99
# With half of the patients censored, this hazard ratio moves the slope by about half its tolerance.
UNEVEN_CENSORING, FEWEST_CENSORED = 1.5, 0.1


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, in a sentence for a clinical lead. It rests on `n` patients, `events` with the event."""

    kind: Literal[
        "subgroup", "curve", "net_benefit", "untreated", "discrimination", "season", "censoring", "unjudged"
    ]
    subgroup: str = WHOLE
    text: str
    n: int
    events: int


def fault_in_words(look: Look) -> str:
    """What a breach consists of. It gives no count: those stand in one table, where they may be rounded."""
    faults = []
    if look.intercept_breached:
        faults.append(
            f"risks are too {'low' if look.understates else 'high'}"
            + ("" if look.intercept.value is None else f" (intercept {look.intercept.value:.2f})")
        )
    if look.slope_breached and (slope := look.slope.value) is not None:
        if (look.slope.low or 0) <= 0:
            faults.append(f"a higher risk does not go with more events (slope {slope:.2f})")
        else:
            faults.append(
                f"risks are too {'far apart' if slope < 1 else 'close together'} (slope {slope:.2f})"
            )
    elif look.slope_breached:
        faults.append("the risks separate events from non-events completely, which suggests a leaked outcome")
    return ", and ".join(faults)


def subgroup_finding(name: str, look: Look) -> Finding:
    text = f"Where {subgroup_in_words(name)}, {fault_in_words(look)}."
    return Finding(kind="subgroup", subgroup=name, text=text, n=look.patients, events=look.events)


def unjudged_subgroup(name: str, cohort: Cohort) -> Finding:
    why = "too few are followed to the horizon" if cohort.unfollowed else "every weight is 0"
    text = f"Where {subgroup_in_words(name)}, {why}, so the model could not be judged."
    return Finding(kind="unjudged", subgroup=name, text=text, n=cohort.patients, events=cohort.events)


def curve_finding(sample: Sample, tolerance: Tolerance) -> list[Finding]:
    """The curve at the threshold is off by more than the intercept's tolerance, and its band agrees."""
    threshold, tally = sample.options.threshold, sample.tally
    if threshold is None or sample.imprecise or not tally.risk[0] <= threshold <= tally.risk[-1]:
        return []
    observed, low, high = (float(part[0]) for part in sample.band(np.array([threshold]), CURVE_LEVEL))
    if low <= threshold <= high or np.ptp(limited_logit([observed, threshold])) <= tolerance.intercept:
        return []
    effect, words = "too few" if observed > threshold else "too many", sample.options.words
    text = (
        f"Among patients whose risk is near the threshold of {percent(threshold)}, "
        f"the rate of {words.event} was "
        f"{percent(observed)}, which is beyond chance. So {effect} patients are {words.treated}."
    )
    return [Finding(kind="curve", text=text, n=sample.cohort.patients, events=sample.cohort.events)]


def net_benefit_finding(sample: Sample) -> list[Finding]:
    """The model does no better than one rule for all. With few events, only if chance cannot explain it."""
    threshold, tally = sample.options.threshold, sample.tally
    if threshold is None or tally.one_sided:
        return []
    model, groups = Confusion.of(sample.cells, threshold), Confusion.of_groups(sample, np.array([threshold]))
    if model.treating_all().net_benefit > 0:
        rest = model.treating_the_rest()
        rule, gain, reach = (
            "everyone",
            -rest.net_benefit,
            rest.net_benefit_reach(sample.level, groups and groups.treating_the_rest()),
        )
    else:
        rule, gain, reach = "no one", model.net_benefit, model.net_benefit_reach(sample.level, groups)
    certain = gain + reach < 0
    if gain > 0 or not (certain or sample.cohort.scarcer >= FEWEST_EVENTS):
        return []
    text = f"At the threshold of {percent(threshold)}, following the model is no better than "
    text += f"if {rule} were {sample.options.words.treated}"
    text += "." if certain or reach == 0 else ", though chance could explain this."
    return [Finding(kind="net_benefit", text=text, n=sample.cohort.patients, events=sample.cohort.events)]


def censoring_finding(sample: Sample) -> list[Finding]:
    """Within sites, those with the higher risks are censored much sooner than the others, or much later."""
    sampling, rows = sample.tally.sampling, sample.tally.rows
    if not (sampling and sampling.censoring) or sample.cohort.sizes.censored < FEWEST_CENSORED * rows.n:
        return []
    higher = rows.risk > rows.risk[rows.risk.size // 2]
    observed, expected = sampling.censoring.censored_and_expected()
    (high, low), (high_expected, low_expected) = ((it @ higher, it @ ~higher) for it in (observed, expected))
    times = float(ratio(high * low_expected, low * high_expected))
    parts = (observed - expected) * (higher - high_expected / (high_expected + low_expected))
    if not (
        max(times, 1 / max(times, 1e-9)) > UNEVEN_CENSORING
        and parts.sum() ** 2 > 10 * sampling.covariance_of(parts)
    ):
        return []
    text = (
        f"Patients with {'higher' if times > 1 else 'lower'} risks are censored sooner than the others, "
        "beyond chance. The weights assume that they are not, so the slope and the curve may be wrong."
    )
    return [Finding(kind="censoring", text=text, n=sample.cohort.patients, events=sample.cohort.events)]
