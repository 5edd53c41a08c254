"""A run's rules and stored tables, in words, for those who read the technical detail."""

from pathlib import Path
from typing import Any

from calcore.words import WHOLE, plural
from expectations.plan import Plan
from tasks.workspace.facts import Evidence

Line = dict[str, Any]


def stored_lines(folder: Path, table: str) -> list[Line]:
    import pyarrow.parquet as pq  # slow to load, and listing the history needs no table

    path = folder / f"{table}.parquet"
    lines: list[Line] = pq.ParquetFile(path).read().to_pylist() if path.exists() else []
    return lines


def note_lines(folder: Path) -> list[str]:
    notes = (note for note in stored_lines(folder, "notes") if note["kind"] != "imputed")
    return [f"{note['site']}: {note['text']}".removeprefix(f"{WHOLE}: ") for note in notes]


def rule_line(evidence: Evidence, plan: Plan) -> str:
    """The rule that a verdict was reached by, with the plan's own numbers."""
    allowed = plan.tolerance
    tolerance = (
        f"tolerance (intercept within {allowed.intercept:g} of 0, slope within {allowed.slope:g} of 1)"
    )
    return {
        "one_look": (
            f"One look. A breach is outside {tolerance}, and off by over half of it beyond chance, "
            f"with 5% shared between the two{f' and among {evidence.among:,} sites' * (evidence.among > 1)}."
        ),
        "first_look_stands": f"The first look found a breach, and the estimate is still outside {tolerance}.",
        "nightly": (
            f"Nightly evidence, with false signals under {plan.monitoring.false_alarm:.1%} a year. "
            f"A breach is shown to be off by over half the {tolerance}, and estimated outside it."
        ),
    }[evidence.rule]


def strength_line(it: Evidence) -> str:
    """How far the nightly evidence has come, for an auditor."""
    if it.signal_level is None:
        return ""
    firsts = {"warning": it.first_warning, "breach": it.first_breach}
    return (
        f"On a scale where {it.signal_level:.1f} is a signal, "
        f"the evidence is {it.warning_evidence:.1f} for a "
        f"warning and {it.breach_evidence:.1f} for a breach."
    ) + "".join(f" First {name} on {day}." for name, day in firsts.items() if day)


def update_lines(folder: Path) -> dict[str, str]:
    return {line["site"]: _update(line) for line in stored_lines(folder, "updates")}


def _update(line: Line) -> str:
    rungs = {
        name.removeprefix("deviance_"): value for name, value in line.items() if name.startswith("deviance_")
    }
    deviances = ", ".join(
        f"{name.replace('_', ' ')} {value:,.1f}" for name, value in rungs.items() if value is not None
    )
    whose = "network's" if line.get("borrowed") else "site's"
    why = f"The lightest update that the {whose} rows support, by deviance: {deviances}."
    why = why if deviances else "Its own level, shrunk towards that of the sites that share its correction."
    return (
        f"{line['model']} from {line['parent']}, "
        f"on {plural(line['n'], 'row')} with {plural(line['events'], 'event')} "
        f"since {line['since']}. {why}"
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
