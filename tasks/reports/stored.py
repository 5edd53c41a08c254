"""A folder's tables as plain rows, found by site, version and cohort."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calcore.charts.evaluation import Charts, weighted
from calcore.verdict import Tolerance
from calcore.words import NEUTRAL, TABLES, WHOLE, Words, capital
from tasks.reports.numbers import Form, count, rounded
from tasks.results.lines import Line, stored_lines
from tasks.status.sentences import named

COUNTS = ("admitted", "caught", "missed")
# Of a subgroup, only these metrics are shown. At 200 sites, the rest would take most of the time.
OF_SUBGROUPS = ("oe_ratio", "intercept", "slope", "auc", "sensitivity", "net_benefit")


@dataclass(frozen=True)
class Terms:
    """What was set before the data was seen."""

    tolerance: Tolerance
    threshold: float | None
    level: float = 0.95
    words: Words = NEUTRAL
    dated: bool = False  # the rows have dates of their own

    @property
    def interval(self) -> str:
        return f"{100 * self.level:g}% interval"


class RunTables:
    def __init__(self, folder: Path, terms: Terms, nightly: Collection[str] = ()) -> None:
        """The statistics of the `nightly` sites are of their last 365 days."""
        self.folder, self.terms, self.nightly = folder, terms, nightly
        self._lines: dict[str, list[Line]] = {}
        self._split: dict[tuple[str, ...], dict[tuple[str, ...], list[Line]]] = {}

    def lines(self, table: str) -> list[Line]:
        if table not in self._lines:
            try:
                self._lines[table] = self._read(table)
            except pa.ArrowInvalid:  # an earlier record's. `verify` names it, and it must not stop later runs
                self._lines[table] = []
        return self._lines[table]

    def split(self, table: str, *columns: str) -> dict[tuple[str, ...], list[Line]]:
        """A table's rows by their values in some columns, sorted out once."""
        if (table, *columns) not in self._split:
            parts = defaultdict(list)
            for line in self.lines(table):
                parts[tuple(line[column] for column in columns)].append(line)
            self._split[table, *columns] = dict(parts)
        return self._split[table, *columns]

    def bands(self, model: str) -> list[Line]:
        return self.split("bands", "model").get((model,), [])

    def of_site(self, table: str, site: str) -> list[Line]:
        return self.split(table, "site").get((site,), [])

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        """Each site's evaluations."""
        found = defaultdict(list)
        for site, model, cohort in self.split("metrics", "site", "model", "cohort"):
            found[site].append(Group(self, site, model, cohort))
        return dict(found)

    def group(self, site: str, model: str | None) -> Group | None:
        """A version's statistics on patients that it has never seen."""
        own = (it for it in self.groups.get(site, []) if it.model == model and it.cohort != "cross_validated")
        return next(own, None)

    @cached_property
    def hides_a_site(self) -> bool:
        """Whether the total over sites, less the sites that are shown, would give away one that is not."""
        return any(line["suppressed"] for table in ("sites", "backtest_sites") for line in self.lines(table))

    def _read(self, table: str) -> list[Line]:
        path = self.folder / f"{table}.parquet"
        if table not in ("metrics", *TABLES):
            return stored_lines(self.folder, table)
        if not path.exists():
            return []
        rows = pq.ParquetFile(path).read()
        wanted = pc.equal(rows["subgroup"], WHOLE)
        if table == "metrics":
            for metric in OF_SUBGROUPS:
                wanted = pc.or_(wanted, pc.equal(rows["metric"], metric))
        lines: list[Line] = rows.filter(wanted).to_pylist()
        return lines


@dataclass(frozen=True)
class Group:
    """One version's results on one site's patients."""

    stored: RunTables
    site: str
    model: str
    cohort: str

    def lines(self, table: str) -> list[Line]:
        return self.stored.split(table, "site", "model", "cohort").get(
            (self.site, self.model, self.cohort), []
        )

    def shown(self, table: str) -> list[Line]:
        return [line for line in self.lines(table) if not line["suppressed"]]

    @cached_property
    def subgroups(self) -> dict[str, dict[str, Line]]:
        found: dict[str, dict[str, Line]] = defaultdict(dict)
        for line in self.lines("metrics"):
            found[line["subgroup"]][line["metric"]] = line
        return dict(found)

    @property
    def metrics(self) -> dict[str, Line]:
        return self.subgroups[WHOLE]

    def value(self, metric: str) -> float | None:
        value: float | None = self.metrics[metric]["estimate"] if metric in self.metrics else None
        return value

    @property
    def size(self) -> Line:
        """A row that carries `n`, `events`, `imprecise` and `suppressed`."""
        return self.metrics["intercept"]

    @property
    def expected(self) -> float:
        return float(weighted(self.size, "n") * self.metrics["mean_risk"]["estimate"])

    @property
    def observed(self) -> int:
        return round(float(weighted(self.size, "n") * self.metrics["observed_rate"]["estimate"]))

    @property
    def nightly(self) -> bool:
        return self.site in self.stored.nightly or (self.site == WHOLE and bool(self.stored.nightly))

    @property
    def count(self) -> Form:
        return rounded if self.site == WHOLE and self.stored.hides_a_site else count

    @property
    def terms(self) -> Terms:
        return self.stored.terms

    @property
    def charts(self) -> Charts:
        return Charts(self.shown, self.terms.threshold, self.terms.words)

    @property
    def version(self) -> str:
        return {"file": "the model", "mixed": "each site's version in use"}.get(self.model) or named(
            self.model
        )

    @property
    def patients(self) -> str:
        where = (
            "in the file"
            if self.model == "file"
            else "at these sites"
            if self.site == WHOLE
            else f"at {self.site}"
        )
        which = ", who were held out from fitting" if self.cohort == "holdout" else ""
        last = "that reached the horizon, and any later" if self.size.get("censored") else "of data"
        which = f", from the last 365 days {last}" if self.nightly else which
        n, patients = self.size["n"], self.size.get("patients") or self.size["n"]
        return f"{f'{self.count(n)} rows of ' * (patients < n)}{self.count(patients)} patients {where}{which}"

    @property
    def about(self) -> str:
        """Which version and which patients: every table of these results says so."""
        return (
            f"{capital(self.version)}, on {self.patients}{', weighted' * bool(self.size.get('weighted_n'))}"
        )
