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
from tasks.workspace.ledgers import load_ledgers, load_outcomes
from tasks.workspace.manifest import Extract, Manifest, OutcomeCounts
from tasks.workspace.matching import Matched


@dataclass(frozen=True)
class Intake:
    job: Job
    extracts: tuple[Extract, ...] = ()
    account: Account = field(default_factory=Account)
    tables: tuple[Tables, ...] = ()
    notes: tuple[tuple[str, str, str], ...] = ()  # site, kind, text
    files: Mapping[str, bytes] = field(default_factory=dict)
    suites: bytes | None = None
    outcome_account: Account = field(default_factory=Account)
    outcomes: pd.DataFrame | None = None  # the ledger of those that come apart, once a file has changed it
    matched: Matched | None = None
    # These are by site. The first holds every site whose rows passed the gate.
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
        record = self.job.record.but(extracts=self.extracts, files=kept, rows=row_counts(self.account))
        if not self.job.plan.outcome.apart:
            return record
        counts = row_counts(self.outcome_account).model_dump(include=set(OutcomeCounts.model_fields))
        return record.but(
            outcomes=OutcomeCounts(**counts, unmatched=self.matched.unmatched if self.matched else 0)
        )

    @property
    def ledger_of_outcomes(self) -> pd.DataFrame | None:
        if self.outcomes is not None:
            return self.outcomes
        return load_outcomes(self.workspace, self.job.state, before=self.job.record.run_id)

    def with_outcomes(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        """These sites' ledgers as they are judged. Outcomes that come apart must have been matched."""
        if not self.job.plan.outcome.apart:
            return self.ledgers_of(sites)
        assert self.matched is not None
        return {site: it for site, it in self.matched.ledgers.items() if site in sites}

    def ledgers_of(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        """As they now stand. A site that has never passed the gate has none."""
        job, stored = self.job, [site for site in sites if site not in self.ledgers]
        loaded = load_ledgers(job.workspace, job.state, stored, job.plan, before=job.record.run_id)
        return loaded | {site: self.ledgers[site] for site in sites if site in self.ledgers}
