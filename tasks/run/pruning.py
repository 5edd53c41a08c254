"""Which raw extracts are old enough to be deleted."""

from tasks.run.job import Job
from tasks.workspace.chain import number_of, read_manifest, run_ids
from tasks.workspace.decisions import Prune
from tasks.workspace.manifest import Manifest, Tombstone
from tasks.workspace.tombstones import Tombstones


def with_pruned(job: Job, record: Manifest) -> Manifest:
    """An extract is as old as the last record that was sent it. Its list of problems goes with it."""
    days = record.decision.days if isinstance(record.decision, Prune) else job.plan.retention.extract_days
    if days is None or record.kind not in ("run", "prune"):
        return record
    workspace, through, old = job.workspace, job.state.pruned_through, dict[str, float]()
    later = [it for it in run_ids(workspace) if number_of(it) > through]
    while later and (record.today - (it := read_manifest(workspace, later[0])).today).days >= days:
        names = (name for extract in it.extracts for name in (extract.kept_as, extract.problems_file) if name)
        old |= dict.fromkeys(names, (workspace.runs / it.run_id).stat().st_mtime)
        through = number_of(later.pop(0))
    in_place_of = Tombstones(workspace).in_place_of
    files = {name: now for name in old if (now := in_place_of(name)) and (workspace.root / now).is_file()}
    needed = [*record.extracts, *job.state.waiting]
    # A file that was sent again has been written again, so only then need the newer records be read.
    if any((workspace.root / now).stat().st_mtime > old[name] for name, now in files.items()):
        needed += [extract for run_id in later for extract in read_manifest(workspace, run_id).extracts]
    spared = {it.kept_as for it in needed}
    gone = [Tombstone(name=it, why="pruned") for it in sorted({files[it] for it in files.keys() - spared})]
    return record.but(tombstones=[*record.tombstones, *gone], pruned_through=through)
