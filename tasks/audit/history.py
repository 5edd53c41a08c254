"""Find records, and tell the story of one run or one model version: evidence, rule, decision."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from tasks.audit.lineage import known_version
from tasks.workspace.chain import current_state, manifests, read_manifest
from tasks.workspace.headlines import REFUSED, VERDICTS, rows_line
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest, SiteResult
from tasks.workspace.versions import read_version

DECIDED = {"release": "released", "reject": "rejected", "rollback": "rolled back to"}


@dataclass(frozen=True)
class Filter:
    site: str | None = None
    verdict: str | None = None
    since: date | None = None
    until: date | None = None
    changes: bool = False  # only records that made a version, or that a person decided

    def sites_of(self, manifest: Manifest) -> list[SiteResult]:
        """Those that the run itself judged or refused; the others only repeat an earlier verdict."""
        sites = (it for it in manifest.sites if it.judged or it.refused)
        return [it for it in sites if self.site in (None, it.site) and self.verdict in (None, it.verdict)]

    def admits(self, manifest: Manifest) -> bool:
        sites, decision = self.sites_of(manifest), manifest.decision
        decided = decision is not None and self.verdict is None and self.site in (None, *decision.sites)
        if self.until and manifest.today > self.until:
            return False
        if self.changes:
            return decided or any(site.update for site in sites)
        unfiltered = self.site is None and self.verdict is None
        return (
            unfiltered
            or decided
            or bool(sites)
            or (self.site is None and self.verdict == REFUSED and manifest.refused)
        )


def matching(workspace: Workspace, wanted: Filter) -> Iterator[Manifest]:
    """Newest first, read only as far as the caller goes."""
    for manifest in manifests(workspace, newest_first=True):
        if wanted.since and manifest.today < wanted.since:
            return
        if wanted.admits(manifest):
            yield manifest


def gist(manifest: Manifest, sites: list[SiteResult]) -> str:
    """A record in one line."""
    parts = [_decision(manifest)] if manifest.decision else []
    for verdict in VERDICTS:
        names = [site.site for site in sites if site.verdict == verdict]
        if names:
            parts.append(f"{verdict}: {', '.join(names) if len(names) <= 3 else f'{len(names)} sites'}")
    if updated := [f"{site.site} {site.model}" for site in sites if site.update]:
        parts.append(f"updated: {', '.join(updated) if len(updated) <= 3 else f'{len(updated)} sites'}")
    if any(extract.unreadable for extract in manifest.extracts):
        parts.append("a file could not be read")
    if silent := sum(standing.silent for standing in manifest.state.sites.values()) * (
        manifest.kind == "run"
    ):
        parts.append(f"{silent} silent")
    if manifest.failure:
        parts.append("no model could be made")
    if manifest.plan and manifest.plan.changes:
        parts.append("the plan changed")
    return "; ".join(parts) or ("nothing new" if manifest.kind == "run" else manifest.extracts[0].name)


def run_story(workspace: Workspace, manifest: Manifest, site: str | None = None) -> Iterator[str]:
    from tasks.audit.evidence import note_lines

    when = f"{manifest.at:%Y-%m-%d %H:%M} UTC"
    yield f"{manifest.run_id}: {manifest.kind} at {when}, by {manifest.user} ({manifest.trigger})"
    if manifest.decision:
        yield f"  {_decision(manifest)}"
    if manifest.plan:
        yield f"  Plan: {manifest.plan.name}, SHA-256 {manifest.plan.sha256[:12]}, seed {manifest.plan.seed}"
        yield from (f"  Plan changed: {change}" for change in manifest.plan.changes)
        for extract in manifest.extracts:
            yield f"  Extract: {extract.name}, as of {extract.as_of}, SHA-256 {extract.sha256[:12]}"
            yield from (
                f"    Refused {name}: {' '.join(reasons)}" for name, reasons in extract.refused.items()
            )
        yield f"  {rows_line(manifest.rows)}"
        yield from (f"  Note: {note}" for note in note_lines(workspace.runs / manifest.run_id))
    if manifest.failure:
        yield f"  No model was made. {manifest.failure.message}"
    yield from _site_stories(workspace, manifest, site)


def version_story(workspace: Workspace, version_id: str) -> Iterator[str]:
    version = known_version(workspace, current_state(workspace), version_id)
    yield f"{version_id}: {version.description}, for {version.site or 'every site'}"
    if version.n:
        yield f"  Fitted on {version.n:,} patients with {version.events:,} events" + (
            f", from {version.since}" if version.since else ""
        )
    lineage, parent = [], version.parent
    while parent:
        lineage.append(parent)
        parent = read_version(workspace, parent).version.parent
    if lineage:
        yield f"  Descends from {' <- '.join(lineage)}"
    yield ""
    made_by, *story = run_story(workspace, read_manifest(workspace, version.run_id), version.site or "")
    yield from (f"Made by {made_by}", *story)
    for manifest in manifests(workspace):
        decision = manifest.decision
        made = [it.model for it in manifest.sites if it.update and it.judged == version_id]
        if decision and version_id in (decision.version, decision.replaced):
            yield f"{manifest.today}, {manifest.run_id}: {_decision(manifest)}"
        if made:
            yield f"{manifest.today}, {manifest.run_id}: succeeded by {', '.join(map(str, made))}"


def _decision(manifest: Manifest) -> str:
    decision = manifest.decision
    assert decision is not None
    what = (
        f"{DECIDED[manifest.kind]} {decision.version}"
        if decision.version
        else f"accepted what {decision.refused_run} refused"
    )
    return f"{decision.by} {what} at {', '.join(decision.sites)}: {decision.reason}"


def _site_stories(workspace: Workspace, manifest: Manifest, only: str | None) -> Iterator[str]:
    from expectations.plan import load_plan
    from tasks.audit.evidence import evidence_lines, rule_lines, update_lines

    sites = [site for site in manifest.sites if only in (None, site.site)]
    if not sites:
        return
    folder = workspace.runs / manifest.run_id
    evidence, rules, updates = (
        evidence_lines(folder),
        rule_lines(folder, load_plan(folder / "plan.yaml")),
        update_lines(folder),
    )
    for site in sites:
        yield f"\n{site.site}: {site.verdict}" + (f", under {site.judged}" if site.judged else "")
        told = {
            "Evidence": evidence.get(site.site),
            "Rule": rules.get(site.site),
            "Decision": site.action,
            "Update": updates.get(site.site),
        }
        yield from (f"  {label}: {text}" for label, text in told.items() if text)
        yield from (f"  Finding: {text}" for text in site.findings)
