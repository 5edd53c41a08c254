"""Read the extracts that are kept again, for what a new model needs and their stored rows lack."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from calcore.errors import DataRefused
from expectations.columns import SiteSection
from expectations.plan import Model, Plan, parse_plan
from tasks.extracts.cells import positions
from tasks.extracts.cleaning import clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract
from tasks.run.extracts import entries_of
from tasks.run.job import Job
from tasks.workspace.ledgers import Delivery, conformed
from tasks.workspace.plans import stored_plan_text, with_former_names
from tasks.workspace.tombstones import Tombstones


def read_again(job: Job, delivery: Delivery, stored: pd.DataFrame, kept: Tombstones) -> pd.DataFrame:
    """The presentations that a delivery brought, as the job's plan has them; or `stored` itself, if alike.

    Only what has changed is read by the new plan. A site may since have changed its units or its headers.
    """
    plan = job.reading
    then = with_former_names(parse_plan(stored_plan_text(job.workspace, delivery.run_id)), job.now)
    was, now = _meanings(then), _meanings(plan)
    changed = {name for name in now if was.get(name) != now[name]}
    if not changed and was.keys() <= now.keys():
        return stored
    rest, fresh = stored, stored[:0]
    if len(stored) and (path := kept.kept(delivery.extract)):
        with suppress(DataRefused):  # it lacks a column of the new model's, or can no longer be read
            fresh = _read(job, delivery, path, _reading(then, plan, changed), changed, stored)
            rest = stored[positions(_keys(stored), _keys(fresh)) < 0]
    # Without the file, a stored column serves if only its use has changed, and not what it holds.
    lost = {name for name in was if name not in now or was[name][0] != now[name][0]}
    rest = rest.drop(columns=[name for name in lost if name in rest])
    needed = [*plan.model_columns, *({"_risk", "_version"} & now.keys())]
    rest = conformed(rest if set(needed) <= set(rest) else rest[:0], plan)
    required = [it for it in needed if it not in plan.columns or plan.columns[it].if_missing == "exclude"]
    rest["_kept"] &= rest[required].notna().all(axis=1)
    parts = [conformed(it, plan) for it in (fresh, rest) if len(it)] or [rest]
    return pd.concat(parts, ignore_index=True).astype({"_site": "category"})


def _meanings(plan: Plan) -> dict[str, tuple[object, ...]]:
    """For each cleaned column: what it holds, and then all else that decides whether a row is usable."""
    found: dict[str, tuple[object, ...]] = {
        name: (it.type, list(it.levels), it.if_missing, it.transform, name in plan.model_columns)
        for name, it in plan.columns.items()
    }
    found |= {name: ((it.column, it.points),) for name, it in plan.risk_models.items()}
    return found | ({"_version": (plan.model.version_column,)} if plan.model.version_column else {})


def _reading(then: Plan, plan: Plan, changed: set[str]) -> Plan:
    def model(key: str, it: Model) -> Model:
        old = it if key in changed else then.risk_models.get(key, it)
        return it.model_copy(update={"risk_scale": old.risk_scale, "risk_of": old.risk_of})

    columns = {name: it if name in changed else then.columns[name] for name, it in plan.columns.items()}
    for name in changed & columns.keys() - set(plan.model_columns):  # a challenger excludes no row
        columns[name] = columns[name].model_copy(update={"if_missing": "impute"})
    sites, labels = {}, {plan.labels[name] for name in changed}
    for name in {*then.sites, *plan.sites}:
        old, new = (it.sites.get(name, SiteSection()) for it in (then, plan))
        own = {key: it for key, it in old.columns.items() if key not in labels}
        sites[name] = old.model_copy(
            update={"columns": own | {k: it for k, it in new.columns.items() if k in labels}}
        )
    rules = {
        name: it for name, it in then.gate.expectations.items() if {it.column, it.other} <= {None, *columns}
    }
    return then.model_copy(
        update={
            "columns": columns,
            "sites": sites,
            "model": model("_risk", plan.model),
            "challengers": {name: model(f"_risk:{name}", it) for name, it in plan.challengers.items()},
            "gate": then.gate.model_copy(update={"expectations": rules}),
        }
    )


def _read(
    job: Job, delivery: Delivery, path: Path, plan: Plan, changed: set[str], stored: pd.DataFrame
) -> pd.DataFrame:
    """The gate has had its say on the sites, so these are the stored presentations and no others."""
    extract, optional = delivery.extract, changed - {"_risk", "_version", *plan.model_columns}
    cleaned = clean(
        read_extract(path, plan),
        plan,
        site=extract.site,
        as_of=extract.as_of,
        known_sites=list(stored["_site"].unique()),
        may_lack=[plan.labels[name] for name in optional],
    )
    entries = entries_of(judge_rows(cleaned, plan, [stored])[0].rows, extract, job, stored["_stamp"].iloc[0])
    return entries[positions(_keys(entries), _keys(stored)) >= 0]


def _keys(rows: pd.DataFrame) -> pd.Series[str]:
    return rows["_site"].astype("str") + "\n" + rows["_id"]
