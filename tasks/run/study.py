"""A presentation that a later extract, or a narrower plan, puts outside the study stops counting."""

from contextlib import suppress

import numpy as np
import pandas as pd

from calcore.errors import DataRefused
from tasks.extracts.cells import positions
from tasks.extracts.cleaning import clean
from tasks.extracts.selection import ONLY_AN_ID
from tasks.extracts.table import RawTable
from tasks.run.intake import Intake
from tasks.workspace.erased import ERASED
from tasks.workspace.ledgers import under_present_names
from tasks.workspace.manifest import Extract
from tasks.workspace.rows import by_site


def no_longer_in_the_study(
    intake: Intake, extract: Extract, table: RawTable, entries: pd.DataFrame
) -> pd.DataFrame:
    """Entries that overrule the stored rows which `extract.keep` has now set aside.

    A row must have the stored one's date and values as well as its id. Otherwise it is another row about
    the same presentation, such as a later visit or another model's risk.
    """
    plan, found = intake.job.reading, []
    numbers = [name for name in plan.model_columns if plan.columns[name].type != "category"]
    compared = [*["_night"] * bool(plan.extract.date), *(["_risk"] if plan.model.column else numbers)]
    parts = [it for reason, it in table.aside.items() if reason not in (ONLY_AN_ID, ERASED)]
    for part in parts if intake.known_sites and plan.extract.id else ():
        with suppress(DataRefused):  # rows outside the study need not be readable
            cleaned = clean(
                part,
                plan,
                site=extract.site,
                as_of=extract.as_of,
                known_sites=intake.spellings,
                to_score=True,
            )
            sites = by_site(under_present_names(cleaned.rows, intake.job.now))
            for site, ledger in intake.ledgers_of(sites).items():
                rows, at = sites[site], positions(sites[site]["_id"], ledger["_id"])
                known = (at >= 0) & (positions(rows["_id"], entries["_id"][entries["_site"] == site]) < 0)
                stored = ledger.iloc[at[known]]
                now, then = (it[compared].to_numpy(np.float64) for it in (rows[known], stored))
                same = np.isclose(now, then, rtol=1e-9, atol=0, equal_nan=True).all(axis=1)
                found.append(stored[stored["_kept"].to_numpy() & same].assign(_site=site))
    if not found:
        return entries[:0]
    left = pd.concat(found).drop_duplicates(["_site", "_id"]).assign(_kept=False)
    # Without its date, it is not among the rows that fell due and were never counted.
    return left.assign(_night=np.int32(0)) if plan.extract.date else left
