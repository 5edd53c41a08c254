"""The HTML pages. They draw the status and stored tables, and compute no statistic."""

from slugify import slugify

from tasks.workspace import files

REPORT, OVERVIEW = "report.html", "index.html"


def site_key(site: str) -> str:
    """A name for a site that is safe in a path and in a link, and that no other site shares."""
    return f"{slugify(site, max_length=40) or 'site'}-{files.digest(site.encode())[:8]}"


def site_page_name(site: str) -> str:
    return f"sites/{site_key(site)}.html"
