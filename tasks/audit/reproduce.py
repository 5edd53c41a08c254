"""Set a recorded run up again from what was stored, and compare the result with the record."""

import re
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import pandas as pd

from calcore.errors import UsageError
from expectations.plan import parse_plan
from tasks.results.disclosure import guarded
from tasks.results.store import labelled, read_tables
from tasks.run.job import Job, check_kept
from tasks.run.record import PendingRecord
from tasks.workspace.chain import manifests, number_of
from tasks.workspace.effects import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.manifest import FORMAT, Manifest
from tasks.workspace.plans import stored_plan_text
from tasks.workspace.tombstones import Tombstones

# Another machine's BLAS rounds otherwise; a changed row or rule moves far more than this.
TOLERANCE = 1e-6
ASKED = ("run_id", "kind", "at", "today", "user", "trigger", "previous", "plan", "fit_until", "decision")
# A record in format 1 reached its verdicts and updates by other rules. These tables rest on neither.
UNDER_ANY_RULES = ("rows", "cleaning", "ledger", "coefficients", "metrics")


def beyond_repeating(workspace: Workspace, manifest: Manifest) -> list[str]:
    """Why a record can no longer be computed again, if it cannot."""
    if manifest.scoring:
        return ["The file that was scored is not kept. `verify` shows that its scores are as they were."]
    if manifest.erased:
        return ["Who was erased is on no record."]
    deleted, found = Tombstones(workspace).by_name, []
    earlier = takewhile(lambda it: it.run_id <= manifest.run_id, manifests(workspace)) if deleted else ()
    own = {it.kept_as: it.name for it in manifest.extracts}
    for name in [name for record in earlier for name in record.files] + [*own]:
        if name in deleted and not (workspace.root / name).exists():
            run_id, it = deleted[name]
            if name in own:
                found.append(f"Its extract {own[name]} was {it.why} in record {number_of(run_id)}.")
            elif run_id > manifest.run_id and (
                name.startswith("private/rows/") or manifest.reread is not None
            ):
                found.append(f"Earlier data that it rests on was {it.why} in record {number_of(run_id)}.")
    return list(dict.fromkeys(found))


def job_of(workspace: Workspace, manifest: Manifest) -> Job:
    """The job as it began: the same plan, files, dates, seed and decision, on the state before it."""
    if manifest.plan is None:
        raise UsageError(
            f"{manifest.run_id} is a person's decision ({manifest.kind}) in format 1, which computed nothing."
        )
    check_kept(workspace, manifest.extracts)
    text = stored_plan_text(workspace, manifest.run_id)
    asked = [it.as_asked if it.sha256 else it for it in manifest.extracts]
    record = Manifest(**{name: getattr(manifest, name) for name in ASKED}, extracts=asked)
    state = current_state(workspace, through=number_of(manifest.run_id) - 1)
    return Job(workspace, record, state, parse_plan(text), text, writes=False)


def differences(workspace: Workspace, recorded: Manifest, again: PendingRecord) -> list[str]:
    """All that came out otherwise. A version is named by its bytes, so it is compared by its numbers."""
    current = recorded.format == FORMAT
    found = [
        f"{name} differs"
        for name in (
            ("rows", "outcomes", "sites", "overall", "failure", "faults") if current else ("rows", "failure")
        )
        if _unnamed(repr(getattr(recorded, name))) != _unnamed(repr(getattr(again.manifest, name)))
    ]
    stored = read_tables(workspace.runs / recorded.run_id)
    fresh = labelled(guarded(again.tables), run_id=recorded.run_id)
    for name in sorted(stored | fresh) if current else UNDER_ANY_RULES:
        was, now = stored.get(name, pd.DataFrame()), fresh.get(name, pd.DataFrame())
        if not current and "model" in was and "model" in now:
            was, now = _of_versions_in_use(was, now, recorded)
        if len(was) != len(now):
            found.append(f"{name}.parquet has {len(was):,} rows, and now {len(now):,}")
        elif len(was) and (columns := list(_differing_columns(was, now))):
            found.append(f"{name}.parquet differs in {', '.join(columns)}")
    return found


def _of_versions_in_use(was: pd.DataFrame, now: pd.DataFrame, recorded: Manifest) -> tuple[pd.DataFrame, ...]:
    """The rows that both sets of rules give: the first version's terms, and each site's version in use."""
    wanted = {(site, _unnamed(it.evidence.model)) for site, it in recorded.judgements.items()}

    def kept(table: pd.DataFrame) -> pd.DataFrame:
        models = table["model"].map(_unnamed)
        if "site" not in table:
            return table[models == "v1"]
        return table[[key in wanted for key in zip(table["site"], models, strict=True)]]

    return kept(was), kept(now)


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
