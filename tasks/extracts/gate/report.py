"""What the gate decided."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from calcore.screening.series import Whole
from expectations.sites import PASSED, REFUSED, WARNING
from tasks.extracts.cleaning import Cleaned

# One fault often trips several checks. The earlier here, the nearer a check comes to naming its cause.
ORDER = ("swapped", "bad_values", "missing_rise", "constant", "reversed", "scale", "mixed_units", "shift")


class GateResult(NamedTuple):
    site: str
    check: str
    column: str
    status: str
    rows: Whole  # the positions of those that it concerns
    message: str


@dataclass(frozen=True)
class GateReport:
    """The rows with their status, and every check of every site. No message or table holds a cell."""

    cleaned: Cleaned
    results: list[GateResult]
    counts: pd.DataFrame
    notes: pd.DataFrame
    accepted: Collection[str] = ()  # the sites that a person lets through

    @cached_property
    def failed(self) -> list[GateResult]:
        """The results worth telling: for each site and column, the gravest that says most."""

        def rank(it: GateResult) -> tuple[bool, int]:
            return it.status != REFUSED, ORDER.index(it.check) if it.check in ORDER else len(ORDER)

        told: dict[tuple[str, str], GateResult] = {}
        refused = set()
        for it in sorted((it for it in self.results if it.status != PASSED), key=rank):
            if it.check != "excluded_rows" or it.site not in refused:
                told.setdefault((it.site, it.column or it.check), it)
            refused |= {it.site} if it.status == REFUSED else set()
        return list(told.values())

    @property
    def refused(self) -> dict[str, list[str]]:
        return {site: texts for site, texts in self._messages(REFUSED).items() if site not in self.accepted}

    @property
    def warnings(self) -> dict[str, list[str]]:
        return self._messages(WARNING)

    @property
    def stopped_feeds(self) -> set[str]:
        """The sites that are refused because their events have stopped arriving."""
        stopped = {it.site for it in self.results if (it.status, it.check) == (REFUSED, "lost_events")}
        return stopped.difference(self.accepted)

    def _messages(self, status: str) -> dict[str, list[str]]:
        by_site: dict[str, dict[str, None]] = {}
        for it in self.failed:
            if it.status == status:
                by_site.setdefault(it.site, {})[it.message] = None
        return {site: list(messages) for site, messages in by_site.items()}

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.results).assign(rows=[len(it.rows) for it in self.results])
