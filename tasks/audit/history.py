"""Find records, and tell the story of one run or one model version: evidence, rule, decision."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from calcore.words import capital, plural
from expectations.plan import parse_plan
from tasks.audit.lineage import known_version
from tasks.results.lines import note_lines, rule_line, strength_line, update_lines
from tasks.status import sentences
from tasks.status.decisions import decided
from tasks.status.gist import count_lines
from tasks.workspace.chain import manifests, read_manifest
from tasks.workspace.effects import current_state
from tasks.workspace.facts import SiteResult
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest
from tasks.workspace.plans import stored_plan_text
from tasks.workspace.versions import read_version


@dataclass(frozen=True)
class Filter:
    names: set[str] | None = None  # all that one site has had
    verdict: str | None = None  # or `refused`, for the records that refused an extract
    since: date | None = None
    until: date | None = None
    changes: bool = False  # only records that made or released a version, or that a person decided

    def is_about(self, *sites: str) -> bool:
        return self.names is None or not self.names.isdisjoint(sites)

    def sites_of(self, manifest: Manifest) -> list[SiteResult]:
        refusals = manifest.refusals

        def has_verdict(it: SiteResult) -> bool:
            return it.site in refusals if self.verdict == "refused" else self.verdict in (None, it.verdict)

        return [it for it in manifest.sites if self.is_about(it.site) and has_verdict(it)]

    def admits(self, manifest: Manifest) -> bool:
        sites, decision = self.sites_of(manifest), manifest.decision
        named = decision.sites if decision else manifest.scoring.versions if manifest.scoring else None
        about = named is not None and self.verdict is None and self.is_about(*named)
        if self.until and manifest.today > self.until:
            return False
        if self.changes:
            found = (manifest.judgements.get(it.site) for it in sites)
            return bool(about and decision) or any(it and (it.update or it.released) for it in found)
        refused = self.verdict == "refused" and manifest.refused
        return about or bool(sites) or (self.names is None and (self.verdict is None or refused))


def matching(workspace: Workspace, wanted: Filter) -> Iterator[Manifest]:
    """Newest first, read only as far as the caller goes."""
    for manifest in manifests(workspace, newest_first=True):
        if wanted.since and manifest.today < wanted.since:
            return
        if wanted.admits(manifest):
            yield manifest


def run_story(workspace: Workspace, manifest: Manifest, site: str | None = None) -> Iterator[str]:
    when = f"{manifest.at:%Y-%m-%d %H:%M} UTC"
    yield f"{manifest.run_id}: {manifest.kind} at {when}, by {manifest.user} ({manifest.trigger})"
    if manifest.decision:
        yield f"  {decided(manifest.decision)}: {manifest.decision.reason}"
    if manifest.plan:
        yield f"  Plan: {manifest.plan.name}, SHA-256 {manifest.plan.sha256[:12]}, seed {manifest.plan.seed}"
        yield from (f"  Plan changed: {change}" for change in manifest.plan.changes)
        yield from (f"  Waits for adoption: {change}" for change in manifest.plan.waiting)
    if scoring := manifest.scoring:
        yield f"  Scored: {scoring.extract}, SHA-256 {scoring.sha256[:12]}, threshold {scoring.threshold:.6g}"
        yield from (f"    {name}: {', '.join(versions)}" for name, versions in scoring.versions.items())
        yield f"  Each row's version and risk: {scoring.scores}"
    if manifest.tombstones:
        yield f"  Deleted under private/: {plural(len(manifest.tombstones), 'file')}"
    for extract in manifest.extracts:
        since = f", pulled since {extract.since}" if extract.since else ""
        yield f"  Extract: {extract.name}, as of {extract.as_of}{since}, SHA-256 {extract.sha256[:12]}"
        yield from (f"    Refused {name}: {' '.join(reasons)}" for name, reasons in extract.refused.items())
    if manifest.extracts or manifest.replay or manifest.treated:
        yield from (f"  {line}" for line in count_lines(manifest) if line)
        yield from (f"  Note: {note}" for note in note_lines(workspace.runs / manifest.run_id))
    if manifest.failure:
        yield f"  No model was made. {manifest.failure.message}"
    yield from _site_stories(workspace, manifest, site)


def version_story(workspace: Workspace, name: str) -> Iterator[str]:
    state = current_state(workspace)
    version_id = known_version(state, name)
    version = read_version(workspace, version_id).version
    yield f"{version_id}: {version.description}, for {version.site or 'every site'}"
    if version.n:
        since = f", from {version.since}" if version.since else ""
        yield f"  Fitted on {plural(version.n, 'row')} with {plural(version.events, 'event')}{since}"
    lineage, parent = [], version.parent
    while parent:
        lineage.append(parent)
        parent = read_version(workspace, parent).version.parent
    if lineage:
        yield f"  Descends from {' <- '.join(lineage)}"
    yield ""
    made_by, *story = run_story(workspace, read_manifest(workspace, version.run_id), version.site or "")
    yield from (f"Made by {made_by}", *story)
    entries = [(it, site) for site, record in state.sites.items() for it in record.log]
    for entry, site in sorted(entries, key=lambda pair: pair[0].run_id):
        if version_id in (entry.version, entry.replaced):
            reason = f" Reason: {entry.reason}" if entry.reason else ""
            yield f"{entry.on}, {entry.run_id}, {site}: {sentences.happened(entry)}{reason}"


def _site_stories(workspace: Workspace, manifest: Manifest, only: str | None) -> Iterator[str]:
    sites = [site for site in manifest.sites if only in (None, site.site)]
    if not sites:
        return
    plan = parse_plan(stored_plan_text(workspace, manifest.run_id))
    updates = update_lines(workspace.runs / manifest.run_id)
    for site in sites:
        yield f"\n{sentences.one_line(site.site, site.verdict)}"
        told = {"In use": site.in_use, "Evidence": site.evidence}
        if found := manifest.judgements.get(site.site):
            evidence = found.evidence
            seen = sentences.seen(evidence, plan.said, dated=bool(plan.extract.date))
            # After an automatic release, the evidence that led to it is no longer the status.
            label = (
                "Evidence"
                if evidence.model == site.in_use
                else f"{capital(sentences.named(evidence.model))} before it"
            )
            told[label] = f"{told.get(label) or seen} {sentences.estimates(evidence)}"
            told["Rule"] = f"{rule_line(evidence, plan)} {strength_line(evidence)}"
        told |= {"Decision": site.action, "Update": updates.get(site.site)}
        yield from (f"  {label}: {text.strip()}" for label, text in told.items() if text)
        yield from (f"  Finding: {text}" for text in site.findings)
