"""Rows of one file that share an id."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calcore.inputs import Floats
from calcore.screening.series import Whole


def repeats_and_conflicts(keys: Floats, rows: Whole, columns: Iterable[NDArray[Any]]) -> tuple[Whole, Whole]:
    """Of `rows`: those that repeat an earlier one with their key, and all whose key's rows disagree."""
    _, first, group = np.unique(keys[rows], return_index=True, return_inverse=True)
    leaders = rows[first][group]
    disagrees = np.zeros(len(first), bool)
    for column in columns:
        own, leading = column[rows], column[leaders]
        disagrees[group[(own != leading) & ~(np.isnan(own) & np.isnan(leading))]] = True
    return rows[(rows != leaders) & ~disagrees[group]], rows[disagrees[group]]


def numbered(ids: pa.Array, sites: Whole) -> Floats:
    """A number for each id at each site, and NaN for a row that has none."""
    # Equal ids end alike. One hash table for ten million would take a gigabyte, and miss the cache.
    endings = pc.utf8_slice_codeunits(ids, -1).dictionary_encode().indices
    parts = pc.bit_wise_and(endings, 15 if len(ids) > 100_000 else 0).fill_null(-1).cast(pa.int8()).to_numpy()
    keys = np.full(len(ids), np.nan)
    for part in range(parts.max() + 1):
        chosen = np.flatnonzero(parts == part)
        keys[chosen] = ids.take(chosen).dictionary_encode().indices.to_numpy() * 16.0 + part
    return np.asarray(keys * (int(sites.max()) + 1) + sites)
