"""Rows of one file that share an id."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tasks.extracts.cells import Mask, Whole, mask


def repeats_and_conflicts(ids: pa.Array, sites: Whole, columns: Iterable[NDArray[Any]]) -> tuple[Mask, Mask]:
    """The rows that repeat an earlier one of their site and id, and all rows of ids whose rows disagree."""
    repeats, conflicts = np.zeros(len(ids), bool), np.zeros(len(ids), bool)
    encoded = ids.dictionary_encode()
    if len(encoded.dictionary) == len(ids) - ids.null_count:
        return repeats, conflicts
    codes = encoded.indices.fill_null(0).to_numpy()
    rows = np.flatnonzero((np.bincount(codes)[codes] > 1) & mask(ids.is_valid()))
    keys = codes[rows].astype(np.int64) * (int(sites.max()) + 1) + sites[rows]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    leaders = rows[first][group]
    disagrees = np.zeros(len(first), bool)
    for column in columns:
        own, leading = column[rows], column[leaders]
        disagrees[group[(own != leading) & ~(np.isnan(own) & np.isnan(leading))]] = True
    conflicts[rows] = disagrees[group]
    repeats[rows] = (rows != leaders) & ~disagrees[group]
    return repeats, conflicts
