"""Which site each row belongs to. A site's name is published, so a stray cell must not become one."""

import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from calcore.errors import DataRefused
from calcore.screening.series import Whole
from calcore.words import WHOLE
from expectations.fields import plain, visible
from tasks.extracts import limits
from tasks.extracts.cells import Cells, Fault
from tasks.extracts.identifiers import names_in

DEFAULT_SITE = "main"
SMALL_SITE = 10
NO_SITE, STRAY, NO_NAME = -1, -2, -3
NAMES = f'A name is readable text of up to {limits.LONGEST_SITE_NAME} characters, and not "{WHOLE}".'


def site_name(text: str) -> str | None:
    """A name, the same whichever way its accents and spaces were stored. None where it cannot be a site's."""
    name = " ".join(unicodedata.normalize("NFC", visible(text)).split())
    return None if name == WHOLE or len(name) > limits.LONGEST_SITE_NAME or "\ufffd" in name else name


def given_site(text: str | None, known: Collection[str]) -> str:
    """The site that `--site` or an inbox folder names, spelled as it is known."""
    if not (name := site_name(text or DEFAULT_SITE)):
        raise DataRefused(f"The file's folder, or --site, does not name a site. {NAMES}")
    return next((site for site in known if text and plain(site) == plain(name)), name)


def parse_sites(
    cells: Cells,
    missing: Collection[str],
    name: str,
    known: Collection[str],
    listed: Collection[str],
    *,
    strict: bool,
) -> tuple[list[str], Whole]:
    """The sites in order, and each row's position among them, or NO_SITE, STRAY or NO_NAME.

    Names that differ only in case are one site, spelled as it is `known`, or else as most rows have it.
    """
    encoded = names_in(cells, missing).dictionary_encode()
    limits.check_limit(len(encoded.dictionary), limits.MOST_SITES, f"sites in {name}")
    names = [site_name(text) for text in encoded.dictionary.to_pylist()]
    written = [name or "" for name in names]
    index = encoded.indices.fill_null(len(written)).cast(pa.int16()).to_numpy()[cells.index]
    rows = np.bincount(index, minlength=len(written) + 1)[:-1]
    spelling = {plain(site): site for n, site in sorted(zip(rows, written, strict=True)) if n and site}
    spelling |= {plain(site): site for site in known if plain(site) in spelling}
    if strict:
        sizes = pd.Series(rows).groupby([plain(site) for site in written]).sum()
        for stray in _strays(sizes[sizes > 0].drop("", errors="ignore"), [*known, *listed]):
            del spelling[stray]
        if not spelling and set(names) - {""}:
            cause = "is different in every row, so it may hold ids rather than sites."
            raise DataRefused(
                f"{name} {cause if any(names) else f'names no site. {NAMES}'} "
                "Check extract.site in the plan, and the order of the file's columns."
            )
    sites = sorted(spelling.values())
    position = {plain(site): at for at, site in enumerate(sites)}
    found = [NO_NAME if it is None else position.get(plain(it), STRAY if it else NO_SITE) for it in names]
    return sites, np.array([*found, NO_SITE], np.int16)[index]


def _strays(sizes: pd.Series[int], known: Collection[str]) -> list[str]:
    """New names with one row each, unless small sites are usual here. Shifted cells look just like that."""
    usual = set(map(plain, known))
    lone = [str(site) for site in sizes.index[sizes == 1] if site not in usual]
    small = int(sizes.between(2, SMALL_SITE - 1).sum())
    return [] if sizes.sum() < SMALL_SITE or small >= max(3, len(lone) / 2) else lone


def site_faults(positions: Whole) -> NDArray[np.int8]:
    kinds = [Fault.NONE, Fault.MISSING, Fault.NAMED_BY_ONE_ROW_ONLY, Fault.NOT_A_SITE_NAME]
    return np.array(kinds, np.int8).take(-positions.clip(max=0))


def from_neighbours(sites: Whole) -> Whole:
    """Count a row without a site under that of the row above it, rather than make up a site for it."""
    if (named := sites >= 0).all():
        return sites
    return sites[np.maximum.accumulate(np.where(named, np.arange(len(sites)), named.argmax()))]
