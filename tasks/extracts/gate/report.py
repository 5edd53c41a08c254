"""What the gate decided."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from tasks.extracts.gate.measures import Measure

PASSED, WARNING, REFUSED = "passed", "warning", "refused"
# One fault often trips several checks. The earlier here, the nearer a check comes to naming its cause.
ORDER = ("swapped", "bad_values", "missing_rise", "constant", "reversed", "scale", "shift")


@dataclass(frozen=True)
class Finding:
    site: str
    status: str
    measure: Measure


@dataclass(frozen=True)
class GateReport:
    """Every check of every site. Its messages and table hold no patient's values."""

    findings: list[Finding]

    @cached_property
    def failed(self) -> list[Finding]:
        """The findings worth telling: for each site and column, the gravest that says most."""

        def rank(finding: Finding) -> tuple[bool, int]:
            check = finding.measure.check
            return finding.status != REFUSED, ORDER.index(check) if check in ORDER else len(ORDER)

        told: dict[tuple[str, str], Finding] = {}
        refused = set()
        for finding in sorted((it for it in self.findings if it.status != PASSED), key=rank):
            measure = finding.measure
            if measure.check != "excluded_rows" or finding.site not in refused:
                told.setdefault((finding.site, measure.column or measure.check), finding)
            refused |= {finding.site} if finding.status == REFUSED else set()
        return list(told.values())

    @property
    def refused(self) -> dict[str, list[str]]:
        return self._messages(REFUSED)

    @property
    def warnings(self) -> dict[str, list[str]]:
        return self._messages(WARNING)

    @property
    def stopped_feeds(self) -> set[str]:
        """The sites that are refused because their events have stopped arriving."""
        return {it.site for it in self.findings if (it.status, it.measure.check) == (REFUSED, "lost_events")}

    def _messages(self, status: str) -> dict[str, list[str]]:
        by_site: dict[str, dict[str, None]] = {}
        for finding in self.failed:
            if finding.status == status:
                by_site.setdefault(finding.site, {})[finding.measure.message] = None
        return {site: list(messages) for site, messages in by_site.items()}

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [
            (it.site, it.measure.check, it.measure.column, it.status)
            + ((0, "") if it.status == PASSED else (len(it.measure.rows), it.measure.message))
            for it in self.findings
        ]
        return pd.DataFrame(rows, columns=["site", "check", "column", "status", "rows", "message"])
