"""The workspace's `index.html`: every site, worst first, and a link to every record."""

from itertools import groupby

from expectations.plan import load_plan
from tasks.reports import brief, figures, status
from tasks.reports.blocks import Cell, Figures, Fold, Links, Page, Row, Section, Text, first_few
from tasks.reports.chart import Axis, Chart, date_axis
from tasks.reports.digest import Digest, History, current_digest
from tasks.reports.methods import across_sites, terms_of
from tasks.reports.numbers import plural
from tasks.reports.stored import Terms
from tasks.workspace.chain import current_state, number_of
from tasks.workspace.headlines import full_action
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import WHOLE_FILE, State

MOST_OPEN = 6
RECENT_RECORDS = 15


def overview_page(workspace: Workspace) -> Page:
    found, state = current_digest(workspace), current_state(workspace)
    names = sorted({*state.sites, *state.refusals} - {WHOLE_FILE})
    held = {site: status.of_site(state.sites.get(site), refused=site in state.refusals) for site in names}
    held = dict(sorted(held.items(), key=lambda item: status.rank(item[1])))
    links = {run_id: f"runs/{run_id}/{name}" for run_id, _, name, _ in found.records}
    unread = state.refusals.get(WHOLE_FILE)
    header = ["Site", "Status", "Last data", "Can the score be trusted?"]
    rows = [_row(state, site, its, found.sites.get(site, History()), links) for site, its in held.items()]
    opening = [
        Text(f"Run {number_of(unread.run_id)} could not read an extract. {' '.join(unread.reasons)}", "alert")
        if unread
        else None,
        Text(status.tally(held.values()), "note") if len(held) > MOST_OPEN else None,
        *first_few(header, rows, "sites", most=20),
        brief.NO_DIAGNOSIS,
    ]
    title = "calwatch"
    sections: list[Section | None] = []
    if state.plan_run:
        plan = load_plan(workspace.runs / state.plan_run / "plan.yaml")
        title, terms = plan.name, terms_of(plan)
        sections = [_trends(found, held, terms), _forest(found, state, list(held), terms)]
    byline = f"Overview of {plural(len(held), 'site')} and {plural(len(found.records), 'record')}"
    byline += f", to {_when(found.records[-1][0])} UTC" if found.records else ""
    headline = status.headline(held) if held else "No site has been judged yet"
    return Page(title, byline, headline, opening, [*sections, _records(found, links)], "In detail")


def _row(state: State, site: str, held: list[str], history: History, links: dict[str, str]) -> Row:
    standing, refusal = state.sites.get(site), state.refusals.get(site)
    notes = refusal.reasons[:1] if refusal else []
    if "ok" in held and history.last.get("verdict") == "ok":
        notes.append(brief.not_excluded(history.last))
    if standing and held != ["ok"]:
        notes.append(full_action(standing))
    run_id = refusal.run_id if refusal else standing and standing.evidence_run
    return [
        Cell(site, href=links.get(run_id or "", "")),
        Cell(badges=status.badges(held)),
        Cell(note=str(standing.last_extract) if standing else "none"),
        Cell(status.answer(held), " ".join(notes)),
    ]


def _trend(history: History, metric: str, days: Axis, terms: Terms) -> Chart:
    series = (
        (day, intercept if metric == "intercept" else slope) for day, intercept, slope in history.points
    )
    points = [{"day": day, "estimate": value, "low": low, "high": high} for day, (value, low, high) in series]
    values = [point["estimate"] for point in points if point["estimate"] is not None]
    chart = figures.trend_chart(metric, terms.tolerance, days, values)
    figures.add_series(chart, points)
    for day, event in history.marks:
        if days.holds(day):
            figures.add_mark(chart, day, event)
    return chart


def _trends(found: Digest, held: dict[str, list[str]], terms: Terms) -> Section | None:
    drawn = {site: history for site in held if (history := found.sites.get(site)) and history.points}
    if not drawn:
        return None
    every = [point[0] for history in drawn.values() for point in history.points]
    days = date_axis(min(every), max(every))
    folds = [
        Fold(
            site,
            [Figures([_trend(history, metric, days, terms) for metric in figures.IDEAL])],
            badges=status.badges(held[site]),
            long=True,
            open=number < MOST_OPEN,
        )
        for number, (site, history) in enumerate(drawn.items())
    ]
    guide = (
        "Each dot is the estimate behind a verdict, with its 95% interval, at the date of its last patient. "
        "An intercept above 0 means risks are too low; a slope below 1, too extreme. After an update the "
        "new version starts on few patients, so dots may stray by chance: only the marks are signals."
    )
    return Section("Over time", guide, folds)


def _forest(found: Digest, state: State, sites: list[str], terms: Terms) -> Section | None:
    rows = []
    for site in sites:
        if (standing := state.sites.get(site)) and (history := found.sites.get(site)):
            roles = {standing.in_use: "in use", standing.latest: "awaits release"}
            rows += [
                (Cell(site, role if len(roles) > 1 else ""), history.metrics[model])
                for model, role in roles.items()
                if model in history.metrics
            ]
    guide = "Each site's newest figures, with 95% intervals, against the shaded tolerance."
    if found.pooled:
        guide += f" The pooling is of the versions judged in run {number_of(found.pooled[0]['run_id'])}."
    return Section("Across sites", guide, across_sites(rows, found.pooled, terms)) if rows else None


def _when(run_id: str) -> str:
    stamp = run_id.partition("-")[2]
    return f"{stamp[:4]}-{stamp[4:6]}-{stamp[6:8]} {stamp[9:11]}:{stamp[11:13]}"


def _records(found: Digest, links: dict[str, str]) -> Section:
    entries = [
        (links[run_id], f"{kind.capitalize()} {number_of(run_id)}", f"{_when(run_id)} · {said}")
        for run_id, kind, _, said in reversed(found.records)
    ]
    months = groupby(entries[RECENT_RECORDS:], key=lambda entry: entry[2][:7])
    earlier = [Fold(f"Earlier, in {month}", [Links(list(its))], long=True) for month, its in months]
    guide = "Every run and every person's decision, newest first. Times are UTC."
    return Section("Records", guide, [Links(entries[:RECENT_RECORDS]), *earlier])
