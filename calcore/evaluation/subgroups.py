"""Split patients by their labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calcore.errors import InvalidPredictions, UsageError
from calcore.inputs import Indices
from calcore.rare_levels import MOST_LEVELS, UNLABELLED

Subgroups = Mapping[str, ArrayLike] | pd.DataFrame


def subgroup_columns(subgroups: Any) -> dict[str, Any]:
    """Labels by name, from a mapping or from a table of pandas, polars or Arrow."""
    if subgroups is None:
        return {}
    names = getattr(subgroups, "column_names", getattr(subgroups, "columns", subgroups))
    if names is subgroups and not isinstance(subgroups, Mapping):
        raise UsageError(
            'subgroups must give each column of labels a name, as in {"sex": sex}, or be a table.'
        )
    columns = {name: subgroups[name] for name in names}
    return {
        name: it if isinstance(it, list | pd.Series | pd.Categorical) else np.asarray(it)
        for name, it in columns.items()
    }


def subgroup_rows(subgroups: Mapping[str, Any], n: int) -> dict[str, Indices]:
    """The rows of each level that has any, under a name such as ``sex=Male``.

    Examples
    --------
    >>> subgroup_rows({"sex": ["M", "F", None, "F"]}, 4)
    {'sex=F': array([1, 3]), 'sex=M': array([0]), 'sex=(missing)': array([2])}
    """
    rows = {}
    for name, labels in subgroups.items():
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
