"""Evaluate a file's predictions, and lay the results out as a run's tables and as JSON."""

import json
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
from calcore.rare_levels import without_rare_levels
from calcore.verdict import Tolerance
from calcore.words import WHOLE, Words, percent
from tasks.predictions.reading import Predictions
from tasks.results.evaluation import by_subgroup, metrics_table, published
from tasks.results.evidence import figures_of
from tasks.results.store import Tables, labelled, stacked
from tasks.status.sentences import follow_up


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
    thresholds: list[float] | None
    adjust_prevalence: bool


@dataclass(frozen=True)
class Analysis:
    predictions: Predictions
    evaluation: Evaluation
    others: dict[str, tuple[Comparison, Evaluation]]  # by column
    adjustment: PrevalenceAdjustment | None
    caution: str

    def models(self, other: str) -> str:
        first = "the columns of proba" if self.predictions.classes else f"the column {self.predictions.model}"
        return f"Model A is {first}, and model B the column {other}."

    def tables(self) -> Tables:
        """The tables of a run with one site, so that the same readers and reports serve both."""
        tables = {"sites": self._verdict_table(), **published(self.evaluation)}
        parts = []
        for other, (comparison, own) in self.others.items():
            groups = {WHOLE: comparison, **comparison.subgroups}
            changes = by_subgroup({name: metrics_table(it.metrics, it) for name, it in groups.items()})
            part = {f"other_{name}": table for name, table in published(own).items() if name != "findings"}
            part["comparison"] = changes.assign(models=self.models(other))
            parts.append({name: table.assign(other=other) for name, table in part.items()})
        tables |= stacked(parts)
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
            "horizon": evaluation.horizon,
        }
        counts = {name: numbers.pop(name) for name in ("n", "patients", "events", "observed", "censored")}
        counts |= {
            "rows_read": self.predictions.rows_read,
            "limited": evaluation.limited,
            "imputations": evaluation.imputations,
        }
        # The store blanks the row by this count, and the figures are of those whose outcomes are known.
        counts |= {"patients": look.known} if too_few(look.known) else {}
        layout, reason = self.predictions.layout, verdict_in_words(look) if not too_few(look.known) else ""
        moved = look.fault if reason and look.verdict in ("breach", "warning") else None
        words = {"verdict": look.verdict, "reason": reason, "moved": moved, "caution": self.caution}
        words |= {
            "risk_column": self.predictions.model,
            "weight": layout.weight,
            "follow_up": follow_up(layout.time, layout.horizon, layout.competing),
        }
        table = pd.DataFrame([words | vars(evaluation.words) | counts | numbers])
        return table.astype(dict.fromkeys(numbers, "float64"))

    def as_json(self) -> dict[str, Any]:
        evaluation, read, kept = self.evaluation, self.predictions.rows_read, self.predictions.risk.size
        content: dict[str, Any] = _group(evaluation) | {
            "threshold": evaluation.threshold,
            "level": evaluation.level,
            "tolerance": asdict(evaluation.tolerance),
            "rows": {"read": read, "excluded": read - kept, "kept": kept},
            "horizon": evaluation.horizon,
            "imputations": evaluation.imputations,
            "thresholds": json.loads(
                published(replace(evaluation, subgroups={}))["thresholds"]
                .drop(columns="subgroup")
                .to_json(orient="records", double_precision=15)
            ),
            "limited": evaluation.limited,
            "caution": self.caution or None,
            "findings": [asdict(finding) for finding in evaluation.findings],
            "subgroups": {name: _group(group) for name, group in evaluation.subgroups.items()},
        }
        if self.others:
            content["comparisons"] = {name: _metrics(it.metrics) for name, (it, _) in self.others.items()}
            content["comparison"] = next(iter(content["comparisons"].values()))
        if self.adjustment:
            content["prevalence"] = _adjustment(self.adjustment) | _group(self.adjustment.after)
        return content

    def only(self, names: list[str]) -> Analysis:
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
        **group.look.sizes,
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
    cohort, risk = predictions.cohort, predictions.risk
    shared: dict[str, Any] = {"level": settings.level, "resamples": settings.resamples, "rng": settings.seed}
    copies = 1 if predictions.imputation is None or cohort.repeats else len(pd.unique(predictions.imputation))
    subgroups = without_rare_levels(predictions.subgroups, cohort.patient, copies=copies)
    shared |= {"threshold": settings.threshold, "subgroups": subgroups, "words": settings.words}
    shared["imputation"] = predictions.imputation
    options: dict[str, Any] = shared | {
        "tolerance": settings.tolerance,
        "bins": settings.bins,
        "strata": settings.strata,
        "thresholds": settings.thresholds,
        "smallest_group": SMALLEST_GROUP,
    }
    adjustment = adjust_prevalence(cohort, risk, **options) if settings.adjust_prevalence else None
    evaluation = adjustment.before if adjustment else evaluate(cohort, risk, **options)
    if predictions.classes:
        right, chance = top_class(*predictions.classes)
        evaluation = _with_top_class(evaluation, evaluate(replace(cohort, outcome=right), chance, **options))
    alone: dict[str, Any] = options | {"subgroups": None}
    others = {
        name: (
            compare(cohort, risk, other, **shared),
            evaluate(cohort, other, **alone),
        )
        for name, other in predictions.other_risks.items()
    }
    cautions = [predictions.caution]
    if hidden := sorted(set(settings.thresholds or ()) - set(evaluation.thresholds["threshold"])):
        cautions.append(
            f"The table leaves out the threshold of {' and '.join(map(percent, hidden))}, "
            f"which would single out under {SMALLEST_GROUP} patients."
        )
    return Analysis(predictions, evaluation, others, adjustment, " ".join(filter(None, cautions)))
