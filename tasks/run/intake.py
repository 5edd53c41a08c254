"""What a run's extracts have brought so far. Each one that is entered gives a new `Intake`."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date

import pandas as pd

from tasks.results.store import Tables
from tasks.run.accounting import Account, row_counts
from tasks.run.job import Job
from tasks.workspace.layout import Workspace
from tasks.workspace.ledgers import load_ledgers
from tasks.workspace.manifest import Extract, Manifest


@dataclass(frozen=True)
class Intake:
    job: Job
    extracts: tuple[Extract, ...] = ()
    account: Account = field(default_factory=Account)
    tables: tuple[Tables, ...] = ()
    notes: tuple[tuple[str, str, str], ...] = ()  # site, kind, text
    files: Mapping[str, bytes] = field(default_factory=dict)
    suites: bytes | None = None
    # These are by site. The first two hold every site that passed the gate.
    ledgers: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    changes: Mapping[str, Counter[str]] = field(default_factory=dict)
    newest_with_new_rows: Mapping[str, date] = field(default_factory=dict)
    stopped_feeds: Mapping[str, date] = field(default_factory=dict)  # with the date of the refused extract

    @property
    def workspace(self) -> Workspace:
        return self.job.workspace

    @property
    def known_sites(self) -> list[str]:
        return [*self.job.state.sites, *self.ledgers]

    @property
    def record(self) -> Manifest:
        kept = {it.kept_as: it.sha256 for it in self.extracts if it.sha256}
        return self.job.record.but(extracts=self.extracts, files=kept, rows=row_counts(self.account))

    def ledgers_of(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        """As they now stand. A site that has never passed the gate has none."""
        job, stored = self.job, [site for site in sites if site not in self.ledgers]
        loaded = load_ledgers(job.workspace, job.state, stored, job.plan, before=job.record.run_id)
        return loaded | {site: self.ledgers[site] for site in sites if site in self.ledgers}
