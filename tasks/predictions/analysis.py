"""Evaluate a file's predictions, and lay the results out as a run's tables and as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from calcore.disclosure import SMALLEST_GROUP, too_few
from calcore.estimate import Estimate
from calcore.evaluation import (
    Comparison,
    Evaluation,
    PrevalenceAdjustment,
    adjust_prevalence,
    compare,
    evaluate,
    top_class,
)
from calcore.evaluation.classes import TOP_CLASS
from calcore.evaluation.result import verdict_in_words
from calcore.verdict import Tolerance
from calcore.words import WHOLE, Words
from tasks.predictions.reading import Predictions
from tasks.results.evaluation import by_subgroup, metrics_table, published
from tasks.results.evidence import figures_of
from tasks.results.store import Tables, labelled


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to compute, in the options of `calwatch evaluate`."""

    threshold: float | None
    tolerance: Tolerance
    words: Words
    level: float
    resamples: int
    bins: int
    seed: int
    strata: list[float] | None
    adjust_prevalence: bool


@dataclass(frozen=True)
class Analysis:
    evaluation: Evaluation
    comparison: Comparison | None
    adjustment: PrevalenceAdjustment | None
    rows_read: int
    caution: str
    models: str

    def tables(self) -> Tables:
        """The tables of a run with one site, so that the same readers and reports serve both."""
        tables = {"sites": self._verdict_table(), **published(self.evaluation)}
        if self.comparison:
            groups = {WHOLE: self.comparison, **self.comparison.subgroups}
            tables["comparison"] = by_subgroup(
                {
                    name: metrics_table(group.metrics, group.n, group.patients, group.events)
                    for name, group in groups.items()
                }
            ).assign(models=self.models)
        if self.adjustment:
            tables["adjusted_metrics"] = published(self.adjustment.after)["metrics"]
            tables["prevalence"] = pd.DataFrame(
                [
                    _adjustment(self.adjustment)
                    | {"n": self.evaluation.n, "patients": self.evaluation.patients}
                ]
            )
        return labelled(tables, site=WHOLE, model="file", cohort="validation")

    def _verdict_table(self) -> pd.DataFrame:
        evaluation, look = self.evaluation, self.evaluation.look
        numbers = figures_of(look, evaluation.threshold) | {
            "threshold": evaluation.threshold,
            "tolerance_intercept": evaluation.tolerance.intercept,
            "tolerance_slope": evaluation.tolerance.slope,
            "level": evaluation.level,
        }
        counts = {name: numbers.pop(name) for name in ("n", "patients", "events", "observed")}
        counts |= {"rows_read": self.rows_read, "limited": evaluation.limited}
        reason = verdict_in_words(look) if not too_few(look.patients) else ""
        moved = look.fault if reason and look.verdict in ("breach", "warning") else None
        words = {"verdict": look.verdict, "reason": reason, "moved": moved, "caution": self.caution}
        table = pd.DataFrame([words | vars(evaluation.words) | counts | numbers])
        return table.astype(dict.fromkeys(numbers, "float64"))

    def as_json(self) -> dict[str, Any]:
        evaluation = self.evaluation
        content = _group(evaluation) | {
            "threshold": evaluation.threshold,
            "level": evaluation.level,
            "tolerance": asdict(evaluation.tolerance),
            "rows": {"read": self.rows_read, "excluded": self.rows_read - evaluation.n, "kept": evaluation.n},
            "limited": evaluation.limited,
            "caution": self.caution or None,
            "findings": [asdict(finding) for finding in evaluation.findings],
            "subgroups": {name: _group(group) for name, group in evaluation.subgroups.items()},
        }
        if self.comparison:
            content["comparison"] = _metrics(self.comparison.metrics)
        if self.adjustment:
            content["prevalence"] = _adjustment(self.adjustment) | _group(self.adjustment.after)
        return content

    def only(self, names: list[str]) -> "Analysis":
        """The same results, with these metrics alone in the main table."""
        chosen = {name: self.evaluation[name] for name in names}
        return replace(self, evaluation=replace(self.evaluation, metrics=chosen))


def _adjustment(adjustment: PrevalenceAdjustment) -> dict[str, Any]:
    return {
        "shift": adjustment.shift,
        "model_prevalence": adjustment.model_prevalence,
        "conclusion": adjustment.conclusion(),
    }


def _metrics(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    def finite(number: float | None) -> float | None:
        return number if number is not None and math.isfinite(number) else None

    return {
        name: {"estimate": one.value, "low": finite(one.low), "high": finite(one.high), "reason": one.reason}
        for name, one in estimates.items()
    }


def _group(group: Evaluation) -> dict[str, Any]:
    return {
        "verdict": group.verdict,
        "n": group.n,
        "patients": group.patients,
        "observed": group.look.observed,
        "events": group.events,
        "expected": group.look.expected,
        "imprecise": group.imprecise,
        **group.counts,
        "metrics": _metrics(group.metrics),
    }


def _with_top_class(group: Evaluation, top: Evaluation) -> Evaluation:
    return replace(
        group,
        metrics={**group.metrics, **{name: top[plain] for name, plain in TOP_CLASS.items()}},
        identifying=group.identifying
        | {name for name, plain in TOP_CLASS.items() if plain in top.identifying},
        subgroups={
            name: _with_top_class(part, top.subgroups[name]) for name, part in group.subgroups.items()
        },
    )


def analyse(predictions: Predictions, settings: Settings) -> Analysis:
    outcome, risk, groups = predictions.outcome, predictions.risk, predictions.subgroups
    options: dict[str, Any] = {"level": settings.level, "resamples": settings.resamples, "rng": settings.seed}
    options |= {"threshold": settings.threshold, "subgroups": groups, "words": settings.words}
    options["patient"] = predictions.patient
    comparison = (
        None if predictions.other_risk is None else compare(outcome, risk, predictions.other_risk, **options)
    )
    options |= {
        "tolerance": settings.tolerance,
        "bins": settings.bins,
        "strata": settings.strata,
        "smallest_group": SMALLEST_GROUP,
    }
    adjustment = adjust_prevalence(outcome, risk, **options) if settings.adjust_prevalence else None
    evaluation = adjustment.before if adjustment else evaluate(outcome, risk, **options)
    if predictions.classes:
        evaluation = _with_top_class(evaluation, evaluate(*top_class(*predictions.classes), **options))
    return Analysis(
        evaluation, comparison, adjustment, predictions.rows_read, predictions.caution, predictions.models
    )
