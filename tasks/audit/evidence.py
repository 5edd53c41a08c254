"""The evidence behind a run's verdicts, in words, from its stored tables."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from expectations.plan import Plan

Line = dict[str, Any]
MOVED = {
    "level": "the level of risk",
    "spread": "the spread of risks",
    "both": "the level and the spread of risks",
}


def stored_lines(folder: Path, table: str) -> list[Line]:
    path = folder / f"{table}.parquet"
    lines: list[Line] = pq.ParquetFile(path).read().to_pylist() if path.exists() else []
    return lines


def evidence_lines(folder: Path) -> dict[str, str]:
    return {line["site"]: text for line in stored_lines(folder, "sites") if (text := _evidence(line))}


def note_lines(folder: Path) -> list[str]:
    notes = stored_lines(folder, "notes")
    return [
        f"{note['site']}: {note['text']}".removeprefix("all: ") for note in notes if note["kind"] != "imputed"
    ]


def _evidence(line: Line) -> str:
    if line["suppressed"]:
        return "Fewer than 10 patients, so no figures are shown."
    if not line["n"]:
        return ""
    since = (
        f"Since {line['change_date']}, when {MOVED[line['moved']]} most likely changed: "
        if line["change_date"]
        else ""
    )
    estimates = [
        f" {name.capitalize()} {line[name]:.2f} "
        f"({line[f'{name}_low']:.2f} to {line[f'{name}_high']:.2f}; ideal {ideal})."
        for name, ideal in (("intercept", 0), ("slope", 1))
        if line[f"{name}_low"] is not None
    ]
    counts = (
        f"{line['events']:,} events in {line['n']:,} patients, where {line['expected']:,.0f} were predicted."
    )
    return since + counts + "".join(estimates)


def rule_lines(folder: Path, plan: Plan) -> dict[str, str]:
    """The rule that each verdict was reached by, with the plan's own numbers."""
    agreed = plan.tolerance
    tolerance = f"tolerance (intercept within {agreed.intercept:g} of 0, slope within {agreed.slope:g} of 1)"
    one_look = f"One look. A breach is outside {tolerance} and beyond chance, with 5% shared between the two."
    nightly = (
        f"Nightly evidence, with false signals under {plan.monitoring.false_alarm:.1%} a year. "
        f"A breach is shown to be off by over half the {tolerance}, and estimated outside it."
    )
    return {
        line["site"]: one_look if line["rule"] == "one_look" else nightly + _strength(line)
        for line in stored_lines(folder, "sites")
    }


def update_lines(folder: Path) -> dict[str, str]:
    return {line["site"]: _update(line) for line in stored_lines(folder, "updates")}


def _strength(line: Line) -> str:
    if line["signal_level"] is None:
        return ""
    firsts = "".join(
        f" First {name} on {line[f'first_{name}']}."
        for name in ("warning", "breach")
        if line[f"first_{name}"]
    )
    return (
        f" The log evidence is {line['warning_evidence']:.1f} for a warning and "
        f"{line['breach_evidence']:.1f} for a breach; each signals at {line['signal_level']:.1f}.{firsts}"
    )


def _update(line: Line) -> str:
    rungs = {
        name.removeprefix("deviance_"): value for name, value in line.items() if name.startswith("deviance_")
    }
    deviances = ", ".join(
        f"{name.replace('_', ' ')} {value:,.1f}" for name, value in rungs.items() if value is not None
    )
    return (
        f"{line['model']} from {line['parent']}, on {line['n']:,} patients with {line['events']:,} events "
        f"since {line['since']}. The lightest update that the data supports, by deviance: {deviances}."
    )


def fit_lines(folder: Path) -> list[str]:
    """How a model that was fitted on every row is likely to do on new ones."""
    lines = {line["metric"]: line for line in stored_lines(folder, "internal_validation")}
    if not {"slope", "auc"} <= {name for name, line in lines.items() if line["corrected"] is not None}:
        return []
    slope, auc = lines["slope"]["corrected"], lines["auc"]["corrected"]
    return [f"Corrected for optimism by resampling, the model's slope is {slope:.2f} and its AUC {auc:.3f}."]


def challenger_lines(folder: Path) -> list[str]:
    """Each challenger beside the main model, on the same unseen rows."""
    shown = {"auc": ("AUC", ".3f"), "slope": ("slope", ".2f"), "net_benefit": ("net benefit", ".4f")}
    parts: dict[tuple[str, str], list[str]] = {}
    for line in stored_lines(folder, "challengers"):
        if line["metric"] in shown and line["estimate"] is not None and line["main"] is not None:
            name, form = shown[line["metric"]]
            figure = f"{name} {line['estimate']:{form}} ({line['main']:{form}})"
            parts.setdefault((line["site"], line["challenger"]), []).append(figure)
    fits = {line["candidate"]: line["deviance"] for line in stored_lines(folder, "training_fit")}
    for (_, name), figures in parts.items():
        if fits.get(name) is not None:
            figures.append(f"deviance on the training rows {fits[name]:,.0f} ({fits['main']:,.0f})")
    return [
        f"{site}, challenger {name} (and the model): {', '.join(it)}" for (site, name), it in parts.items()
    ]
