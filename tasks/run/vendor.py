"""What a site's newest rows say of a model that is scored elsewhere: its version, and a jump in its risks."""

import pandas as pd

from calcore.disclosure import too_few
from calcore.screening.jumps import Jump, first_night_needed, jump
from expectations.plan import Plan
from tasks.extracts.cleaning import sampling_weights

NEWEST_ROWS, MOST = 30, 0.8


def vendor_version(ledger: pd.DataFrame, plan: Plan, before: str | None) -> str | None:
    """A site has changed version once most of its newest rows have, so that a stray cell changes nothing."""
    if not plan.model.version_column:
        return None
    night = ledger["_night"][ledger["_kept"]]
    newest = ledger["_version"][ledger["_kept"] & (ledger["_night"] >= night.nlargest(NEWEST_ROWS).min())]
    counts = newest.value_counts().sort_index()
    if counts.empty or too_few(counts.max()) or (before and counts.max() < MOST * counts.sum()):
        return before
    return str(counts.idxmax())


def of_version(ledger: pd.DataFrame, version: str | None) -> pd.DataFrame:
    return ledger[ledger["_version"] == version] if version and "_version" in ledger else ledger


def risks_jump(ledger: pd.DataFrame, plan: Plan, *, standing: bool = False) -> Jump | None:
    if not plan.model.column:
        return None
    kept, night = ledger["_kept"].to_numpy(), ledger["_night"].to_numpy()
    columns = [
        name for name in ("_night", "_risk", "_weight", "_patient") if name in plan.labels or name == "_night"
    ]
    rows = ledger.loc[kept & (night >= first_night_needed(night[kept])), columns]
    patients = (
        rows["_patient"].nunique() + rows["_patient"].isna().sum() if plan.extract.patient else len(rows)
    )
    return jump(
        rows["_risk"].to_numpy(),
        rows["_night"].to_numpy(),
        sampling_weights(rows),
        repeats=len(rows) / max(patients, 1),
        standing=standing,
    )
