"""Set each site's rows in an extract beside its history."""

import numpy as np

from calcore.screening.baseline import SIZE, baseline_for, baseline_of
from calcore.screening.measures import SiteSeries
from calcore.screening.series import Arrays, Series, Whole, spread, taken

EXTRACT, HISTORY, REFERENCE = range(3)


def grouped(rows: Whole, codes: Whole) -> list[Whole]:
    """The rows, split by their codes and otherwise in the order that they had."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)


def survey(table: Arrays) -> dict[int, SiteSeries]:
    """Each site of the extract, by its number in `_site`.

    The table holds numbers, with NaN for none, in order of `_source`: the extract; the sites' accepted rows,
    by site and then `_night`; and rows that the model was made on. Of the extract's rows, a `_repeat` is
    passed over, and `_resent` is the position in its site's history of the row with the same id, or -1.
    """
    extract, history, made_on = (_part(table, "_source", it) for it in (EXTRACT, HISTORY, REFERENCE))
    every = np.arange(len(made_on["_night"]))
    reference = baseline_of(made_on, every, "the rows that the model was made on", own=False)
    sample = spread(np.flatnonzero(~extract["_repeat"] & ~extract["_excluded"]), 2 * SIZE)
    sites = {}
    for rows in grouped(np.flatnonzero(~extract["_repeat"]), extract["_site"]):
        number = int(extract["_site"][rows[0]])
        past, rows = _part(history, "_site", number), rows[np.argsort(extract["_night"][rows], kind="stable")]
        nights, resent = extract["_night"][rows], extract["_resent"][rows]
        again = np.unique(resent[resent >= 0])
        others = np.setdiff1d(np.flatnonzero(past["_night"] <= nights[-1]), again, assume_unique=True)
        series = Series(extract, rows, nights, past, np.concatenate([again, others]), len(again))
        sites[number] = SiteSeries(series, baseline_for(series, reference, sample), reference)
    return sites


def _part(table: Arrays, column: str, value: int) -> Arrays:
    return taken(table, slice(*np.searchsorted(table[column], [value, value + 1])))
