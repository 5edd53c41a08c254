"""The workspace's `index.html`: every site, worst first, and a link to every record."""

from itertools import groupby

from calcore.words import plural
from tasks.reports import brief, figures, site_page_name, status, trends
from tasks.reports.blocks import Blocks, Card, Cell, Fold, Links, Page, Section, Text, first_few
from tasks.reports.digest import Digest
from tasks.reports.numbers import as_line
from tasks.reports.view import View
from tasks.status import sentences

MOST_TRENDS = 6
RECENT_RECORDS = 15


def overview_page(view: View, past: Digest, stamp: str) -> Page:
    sites, unread = view.status.sites, view.state.unplaced
    rows = [
        status.row(
            it, site_page_name(name), "" if len(status.badges(it)) == 1 and it.verdict == "ok" else it.action
        )
        for name, it in sites.items()
    ]
    network = view.status.network
    together = [
        Text(f"Taken together, {sentences.VERDICTS[network.verdict].meaning}.", "answer"),
        Text(network.evidence),
        brief.AVERAGE,
    ]
    card = (
        Card("All sites together", [brief.badge(network.verdict)], together)
        if len(view.state.watched) > 1
        else None
    )
    leads = len(sites) > sentences.MOST_TO_LEAD or any(it.shares_fault for it in view.state.sites.values())
    opening = [
        Text(sentences.not_taken(unread), "alert") if unread else None,
        Text(view.status.waiting, "alert") if view.status.waiting else None,
        card if leads else None,
        Text(status.tally(sites.values()), "note") if len(sites) > MOST_TRENDS else None,
        *first_few(status.HEADER, rows, "sites", 20, status.CAPTION),
        None if leads else card,
        brief.no_diagnosis(view.terms.words),
    ]
    byline = f"Overview of {plural(len(sites), 'site')}, as of {sentences.day(view.status.as_of)}"
    sections = [_trends(view, past), _forest(view), _records(past)]
    return Page(
        "Overview", view.name, byline, view.status.headline, opening, sections, "In detail", stamp=stamp
    )


def _trends(view: View, past: Digest) -> Section | None:
    blocks: list[Fold | Text] = []
    for name, site in view.status.sites.items():
        record, history = view.state.sites.get(name), past.sites.get(name)
        # One dot is no trend, and the forest plot has it.
        if record and history and len(history.in_use) > 1:
            if len(blocks) == MOST_TRENDS:
                blocks.append(Text("The other sites' trends are on their own pages.", "note"))
                break
            drawn: Blocks = [trends.trends(history, record, view.terms.tolerance)]
            blocks.append(Fold(name, drawn, badges=status.badges(site)[:1], long=True, open=True))
    return Section("Over time", trends.GUIDE, blocks) if blocks else None


def _forest(view: View) -> Section | None:
    rows = []
    for name in view.status.sites:
        if (record := view.state.sites.get(name)) and (evidence := record.evidence).n:
            note = (
                f"{sentences.named(record.in_use)}, {plural(evidence.patients or evidence.n or 0, 'patient')}"
            )
            metrics = {metric: as_line(evidence.figure(metric)) for metric in figures.IDEAL}
            rows.append((Cell(name, note, site_page_name(name)), metrics))
    guide = "The figures behind each verdict, with 95% intervals, against the shaded tolerance."
    caption = (
        "Each site's version in use, on the patients since its change, "
        "or on all that it has met if there was none"
    )
    return (
        Section("Across sites", guide, [figures.forest("Site", rows, view.terms.tolerance, caption)])
        if rows
        else None
    )


def _when(run_id: str) -> str:
    stamp = run_id.partition("-")[2]
    return f"{stamp[:4]}-{stamp[4:6]}-{stamp[6:8]} {stamp[9:11]}:{stamp[11:13]}"


def _records(past: Digest) -> Section:
    entries = [(it.page, it.title, f"{_when(it.run_id)} · {it.gist}") for it in reversed(past.records)]
    months = groupby(entries[RECENT_RECORDS:], key=lambda entry: entry[2][:7])
    earlier = [Fold(f"Earlier, in {month}", [Links(list(its))], long=True) for month, its in months]
    guide = "Every run and every person's decision, newest first, as things stood then. Times are UTC."
    return Section("Records", guide, [Links(entries[:RECENT_RECORDS]), *earlier])
