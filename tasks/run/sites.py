"""Keep a site's identity from one extract to the next."""

from collections.abc import Iterable
from dataclasses import replace

from expectations.fields import plain
from tasks.extracts import Cleaned


def with_known_sites(cleaned: Cleaned, known: Iterable[str]) -> Cleaned:
    """A site that writes its name in another case tonight is still the same site."""
    spelling, sites = {plain(name): name for name in known}, cleaned.rows["_site"]
    names = {name: spelling.get(plain(name), name) for name in sites.cat.categories}
    if len(set(names.values())) < len(names):
        return cleaned
    rows = cleaned.rows.assign(_site=sites.cat.rename_categories(names))
    return replace(cleaned, rows=rows, notes=cleaned.notes.assign(site=cleaned.notes["site"].replace(names)))
