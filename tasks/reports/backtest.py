"""A backtest's report: when monitoring would have spoken, and what updating would have gained."""

from datetime import date

from calcore.charts.evaluation import weighted
from calcore.charts.marks import Chart
from calcore.words import WHOLE, capital, plural
from tasks.reports import brief, figures, methods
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
from tasks.reports.chart import date_axis
from tasks.reports.numbers import count, estimate, four, in_words, places, rounded
from tasks.reports.record import Run
from tasks.reports.run import BACK, page_of
from tasks.reports.stored import COUNTS, RunTables
from tasks.results.lines import Line
from tasks.status import sentences
from tasks.workspace.versions import KINDS

POLICIES = {"never_updated": "The first version", "updated": "Updated versions"}
MARKS = {"warning": "warning", "breach": "breach", "update": "Update", "reestimate": "Update"}
EVENTS = {"reestimate": "Refinement", "cleared": "Signal ends"}


def backtest_page(run: Run) -> Page:
    stored, alerts = run.stored, methods.alerts(run)
    sites = [line for line in stored.lines("backtest_sites") if line["site"] != WHOLE]
    if not sites:
        return page_of(run, "Nothing could be replayed", alerts, [])
    sites.sort(
        key=lambda line: (-(line["updates"] or 0), not line["first_breach"], not line["first_warning"])
    )
    (whole,), updated = stored.of_site("backtest_sites", WHOLE), sum(bool(line["updates"]) for line in sites)
    where = f"{updated:,} of {plural(len(sites), 'site')}" if len(sites) > 1 else sites[0]["site"]
    rows: list[Row] = [
        [
            Cell(line["site"], href=f"#site-{number}"),
            Cell(badges=[brief.badge(line["verdict"])]),
            _story(line),
        ]
        for number, line in enumerate(sites)
    ]
    folds = [
        Fold(
            it["site"],
            [*_site(stored, it), BACK if len(sites) > 1 else None],
            f"site-{number}",
            [brief.badge(it["verdict"])],
            long=True,
            open=bool(it["first_breach"]) or len(sites) == 1,
        )
        for number, it in enumerate(sites)
    ]
    done = f"That would have updated the model at {where}." if updated else "No update would have been made."
    opening = [
        *alerts,
        Text(
            f"Past patients were replayed night by night, and each proposal was released once cleared. {done}"
        ),
        Card("Beside never updating", [], _effect(stored, whole)),
        *first_few(["Site", "Verdict on the last version", "What would have happened"], rows, "sites"),
        Text("This is only a replay. The versions that score today's patients are as they were.", "note"),
    ]
    guide = "The intercept and slope should stay in the shaded tolerance. Only open sites are printed."
    return page_of(run, sentences.EFFECTS[whole["effect"]], opening, [Section("Each site", guide, folds)])


def _spoken(text: str) -> str:
    return sentences.day(date.fromisoformat(text))


def _story(line: Line) -> str:
    if line["suppressed"]:
        return sentences.TOO_SMALL
    days = {line["first_warning"]: "warning", line["first_breach"]: "breach"}
    parts = [f"First {name} on {_spoken(day)}." for day, name in days.items() if day]
    parts += [f"{plural(line['updates'], 'update')}. {sentences.EFFECTS[line['effect']]}."] * bool(
        line["updates"]
    )
    parts += ["It had ended by the last night."] * bool(
        parts and line["verdict"] not in MARKS and not line["updates"]
    )
    parts += [f"Waiting for {line['waiting_for']}."] if line["waiting_for"] else []
    return " ".join(parts) or "No signal."


def _effect(stored: RunTables, line: Line) -> Blocks:
    if line["suppressed"]:
        return [Text(sentences.TOO_SMALL)]
    policies, words = (
        {it["policy"]: it for it in stored.of_site("backtest_benefit", line["site"])},
        stored.terms.words,
    )
    if not policies:
        return [Text("Too few patients were followed to the horizon to tell.")]
    shown = POLICIES if line["updates"] else dict(list(POLICIES.items())[:1])
    rows = [
        (Cell(label), [weighted(policies[name], it) / weighted(policies[name], "n") for it in COUNTS])
        for name, label in shown.items()
    ]
    told = rounded if line["site"] == WHOLE and stored.hides_a_site else count
    gain = in_words(estimate(line, lambda it: places(2, "+")(1000 * it), "gain", "gain_"))
    loss = in_words(estimate(line, places(4, "+"), "log_loss_change", "log_loss_change_"))
    was, now = (four(policies[name]["log_loss"]) for name in POLICIES)
    benefit = (
        f"Were the decisions better? {_judged(line, 'gain', 1)} Updating changes net benefit by {gain} "
        f"{words.cases} per 1,000 {words.unit}s, after allowing for those {words.treated} needlessly."
    )
    closer = (
        f"Were the risks closer to what happened? {_judged(line, 'log_loss_change', -1)} "
        f"Log loss, where lower is better, goes from {was} to {now}: a change of {loss}."
    )
    caption = f"On the same {words.unit}s: {told(line['n'])}, with {told(line['events'])} {words.cases}"
    entries: list[tuple[str, Blocks | str]] = [
        ("Net benefit", benefit if line["updates"] else ""),
        ("Log loss", closer if line["updates"] else ""),
        (brief.per_1000_of(words), brief.per_thousand(rows, words, caption)),
    ]
    return [Facts(entries)]


def _judged(line: Line, name: str, better: int) -> str:
    low, high = line[f"{name}_low"], line[f"{name}_high"]
    if low is None or low <= 0 <= high:
        return "There is no clear difference."
    return "Yes." if low * better > 0 else "No, they were worse."


def _day(text: str) -> int:
    return date.fromisoformat(text).toordinal()


def _trend(stored: RunTables, site: str, metric: str, periods: list[Line]) -> Chart:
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
    updated = any(entry["kind"] for entry in timeline)
    for policy, label in list(POLICIES.items())[: 1 + updated]:
        series = [it for it in points if it["policy"] == policy]
        figures.add_series(chart, series, "rival" if updated and policy != "updated" else "", label)
    for entry in timeline:
        if entry["event"] in MARKS:
            figures.add_mark(chart, _day(entry["date"]), MARKS[entry["event"]])
    return chart


def _entry(entry: Line) -> Row:
    if entry["kind"]:
        text = f"{capital(KINDS[entry['kind']])}{', on few events so far' if entry['provisional'] else ''}."
    elif entry["event"] == "waiting":
        text = f"For {entry['waiting_for']}."
    elif entry["change_date"]:
        text = f"{capital(sentences.MOVED[entry['moved']])} changed on about {_spoken(entry['change_date'])}."
    else:
        text = "The evidence of a change fell back."
    return [_spoken(entry["date"]), EVENTS.get(entry["event"]) or capital(entry["event"]), text]


def _site(stored: RunTables, line: Line) -> Blocks:
    site = line["site"]
    periods = [it for it in stored.of_site("backtest_calibration", site) if not it["suppressed"]]
    timeline = [_entry(entry) for entry in stored.of_site("backtest_timeline", site)]
    return [
        *_effect(stored, line),
        periods and Figures([_trend(stored, site, metric, periods) for metric in figures.IDEAL]),
        timeline and Table(["Night", "What", "Detail"], timeline, style="sites"),
    ]
