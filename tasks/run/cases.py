"""Gather what judging one site needs, and above all which of its rows each version may be judged on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.modelling import Equation
from calcore.verdict import Tolerance
from expectations.plan import Plan
from tasks.extracts.dates import day_number
from tasks.rules import tolerance_of
from tasks.run.shelf import Model, Shelf
from tasks.workspace.ledger import counted, overdue, positions, trusted
from tasks.workspace.manifest import Standing

Mask = NDArray[np.bool_]
VALIDATION_DAYS = 365


@dataclass(frozen=True)
class Case:
    """One site, whole: a task on another process needs nothing else. The masks are over `rows`."""

    site: str
    plan: Plan
    rows: pd.DataFrame  # all that count
    latest: Model
    in_use: Model
    challengers: dict[str, Equation]
    cohort: str
    one_look: bool
    judged: Mask  # what the latest version's statistics are computed on
    judged_in_use: Mask
    watched: Mask  # what its verdict rests on
    fitted: Mask  # what fitted it
    overdue_nights: NDArray[np.int32]
    reference: pd.DataFrame | None

    @property
    def tolerance(self) -> Tolerance:
        return tolerance_of(self.plan)

    def take(self, mask: Mask) -> pd.DataFrame:
        return self.rows if mask.all() else self.rows[mask]

    def subgroups(self, rows: pd.DataFrame) -> "dict[str, pd.Series[str]]":
        return subgroups_of(rows, self.plan)


def subgroups_of(rows: pd.DataFrame, plan: Plan) -> "dict[str, pd.Series[str]]":
    def labels(column: "pd.Series[float]") -> "pd.Series[str]":
        codes = column.fillna(-1).to_numpy().astype(np.int8)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(["no", "yes"])), index=column.index)

    return {
        name: labels(rows[name]) if plan.columns[name].type == "flag" else rows[name]
        for name in plan.subgroups
    }


def unseen_by(model: Model, shelf: Shelf, site: str, rows: pd.DataFrame) -> tuple[Mask, Mask]:
    """The rows that came after a version was made, and those that fitted it.

    A row that is sent late, from before the change that an update corrects, is neither.
    """
    seen = shelf.site_rows(model.version.seen_rows, site)
    at = positions(rows["_id"], seen["_id"])
    unseen, fitted = at < 0, np.append(seen["_fitted"].to_numpy(), False)[at]
    if model.version.since:
        unseen &= rows["_night"].to_numpy() >= day_number(model.version.since)
    return unseen, fitted


def case_of(
    site: str,
    plan: Plan,
    ledger: pd.DataFrame,
    standing: Standing,
    shelf: Shelf,
    first: Model,
    *,
    just_fitted: bool,
) -> Case:
    ledger = trusted(ledger, standing.doubts)
    rows, latest, in_use = counted(ledger), shelf.model(standing.latest), shelf.model(standing.in_use)
    unseen, fitted = unseen_by(latest, shelf, site, rows)
    if just_fitted:
        unseen = ~fitted
    unseen_in_use = unseen if in_use is latest else unseen_by(in_use, shelf, site, rows)[0]
    night = rows["_night"].to_numpy()
    recent = np.ones(len(rows), bool) if standing.one_look else night > night.max(initial=0) - VALIDATION_DAYS
    set_aside = shelf.site_rows(standing.set_aside, site)["_id"]
    reference = first.version.reference_rows
    return Case(
        site=site,
        plan=plan,
        rows=rows,
        latest=latest,
        in_use=in_use,
        challengers={name: Equation.from_dict(it) for name, it in first.version.challengers.items()},
        cohort="holdout" if just_fitted else "validation",
        one_look=standing.one_look,
        judged=unseen & recent,
        judged_in_use=unseen_in_use & recent,
        watched=unseen & (positions(rows["_id"], set_aside) < 0) if len(set_aside) else unseen,
        fitted=fitted,
        overdue_nights=ledger["_night"].to_numpy()[overdue(ledger, plan.outcome.days_until_due).to_numpy()],
        reference=shelf.rows(reference) if reference else None,
    )
