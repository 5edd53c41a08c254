"""An extract as it arrived: the columns that a plan needs, before any cleaning."""

from pathlib import Path

from expectations.plan import Plan
from tasks.extracts.table import RawTable, read_table

DEFAULT_SITE = "main"


def read_extract(path: Path | str, plan: Plan) -> RawTable:
    """Read the plan's columns, under the names that any of its sites gives them."""
    codings = [*plan.columns.values(), *(it for site in plan.sites.values() for it in site.columns.values())]
    renamed = {name for name, column in plan.columns.items() if column.source}
    headers = (set(plan.inputs) - renamed) | {coding.source for coding in codings if coding.source}
    return read_table(path, headers, sheet=plan.extract.sheet, encoding=plan.extract.encoding)
