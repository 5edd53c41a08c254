"""The page of a run or of a person's decision: the brief, and the technical report below it."""

from calcore.words import WHOLE, amount, capital
from tasks.reports import OVERVIEW, brief, methods, status
from tasks.reports.blocks import Blocks, Card, Cell, Facts, Fold, Items, Links, Page, Section, Text, first_few
from tasks.reports.comparison import Compared
from tasks.reports.numbers import rounded
from tasks.reports.performance import performance_sections
from tasks.reports.record import Run
from tasks.reports.sites import SiteReport
from tasks.reports.stored import Group
from tasks.results.lines import fit_lines
from tasks.status import sentences
from tasks.status.decisions import decided
from tasks.status.effects import effect
from tasks.workspace.chain import number_of
from tasks.workspace.decisions import Accept, OnVersions, Reject, Release

MOST_CARDS = sentences.MOST_TO_LEAD
UNTESTED = f"{brief.QUESTION} Not known yet: no rows were held out, so only new data can test it."
BACK = Links([("#brief", "Back to the list of sites", "")])


def page_of(run: Run, headline: str, opening: Blocks, sections: list[Section | None]) -> Page:
    manifest = run.manifest
    title = f"{capital(manifest.kind)} {number_of(manifest.run_id)}"
    byline = f"{title}, as things stood on {sentences.day(manifest.today)}"
    byline += f" · extract of {sentences.day(manifest.data_date)}" if manifest.data_date else ""
    notes = methods.run_notes(run)
    closing = [notes and Facts([("Please note", brief.findings(notes))]), brief.no_diagnosis(run.plan.said)]
    sections = [*sections, methods.rows_section(run), methods.gate_section(run), methods.model_section(run)]
    sections.append(methods.provenance_section(run))
    return Page(
        title, run.plan.name, byline, headline, [*opening, *closing], sections, home=f"../../{OVERVIEW}"
    )


def run_page(run: Run) -> Page:
    manifest = run.manifest
    sites = [SiteReport(run, result) for result in sorted(manifest.sites, key=sentences.rank)]
    judged = [site for site in sites if site.group]
    whole = run.stored.groups.get(WHOLE, [None])[0] if len(judged) > 1 else None
    found = [it.judgement for it in sites]
    untested = bool(sites) and all(it and it.evidence.cohort == "holdout" for it in found) and not judged
    carded = len(sites) <= MOST_CARDS and not untested
    card = _whole_card(run, whole, len(judged)) if whole else None
    opening = [
        *methods.alerts(run, [site.result.site for site in sites]),
        _decision_card(run),
        Text(UNTESTED, "answer") if untested else None,
        None if carded else card,
        *(_site_table(sites) if len(sites) > 1 and not untested else []),
        *(site.card(site.anchor) for site in sites if carded),
        card if carded else None,
        *(Text(text) for text in ([] if judged else fit_lines(run.stored.folder))),
    ]
    if len(sites) <= 1 or untested:
        sections = [section for site in sites for section in site.sections()]
    else:
        sections = [_across(run, judged), _each(sites, carded), _together(whole)]
    headline = "The model is fitted, and has yet to meet new patients" if untested else _headline(run)
    return page_of(run, headline, opening, sections)


def _headline(run: Run) -> str:
    manifest = run.manifest
    if manifest.decision and manifest.kind != "run":
        return decided(manifest.decision)
    if manifest.failure:
        return "No model could be made"
    if manifest.extracts and all(extract.failed_pull for extract in manifest.extracts):
        return "Nothing could be pulled, and nothing was changed"
    if manifest.refused and not any(extract.rows_file for extract in manifest.extracts):
        unread = all(extract.unreadable for extract in manifest.extracts)
        return f"The extract {'could not be read' if unread else 'was refused'}, and nothing was changed"
    if manifest.waiting:
        return "There is no model until both feeds have come"
    if not manifest.sites:
        return "Nothing new to judge"
    every = len(manifest.sites) == len(run.view.status.sites)
    headline = (
        run.view.status.headline
        if every
        else sentences.headline(
            manifest.sites, manifest.overall if len(manifest.judgements) == len(manifest.sites) > 1 else None
        )
    )
    return headline if manifest.judgements else f"Nothing new to judge. {headline}"


def _decision_card(run: Run) -> Card | None:
    """Who decided, why, and what the comparison showed when they did."""
    decision = run.manifest.decision
    if decision is None:
        return None
    entries: list[tuple[str, Blocks | str]] = [
        ("Decided by", f"{decision.by}, on {sentences.day(run.manifest.today)}"),
        ("Reason", decision.reason),
    ]
    if not isinstance(decision, OnVersions | Accept):
        notes = [(it["site"], it["text"]) for it in run.stored.lines("notes") if it["kind"] == "effect"]
        entries.append(("The effect", [Items(effect(run.before, run.plan, run.manifest, run.plan, notes))]))
    for name in decision.sites:
        site, before = run.view.state.sites.get(name), run.before.sites.get(name)
        told = [sentences.happened(it) for it in site.log if it.run_id == run.manifest.run_id] if site else []
        shown: Blocks = []
        if isinstance(decision, Release | Reject) and before and (proposal := before.proposal):
            compared = Compared.of(run.view.stored(proposal.evidence.run_id), name)
            checks = " ".join(it.text for it in sentences.checks(proposal, run.plan.said))
            shown = [Text(f"Its checks then: {checks}"), *(compared.brief() if compared else [])]
        told += ["Its extract was let through the gate."] * (decision.kind == "accept" and not told)
        entries += [(name, [Text(" ".join(told)), *shown])] * bool(told)
    return Card("The decision", [], [Facts(entries)])


def _site_table(sites: list[SiteReport]) -> Blocks:
    results = [site.result for site in sites]
    rows = [status.row(site.result, f"#{site.anchor}") for site in sites]
    tally = Text(status.tally(results), "note") if len(sites) > MOST_CARDS else None
    urgent = sum(it.verdict == "breach" and not it.acknowledged_until for it in results)
    return [tally, *first_few(status.HEADER, rows, "sites", min(max(urgent, MOST_CARDS), 20), status.CAPTION)]


def _whole_card(run: Run, whole: Group, sites: int) -> Card | None:
    size, network = whole.size, run.view.status.network
    if size["suppressed"]:
        return None
    if sites == len(run.view.state.watched):
        title, verdict, seen = "All sites together", network.verdict, network.evidence
    else:
        predicted = rounded(whole.expected) if whole.count is rounded else amount(whole.expected)
        counts = f"{whole.count(whole.observed)}, where {predicted} were predicted"
        title, verdict = f"These {sites:,} sites together", run.manifest.overall or ""
        seen = f"{whole.about}. {capital(whole.terms.words.events_column)}: {counts}."
    entries: list[tuple[str, Blocks | str]] = [
        ("What was seen", [Text(seen), brief.AVERAGE]),
        ("Findings", brief.findings([line["text"] for line in whole.shown("findings")])),
        (brief.per_1000_of(whole.terms.words), brief.for_patients(whole)),
    ]
    return Card(title, [brief.badge(verdict)] if verdict else [], [Facts(entries)])


def _across(run: Run, judged: list[SiteReport]) -> Section | None:
    rows = [
        (Cell(it.result.site, sentences.named(it.group.model), f"#{it.anchor}"), it.group.metrics)
        for it in judged
        if it.group
    ]
    guide = "Each site, with its 95% interval, against the shaded tolerance. Small sites stray by chance."
    which = "of the last 365 days, or of a first extract" if run.stored.nightly else "in its first extract"
    caption = f"Each site's version in use, on the patients {which}"
    blocks = methods.across_sites(rows, run.stored.lines("pooled"), run.stored.terms, caption)
    return Section("Across sites", guide, blocks) if rows else None


def _together(whole: Group | None) -> Section | None:
    sections = performance_sections(whole) if whole else []
    guide = "The patients of every site that this run judged, each scored by the version in use there."
    return (
        Section("The sites together", guide, [Fold("Full results", sections, long=True)])
        if sections
        else None
    )


def _each(sites: list[SiteReport], carded: bool) -> Section | None:
    """A site in breach is open, so that it is printed."""
    folds = [
        Fold(
            site.result.site,
            [*sections, BACK] if carded else [site.card(), sections and Fold("Full results", sections), BACK],
            "" if carded else site.anchor,
            status.badges(site.result)[:1],
            long=True,
            open=site.result.verdict == "breach",
        )
        for site in sites
        if (sections := site.sections()) or not carded
    ]
    guide = "Open a site for its results. Those in breach are open already, and only open sites are printed."
    return Section("Each site", guide, folds) if folds else None
