"""The report of `calwatch evaluate`: one file of predictions, with no plan and no workspace."""

from collections.abc import Iterator
from pathlib import Path

from calcore.verdict import Tolerance
from calcore.words import WHOLE, Words, capital, plural
from tasks.reports import brief
from tasks.reports.blocks import Badge, Blocks, Card, Facts, Page, Section, Table, Text
from tasks.reports.metrics import metric_row
from tasks.reports.numbers import count, percent
from tasks.reports.performance import difference_rows, performance_sections
from tasks.reports.stored import Group, RunTables, Terms
from tasks.results.lines import stored_lines
from tasks.status import sentences
from tasks.workspace.facts import Evidence


def evaluation_page(folder: Path, source: str) -> Page:
    (line,) = stored_lines(folder, "sites")
    name, verdict = source or "A file of predictions", line["verdict"]
    if line["suppressed"]:
        return Page(
            "Evaluation", name, "Evaluation", "Too few patients to judge", [Text(sentences.TOO_SMALL)], []
        )
    tolerance = Tolerance(line["tolerance_intercept"], line["tolerance_slope"])
    words = Words(line["event"], line["treated"], line["untreated"], line["unit"])
    stored = RunTables(folder, Terms(tolerance, line["threshold"], line["level"], words))
    (group,) = stored.groups[WHOLE]
    evidence = Evidence(rule="one_look", **{key: line[key] for key in line.keys() & Evidence.model_fields})
    found, said = [finding["text"] for finding in group.shown("findings")], sentences.VERDICTS[verdict]
    no_threshold = f"To see who is {words.treated} and who is missed, give --threshold or --cost-ratio."
    entries: list[tuple[str, Blocks | str]] = [
        ("Please note", line["caution"]),
        ("Follow-up", line["follow_up"]),
        ("What was seen", sentences.seen(evidence, words, dated=False)),
        (brief.per_1000_of(words), brief.for_patients(group) or no_threshold),
        (
            "The real threshold",
            brief.really_applied(stored.terms, evidence) if verdict in ("breach", "warning") else "",
        ),
        ("Findings", brief.findings(found)),
    ]
    badges = [brief.badge(verdict), *[Badge("Findings", "caution")] * bool(found)]
    card = Card(plural(line["patients"], "patient"), badges, [brief.answer(verdict), Facts(entries)])
    left_out = line["rows_read"] - line["n"] * line["imputations"]
    provenance = [
        ("File", f"{name}; its SHA-256 begins {line['run_id'].removeprefix('evaluate-')}"),
        (
            "Rows",
            f"{count(line['rows_read'])} read, {count(left_out)} left out",
        ),
        ("Weights", brief.weights_in_words(line["weight"], bool(line["follow_up"]))),
        ("Imputations", f"{line['imputations']:,}, pooled by Rubin's rules" * (line["imputations"] > 1)),
        ("Risks of 0 or 1", count(line["limited"])),
        ("Threshold", percent(line["threshold"]) if line["threshold"] else "None given"),
        ("Tolerance", brief.tolerance_in_words(stored.terms)),
    ]
    guide = "This is one look at one file. Repeated every night, it would raise false alarms."
    sections = [*performance_sections(group), *_comparisons(group), _prevalence(group)]
    sections.append(Section("Provenance", guide, [Facts(provenance)]))
    headline = capital(said.meaning) + (" on average" if found and verdict == "ok" else "")
    return Page("Evaluation", name, "Evaluation", headline, [card, brief.no_diagnosis(words)], sections)


def _comparisons(group: Group) -> Iterator[Section]:
    pairs = group.stored.split("comparison", "subgroup", "models")
    pairs = {key: lines for key, lines in pairs.items() if key[0] == WHOLE}
    for (_, models), lines in pairs.items():
        guide = f"{models} This is B less A. Chance could explain a range that spans 0."
        table = Table(
            ["Measure", "Change"],
            difference_rows(lines, group.terms.words),
            f"Both models, on {group.patients}",
        )
        yield Section(
            "The second model" if len(pairs) == 1 else f"Beside {lines[0]['other']}", guide, [table]
        )


def _prevalence(group: Group) -> Section | None:
    after = {line["metric"]: line for line in group.lines("adjusted_metrics") if line["subgroup"] == WHOLE}
    if not after:
        return None
    names = ("oe_ratio", "intercept", "slope", "ici", "brier")
    rows = [metric_row(name, group.terms.words, group.metrics[name], after[name]) for name in names]
    return Section(
        "Adjusting for the base rate",
        "Every risk is moved to suit this file's event rate. A fault that remains is a deeper one.",
        [
            Text(group.lines("prevalence")[0]["conclusion"]),
            Table(["Measure", "Before", "After"], rows, group.about),
        ],
    )
