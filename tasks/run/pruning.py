"""Which raw extracts are old enough to be deleted."""

from collections.abc import Iterable, Iterator

from tasks.run.job import Job
from tasks.workspace.chain import number_of, read_manifest, run_ids
from tasks.workspace.decisions import Prune
from tasks.workspace.manifest import Extract, Manifest, Tombstone
from tasks.workspace.tombstones import Tombstones


def with_pruned(job: Job, record: Manifest) -> Manifest:
    """An extract is as old as the last record that was sent it. Its list of problems goes with it."""
    days = record.decision.days if isinstance(record.decision, Prune) else job.plan.retention.extract_days
    if days is None or record.kind not in ("run", "prune"):
        return record
    workspace, through, old = job.workspace, job.state.pruned_through, dict[str, float]()
    later = [it for it in run_ids(workspace) if number_of(it) > through]
    while later and (record.today - (it := read_manifest(workspace, later[0])).today).days >= days:
        written = (workspace.runs / it.run_id).stat().st_mtime
        old |= dict.fromkeys(_files(it.extracts), written)
        through = number_of(later.pop(0))
    in_place_of = Tombstones(workspace).in_place_of
    files = {name: now for name in old if (now := in_place_of(name)) and (workspace.root / now).is_file()}
    needed = [*record.extracts, *job.state.waiting]
    # A file that was sent again has been written again, so only then need the newer records be read.
    if any((workspace.root / now).stat().st_mtime > old[name] for name, now in files.items()):
        needed += [extract for run_id in later for extract in read_manifest(workspace, run_id).extracts]
    spared = {files.get(name, name) for name in _files(needed)}
    gone = [Tombstone(name=name, why="pruned") for name in sorted({*files.values()} - spared)]
    return record.but(tombstones=[*record.tombstones, *gone], pruned_through=through)


def _files(extracts: Iterable[Extract]) -> Iterator[str]:
    for it in extracts:
        yield from filter(None, (it.kept_as if it.redacted is None else it.redacted, it.problems_file))
