"""A site's own page, which is always current: its status, its trend, and its versions and decisions."""

from tasks.reports import OVERVIEW, brief, site_key, status, trends
from tasks.reports.blocks import Cell, Links, Page, Row, Section, Table, Text
from tasks.reports.digest import Digest, History
from tasks.reports.view import View
from tasks.status import sentences
from tasks.workspace.chain import number_of
from tasks.workspace.sites import SiteRecord


def site_page(view: View, past: Digest, name: str, stamp: str) -> Page:
    record, refusal = view.state.sites.get(name), view.state.refusals.get(name)
    runs = {
        "last judged this site": record and record.evidence.run_id,
        "refused an extract": refusal and refusal.run_id,
    }
    entries = {remark: past.by_id[run_id] for remark, run_id in runs.items() if run_id}
    links = [
        (f"../{it.page}#{site_key(name)}", it.title, remark) for remark, it in entries.items() if it.page
    ]
    card = status.card(view, name, ("Full results", links and [Links(links)]))
    sections: list[Section | None] = []
    byline = "Today's status"
    if record:
        if view.terms.dated and record.evidence.last_date:
            byline += f", on patients up to {sentences.day(record.evidence.last_date)}"
        history = past.sites.get(name, History())
        drawn = trends.trends(history, record, view.terms.tolerance)
        compared = view.compared(name)
        sections = [
            Section("Over time", trends.GUIDE, [drawn]) if drawn else None,
            _decisions(record, history, past),
            compared.section() if compared else None,
        ]
    headline = sentences.headline([view.status.sites[name]])
    opening = [card, brief.no_diagnosis(view.terms.words)]
    return Page(name, view.name, byline, headline, opening, sections, "In detail", f"../{OVERVIEW}", stamp)


def _decisions(record: SiteRecord, history: History, past: Digest) -> Section:
    told = [(it.run_id, it.on, it.data_date, sentences.happened(it), it.reason) for it in record.log]
    told += [(run_id, on, None, text, reason) for run_id, on, text, reason in history.decisions]
    rows: list[Row] = [
        [
            Cell((made := past.by_id[run_id]).title, href=made.page and f"../{made.page}"),
            Cell(note=sentences.day(on)),
            Cell(note=f"patients to {sentences.day(data_date)}" if data_date else ""),
            Cell(text, f"Reason: {reason}" if reason else ""),
        ]
        for run_id, on, data_date, text, reason in sorted(told, key=lambda it: number_of(it[0]))[::-1]
    ]
    table = Table(["Record", "Date", "Data", "What happened"], rows, style="sites")
    nothing = Text(f"None. Patients here have always been scored by {sentences.named(record.in_use)}.")
    return Section("Proposals, releases and decisions", "Newest first.", [table if rows else nothing])
