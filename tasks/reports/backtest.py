"""A backtest's report: when monitoring would have spoken, and what updating would have gained."""

from datetime import date
from pathlib import Path

from tasks.audit.evidence import MOVED, Line
from tasks.reports import brief, figures, methods, status
from tasks.reports.blocks import (
    Blocks,
    Card,
    Cell,
    Facts,
    Figures,
    Fold,
    Page,
    Row,
    Section,
    Table,
    Text,
    first_few,
)
from tasks.reports.chart import Chart, date_axis
from tasks.reports.numbers import count, estimate, in_words, per_1000, plural, rounded
from tasks.reports.performance import COUNTS
from tasks.reports.run import open_run, page_of
from tasks.reports.stored import ALL, Stored
from tasks.workspace.manifest import Manifest
from tasks.workspace.versions import KINDS

POLICIES = {"never_updated": "Never updating", "updated": "Updating"}
MARKS = {"warning": "warning", "breach": "breach", "update": "update", "reestimate": "update"}


def backtest_page(folder: Path, manifest: Manifest) -> Page:
    run = open_run(folder, manifest)
    stored, alerts = run.stored, methods.alerts(run)
    sites = [line for line in stored.lines("backtest_sites") if line["site"] != ALL]
    if not sites:
        return page_of(run, "Nothing could be replayed", alerts, [])
    sites.sort(
        key=lambda line: (-(line["updates"] or 0), not line["first_breach"], not line["first_warning"])
    )
    updated = sum(bool(line["updates"]) for line in sites)
    where = f"{updated:,} of {plural(len(sites), 'site')}" if len(sites) > 1 else sites[0]["site"]
    headline = f"Nightly monitoring would have updated the model at {where}"
    rows: list[Row] = [
        [
            Cell(line["site"], href=f"#site-{number}"),
            Cell(badges=status.badges([line["verdict"]])),
            _story(line),
        ]
        for number, line in enumerate(sites)
    ]
    folds = [
        Fold(
            it["site"], _site(stored, it), f"site-{number}", long=True, open=number < max(min(updated, 3), 1)
        )
        for number, it in enumerate(sites)
    ]
    opening = [
        *alerts,
        Text(
            "Past patients were replayed night by night, with each update released at once. No model changed."
        ),
        Card("Beside never updating", [], _effect(stored, stored.of_site("backtest_sites", ALL)[0])),
        *first_few(["Site", "At the end", "What would have happened"], rows, "sites"),
    ]
    guide = "The intercept and slope should stay in the shaded tolerance. Only open sites are printed."
    never = "Nightly monitoring would never have updated the model"
    return page_of(run, headline if updated else never, opening, [Section("Each site", guide, folds)])


def _story(line: Line) -> str:
    if line["suppressed"]:
        return brief.TOO_SMALL
    parts = [f"First {name} on {day}." for name in ("warning", "breach") if (day := line[f"first_{name}"])]
    parts += [f"{plural(line['updates'], 'update')}."] if line["updates"] else []
    parts += [f"Waiting for {line['waiting_for']}."] if line["waiting_for"] else []
    return " ".join(parts) or "No signal."


def _effect(stored: Stored, line: Line) -> Blocks:
    if line["suppressed"]:
        return [Text(brief.TOO_SMALL)]
    policies = {it["policy"]: it for it in stored.of_site("backtest_benefit", line["site"])}
    rows = [
        (Cell(label), [policies[name][it] / line["n"] for it in COUNTS]) for name, label in POLICIES.items()
    ]
    gain = in_words(estimate(line, per_1000, "gain", "gain_"))
    unsure = line["gain_low"] is None or line["gain_low"] <= 0 <= line["gain_high"]
    told = rounded if line["site"] == ALL and stored.hides_a_site else count
    benefit = (
        f"Updating changes net benefit by {gain} events per 1,000 patients, after allowing for needless "
        f"admissions.{' Chance could explain that.' if unsure else ''}"
    )
    entries: list[tuple[str, Blocks | str]] = [
        ("Replayed", f"Patients: {told(line['n'])}. Events: {told(line['events'])}."),
        ("Per 1,000 patients", brief.per_thousand(rows)),
        ("Net benefit", benefit if line["updates"] else "The same, as no update was made."),
    ]
    return [Facts(entries)]


def _day(text: str) -> int:
    return date.fromisoformat(text).toordinal()


def _trend(stored: Stored, site: str, metric: str, periods: list[Line]) -> Chart:
    timeline = stored.of_site("backtest_timeline", site)
    days = [_day(it[end]) for it in periods for end in ("start", "end")] + [
        _day(it["date"]) for it in timeline
    ]
    points = [
        it | {"day": (_day(it["start"]) + _day(it["end"])) / 2}
        for it in periods
        if it["metric"] == metric and it["estimate"] is not None
    ]
    values = [it["estimate"] for it in points]
    chart = figures.trend_chart(metric, stored.terms.tolerance, date_axis(min(days), max(days)), values)
    for policy, label in POLICIES.items():
        series = [it for it in points if it["policy"] == policy]
        figures.add_series(chart, series, "" if policy == "updated" else "rival", label)
    for entry in timeline:
        if entry["event"] in MARKS:
            figures.add_mark(chart, _day(entry["date"]), MARKS[entry["event"]])
    return chart


def _entry(entry: Line) -> Row:
    if entry["kind"]:
        text = f"{KINDS[entry['kind']].capitalize()}{', provisional' if entry['provisional'] else ''}."
    elif entry["event"] == "waiting":
        text = f"For {entry['waiting_for']}."
    elif entry["change_date"]:
        text = f"{MOVED[entry['moved']].capitalize()} most likely changed on {entry['change_date']}."
    else:
        text = "The evidence of a change fell back."
    return [entry["date"], entry["event"].replace("reestimate", "re-estimate").capitalize(), text]


def _site(stored: Stored, line: Line) -> Blocks:
    site = line["site"]
    periods = [it for it in stored.of_site("backtest_calibration", site) if not it["suppressed"]]
    timeline = [_entry(entry) for entry in stored.of_site("backtest_timeline", site)]
    return [
        *_effect(stored, line),
        periods and Figures([_trend(stored, site, metric, periods) for metric in figures.IDEAL]),
        timeline and Table(["Night", "Event", "Detail"], timeline, style="sites"),
    ]
