"""Which site each row belongs to. A site's name is published, so a stray cell must not become one."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from calcore.errors import DataRefused
from expectations.fields import plain
from tasks.extracts import limits
from tasks.extracts.cells import Cells, Fault, Whole
from tasks.extracts.identifiers import names_in, site_name

SMALL_SITE = 10
NO_SITE, STRAY = -1, -2


def parse_sites(
    cells: Cells,
    missing: Collection[str],
    name: str,
    known: Collection[str],
    listed: Collection[str],
    *,
    strict: bool,
) -> tuple[list[str], Whole]:
    """The sites in order, and each row's position among them, or NO_SITE or STRAY.

    Names that differ only in case are one site, spelled as it is `known`, or else as most rows have it.
    """
    encoded = names_in(cells, missing).dictionary_encode()
    limits.check_limit(len(encoded.dictionary), limits.MOST_SITES, f"sites in {name}")
    written = [site_name(text) for text in encoded.dictionary.to_pylist()]
    index = encoded.indices.fill_null(len(written)).cast(pa.int16()).to_numpy()[cells.index]
    rows = np.bincount(index, minlength=len(written) + 1)[:-1]
    spelling = {plain(site): site for count, site in sorted(zip(rows, written, strict=True)) if count}
    spelling |= {plain(site): site for site in known if plain(site) in spelling}
    if strict:
        sizes = pd.Series(rows).groupby([plain(site) for site in written]).sum()
        for stray in _strays(sizes[sizes > 0], [*known, *listed]):
            del spelling[stray]
        if rows.any() and not spelling:
            raise DataRefused(
                f"{name} is different in every row, so it may hold ids rather than sites. "
                "Check extract.site in the plan, and the order of the file's columns."
            )
    sites = sorted(spelling.values())
    position = {plain(site): at for at, site in enumerate(sites)}
    return sites, np.array([*(position.get(plain(site), STRAY) for site in written), NO_SITE], np.int16)[
        index
    ]


def _strays(sizes: "pd.Series[int]", known: Collection[str]) -> list[str]:
    """New names with one row each, unless small sites are usual here. Shifted cells look just like that."""
    usual = set(map(plain, known))
    lone = [str(site) for site in sizes.index[sizes == 1] if site not in usual]
    small = int(sizes.between(2, SMALL_SITE - 1).sum())
    return [] if sizes.sum() < SMALL_SITE or small >= max(3, len(lone) / 2) else lone


def site_faults(positions: Whole) -> NDArray[np.int8]:
    faults = np.select(
        [positions == STRAY, positions == NO_SITE], [Fault.NAMED_BY_ONE_ROW_ONLY, Fault.MISSING]
    )
    return faults.astype(np.int8)


def from_neighbours(sites: Whole) -> Whole:
    """Count a row without a site under that of the row above it, rather than make up a site for it."""
    if (named := sites >= 0).all():
        return sites
    return sites[np.maximum.accumulate(np.where(named, np.arange(len(sites)), named.argmax()))]
