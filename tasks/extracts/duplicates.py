"""Rows of one file that share an id."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tasks.extracts.cells import Mask, Whole


def repeats_and_conflicts(ids: pa.Array, sites: Whole, columns: Iterable[NDArray[Any]]) -> tuple[Mask, Mask]:
    """The rows that repeat an earlier one of their site and id, and all rows of ids whose rows disagree."""
    repeats, conflicts = np.zeros(len(ids), bool), np.zeros(len(ids), bool)
    rows, keys = _repeated(ids)
    if not len(rows):
        return repeats, conflicts
    _, first, group = np.unique(
        keys * (int(sites.max()) + 1) + sites[rows], return_index=True, return_inverse=True
    )
    leaders = rows[first][group]
    disagrees = np.zeros(len(first), bool)
    for column in columns:
        own, leading = column[rows], column[leaders]
        disagrees[group[(own != leading) & ~(np.isnan(own) & np.isnan(leading))]] = True
    conflicts[rows] = disagrees[group]
    repeats[rows] = (rows != leaders) & ~disagrees[group]
    return repeats, conflicts


def _repeated(ids: pa.Array) -> tuple[Whole, Whole]:
    """The rows whose id occurs more than once, and a number for each one's id."""
    # Equal ids end alike. One hash table for ten million would take a gigabyte, and miss the cache.
    endings = pc.utf8_slice_codeunits(ids, -1).dictionary_encode().indices
    parts = pc.bit_wise_and(endings, 15 if len(ids) > 100_000 else 0).fill_null(-1).cast(pa.int8()).to_numpy()
    rows, keys = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for part in range(parts.max() + 1):
        chosen = np.flatnonzero(parts == part)
        codes = ids.take(chosen).dictionary_encode().indices.to_numpy()
        repeated = np.bincount(codes)[codes] > 1
        rows.append(chosen[repeated])
        keys.append(codes[repeated].astype(np.int64) * 16 + part)
    return np.concatenate(rows), np.concatenate(keys)
