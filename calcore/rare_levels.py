"""Subgroups as they may be published: the rare levels are counted with others."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from calcore.disclosure import SMALLEST_GROUP

MOST_LEVELS = 500
UNLABELLED, RARE = "(missing)", "(rare levels)"

Codes = NDArray[np.intp]


def without_rare_levels(
    groups: Mapping[str, Any], patient: ArrayLike | None = None, site: Any = None, *, copies: int = 1
) -> dict[str, Any]:
    """Subgroups to publish: none is small, and nor is the whole less the others, or one less another.

    Rare levels are counted together. If they are still too few, they join the smallest other level.
    With `site`, the same holds for a level less the sites' own. `copies` counts imputations of each row.

    Examples
    --------
    >>> without_rare_levels({"sex": ["F"] * 20 + ["M"] * 30 + ["X"]})["sex"].unique().tolist()
    ['F or rare', 'M']
    """
    found, coded = {}, {}
    for name, labels in groups.items():
        codes, levels = pd.factorize(pd.Series(labels), sort=True)
        found[name] = labels
        if len(levels) <= MOST_LEVELS:  # more are refused
            names = [*map(str, levels), UNLABELLED, RARE]
            own = codes % (len(levels) + 1)
            coded[name] = shown = _shown(own, len(names), patient, site, SMALLEST_GROUP * copies)
            for host in np.unique(shown[shown != own]):
                names[host] += " or rare" * (names[host] != RARE)
            if (shown != own).any():
                found[name] = pd.Series(pd.Categorical(names, list(dict.fromkeys(names))).take(shown))
    for first, second in combinations(coded, 2):
        if first in found and _nearly_the_same(coded[first], coded[second], SMALLEST_GROUP * copies):
            found.pop(second, None)
    return found


def _shown(codes: Codes, levels: int, patient: ArrayLike | None, site: Any, least: int) -> Codes:
    """The level under which each row is counted. The last is for the rare ones."""
    whose, rare = None if patient is None else np.asarray(patient, np.int64), levels - 1

    def sizes(rows: Any, kinds: Codes) -> Codes:
        """How many patients these rows have of each kind."""
        if whose is not None:
            kinds = np.unique(whose[rows] * levels**2 + kinds) % levels**2
        return np.bincount(kinds, minlength=levels**2 if site is not None else levels)

    shown = codes.copy()
    numbers = np.zeros(len(codes), np.intp) if site is None else pd.factorize(pd.Series(site))[0]
    for rows in np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1]):
        counts = sizes(rows, codes[rows])
        if len(few := rows[counts[codes[rows]] < least]):
            enough = sizes(few, np.zeros(len(few), np.intp))[0] >= least or len(few) == len(rows)
            shown[few] = rare if enough else np.where(counts < least, np.inf, counts).argmin()
    if site is not None and len(moved := np.flatnonzero(shown != codes)):
        # A level that is rare at each site may be common enough over all of them.
        moves = codes[moved] * levels + shown[moved]
        back = sizes(moved, moves)[moves] >= least
        left = moved[~back & (shown[moved] == rare)]
        if 0 < sizes(left, np.zeros(len(left), np.intp))[0] < least:
            back &= shown[moved] != rare
        shown[moved[back]] = codes[moved[back]]
    return shown


def _nearly_the_same(first: Codes, second: Codes, least: int) -> bool:
    """Whether a level of one is a level of the other, and a few more rows."""
    width = int(second.max(initial=0)) + 1
    both = np.bincount(first * width + second, minlength=(int(first.max(initial=0)) + 1) * width).reshape(
        -1, width
    )
    rows, columns = both.sum(axis=1, keepdims=True), both.sum(axis=0, keepdims=True)
    apart = np.abs(rows - columns)
    return bool(((both > 0) & (both == np.minimum(rows, columns)) & (apart > 0) & (apart < least)).any())
