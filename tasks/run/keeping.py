"""Keep a copy of each file, and date it. The copy is what gets read."""

import shutil
from datetime import timedelta

from calcore.errors import Unavailable
from tasks.extracts.dates import date_in_name
from tasks.extracts.formats.archives import opened, size_of, source_digest
from tasks.extracts.table import cannot_open
from tasks.inbox import Source
from tasks.run.job import Job
from tasks.workspace.chain import manifests, number_of
from tasks.workspace.erased import redacted_name
from tasks.workspace.files import PRIVATE_FILE, file_digest, legible, move_into_place
from tasks.workspace.layout import NO_ROOM
from tasks.workspace.manifest import Extract


def keep(job: Job, source: Source, place: int) -> Extract:
    if not job.keeps:
        return described(job, source, place, source_digest(source.path))
    staged = job.workspace.staging / "extract"
    staged.touch(mode=PRIVATE_FILE)
    try:
        size = size_of(source.path)
        with opened(source.path) as file, staged.open("wb") as target:
            shutil.copyfileobj(file, target)
        if size_of(source.path) != size:
            raise Unavailable("The file is still being written. Run it again once it is whole.")
    except OSError as error:
        raise error if error.errno in NO_ROOM else cannot_open(error) from None
    extract = described(job, source, place, file_digest(staged))
    folder = job.workspace.private_folder("extracts", extract.sha256)
    if (copy := job.erased.copy_without(staged, job.reading, [extract.site], extract.holds)) is None:
        move_into_place(staged, folder / extract.name)
        return extract
    staged.replace(job.workspace.staging / extract.sha256)
    if name := redacted_name(extract.sha256, copy):
        job.stored(name, copy)
    return extract.but(redacted=name)


def described(job: Job, source: Source, place: int, sha256: str = "") -> Extract:
    record, site = job.record, source.site and legible(source.site)
    extract = Extract(name=source.name, sha256=sha256, site=site, as_of=source.arrived or record.today)
    extract = extract.but(holds=source.holds, since=source.since)
    if (stated := source.as_of or date_in_name(source.path)) and stated <= record.today + timedelta(days=1):
        return extract.but(as_of=stated)
    # The same file sent again is no newer than it was. The same answer from a database is.
    if sha256 and not source.since and (job.workspace.private / "extracts" / sha256).exists():
        for manifest in manifests(job.workspace, newest_first=True):
            for it in manifest.extracts:
                if (it.sha256, it.site, it.holds) == (sha256, site, source.holds) and it.rows_file:
                    return extract.but(as_of=it.as_of, arrival=it.arrival, ranks_as=it.ranks_as)
    newest, arrival = job.state.newest_undated, (number_of(record.run_id) << 12) + min(place, 4095)
    return extract.but(arrival=arrival, ranks_as=newest if newest > extract.as_of else None)
