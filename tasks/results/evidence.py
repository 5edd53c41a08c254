"""A version's record on some rows, as it is stored and published."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from calcore.disclosure import too_few
from calcore.monitoring import Monitoring, Watch
from calcore.verdict import Look
from tasks.extracts.dates import day_of
from tasks.results.store import column_types
from tasks.workspace.facts import Evidence
from tasks.workspace.sites import SiteRecord

COLUMNS = column_types(
    "site model cohort verdict rule moved waiting_for first_date last_date first_warning first_breach "
    "change_date",
    "weighted_n weighted_events expected "
    "intercept intercept_low intercept_high slope slope_low slope_high "
    "real_threshold real_threshold_low real_threshold_high warning_evidence breach_evidence signal_level",
    "n patients events observed censored among",
) | {"seasonal": "bool"}


def figures_of(look: Look, threshold: float | None, level_only: bool = False) -> dict[str, float | None]:
    """A look's counts and estimates, under the names that `Evidence` has for them."""
    figures = look.sizes | {"expected": look.expected}
    real = look.real_threshold(threshold, level_only=level_only)
    for name, estimate in (("intercept", look.intercept), ("slope", look.slope), ("real_threshold", real)):
        figures |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return figures


def evidence_of(
    watch: Watch, model: str, cohort: str, run_id: str, expected: float | None = None
) -> Evidence:
    found = Monitoring(watch)
    look, standing = found.look, watch.breached_once and watch.in_breach and not watch.beyond_half
    rule = "one_look" if watch.once else "first_look_stands" if standing else "nightly"
    known: dict[str, object] = {
        "model": model,
        "run_id": run_id,
        "cohort": cohort,
        "verdict": found.verdict,
        "rule": rule,
    }
    known |= {"among": watch.among if watch.once else 1, "seasonal": watch.seasonal}
    if too_few(look.known or look.patients):
        return Evidence.model_validate(known | {"suppressed": look.n > 0})
    nights = np.concatenate([part.night for part in watch.parts])
    days = {
        "first_date": nights.min() if watch.start is None else nights[nights >= watch.start].min(),
        "last_date": nights.max(),
        "first_warning": found.first_warning,
        "first_breach": found.first_breach,
        "change_date": found.change_night,
    }
    figures: dict[str, float | date | str | None] = {
        name: None if night is None else day_of(int(night)) for name, night in days.items()
    }
    figures |= {
        "moved": found.moved,
        **figures_of(look, watch.rules.threshold, found.change_night is not None and found.moved == "level"),
    }
    figures |= {} if expected is None or not look.known else {"expected": expected}
    if not watch.once:
        figures |= {
            name: getattr(found, name) for name in ("warning_evidence", "breach_evidence", "signal_level")
        }
    return Evidence.model_validate(known | figures)


def sites_table(lines: Sequence[tuple[str, str, SiteRecord]]) -> pd.DataFrame:
    """`sites.parquet`, from each site's name, verdict and record."""
    records = [
        # Any count under 10 has the store blank the row and mark it, and the true one was never kept.
        (it := record.evidence).model_dump(mode="json")
        | {"site": site, "verdict": verdict, "waiting_for": record.waiting_for}
        | {
            "n": it.n or int(it.suppressed),
            "events": it.events or 0,
            "observed": it.observed or it.events or 0,
        }
        | {"patients": it.patients or it.n or int(it.suppressed)}
        for site, verdict, record in lines
    ]
    return pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS)
