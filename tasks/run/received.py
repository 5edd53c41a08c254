"""What a run has in hand once its extracts are in."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import pandas as pd

from tasks.results.store import Tables
from tasks.run.accounting import Account
from tasks.run.job import Job
from tasks.run.shelf import ModelStore
from tasks.workspace.ledgers import load_ledgers
from tasks.workspace.manifest import Extract


@dataclass
class Intake:
    """What the run's extracts have brought so far."""

    job: Job
    shelf: ModelStore
    ledgers: dict[str, pd.DataFrame] = field(default_factory=dict)
    extracts: list[Extract] = field(default_factory=list)
    account: Account = field(default_factory=Account)
    tables: list[Tables] = field(default_factory=list)
    notes: list[tuple[str, str, str]] = field(default_factory=list)  # site, kind, text
    changes: dict[str, Counter[str]] = field(default_factory=dict)  # of each site that passed the gate
    newest_with_new_rows: dict[str, date] = field(default_factory=dict)
    stopped_feeds: dict[str, date] = field(default_factory=dict)  # with the date of the refused extract

    @classmethod
    def empty(cls, job: Job) -> "Intake":
        return cls(job, ModelStore(job.workspace, job.state.version_rows))

    def load(self, sites: list[str]) -> None:
        wanted = [site for site in sites if site not in self.ledgers]
        job = self.job
        self.ledgers |= load_ledgers(job.workspace, job.state, wanted, job.plan, before=job.record.run_id)
