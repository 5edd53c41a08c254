"""Gather what judging a site needs, and above all which of its rows each version may be judged on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.disclosure import too_few
from calcore.inputs import Floats
from calcore.monitoring import Rows
from calcore.monitoring.rows import newest_night
from calcore.tally import lowest_treated
from calcore.verdict import Tolerance
from calcore.words import WHOLE
from expectations.plan import Plan
from tasks.extracts.cells import positions
from tasks.extracts.dates import day_number
from tasks.rules import monitored, tolerance_of
from tasks.run.feeds import feeds_after
from tasks.run.fingerprints import changed_patients, fingerprint
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.run.models import ModelStore, StoredModel
from tasks.run.vendor import of_version
from tasks.workspace.effects import apply
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import counted, overdue, trusted
from tasks.workspace.manifest import Manifest
from tasks.workspace.sites import SiteRecord
from tasks.workspace.state import State

Mask = NDArray[np.bool_]
VALIDATION_DAYS = 365


@dataclass(frozen=True)
class VersionOnRows:
    """A version among one site's counted rows.

    A row that is sent late, from before the change that a version corrects, is neither unseen nor fitted.
    """

    model: StoredModel
    unseen: Mask
    fitted: Mask
    seen: pd.DataFrame  # the ids of all that it has seen here, whether or not they still count
    fitted_risk: Floats  # cross-validated, for each row that fitted an update


@dataclass(frozen=True)
class SiteData:
    """One site, whole: a task on another process needs nothing else. The masks are over `rows`."""

    workspace: Workspace
    name: str
    run_id: str
    plan: Plan
    record: SiteRecord
    rows: pd.DataFrame  # all that count
    first: VersionOnRows
    in_use: VersionOnRows
    proposal: VersionOnRows | None
    cohort: str
    fresh: Mask | None  # where some rows are set aside, those that may still make a proposal
    challengers: dict[str, dict[str, Any]]
    published: pd.DataFrame  # the fingerprint of the rows that its last figures were of
    overdue_nights: NDArray[np.int32]
    reference: pd.DataFrame | None
    treated_earlier: Floats | None  # 1 or 0 for the rows that an earlier version scored, and else NaN

    @cached_property
    def monitored(self) -> Rows:
        return monitored(
            self.rows, self.in_use.model.equation.design(self.rows), self.plan, self.treated_earlier
        )

    @cached_property
    def fingerprint(self) -> NDArray[np.uint16]:
        return fingerprint(self.rows, self.plan)

    @property
    def held(self) -> bool:
        """Whether new figures, less the last ones, would describe the few patients who have changed."""
        changed = changed_patients(self.fingerprint, self.published)
        return bool(changed and too_few(changed))

    @property
    def tolerance(self) -> Tolerance:
        return tolerance_of(self.plan)

    @property
    def one_look(self) -> bool:
        return self.record.feed.one_look

    @property
    def judged(self) -> Mask:
        """What the statistics of the version in use are computed on."""
        night = self.rows["_night"].to_numpy()
        newest = newest_night([self.monitored]) if self.plan.outcome.time else night.max(initial=0)
        recent: Mask = self.one_look | (night > newest - VALIDATION_DAYS)
        return self.in_use.unseen & recent

    def take(self, mask: Mask) -> pd.DataFrame:
        return self.rows if mask.all() else self.rows[mask]

    def subgroups(self, rows: pd.DataFrame) -> dict[str, pd.Series[str]]:
        def labels(name: str) -> pd.Series[str]:
            column, values = self.plan.columns[name], rows[name]
            if column.type == "category":
                return values
            cuts, names = (column.bands, column.band_names) if column.bands else ((1,), ["no", "yes"])
            codes = np.where(values.isna(), -1, np.searchsorted(cuts, values, "right"))
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names)), index=rows.index)

        return {name: labels(name) for name in self.plan.subgroups}


@dataclass(frozen=True)
class Network:
    """Every site once the extracts are in, and before any is judged."""

    intake: Intake
    first: FirstModel | None
    record: Manifest
    state: State
    models: ModelStore
    due: list[str]  # the sites to judge
    ledgers: dict[str, pd.DataFrame]

    @property
    def workspace(self) -> Workspace:
        return self.intake.workspace

    def trusted(self, site: str) -> pd.DataFrame:
        feed = self.state.sites[site].feed
        return trusted(of_version(self.ledgers[site], feed.vendor_version), feed.suspect)


def gather(intake: Intake, first: FirstModel | None) -> Network:
    """Due are new sites, those whose counted rows changed, that a person decided on or that a fault left
    unjudged; and all, if the rules have changed."""
    job, new = intake.job, [first.model] if first else []
    record = intake.record.but(
        first_model=first and first.model.id, passed=sorted(intake.ledgers), feeds=feeds_after(intake)
    )
    state, decided = apply(job.state, record), record.decision.sites if record.decision else []
    due = [
        name
        for name, site in state.watched.items()
        if job.judges_all
        or name in decided
        or name not in job.state.sites
        or site.feed.suspect != job.state.sites[name].feed.suspect
        or site.feed.vendor_version != job.state.sites[name].feed.vendor_version
        or (name in intake.changes and intake.changes[name]["counted_changed"])
        or (state.faults.keys() & {name, WHOLE} and record.kind == "run")
    ]
    models = ModelStore(job.workspace, state, new, intake.files) if new or record.treated else job.models
    return Network(
        intake, first, record, state, models, due, intake.with_outcomes(state.sites if due else [])
    )


def select(network: Network, name: str) -> SiteData:
    models, record, plan = network.models, network.state.sites[name], network.intake.job.plan
    ledger = network.trusted(name)
    rows, first = counted(ledger), models.model(str(network.state.first_model))
    in_use, cohort = in_use_among(models, name, record, rows)
    fresh = np.zeros(len(rows), bool) if record.declined else None
    if (set_aside := network.state.set_aside(name)) and not record.declined:
        fresh = in_use.unseen & (positions(rows["_id"], models.site_rows(set_aside, name)["_id"]) < 0)
    return SiteData(
        workspace=network.workspace,
        name=name,
        run_id=network.record.run_id,
        plan=plan,
        record=record,
        rows=rows,
        first=in_use if record.in_use == first.id else _on_rows(models, name, first.id, rows),
        in_use=in_use,
        proposal=_on_rows(models, name, record.proposal.version, rows) if record.proposal else None,
        cohort=cohort,
        fresh=fresh,
        challengers=challengers_of(network.state, models),
        published=models.site_rows(record.published, name),
        overdue_nights=ledger["_night"].to_numpy()[overdue(ledger, plan.outcome.days_until_due).to_numpy()],
        reference=models.rows(first.rows.reference) if first.rows.reference else None,
        treated_earlier=treated_earlier(models, network.state, name, rows, in_use.unseen, plan),
    )


def challengers_of(state: State, models: ModelStore) -> dict[str, dict[str, Any]]:
    first = models.model(str(state.first_model)).version
    return first.challengers if state.challengers is None else state.challengers


def treated_earlier(
    models: ModelStore, state: State, site: str, rows: pd.DataFrame, unseen: Mask, plan: Plan
) -> Floats | None:
    """The version in use is judged on some rows that came before it did, and that another version treated."""
    adopted, file = state.treated or ("", None)
    log = (it for it in state.sites[site].log if it.run_id > adopted and it.data_date)
    changes = [it for it in log if it.what in ("released", "rolled back")]
    treated = np.full(len(rows), np.nan)
    for entry in reversed(changes):
        # By then, these had arrived and were awaiting their outcomes.
        last = day_number(entry.data_date or entry.on) + plan.outcome.days_until_due
        if (earlier := unseen & (rows["_night"].to_numpy() <= last)).any():
            risk = models.model(str(entry.replaced)).equation.risk(rows[earlier])
            treated[earlier] = risk >= lowest_treated(plan.threshold)
    if len(noted := models.site_rows(file, site)):  # under another threshold, or another model
        at = positions(rows["_id"], noted["_id"])
        treated[at >= 0] = noted["_treated"].to_numpy()[at[at >= 0]]
    return treated if changes or len(noted) else None


def in_use_among(
    models: ModelStore, site: str, record: SiteRecord, rows: pd.DataFrame
) -> tuple[VersionOnRows, str]:
    """The version in use, and the name of the cohort that judges it.

    Held-out rows judge the first fit once. They stay only if they found a breach, which must not vanish.
    """
    it = _on_rows(models, site, record.in_use, rows)
    held_out = ~it.unseen & ~it.fitted
    if it.model.version.kind != "fitted" or it.unseen.all():
        return it, "validation"
    if not (record.feed.one_look or record.evidence.stands_from_first_look):
        return it, "validation"
    cohort = "holdout" if record.feed.one_look else "validation"
    return replace(it, unseen=it.unseen | held_out), cohort


def _on_rows(models: ModelStore, site: str, version_id: str, rows: pd.DataFrame) -> VersionOnRows:
    model = models.model(version_id)
    seen = models.site_rows(model.rows.seen, site)
    at = positions(rows["_id"], seen["_id"]) if len(seen) else np.full(len(rows), -1)
    unseen, fitted = at < 0, np.append(seen["_fitted"].to_numpy(), False)[at]
    if model.version.since:
        unseen &= rows["_night"].to_numpy() >= day_number(model.version.since)
    risk = np.append(seen["_score"].to_numpy(), np.nan)[at] if "_score" in seen else np.empty(0)
    return VersionOnRows(model, unseen, fitted, seen[["_id"]], risk)
