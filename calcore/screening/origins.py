"""Checks that a site's rows are its own, and new: that its name is no slip, and that none counts twice."""

import unicodedata
from collections.abc import Collection

import numpy as np

from calcore.screening.completeness import PAST_REFUSAL
from calcore.screening.coverage import Mask
from calcore.screening.measures import Levels, Measure, SiteSeries, binomial_evidence
from calcore.screening.series import Whole

SHORTEST_WORD = 5  # Site A and Site B, or UK and US, differ by one letter on purpose
FEWEST_NIGHTS = 3


def check_marked(site: SiteSeries, _name: str, _levels: Levels, mark: str) -> Measure | None:
    """The share of a site's rows that have a mark. It takes whole ledgers to set those."""
    rows = site.series.rows
    marked = rows[site.series.extract[mark][rows]] if mark in site.series.extract else rows[:0]
    return Measure(share := len(marked) / len(rows), share, marked, "") if len(marked) else None


def misspelt(name: str, known: Collection[str]) -> str | None:
    """The known name that this is but for accents, punctuation or one letter of a word.

    Examples
    --------
    >>> misspelt("Hilcrest", ["Hillcrest"]), misspelt("Zurich", ["Zürich"]), misspelt("Ward B", ["Ward A"])
    ('Hillcrest', 'Zürich', None)
    """
    return next((it for it in known if _one_slip(_words(name), _words(it))), None)


def _words(name: str) -> list[str]:
    letters = (it for it in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(it))
    return "".join(it if it.isalnum() else " " for it in letters).split()


def _one_slip(these: list[str], those: list[str]) -> bool:
    if len(these) != len(those):
        return "".join(these) == "".join(those) and "".join(these).isalpha()
    different = [pair for pair in zip(these, those, strict=True) if pair[0] != pair[1]]
    if len(different) != 1:
        return not different
    a, b = sorted(different[0], key=len)
    at = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(a))
    slips = a[at:] == b[at + 1 :], a[at + 1 :] == b[at + 1 :], a[at:] == b[at : at + 2][::-1] + b[at + 2 :]
    # A last letter that is changed, as in ClinicA and ClinicB, tells two places apart.
    return (
        any(slips) and len(b) >= SHORTEST_WORD and (a + b).isalpha() and (len(a) < len(b) or at < len(b) - 1)
    )


def sent_before(new: Whole, nights: Whole | None, old: Whole, old_nights: Whole) -> Mask:
    """Which rows without an id repeat stored ones, if more do than by chance. Each is given as its hash.

    With few columns, different patients are often alike. Then only whole nights that are equal show it.
    """
    kinds, counts = np.unique(old, return_counts=True)
    again = np.isin(new, kinds)
    by_chance = 1 - (counts == 1).sum() / (len(old) + 1)  # Good and Turing's estimate
    share = (1 + 2 * by_chance) / 3 if by_chance > 0.01 else 0.05
    if binomial_evidence(np.array(float(again.sum())), np.array(float(len(new))), share) > PAST_REFUSAL:
        return again
    if nights is None:
        return np.zeros(len(new), bool)
    totals = []
    for hashes, days in ((new, nights), (old, old_nights)):
        distinct, which = np.unique(days, return_inverse=True)
        np.add.at(total := np.zeros(len(distinct), np.uint64), which, hashes)
        totals.append((total, which))
    (total, which), (stored, _) = totals
    equal = np.isin(total, stored)
    enough = max(FEWEST_NIGHTS, np.isin(np.unique(nights), old_nights).sum() / 2)
    return equal[which] if equal.sum() >= enough else np.zeros(len(new), bool)
