"""A run's report: the brief, and the technical report below it."""

from pathlib import Path

from expectations.plan import load_plan
from tasks.audit.evidence import fit_lines
from tasks.reports import OVERVIEW, brief, methods, status
from tasks.reports.blocks import Blocks, Card, Cell, Facts, Fold, Page, Section, Text, first_few
from tasks.reports.performance import performance_sections
from tasks.reports.sites import Run, Site
from tasks.reports.stored import ALL, Group, Stored
from tasks.workspace.chain import number_of
from tasks.workspace.manifest import Manifest

MOST_CARDS = 6
UNTESTED = "Can the score be trusted? Not known yet: no rows were held out, so only new data can test it."


def open_run(folder: Path, manifest: Manifest) -> Run:
    plan = load_plan(folder / "plan.yaml")
    return Run(manifest, plan, Stored(folder, methods.terms_of(plan)))


def page_of(run: Run, headline: str, opening: Blocks, sections: list[Section | None]) -> Page:
    manifest = run.manifest
    dates = [extract.as_of for extract in manifest.extracts]
    byline = f"{manifest.kind.capitalize()} {number_of(manifest.run_id)}, {manifest.at:%Y-%m-%d %H:%M} UTC"
    byline += f" · extract of {max(dates)}" if dates else " · no extract"
    notes = methods.run_notes(run)
    closing = [notes and Facts([("Please note", brief.findings(notes))]), brief.NO_DIAGNOSIS]
    sections = [methods.rows_section(run), methods.gate_section(run), methods.model_section(run), *sections]
    sections.append(methods.provenance_section(run))
    return Page(run.plan.name, byline, headline, [*opening, *closing], sections, home=f"../../{OVERVIEW}")


def run_page(folder: Path, manifest: Manifest) -> Page:
    run = open_run(folder, manifest)
    sites = [Site(run, result, f"site-{number}") for number, result in enumerate(manifest.sites)]
    sites.sort(key=lambda site: status.rank(site.held))
    judged = [site for site in sites if site.group(site.result.judged)]
    whole = run.stored.groups[ALL][0] if len(judged) > 1 else None
    cards = sites if len(sites) <= MOST_CARDS else [it for it in sites[:MOST_CARDS] if _urgent(it)]
    untested = bool(sites) and all(it.line and it.line["cohort"] == "holdout" for it in sites) and not judged
    cards = [] if untested else cards
    opening = [
        *methods.alerts(run, [site.result.site for site in sites]),
        Text(UNTESTED, "answer") if untested else None,
        *(_site_table(sites) if len(sites) > 1 and not untested else []),
        _whole_card(run, whole) if whole and len(sites) > MOST_CARDS else None,
        *(site.card(site.anchor) for site in cards),
        _whole_card(run, whole) if whole and len(sites) <= MOST_CARDS else None,
        *(Text(text) for text in ([] if judged else fit_lines(folder))),
    ]
    if len(sites) == len(cards) and len(judged) <= 1:
        sections = [section for site in judged for section in site.sections()]
    else:
        sections = [_across(run, judged), _together(whole), _each(sites, cards)]
    headline = (
        "The model is fitted, and has yet to meet new patients" if untested else _headline(manifest, sites)
    )
    return page_of(run, headline, opening, sections)


def _urgent(site: Site) -> bool:
    return status.badges(site.held)[0].tone in ("bad", "caution")


def _headline(manifest: Manifest, sites: list[Site]) -> str:
    if manifest.failure:
        return "No model could be made"
    if any(extract.unreadable for extract in manifest.extracts) and not any(it.line for it in sites):
        return "The extract could not be read, and nothing was changed"
    if not sites:
        return "Nothing new to judge"
    headline = status.headline({site.result.site: site.held for site in sites})
    fresh = manifest.refused or any(site.line for site in sites)
    return headline if fresh else f"Nothing new to judge. Last known: {headline[0].lower()}{headline[1:]}"


def _site_table(sites: list[Site]) -> Blocks:
    header = ["Site", "Status", "Can the score be trusted?"]
    tally = Text(status.tally(site.held for site in sites), "note") if len(sites) > MOST_CARDS else None
    return [tally, *first_few(header, [site.row() for site in sites], "sites", MOST_CARDS)]


def _whole_card(run: Run, whole: Group) -> Card | None:
    size, verdict = whole.size, run.manifest.overall
    if size["suppressed"]:
        return None
    found = [line["text"] for line in whole.shown("findings")]
    seen = (
        f"Patients: {whole.count(size['n'])}. Events: {whole.count(size['events'])}, "
        f"where {whole.count(whole.expected)} were predicted. An average can hide a site that is off."
    )
    entries: list[tuple[str, Blocks | str]] = [
        ("What was seen", seen),
        ("Findings", brief.findings(found)),
        ("Per 1,000 patients", brief.for_patients(whole)),
    ]
    held = status.statuses(verdict, findings=bool(found))
    return Card("All sites together", status.badges(held), [Facts(entries)])


def _across(run: Run, judged: list[Site]) -> Section | None:
    groups = [(site, site.group(site.result.judged)) for site in judged]
    rows = [(Cell(it.result.site, href=f"#{it.anchor}"), group.metrics) for it, group in groups if group]
    guide = "Each site, with its 95% interval, against the shaded tolerance. Small sites stray by chance."
    blocks = methods.across_sites(rows, run.stored.lines("pooled"), run.stored.terms)
    return Section("Across sites", guide, blocks) if rows else None


def _together(whole: Group | None) -> Section | None:
    sections = performance_sections(whole) if whole else []
    guide = "The patients of every site in this run, each scored by the version that was judged there."
    return Section("All sites together", guide, sections) if sections else None


def _each(sites: list[Site], cards: list[Site]) -> Section:
    shown = {site.anchor for site in cards}
    folds = [
        Fold(
            site.result.site,
            [None if site.anchor in shown else site.card(), *sections],
            "" if site.anchor in shown else site.anchor,
            status.badges(site.held),
            long=True,
        )
        for site in sites
        if (sections := site.sections()) or site.anchor not in shown
    ]
    return Section("Each site", "Open a site for its full results. Only open sites are printed.", folds)
