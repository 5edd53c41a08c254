"""Gather what judging one site needs, and above all which of its rows each version may be judged on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.inputs import Floats
from calcore.modelling import Equation
from calcore.verdict import Tolerance
from expectations.plan import Plan
from tasks.extracts.dates import day_number
from tasks.rules import tolerance_of
from tasks.run.received import Intake
from tasks.run.shelf import StoredModel
from tasks.workspace.decisions import Reject, Rollback
from tasks.workspace.ledger import counted, overdue, positions, trusted
from tasks.workspace.state import SiteRecord, State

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
    fitted_risk: Floats  # cross-validated, for each row that fitted an update


@dataclass(frozen=True)
class SiteData:
    """One site, whole: a task on another process needs nothing else. The masks are over `rows`."""

    site: str
    run_id: str
    plan: Plan
    record: SiteRecord
    rows: pd.DataFrame  # all that count
    in_use: VersionOnRows
    proposal: VersionOnRows | None
    cohort: str
    fresh: Mask | None  # where some rows are set aside, those that may still make a proposal
    declined: bool  # a person has just rejected a version, or rolled one back
    challengers: dict[str, Equation]
    overdue_nights: NDArray[np.int32]
    reference: pd.DataFrame | None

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
        recent: Mask = self.one_look | (night > night.max(initial=0) - VALIDATION_DAYS)
        return self.in_use.unseen & recent

    def take(self, mask: Mask) -> pd.DataFrame:
        return self.rows if mask.all() else self.rows[mask]

    def subgroups(self, rows: pd.DataFrame) -> "dict[str, pd.Series[str]]":
        def labels(column: "pd.Series[float]") -> "pd.Series[str]":
            codes = column.fillna(-1).to_numpy().astype(np.int8)
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(["no", "yes"])), index=column.index)

        return {
            name: labels(rows[name]) if self.plan.columns[name].type == "flag" else rows[name]
            for name in self.plan.subgroups
        }


def cases_to_judge(intake: Intake, state: State) -> list[SiteData]:
    """New sites, those whose counted rows changed or that a person decided on, and all if the rules did."""
    job = intake.job
    decided = job.record.decision.sites if job.record.decision else []
    sites = [
        site
        for site, record in state.sites.items()
        if job.judges_all
        or site in decided
        or site not in job.state.sites
        or record.feed.suspect != job.state.sites[site].feed.suspect
        or (site in intake.changes and intake.changes[site]["counted"])
    ]
    intake.load(sites)
    return [_case(intake, state, site) for site in sites]


def counted_rows(intake: Intake, site: str, record: SiteRecord) -> pd.DataFrame:
    return counted(trusted(intake.ledgers[site], record.feed.suspect))


def in_use_among(
    intake: Intake, site: str, record: SiteRecord, rows: pd.DataFrame
) -> tuple[VersionOnRows, str]:
    """The version in use, and the name of the cohort that judges it.

    Held-out rows judge the first fit once. They stay only if they found a breach, which must not vanish.
    """
    it = _placed(intake, site, record.in_use, rows)
    held_out = ~it.unseen & ~it.fitted
    if it.model.version.kind != "fitted" or it.unseen.all():
        return it, "validation"
    if not (record.feed.one_look or record.evidence.stands_from_first_look):
        return it, "validation"
    cohort = "holdout" if record.feed.one_look else "validation"
    return VersionOnRows(it.model, it.unseen | held_out, it.fitted, it.fitted_risk), cohort


def _placed(intake: Intake, site: str, version_id: str, rows: pd.DataFrame) -> VersionOnRows:
    model = intake.shelf.model(version_id)
    seen = intake.shelf.site_rows(model.rows.seen, site)
    at = positions(rows["_id"], seen["_id"]) if len(seen) else np.full(len(rows), -1)
    unseen, fitted = at < 0, np.append(seen["_fitted"].to_numpy(), False)[at]
    if model.version.since:
        unseen &= rows["_night"].to_numpy() >= day_number(model.version.since)
    risk = np.append(seen["_score"].to_numpy(), np.nan)[at] if "_score" in seen else np.empty(0)
    return VersionOnRows(model, unseen, fitted, risk)


def _case(intake: Intake, state: State, site: str) -> SiteData:
    job, shelf, record = intake.job, intake.shelf, state.sites[site]
    ledger = trusted(intake.ledgers[site], record.feed.suspect)
    rows, first = counted(ledger), shelf.model(str(state.first_model))
    in_use, cohort = in_use_among(intake, site, record, rows)
    declined = isinstance(job.record.decision, Reject | Rollback) and site in job.record.decision.sites
    fresh = np.zeros(len(rows), bool) if declined else None
    if record.set_aside and not declined:
        fresh = in_use.unseen & (positions(rows["_id"], shelf.site_rows(record.set_aside, site)["_id"]) < 0)
    return SiteData(
        site=site,
        run_id=job.record.run_id,
        plan=job.plan,
        record=record,
        rows=rows,
        in_use=in_use,
        proposal=_placed(intake, site, record.proposal.version, rows) if record.proposal else None,
        cohort=cohort,
        fresh=fresh,
        declined=declined,
        challengers={name: Equation.from_dict(it) for name, it in first.version.challengers.items()},
        overdue_nights=ledger["_night"].to_numpy()[
            overdue(ledger, job.plan.outcome.days_until_due).to_numpy()
        ],
        reference=shelf.rows(first.rows.reference) if first.rows.reference else None,
    )
