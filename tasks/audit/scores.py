"""Who was scored by which version, and when."""

from collections.abc import Iterator

from tasks.audit.history import Filter, matching
from tasks.workspace.layout import Workspace
from tasks.workspace.rows import read_rows
from tasks.workspace.tombstones import Tombstones


def times_scored(workspace: Workspace, wanted: Filter, whose: str) -> Iterator[dict[str, object]]:
    """Newest first, for a presentation's id or a patient's. Each file is checked against its hash."""
    tombstones = Tombstones(workspace)
    for record in matching(workspace, wanted):
        if record.scoring and (name := tombstones.in_place_of(record.scoring.scores)):
            rows = read_rows(workspace, name)
            rows = rows[((rows["_id"] == whose) | (rows["_patient"] == whose)) & rows["model"].notna()]
            for site, model, risk, reached in rows[
                ["_site", "model", "risk", "at_or_above_threshold"]
            ].to_numpy():
                if wanted.is_about(site):
                    yield {"run_id": record.run_id, "at": record.at, "site": site, "model": model} | {
                        "risk": risk,
                        "at_or_above_threshold": bool(reached),
                    }
