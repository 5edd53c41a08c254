"""The batch that the sites' suite judges: an extract, its sites' accepted rows, and the model's own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.inputs import Floats
from calcore.screening.series import Arrays
from calcore.screening.survey import EXTRACT, HISTORY, REFERENCE, grouped
from expectations.plan import Plan
from tasks.extracts.cells import Fault, Mask, positions
from tasks.extracts.cleaning import CONFLICT, DUPLICATE, KEPT, Cleaned, sampling_weights
from tasks.extracts.gate.origins import Ledgers


@dataclass(frozen=True)
class Usual:
    """What an extract is compared with."""

    history: Mapping[str, pd.DataFrame]  # each site's latest accepted rows, in order of night
    reference: pd.DataFrame | None  # rows that the model was fitted on
    risk: Callable[[pd.DataFrame], Floats] | None  # the model
    sites: Collection[str] = ()  # all that are known
    ledgers: Ledgers = lambda _: {}  # the whole of some of those
    excluded: Mask | None = None  # the rows of a period that a person has excluded, outcomes and all
    file_id: str = ""  # what the stored ids of this file's own rows start with, if the plan names none


def sites_batch(cleaned: Cleaned, plan: Plan, usual: Usual, marks: Arrays) -> pd.DataFrame:
    history, reference, risk = usual.history, usual.reference, usual.risk
    rows, sites = cleaned.rows, cleaned.rows["_site"].cat
    own, status = _numbers(rows, plan, EXTRACT, sites.codes.to_numpy()), rows["_status"]
    kept, repeat = (status == KEPT).to_numpy(), (status == DUPLICATE).to_numpy()
    own |= {"_repeat": repeat, "_excluded": ~kept & ~repeat, "_resent": np.full(len(rows), -1, np.int32)}
    own["_conflict"] = (status == f"{plan.labels.get('_id')}: {CONFLICT}").to_numpy()
    own |= {f"_bad:{name}": faults >= Fault.UNKNOWN_CODE for name, faults in cleaned.faults.items()}
    if plan.extract.date:  # rows without a date would pass for the newest night's, all of them bad
        own["_night"][cleaned.faults[plan.extract.date] != Fault.NONE] = -np.inf
    if usual.excluded is not None:
        own["_due"], own[plan.outcome.name][usual.excluded] = own["_due"] & ~usual.excluded, np.nan
    if risk:
        own["_expected"] = np.full(len(rows), np.nan)
        own["_expected"][kept] = risk(rows[kept])
    own |= {f"_{check}": rows for check, rows in marks.items()}
    parts = [own]
    for part in grouped(np.arange(len(rows)), own["_site"]) if history else ():
        number = own["_site"][part[0]]
        if (past := history.get(sites.categories[number])) is not None:
            parts.append(_numbers(past, plan, HISTORY, number) | ({"_expected": risk(past)} if risk else {}))
            own["_resent"][part] = at = positions(rows["_id"].take(part), past["_id"])
            if not plan.extract.date:  # a row that is sent again is as old as it was
                again = part[at >= 0]
                own["_night"][again] = np.minimum(parts[-1]["_night"][at[at >= 0]], own["_night"][again] - 1)
    if reference is not None:
        parts.append(_numbers(reference, plan, REFERENCE, pd.Categorical(reference["_site"]).codes))
    sized = [(it, len(it["_night"])) for it in parts]
    for name, values in own.items() if len(parts) > 1 else ():
        own[name] = np.concatenate([it.get(name, np.zeros(n, values.dtype)) for it, n in sized])
    return pd.DataFrame(own, copy=False)


def _numbers(rows: pd.DataFrame, plan: Plan, source: int, site: np.ndarray) -> Arrays:
    """Each column as numbers, a category as its level's position. An outcome that is not due is NaN."""
    arrays: Arrays = {"_night": np.array(rows["_night"], np.float64), "_due": rows["_due"].to_numpy(bool)}
    arrays |= {"_source": np.full(len(rows), source, np.int8), "_site": np.full(len(rows), site, np.int16)}
    for name in (*reversed(plan.risk_models), *plan.columns):
        if name not in rows:  # the plan has gained it since
            values = np.full(len(rows), np.nan)
        elif name in plan.columns and (levels := plan.columns[name].levels):
            column, at = pd.Categorical(rows[name]), {level: at for at, level in enumerate(levels)}
            known = [at.get(level, np.nan) for level in column.categories]
            values = np.array([*known, np.nan], np.float32)[column.codes]
        else:
            values = rows[name].to_numpy(np.float64)
        arrays[plan.labels[name]] = values
    arrays[plan.outcome.name] = np.where(arrays["_due"], rows["_outcome"].to_numpy(np.float32), np.nan)
    if plan.extract.weight:
        arrays["_weight"] = sampling_weights(rows)
    if plan.outcome.horizon:
        arrays["_lost"] = (rows["_censored"] & (rows["_time"] < plan.outcome.horizon)).to_numpy()
    return arrays
