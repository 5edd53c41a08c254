"""Which rows are held out. Chance is applied to rows in an order of their own, not the file's."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calcore.inputs import Indices
from calcore.modelling.splitting import latest_holdout, site_holdout, stratified_holdout
from expectations.plan import Plan


def contents(plan: Plan, columns: Iterable[str]) -> list[str]:
    """What tells rows apart, short of an id. Without a date, a row's night is only the day of the run."""
    named = {"_patient": plan.extract.patient, "_night": plan.extract.date, "_weight": plan.extract.weight}
    named |= dict.fromkeys(("_time", "_censored"), plan.outcome.time)
    return ["_outcome", *(name for name, source in named.items() if source), *sorted(columns)]


def settled_order(rows: pd.DataFrame, sites: Indices, columns: list[str]) -> Indices:
    """An order that follows from the rows themselves. Only rows that are equal in these columns may swap."""
    keys = pd.util.hash_pandas_object(rows[columns].assign(_site=sites), index=False, categorize=False)
    return np.argsort(keys.to_numpy())


def patient_numbers(rows: pd.DataFrame, order: Indices, plan: Plan) -> Indices | None:
    """Number the patients of the ordered rows from 0. A row that names none is a patient of its own."""
    if not plan.extract.patient:
        return None
    numbers = pd.factorize(rows["_patient"])[0][order]
    return pd.factorize(np.where(numbers < 0, -1 - np.arange(numbers.size), numbers))[0]


def site_numbers(rows: pd.DataFrame) -> Indices:
    """Number the sites that are present, in the order of their names."""
    numbers, names = pd.factorize(rows["_site"])
    return np.argsort(np.argsort(np.asarray(names, dtype=object)))[numbers]


def holdout_mask(rows: pd.DataFrame, plan: Plan) -> NDArray[np.bool_]:
    """The rows that the fit must not see, among the kept and due rows of all sites."""
    share, rng = plan.split.holdout, np.random.default_rng(plan.split.seed)
    held = np.zeros(len(rows), dtype=bool)
    if share == 0 or rows.empty:
        return held
    if plan.split.by == "time":
        return latest_holdout(rows["_night"].to_numpy(), share)
    sites = site_numbers(rows)
    if plan.split.by == "site":
        return site_holdout(sites, share, rng=rng)
    # Ids alone fix the order where they can, so that plans with other columns hold out the same rows.
    by_id = plan.extract.id and not rows["_id"].hasnans
    order = settled_order(rows, sites, ["_id"] if by_id else contents(plan, plan.columns))
    outcome, patients = rows["_outcome"].to_numpy()[order], patient_numbers(rows, order, plan)
    held[order] = stratified_holdout(outcome, share, patients=patients, sites=sites[order], rng=rng)
    return held
