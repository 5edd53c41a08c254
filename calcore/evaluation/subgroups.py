"""Split patients by their labels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.errors import InvalidPredictions
from calcore.tally import Indices

Subgroups = Mapping[str, ArrayLike] | pd.DataFrame

MOST_LEVELS = 500
UNLABELLED = "(missing)"


def subgroup_rows(subgroups: Subgroups | None, n: int) -> dict[str, Indices]:
    """The rows of each level that has any, under a name such as ``sex=Male``.

    Examples
    --------
    >>> subgroup_rows({"sex": ["M", "F", None, "F"]}, 4)
    {'sex=F': array([1, 3]), 'sex=M': array([0]), 'sex=(missing)': array([2])}
    """
    rows = {}
    for name, labels in ({} if subgroups is None else subgroups).items():
        codes, levels = pd.factorize(pd.Series(labels), sort=True)
        if codes.size != n:
            raise InvalidPredictions(f"The subgroup {name!r} has {codes.size:,} labels for {n:,} patients.")
        if len(levels) > MOST_LEVELS:
            raise InvalidPredictions(
                f"The subgroup {name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS}. "
                "If it is a measurement, cut it into bands first."
            )
        codes = (codes % (len(levels) + 1)).astype(np.int16)
        members = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum())
        for level, found in zip([*levels, UNLABELLED], members, strict=False):
            if found.size:
                rows[f"{name}={level}"] = found
    return rows
