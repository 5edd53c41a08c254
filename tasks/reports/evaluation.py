"""The report of `calwatch evaluate`: one file of predictions, with no plan and no workspace."""

from pathlib import Path

from calcore.verdict import Tolerance
from tasks.audit.evidence import stored_lines
from tasks.reports import brief, status
from tasks.reports.blocks import Blocks, Card, Facts, Page, Section, Table, Text
from tasks.reports.metrics import metric_row
from tasks.reports.numbers import count, percent, sentence
from tasks.reports.performance import difference_rows, performance_sections
from tasks.reports.stored import ALL, Group, Stored, Terms
from tasks.workspace.headlines import VERDICTS


def evaluation_page(folder: Path, source: str) -> Page:
    (line,) = stored_lines(folder, "sites")
    title, verdict = source or "A file of predictions", line["verdict"]
    if line["suppressed"]:
        return Page(title, "calwatch evaluate", "Too few patients to judge", [Text(brief.TOO_SMALL)], [])
    tolerance = Tolerance(line["tolerance_intercept"], line["tolerance_slope"])
    stored = Stored(folder, Terms(tolerance, line["threshold"], line["level"]))
    (group,) = stored.groups[ALL]
    found = [finding["text"] for finding in group.shown("findings")]
    held = status.statuses(verdict, findings=bool(found))
    no_threshold = "To see who is admitted and missed, give --threshold or --cost-ratio."
    entries: list[tuple[str, Blocks | str]] = [
        ("What was seen", [Text(sentence(line["reason"]))] if verdict == "breach" else brief.evidence(line)),
        ("Per 1,000 patients", brief.for_patients(group) or no_threshold),
        ("The real threshold", brief.really_applied(group) if verdict in ("breach", "warning") else ""),
        ("Findings", brief.findings(found)),
    ]
    answer = Text(f"Can the score be trusted? {status.answer(held)}", "answer")
    card = Card(f"{count(line['n'])} patients", status.badges(held), [answer, Facts(entries)])
    provenance = [
        ("File", f"{title}; its SHA-256 begins {line['run_id'].removeprefix('evaluate-')}"),
        ("Rows", f"{count(line['rows_read'])} read, {count(line['rows_read'] - line['n'])} left out"),
        ("Risks of 0 or 1", count(line["limited"])),
        ("Threshold", percent(line["threshold"]) if line["threshold"] else "None given"),
        ("Tolerance", brief.tolerance_in_words(stored.terms)),
    ]
    guide = "This is one look at one file. Repeated every night, it would raise false alarms."
    sections = [*performance_sections(group), _comparison(group), _prevalence(group)]
    sections.append(Section("Provenance", guide, [Facts(provenance)]))
    headline = sentence(VERDICTS[verdict]).rstrip(".") + (" on average" if found and verdict == "ok" else "")
    return Page(title, "calwatch evaluate", headline, [card, brief.NO_DIAGNOSIS], sections)


def _comparison(group: Group) -> Section | None:
    lines = [line for line in group.lines("comparison") if line["subgroup"] == ALL]
    guide = (
        "The second model less the first, on the same patients. Chance could explain a range that spans 0."
    )
    table = Table(["Measure", "Change"], difference_rows(lines))
    return Section("The second model", guide, [table]) if lines else None


def _prevalence(group: Group) -> Section | None:
    after = {line["metric"]: line for line in group.lines("adjusted_metrics") if line["subgroup"] == ALL}
    if not after:
        return None
    names = ("oe_ratio", "intercept", "slope", "ici", "brier")
    rows = [metric_row(name, group.metrics[name], after[name]) for name in names]
    return Section(
        "Adjusting for the base rate",
        "Every risk is moved to suit this file's event rate. A fault that remains is a deeper one.",
        [Text(group.lines("prevalence")[0]["conclusion"]), Table(["Measure", "Before", "After"], rows)],
    )
