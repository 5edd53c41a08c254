"""The sections that a run and a backtest share: rows, gate, model and provenance."""

import math
from collections import Counter
from collections.abc import Sequence

from calcore.disclosure import FEW, too_few
from calcore.words import WHOLE, capital
from expectations.plan import Column, Model
from tasks.reports import brief, figures
from tasks.reports.blocks import Blocks, Cell, Facts, Fold, Items, Row, Section, Table, Text
from tasks.reports.metrics import metric_of
from tasks.reports.numbers import (
    count,
    estimate,
    four,
    percent,
    plain,
    rounded,
    significant,
    span,
    three,
)
from tasks.reports.record import Run
from tasks.reports.stored import Terms
from tasks.results.lines import Line
from tasks.status import commands, sentences
from tasks.status.decisions import decided
from tasks.workspace.chain import number_of
from tasks.workspace.versions import version_number

FATES = {"duplicate": "Duplicates", "excluded": "Excluded", "kept": "Kept"}
FEEDS = {"with_rows": "", "separate": ", from a feed of its own", "events": ", from a feed of events only"}
SPLITS = {"random": "at random, by outcome", "time": "by date", "site": "by site", "patient": "by patient"}


def alerts(run: Run, listed: Sequence[str] = ()) -> Blocks:
    """What stopped the run, or a part of it that belongs to no listed site."""
    manifest = run.manifest
    texts = [f"No model could be made. {manifest.failure.message}"] if manifest.failure else []
    texts += [
        f"{extract.name} was refused{site and f' for {site}'}. " * (not extract.failed_pull)
        + " ".join(reasons)
        for extract in manifest.extracts
        for site, reasons in extract.refused.items()
        if site not in listed
    ]
    texts += [sentences.could_not_judge(name, fault) for name, fault in manifest.faults.items()]
    return [Text(text, "alert") for text in texts]


def rows_section(run: Run) -> Section | None:
    lines, of_outcomes = run.stored.lines("rows"), run.stored.lines("outcome_rows")
    if not (lines or of_outcomes):
        return None
    hidden = {site for (site,), its in run.stored.split("rows", "site").items() if _few(its)}
    told = rounded if hidden or run.stored.hides_a_site else count

    def fates(lines: list[Line]) -> list[Row]:
        totals: Counter[tuple[str, str]] = Counter()
        shown = rounded if _few(lines) else told
        for line in lines:
            totals[line["fate"], line["reason"]] += line["rows"]
        parts: list[Row] = [[Cell(FATES[fate], why), shown(n)] for (fate, why), n in sorted(totals.items())]
        return parts and [["Read", shown(totals.total())], *parts]

    rows, outcomes = fates(lines), fates(of_outcomes)
    names = {
        "counted": "Count",
        "awaiting": "Await follow-up",
        "overdue": "Overdue",
        "corrected": "Corrected",
    }
    ledger = [
        [
            line["site"],
            *(FEW if too_few(max(line["counted"], line[it])) else count(line[it]) for it in names),
        ]
        for line in run.stored.lines("ledger")
    ]
    cleaning: Counter[tuple[str, str]] = Counter()
    for line in run.stored.lines("cleaning"):
        cleaning[line["column"] or "", line["note"]] += line["rows"]
    noted: list[Row] = [[Cell(*what), told(total)] for what, total in cleaning.items()]
    return Section(
        "From extract to cohort",
        "Every row read is a duplicate, excluded for a reason, or kept. A kept row counts once its outcome "
        "is due. Many exclusions can leave a cohort unlike the patients.",
        [
            rows and Table(["What became of the rows", "Rows"], rows),
            Text("Counts are rounded, so as not to give away a very small site.", "note")
            if told is rounded
            else None,
            outcomes and Table(["What became of the outcomes", "Rows"], outcomes),
            noted and Table(["Noted while cleaning", "Rows"], noted),
            ledger and Fold("All presentations so far, by site", [Table(["Site", *names.values()], ledger)]),
        ],
    )


def _few(lines: list[Line]) -> bool:
    return bool(too_few(sum(line["rows"] for line in lines)))


def gate_section(run: Run) -> Section | None:
    lines = run.stored.lines("gate")
    if not lines:
        return None
    failed = {(it["status"], it["site"], it["message"]) for it in lines if it["status"] != "passed"}
    rows = [[site, result.capitalize(), message] for result, site, message in sorted(failed)]
    results = ("passed", "warning", "refused")
    checks = [
        [
            check.replace("_", " ").capitalize(),
            *(count(sum(it["status"] == r for it in its)) for r in results),
        ]
        for (check,), its in run.stored.split("gate", "check").items()
    ]
    return Section(
        "The gate",
        "Checks that an extract is what the plan describes. A refused extract changes nothing, so that the "
        "model is never corrected to absorb a fault in the data.",
        [
            Text(f"{sum(it['status'] == 'passed' for it in lines):,} of {len(lines):,} checks passed."),
            rows and Table(["Site", "Result", "Why"], rows, style="sites"),
            Fold("By kind of check", [Table(["Check", "Passed", "Warned", "Refused"], checks)]),
        ],
    )


def across_sites(
    sites: Sequence[tuple[Cell, dict[str, Line]]], pooled: list[Line], terms: Terms, caption: str
) -> Blocks:
    """A forest plot, and the sites' pooled figures with the range to expect at a new one."""
    pooled = [line for line in pooled if line["estimate"] is not None]
    together = [(Cell("Pooled"), {line["metric"]: line for line in pooled})] if pooled else []
    rows: list[Row] = [
        [
            metric_of(line["metric"], terms.words).label,
            count(line["sites"]),
            estimate(line),
            span(line["prediction_low"], line["prediction_high"]) or "too few sites",
            plain(line["i2"], "{:.0%}".format),
        ]
        for line in pooled
    ]
    header = [
        "Random-effects pooling",
        "Sites",
        "Average",
        "To expect at a new site",
        "Variation between sites (I²)",
    ]
    return [
        rows and Table(header, rows, caption),
        figures.forest("Site", [*together, *sites], terms.tolerance, caption),
    ]


def _handling(column: Column) -> str:
    low, high = column.range or (None, None)
    missing = {"exclude": "row left out", "impute": "filled in", "indicator": "filled in, with its own term"}
    parts = [
        column.type + (f" ({', '.join(column.levels)})" if column.levels else ""),
        column.unit,
        None if low is None or high is None else f"from {low:g} to {high:g}",
        column.cap and "capped",
        column.transform,
        column.spline and "spline",
        f"if missing, {missing[column.if_missing]}",
    ]
    return "; ".join(str(part) for part in parts if part)


def _odds_ratio(line: Line) -> Cell:
    """Only the run that fits a model stores intervals for it."""
    if line["term"] == "intercept":
        return Cell()
    return estimate(line | {"estimate": math.exp(min(line["estimate"], 700))}, three)


def _cox(model: Model) -> Blocks:
    if not model.baseline_survival:
        return []
    rows: list[Row] = [
        [term, significant(value), "" if term.endswith(" fill value") else three(math.exp(min(value, 700)))]
        for term, value in model.coefficients.items()
    ]
    title = f"The Cox model: baseline survival {model.baseline_survival:g}, centre {model.centre:g}"
    after = Text("Each version then sets the intercept and slope of that model's log-odds.")
    return [Table(["Term", "Coefficient", "Hazard ratio"], rows, title), after]


def model_section(run: Run) -> Section | None:
    stored, plan = run.stored, run.plan
    made_for = {version: name for name, site in run.view.state.sites.items() for version in site.versions}
    tables: list[Table | Fold | None] = []
    for (model,), lines in sorted(
        stored.split("coefficients", "model").items(), key=lambda it: version_number(it[0][0])
    ):
        rows: list[Row] = [[it["term"], significant(it["estimate"]), _odds_ratio(it)] for it in lines]
        title = capital(sentences.named(model)) + (f", for {made_for[model]}" if model in made_for else "")
        own = [
            Table(["Term", "Coefficient", "Odds ratio"], rows, title),
            brief.bands({title: stored.bands(model)}, plan.said),
        ]
        tables += [Fold(title, own)] if tables else own
    if not tables:
        return None
    predictors = [[name, _handling(plan.columns[name])] for name in plan.model_columns]
    what = (
        "Points"
        if plan.model.points
        else "Chances of no event"
        if plan.model.risk_of == "no_event"
        else "The risks"
    )
    elsewhere = f"{what} are scored elsewhere, and come in the column {plan.model.column}."
    return Section(
        "The model",
        "An odds ratio above 1 raises the risk, per unit of its term and with the others held still. "
        "It describes the model, and says nothing of cause.",
        [
            plan.model.column and Text(elsewhere),
            *_cox(plan.model),
            *tables,
            predictors and Fold("Predictors", [Table(["Predictor", "Handling"], predictors, style="words")]),
            *_development(run),
        ],
    )


def _development(run: Run) -> Blocks:
    stored = run.stored
    sizes = [
        [it["criterion"], count(it["rows_needed"]), count(it["n"]), plain(it["shortfall"] or None) or "none"]
        for it in stored.lines("sample_size")
    ]
    columns = ("apparent", "optimism", "corrected")
    optimism: list[Row] = [
        [metric_of(it["metric"], stored.terms.words).label, *(estimate(it, four, name) for name in columns)]
        for it in stored.lines("internal_validation")
    ]
    left_out = [
        (Cell(site), {line["metric"]: line for line in lines})
        for (site,), lines in stored.split("leave_site_out", "site").items()
    ]
    fits = [
        [it["candidate"], count(it["terms"]), count(it["n"]), count(it["events"]), count(it["deviance"])]
        for it in stored.lines("training_fit")
    ]
    by_site = across_sites(
        left_out,
        stored.lines("leave_site_out_pooled"),
        stored.terms,
        "Each site's training rows, under a fit to the others",
    )
    guide = "Each site is predicted by a model fitted without it, which shows how well the model travels."
    return [
        fits and Table(["Fit to the training rows", "Terms", "Rows", "With the event", "Deviance"], fits),
        sizes and Table(["Sample size (Riley's criteria)", "Rows needed", "Rows used", "Shortfall"], sizes),
        optimism and Table(["Internal validation, by bootstrap", *map(str.capitalize, columns)], optimism),
        left_out and Section("Leaving one site out", guide, by_site),
    ]


def run_notes(run: Run) -> list[str]:
    changes = run.manifest.plan.changes if run.manifest.plan else []
    notes = [line["text"] for line in run.stored.of_site("notes", WHOLE) if line["kind"] != "effect"]
    return [*filter(None, [run.view.status.waiting]), *notes, *(f"The plan changed: {it}" for it in changes)]


def provenance_section(run: Run) -> Section:
    manifest, plan, decision = run.manifest, run.plan, run.manifest.decision
    outcome, split = plan.outcome, plan.split
    within = "counted after" if outcome.time else "within"
    window = f", {within} {outcome.follow_up_days} days" if outcome.follow_up_days else ""
    lag = f", allowing {outcome.reporting_lag_days} more for recording" if outcome.reporting_lag_days else ""
    fitting = (
        f"Logistic regression; penalty: {plan.model.penalty}; no reweighting of the outcome. "
        f"{percent(split.holdout)} held out, {SPLITS[split.by]}. Seed {split.seed}."
    )
    extracts = [f"{it.name}, as of {sentences.day(it.as_of)}" for it in manifest.extracts]
    entries: list[tuple[str, Blocks | str]] = [
        ("Record", f"{manifest.run_id}, by {manifest.user} ({manifest.trigger})"),
        ("Decision", f"{decided(decision)}: {decision.reason}" if decision else ""),
        ("Extracts", [Items(extracts)] if extracts else "None"),
        ("Plan", plan.name),
        ("Outcome", f"{outcome.name}{window}{lag}{FEEDS[outcome.feed]}"),
        ("Study", "; ".join(f"{name} is {' or '.join(it)}" for name, it in plan.extract.keep.items())),
        ("Follow-up", sentences.follow_up(outcome.time, outcome.horizon, outcome.competing)),
        ("Weights", brief.weights_in_words(plan.extract.weight, bool(outcome.time))),
        ("Fitting", fitting if plan.model.predictors else "None: the plan brings its own model."),
        ("Threshold", f"{percent(plan.threshold)}, a cost ratio of {plan.cost_ratio:.3g}, set in the plan"),
        (
            "Tolerance",
            brief.tolerance_in_words(run.stored.terms)
            + ("" if "tolerance" in plan.model_fields_set else ", which is calwatch's default"),
        ),
        (
            "Fairness",
            (plan.subgroups and f"Judged by {', '.join(plan.subgroups)}") or "No subgroups are set.",
        ),
        ("Software", ", ".join(f"{name} {version}" for name, version in manifest.packages.items())),
        (
            "To repeat it",
            [
                Text(
                    commands.command(
                        run.view.workspace.root, "reproduce", about=str(number_of(manifest.run_id))
                    ),
                    "command",
                )
            ],
        ),
    ]
    return Section(
        "Methods and provenance",
        "What an auditor needs to repeat this run. For a TRIPOD+AI report, add what only you know: the "
        "setting, eligibility, treatments given, how outcomes were ascertained, ethics and funding.",
        [Facts(entries), Fold("Fingerprints, for an auditor", [Facts(_fingerprints(run))])],
    )


def _fingerprints(run: Run) -> list[tuple[str, str]]:
    manifest = run.manifest
    hashes = [(it.name, it.sha256) for it in manifest.extracts]
    hashes += [
        ("The plan", (manifest.plan and manifest.plan.sha256) or ""),
        ("The record before", manifest.previous or ""),
    ]
    versions = [(capital(sentences.named(version)), version) for version in manifest.models]
    return [*((name, sha256 and f"SHA-256 {sha256}") for name, sha256 in hashes), *versions]
