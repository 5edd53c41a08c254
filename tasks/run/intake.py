"""What a run's extracts have brought so far. Each one that is entered gives a new `Intake`."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import pandas as pd

from calcore.words import WHOLE
from tasks.results.store import Tables
from tasks.run.accounting import Account, row_counts
from tasks.run.job import Job
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import outside
from tasks.workspace.ledgers import load_ledgers, load_outcomes
from tasks.workspace.manifest import Extract, Manifest, OutcomeCounts, Tombstone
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
    rebuilt: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # these stand for the stored ledgers
    # By row, the run that made it count.
    counted_in: Mapping[str, pd.Series[float]] = field(default_factory=dict)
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
        return [*self.job.now.sites, *self.ledgers]

    @property
    def spellings(self) -> list[str]:
        """Every name that a file may use for a known site."""
        return [*self.known_sites, *self.job.now.renamed]

    @property
    def record(self) -> Manifest:
        record, root = self.job.record, self.workspace.root
        kept = {it.kept_as: it.sha256 for it in self.extracts if it.sha256 and (root / it.kept_as).exists()}
        redacted = {it.kept_as: it.redacted for it in self.extracts if it.redacted is not None}
        kept |= {name: Path(name).stem for name in redacted.values() if name}
        gone = [Tombstone(name=name, why="erased", successor=it or None) for name, it in redacted.items()]
        record = record.but(extracts=self.extracts, rows=row_counts(self.account))
        record = record.but(files=record.files | kept, tombstones=[*record.tombstones, *gone])
        if not self.job.plan.outcome.apart:
            return record
        counts = row_counts(self.outcome_account).model_dump(include=set(OutcomeCounts.model_fields))
        return record.but(
            outcomes=OutcomeCounts(**counts, unmatched=self.matched.unmatched if self.matched else 0)
        )

    @property
    def ledger_of_outcomes(self) -> pd.DataFrame | None:
        return self.stored_outcomes if self.outcomes is None else self.outcomes

    @property
    def stored_outcomes(self) -> pd.DataFrame | None:
        if WHOLE in self.rebuilt:
            return self.rebuilt[WHOLE]
        return load_outcomes(self.workspace, self.job.state, before=self.job.record.run_id)

    def with_outcomes(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        """These sites' ledgers as they are judged. Outcomes that come apart must have been matched."""
        assert self.matched is not None or not self.job.plan.outcome.apart
        ledgers = self.matched.ledgers if self.matched else self.ledgers_of(sites)
        return {
            site: outside(it, self.job.now.excluded(site)) for site, it in ledgers.items() if site in sites
        }

    def ledgers_of(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        """As they now stand. A site that has never passed the gate has none."""
        stored = self.stored_ledgers([site for site in sites if site not in self.ledgers])
        return stored | {site: self.ledgers[site] for site in sites if site in self.ledgers}

    def stored_ledgers(self, sites: Collection[str]) -> dict[str, pd.DataFrame]:
        job, others = self.job, [site for site in sites if site not in self.rebuilt]
        loaded = load_ledgers(job.workspace, job.state, others, job.plan, before=job.record.run_id)
        return loaded | {site: self.rebuilt[site] for site in sites if site in self.rebuilt}
