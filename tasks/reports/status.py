"""A site's status as a page shows it: badges, a row in a list, and a card."""

from collections import Counter
from collections.abc import Collection

from calcore.words import capital
from tasks.reports import brief
from tasks.reports.blocks import Badge, Blocks, Card, Cell, Facts, Items, Row, Text
from tasks.reports.view import View
from tasks.status import commands, sentences
from tasks.status.decisions import left_out
from tasks.status.sentences import VERDICTS, named
from tasks.workspace.facts import SiteStatus

HEADER = ["Site", "Status", "Scored by", "Answer"]
CAPTION = "Can each site's score be trusted?"


def badges(site: SiteStatus) -> list[Badge]:
    """The verdict first, and then what stands beside it."""
    found = [brief.badge(site.verdict)]
    if site.acknowledged_until:
        found.append(Badge("Acknowledged", "plain"))
    if site.state != "active":
        found.append(Badge(capital(site.state), "caution" if site.state == "suspended" else "plain"))
    if site.refused and site.in_use:
        found.append(Badge("Extract refused", "bad"))
    if site.proposal:
        found.append(
            Badge("Proposal awaits release" if site.proposal.cleared else "Proposal not cleared", "caution")
        )
    return found + [Badge("Findings", "caution")] * bool(site.findings)


def tally(sites: Collection[SiteStatus]) -> str:
    counts = Counter(badge.text for site in sites for badge in badges(site))
    order = [said.label for said in VERDICTS.values()]
    ranked = sorted(counts, key=lambda text: order.index(text) if text in order else len(order))
    return " · ".join(f"{text}: {counts[text]:,}" for text in ranked)


def row(site: SiteStatus, href: str, note: str = "") -> Row:
    return [
        Cell(site.site, href=href),
        Cell(badges=badges(site)),
        Cell(note=capital(named(site.in_use)) if site.in_use and site.state == "active" else ""),
        Cell(VERDICTS[site.verdict].answer, note),
    ]


def card(view: View, name: str, *more: tuple[str, Blocks | str], anchor: str = "") -> Card:
    """All that a clinical lead needs to know of a site. The run's report and the site's page share it."""
    site, record, group = view.status.sites[name], view.state.sites.get(name), view.in_use(name)
    seen: Blocks = []
    applied: Blocks = []
    if record:
        evidence, split = record.evidence, view.plan and view.plan.split.by
        seen = [Text(sentences.scored_by(site))]
        if evidence.cohort == "holdout" and evidence.n and split in ("random", "patient"):
            seen = [*seen, brief.HELD_OUT]
        if group and site.verdict in ("breach", "warning"):
            doubted = record.proposal and record.proposal.checks.get("untreated_agree") is False
            applied = [brief.MAY_BE_CARE] if doubted else brief.really_applied(view.terms, evidence)
    outcome = view.plan and view.plan.outcome
    entries: list[tuple[str, Blocks | str]] = [
        (
            "Follow-up",
            sentences.follow_up(outcome.time, outcome.horizon, outcome.competing) if outcome else "",
        ),
        ("What was seen", seen),
        ("Left out", left_out(site.excluded)),
        ("What happens next", site.action),
        ("Why it was refused", _refusal(view, name)),
        *_proposal(view, site),
        (
            brief.per_1000_of(view.terms.words),
            brief.for_patients(group) if group and not site.proposal else [],
        ),
        ("The real threshold", applied),
        ("Findings", brief.findings(site.findings)),
        *more,
    ]
    return Card(name, badges(site), [brief.answer(site.verdict), Facts(entries)], anchor)


def _refusal(view: View, name: str) -> Blocks:
    refusal = view.state.refusals.get(name)
    if refusal is None:
        return []
    command = commands.accept_command(view.workspace.root, refusal.run_id, name)
    accept = [Text("To accept it, whoever runs calwatch types:", "note"), Text(command, "command")]
    return [Items(refusal.reasons), *(accept if refusal.by_the_gate else [])]


def _proposal(view: View, site: SiteStatus) -> list[tuple[str, Blocks | str]]:
    if site.proposal is None:
        return []
    compared = view.compared(site.site)
    checks = [sentences.checked(it) for it in site.proposal.checks]
    command = commands.command(view.workspace.root, "release", about=site.site)
    how = "Tell whoever runs calwatch whether to release or reject it, and why. They start with:"
    return [
        ("The proposal's checks", checks and [Items(checks)]),
        (sentences.WHAT_ELSE, site.proposal.explanations and [Items(site.proposal.explanations)]),
        ("If it is released", compared.brief() if compared else []),
        ("To decide", [Text(how, "note"), Text(command, "command")]),
    ]
