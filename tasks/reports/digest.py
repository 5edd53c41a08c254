"""All that the overview needs of past records, kept in a cache so that each record is read once."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from tasks.audit.evidence import Line, stored_lines
from tasks.audit.history import gist
from tasks.reports import REPORT
from tasks.reports.figures import IDEAL
from tasks.workspace.chain import MANIFEST, read_manifest, run_ids
from tasks.workspace.files import digest, file_digest
from tasks.workspace.layout import Workspace, WorkspaceError
from tasks.workspace.manifest import Manifest

CACHE = "cache/overview.json"
FORMAT = 1
MOST_POINTS = 40
MOST_MARKS = 40

Figure = tuple[float | None, float | None, float | None]  # estimate, low and high


class History(BaseModel):
    """One site's evidence over time. Days are as `date.toordinal` gives them."""

    points: list[tuple[int, Figure, Figure]] = []  # day, intercept and slope
    marks: list[tuple[int, str]] = []
    verdicts: dict[str, str] = {}  # the last on each version
    last: Line = {}  # the newest row of `sites`
    metrics: dict[str, dict[str, Line]] = {}  # the newest intercept and slope of each version


class Digest(BaseModel):
    format: int = FORMAT
    head: str = ""  # the SHA-256 of the last manifest read, which vouches for all before it
    records: list[tuple[str, str, str, str]] = []  # id, kind, the file to link to, and gist
    sites: dict[str, History] = {}
    pooled: list[Line] = []


def current_digest(workspace: Workspace) -> Digest:
    known, whole = run_ids(workspace), True
    found = _cached(workspace, known) or Digest()
    unread = known[len(found.records) :]
    for run_id in unread:
        try:
            _add(found, workspace, read_manifest(workspace, run_id))
        except (WorkspaceError, OSError, pa.ArrowException):
            found.records.append((run_id, "damaged", MANIFEST, "It cannot be read. Run calwatch verify."))
            whole = False
    if unread and whole:
        found.head = file_digest(workspace.runs / known[-1] / MANIFEST)
        content = found.model_dump_json().encode()
        (workspace.root / CACHE).parent.mkdir(exist_ok=True)
        workspace.write(CACHE, f'{{"sha256":"{digest(content)}"}}\n'.encode() + content)
    return found


def _cached(workspace: Workspace, known: list[str]) -> Digest | None:
    """The cache, if it is whole and describes the start of this very chain."""
    try:
        seal, _, content = (workspace.root / CACHE).read_bytes().partition(b"\n")
        found = Digest.model_validate_json(content)
        read = [record[0] for record in found.records]
        sound = digest(content).encode() in seal and found.format == FORMAT and read == known[: len(read)]
        return found if sound and found.head == file_digest(workspace.runs / read[-1] / MANIFEST) else None
    except (OSError, ValidationError):
        return None


def _add(found: Digest, workspace: Workspace, manifest: Manifest) -> None:
    folder = workspace.runs / manifest.run_id
    results = {result.site: result for result in manifest.sites}
    lines = stored_lines(folder, "sites")
    for line in lines:
        history = found.sites.setdefault(line["site"], History())
        _add_evidence(history, line, updated=bool(results[line["site"]].update))
    if lines:
        wanted = [("subgroup", "=", "all"), ("metric", "in", list(IDEAL)), ("site", "!=", "all")]
        columns = ["site", "model", "metric", "estimate", "low", "high", "reason", "suppressed"]
        for line in pq.read_table(folder / "metrics.parquet", columns=columns, filters=wanted).to_pylist():
            site, model, metric = (line.pop(name) for name in columns[:3])
            found.sites[site].metrics.setdefault(model, {})[metric] = line
        found.pooled = stored_lines(folder, "pooled") or found.pooled
    link = REPORT if REPORT in manifest.outputs else MANIFEST
    said = gist(manifest, manifest.sites).replace("too_few_events", "too few events")
    found.records.append((manifest.run_id, manifest.kind, link, said))


def _add_evidence(history: History, line: Line, *, updated: bool) -> None:
    verdict, before = line["verdict"], history.verdicts.get(line["model"])
    history.last, history.verdicts[line["model"]] = line, verdict
    if not line["n"]:
        return
    day = date.fromisoformat(line["last_date"]).toordinal()
    events = [verdict] * (verdict in ("warning", "breach") and verdict != before) + ["update"] * updated
    history.marks = [*history.marks, *((day, event) for event in events)][-MOST_MARKS:]
    points = [point for point in history.points if point[0] < day]
    points.append((day, _figure(line, "intercept"), _figure(line, "slope")))
    if len(points) > MOST_POINTS:
        # Where points are most crowded, one goes; those at a signal or an update go last.
        marked = {mark[0] for mark in history.marks}
        inner = range(1, len(points) - 1)
        del points[
            min(inner, key=lambda at: (points[at][0] in marked, points[at + 1][0] - points[at - 1][0]))
        ]
    history.points = points


def _figure(line: Line, metric: str) -> Figure:
    value, low, high = (line[metric + end] for end in ("", "_low", "_high"))
    return value and round(value, 3), low and round(low, 3), high and round(high, 3)
