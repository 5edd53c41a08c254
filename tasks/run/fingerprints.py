"""How many of a site's patients have changed since its figures were published, from a kilobyte."""

from zlib import crc32

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from expectations.plan import Plan

Hashes = NDArray[np.uint64]
# Each patient falls into one bucket of each table. Two may share one, so the count can only be too low.
TABLES, BUCKETS = 4, 128


def _of_names(names: pd.Series[str]) -> Hashes:
    return pd.util.hash_array(names.to_numpy(object), categorize=False)


def row_hashes(rows: pd.DataFrame, plan: Plan, ids: Hashes | None = None) -> Hashes:
    """Of all that a row gives to the figures. An empty cell adds nothing, nor then does a new column."""
    total = _of_names(rows["_id"]) if ids is None else ids
    names = ("_night", "_kept", "_due", "_outcome", "_time", "_censored", "_weight", "_treated", "_risk")
    for name in (it for it in sorted({*names, *plan.model_columns, *plan.subgroups}) if it in rows):
        column = rows[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.rename_categories(lambda level: float(crc32(level.encode())))
        values = column.to_numpy(np.float64, na_value=np.nan)
        mixed = pd.util.hash_array(total ^ pd.util.hash_array(values))
        total = np.where(np.isnan(values), total, mixed)
    return total


def fingerprint(rows: pd.DataFrame, plan: Plan) -> NDArray[np.uint16]:
    ids = _of_names(rows["_id"])
    patients = _of_names(rows["_patient"].fillna(rows["_id"])) if plan.extract.patient else ids
    buckets = patients.view(np.uint16).reshape(-1, TABLES).T % BUCKETS
    values = row_hashes(rows, plan, ids).view(np.uint16).reshape(-1, TABLES).T
    sums = [np.bincount(at, it, BUCKETS) for at, it in zip(buckets, values, strict=True)]
    return np.concatenate(sums).astype(np.uint64).astype(np.uint16)


def changed_patients(now: NDArray[np.uint16], published: pd.DataFrame) -> int | None:
    """At least how many. None if nothing was published. The fingerprints of merged sites add up."""
    if "_sum" not in published:
        return None
    then = published["_sum"].to_numpy().reshape(-1, now.size).sum(axis=0, dtype=np.uint16)
    return int((now != then).reshape(TABLES, BUCKETS).sum(axis=1).max())
