"""A record in brief: what it did, in one line, and what became of its rows."""

from calcore.words import plural
from tasks.status import sentences
from tasks.status.decisions import decided, named_or_counted
from tasks.workspace.facts import SiteResult
from tasks.workspace.manifest import Manifest, OutcomeCounts, RowCounts


def gist(manifest: Manifest, sites: list[SiteResult]) -> str:
    decision, found = manifest.decision, manifest.judgements
    parts = [f"{decided(decision)}: {decision.reason.rstrip('.')}"] if decision else []
    if scoring := manifest.scoring:
        versions = dict.fromkeys(sentences.named(it) for its in scoring.versions.values() for it in its)
        parts.append(f"{scoring.extract} scored by {', '.join(versions) or 'no version'}")
    if manifest.data_date:
        parts.append(f"data of {sentences.day(manifest.data_date)}")
    if manifest.kind == "run" and not (found or manifest.refused or manifest.failure):
        parts.append("kept until both feeds have come" if manifest.waiting else "nothing new")
    listed = {
        it.label.lower(): [site.site for site in sites if site.verdict == name]
        for name, it in sentences.VERDICTS.items()
    }
    listed["extract refused"] = [it.site for it in sites if it.in_use and it.site in manifest.refusals]
    made = {it.site: f"{sentences.named(str(it.model))} at {it.site}" for it in sites if it.in_use}
    released = [name for name in made if name in found and found[name].released]
    listed["proposed"] = [made[it.site] for it in sites if it.update and it.site not in released]
    listed["released by the plan"] = [made[name] for name in released]
    parts += [f"{label}: {named_or_counted(names, 'site')}" for label, names in listed.items() if names]
    unread = (
        "a pull failed" if it.since else "a file could not be read"
        for it in manifest.extracts
        if it.unreadable
    )
    parts += dict.fromkeys(unread)
    if manifest.faults:
        parts.append(f"could not be judged: {', '.join(manifest.faults)}")
    if manifest.failure:
        parts.append("no model could be made")
    if manifest.plan and manifest.plan.changes:
        parts.append("the plan changed")
    if manifest.plan and manifest.plan.waiting:
        parts.append("a change to the plan waits")
    if pruned := sum(it.why == "pruned" for it in manifest.tombstones):
        parts.append(f"{plural(pruned, 'file')} pruned")
    return "; ".join(parts)


def count_lines(record: Manifest) -> tuple[str, str]:
    """What became of the rows, and of outcomes that came apart. Each is empty if no such file was read."""
    rows, outcomes = record.rows, record.outcomes
    holds = {it.holds for it in record.extracts if not it.unreadable}

    def line(what: str, it: RowCounts | OutcomeCounts, waiting: str = "") -> str:
        if it.read is None:
            return f"{what}: their counts would tell of a few patients, and are withheld"
        parts = f"{it.kept:,} kept{waiting} + {it.duplicates:,} duplicates + {it.excluded:,} excluded"
        return f"{what}: {it.read:,} read = {parts}"

    waiting = f" ({rows.awaiting_follow_up:,} awaiting follow-up)" if rows.awaiting_follow_up else ""
    return (
        line("Rows", rows, waiting) if "rows" in holds else "",
        line("Outcomes", outcomes) if outcomes and "outcomes" in holds else "",
    )
