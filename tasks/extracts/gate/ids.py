"""The check that an id stands for one presentation."""

import numpy as np

from tasks.extracts.cells import Mask, Whole
from tasks.extracts.gate.measures import Measure, Site, binomial_evidence

PAST_REFUSAL = np.log(1e5)


def check_ids(site: Site, conflicts: Mask, resent: tuple[Whole, Whole]) -> Measure:
    """`resent` pairs the positions, in the extract and in the history, of the rows that share an id."""
    series, name = site.series, str(site.plan.extract.id)
    within = series.rows[conflicts[series.rows]]
    across = resent[0][_another_presentation(site, *resent)]
    if not len(within) and not len(across):
        return Measure("reused_ids", name)
    parts = [f"{len(within):,} rows share an id with a different row, and are set aside"] * bool(len(within))
    parts += [f"{len(across):,} rows have the id of another, earlier presentation"] * bool(len(across))
    message = (
        f"{name}: {'; '.join(parts)}. The id may not be one per presentation. If it is the patient's, "
        "give it as extract.patient, and give a column that differs for each presentation as extract.id."
    )
    # Rows within the file are set aside and do no harm. The others would take earlier rows' places.
    count, size = np.array(float(len(across))), np.array(float(len(series.rows)))
    beyond_chance = binomial_evidence(count, size, min(site.plan.gate.bad_values.refuse, 1)) > PAST_REFUSAL
    rows = np.concatenate([within, across])
    return Measure("reused_ids", name, len(rows) / size, count / size * beyond_chance, message, rows)


def _another_presentation(site: Site, now: Whole, then: Whole) -> Mask:
    """Which pairs differ by more than a correction would make them."""
    extract, history = site.series.extract, site.series.history
    numbers = [name for name, column in site.plan.columns.items() if column.type == "number"]
    numbers += list(site.plan.risk_models)
    changed = sum(
        (np.abs(extract[name][now] - history[name][then]) > 0 for name in numbers), np.zeros(len(now))
    )
    another = changed > max(len(numbers) / 2, 1)
    if site.plan.extract.date:
        another |= np.abs(extract["_night"][now] - history["_night"][then]) > 1
    return np.asarray(another)
