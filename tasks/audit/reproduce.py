"""Set a recorded run up again from what was stored, and compare the result with the record."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from calcore.errors import UsageError
from expectations.plan import parse_plan
from tasks.results.store import labelled, read_tables, suppressed
from tasks.run.draft import Draft
from tasks.run.job import Job, check_kept
from tasks.run.plan_changes import stored_plan_path
from tasks.workspace.chain import number_of, read_manifest, run_ids
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import Manifest, State

# Another machine's BLAS rounds otherwise; a changed row or rule moves far more than this.
TOLERANCE = 1e-6


def job_of(workspace: Workspace, manifest: Manifest) -> Job:
    """The job as it began: the same plan, files, dates and seed, on the state before it."""
    if manifest.plan is None:
        raise UsageError(
            f"{manifest.run_id} is a person's decision ({manifest.kind}), which computes nothing."
        )
    check_kept(workspace, manifest.extracts)
    earlier = [run_id for run_id in run_ids(workspace) if number_of(run_id) < number_of(manifest.run_id)]
    state = read_manifest(workspace, earlier[-1]).state if earlier else State()
    text = Path(stored_plan_path(workspace, manifest.run_id)).read_bytes().decode()
    asked = [it.model_copy(update={"refused": {}, "rows_file": None}) for it in manifest.extracts]
    record = manifest.model_copy(update={"state": state, "extracts": asked, "sites": [], "failure": None})
    return Job(workspace, record, parse_plan(text), text, lists_problems=False)


def differences(workspace: Workspace, recorded: Manifest, again: Draft) -> list[str]:
    """All that came out otherwise. A version is named by its bytes, so it is compared by its numbers."""
    found = [
        f"{name} differs"
        for name in ("rows", "sites", "overall", "failure")
        if _unnamed(repr(getattr(recorded, name))) != _unnamed(repr(getattr(again.manifest, name)))
    ]
    stored = read_tables(workspace.runs / recorded.run_id)
    fresh = {
        name: suppressed(table) for name, table in labelled(again.tables, run_id=recorded.run_id).items()
    }
    for name in sorted(stored | fresh):
        was, now = stored.get(name, pd.DataFrame()), fresh.get(name, pd.DataFrame())
        if len(was) != len(now):
            found.append(f"{name}.parquet has {len(was):,} rows, and now {len(now):,}")
        elif len(was) and (columns := list(_differing_columns(was, now))):
            found.append(f"{name}.parquet differs in {', '.join(columns)}")
    return found


def _unnamed(text: str) -> str:
    return re.sub(r"\b(v\d+)-[0-9a-f]{10}\b", r"\1", text)


def _differing_columns(was: pd.DataFrame, now: pd.DataFrame) -> Iterator[str]:
    for name in was:
        if name not in now:
            same = False
        elif pd.api.types.is_numeric_dtype(was[name]):
            old, new = (table[name].astype("float64").to_numpy() for table in (was, now))
            same = np.allclose(old, new, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
        else:
            old_text, new_text = ("\n".join(table[name].astype("str").fillna("")) for table in (was, now))
            same = _unnamed(old_text) == _unnamed(new_text)
        if not same:
            yield str(name)
