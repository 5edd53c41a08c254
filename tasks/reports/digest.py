"""All that the current pages need of past records, kept in a cache so that each record is read once."""

from datetime import date
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from calcore.errors import WorkspaceError
from calcore.words import capital
from tasks.reports import REPORT
from tasks.reports.numbers import as_line
from tasks.results.lines import Line
from tasks.status import commands
from tasks.status.decisions import decided
from tasks.status.gist import gist
from tasks.workspace.chain import MANIFEST, number_of, read_manifest, run_ids
from tasks.workspace.decisions import OnVersions, Rename
from tasks.workspace.facts import Evidence, Figure, Judgement
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest

CACHE = "cache/overview.json"
FORMAT = 3
MOST_POINTS = 40
MOST_MARKS = 40


class Point(NamedTuple):
    day: int  # as `date.toordinal` gives it
    model: str
    intercept: Figure
    slope: Figure

    def line(self, metric: str) -> Line:
        return as_line(getattr(self, metric)) | {"day": self.day}


class History(BaseModel):
    """One site's evidence over time."""

    in_use: list[Point] = []
    proposed: list[Point] = []
    marks: list[tuple[int, str]] = []  # where a warning or a breach began
    verdict: str = ""
    decisions: list[tuple[str, date, str, str]] = []  # run, day, what and why, of those on no version


class Entry(NamedTuple):
    run_id: str
    kind: str
    page: str  # its path within the workspace, or nothing for scores, and for a decision in format 1
    gist: str

    @property
    def title(self) -> str:
        return f"{capital(self.kind)} {number_of(self.run_id)}"


class Digest(BaseModel):
    format: int = FORMAT
    head: str = ""  # the SHA-256 of the last manifest read, which vouches for all before it
    records: list[Entry] = []
    sites: dict[str, History] = {}

    @cached_property
    def by_id(self) -> dict[str, Entry]:
        return {entry.run_id: entry for entry in self.records}


def current_digest(workspace: Workspace) -> Digest:
    known, whole = run_ids(workspace), True
    found = _cached(workspace, known) or Digest()
    unread = known[len(found.records) :]
    for run_id in unread:
        try:
            _add(found, read_manifest(workspace, run_id))
        except WorkspaceError:
            told = f"It cannot be read. Run {commands.command(workspace.root, 'verify')}"
            found.records.append(Entry(run_id, "damaged record", "", told))
            whole = False
    if unread and whole:
        found.head = file_digest(workspace.runs / known[-1] / MANIFEST)
        content = found.model_dump_json().encode()
        workspace.write(CACHE, f'{{"sha256":"{digest(content)}"}}\n'.encode() + content)
    return found


def _cached(workspace: Workspace, known: list[str]) -> Digest | None:
    """The cache, if it is whole and describes the start of this very chain."""
    try:
        seal, _, content = (workspace.root / CACHE).read_bytes().partition(b"\n")
        found = Digest.model_validate_json(content)
        read = [record.run_id for record in found.records]
        sound = digest(content).encode() in seal and found.format == FORMAT and read == known[: len(read)]
        return found if sound and found.head == file_digest(workspace.runs / read[-1] / MANIFEST) else None
    except OSError, ValidationError:
        return None


def _add(found: Digest, manifest: Manifest) -> None:
    decision = manifest.decision
    if isinstance(decision, Rename) and (decision.how == "rename" or decision.keeps_old):
        old, new = (found.sites.pop(name, History()) for name in (decision.old, decision.new))
        found.sites |= {decision.old: new, decision.new: old}
    for site in manifest.replay.changed if manifest.replay else ():  # its trend was of rows that are gone
        found.sites[site] = History(decisions=found.sites.get(site, History()).decisions)
    for site, judgement in manifest.judgements.items():
        _add_judgement(found.sites.setdefault(site, History()), judgement)
    if decision and not isinstance(decision, OnVersions):
        for site in decision.sites:
            told = manifest.run_id, manifest.today, f"{decided(decision)}.", decision.reason
            found.sites.setdefault(site, History()).decisions.append(told)
    page = f"runs/{manifest.run_id}/{REPORT}" if REPORT in manifest.outputs else ""
    found.records.append(Entry(manifest.run_id, manifest.kind, page, gist(manifest, manifest.sites)))


def _add_judgement(history: History, judgement: Judgement) -> None:
    evidence = judgement.evidence
    if (
        evidence.last_date
        and evidence.verdict in ("warning", "breach")
        and evidence.verdict != history.verdict
    ):
        history.marks = [*history.marks, (evidence.last_date.toordinal(), evidence.verdict)][-MOST_MARKS:]
    history.verdict = evidence.verdict
    marked = {day for day, _ in history.marks}
    history.in_use = _with_point(history.in_use, evidence, marked)
    if judgement.proposal:
        history.proposed = _with_point(history.proposed, judgement.proposal.evidence, marked)


def _with_point(points: list[Point], evidence: Evidence, marked: set[int]) -> list[Point]:
    if evidence.last_date is None:
        return points
    day = evidence.last_date.toordinal()
    earlier = [it for it in points if it.day < day or (it.day == day and it.model != evidence.model)]
    intercept, slope = (_rounded(evidence.figure(name)) for name in ("intercept", "slope"))
    points = [*earlier, Point(day, evidence.model, intercept, slope)]
    if len(points) > MOST_POINTS:
        # Where points are most crowded, one goes; those at a signal go last.
        inner = range(1, len(points) - 1)
        del points[
            min(inner, key=lambda at: (points[at].day in marked, points[at + 1].day - points[at - 1].day))
        ]
    return points


def _rounded(figure: Figure) -> Figure:
    value, low, high = figure
    return value and round(value, 3), low and round(low, 3), high and round(high, 3)
