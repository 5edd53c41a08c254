"""Cells as the levels of a category, or as yes and no."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expectations.fields import plain
from tasks.extracts.cells import Cells, Fault, Mask, Parsed, mask

NOT_RECORDED = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
YES = ("1", "yes", "y", "true", "t", "positive", "ja", "j", "oui", "si", "sí", "sì", "sim", "wahr", "vrai")
NO = ("0", "no", "n", "false", "f", "negative", "nein", "nee", "nej", "nei", "non", "não", "falsch", "faux")
CENSORED = ("censored", "censor", "alive")
UNKNOWN = -int(Fault.UNKNOWN_CODE)


def loosely(text: str) -> str:
    """A code without case and spacing, and a whole number without its zeros: 01 and 1.0 are 1."""
    number = re.fullmatch(r"\+?(-?)(\d+)([.,]0*)?(e[-+]?0+)?", text := plain(text))
    return number[1] + (number[2].lstrip("0") or "0") if number else text


# From the strictest way to match a code to the loosest. A looser way is never allowed to choose between
# two meanings, so a plan may tell 01 from 1, or m from M.
SPELLINGS: tuple[Callable[[str], str], ...] = (str.strip, plain, loosely)


@lru_cache(maxsize=4096)
def _lookups(meanings: tuple[tuple[str, int], ...]) -> list[dict[str, int]]:
    lookups: list[dict[str, int]] = [{} for _ in SPELLINGS]
    for spelling, lookup in zip(SPELLINGS, lookups, strict=True):
        for code, meaning in meanings:
            lookup[spelling(code)] = meaning if lookup.get(spelling(code), meaning) == meaning else UNKNOWN
    return lookups


def _parse(
    cells: Cells, codes: Mapping[str, int], missing: Collection[str], sentinels: Collection[str]
) -> Parsed:
    """Give each value its code's meaning. A fault is written as its number, negated."""
    meanings = dict.fromkeys(missing, -int(Fault.MISSING)) | dict(codes)
    lookups = _lookups(tuple((meanings | dict.fromkeys(sentinels, -int(Fault.SENTINEL))).items()))

    def meaning(text: str) -> int:
        # A label outranks its code: in a file where 1 is labelled No, 1 is not yes.
        for written in (cells.labels.get(text, text), text):
            for spelling, lookup in zip(SPELLINGS, lookups, strict=True):
                if (found := lookup.get(spelling(written))) is not None:
                    return found
        return -int(Fault.MISSING) if plain(text) in NOT_RECORDED else UNKNOWN

    encoded = cells.text.dictionary_encode()
    found = np.array([meaning(text) for text in encoded.dictionary.to_pylist()], int)
    parsed = Parsed(np.where(found < 0, np.nan, found), np.maximum(-found, 0).astype(np.int8))
    return parsed.take(encoded.indices.to_numpy())


def parse_levels(
    cells: Cells,
    levels: Mapping[str, Sequence[str]],
    *,
    missing: Collection[str] = (),
    sentinels: Collection[str] = (),
) -> Parsed:
    """The position in `levels` of each of `cells.values`. A level's name is one of its codes."""
    codes = {level: at for at, level in enumerate(levels)}
    codes |= {code: at for at, listed in enumerate(levels.values()) for code in listed}
    return _parse(cells, codes, missing, sentinels)


def parse_flags(
    cells: Cells,
    true_values: Sequence[str] = (),
    false_values: Sequence[str] = (),
    *,
    competing: Sequence[str] | None = None,
    missing: Collection[str] = (),
    sentinels: Collection[str] = (),
) -> Parsed:
    """1 or 0 for each of `cells.values`. A side whose codes are not given has the usual spellings.

    Where they end follow-up, there is a list of `competing` codes, however empty, which give 2.
    """
    stated = {loosely(code) for code in (*true_values, *false_values, *sentinels, *(competing or ()))}
    codes: dict[str, int] = {}
    for value, given, usual in (
        (1, true_values, YES),
        (0, false_values, NO if competing is None else NO + CENSORED),
    ):
        # To state one of the usual spellings is to accept them all: `event: [1]` also takes TRUE.
        if not given or not {loosely(code) for code in given}.isdisjoint(usual):
            codes |= {code: value for code in usual if code not in stated}
    codes |= (
        dict.fromkeys(true_values, 1) | dict.fromkeys(false_values, 0) | dict.fromkeys(competing or (), 2)
    )
    return _parse(cells, codes, missing, sentinels)


def is_among(cells: Cells, codes: Sequence[str]) -> Mask:
    """Which of `cells.values` are among the codes. One way to write yes, no or nothing stands for all."""
    usual = [
        code for it in (YES, NO) if not {*map(loosely, codes)}.isdisjoint(it[:2] + it[3:4]) for code in it
    ]
    found: Mask = _parse(cells, dict.fromkeys([*codes, *usual], 1), (), ()).values == 1
    return found | is_blank(cells) if "" in codes else found


def is_blank(cells: Cells) -> Mask:
    return mask(pc.is_in(pc.utf8_lower(cells.text), pa.array(sorted(NOT_RECORDED), cells.text.type)))
