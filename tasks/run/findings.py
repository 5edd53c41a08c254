"""What stands beside a site's verdict."""

import numpy as np
import pandas as pd

from calcore.evaluation import Finding, auc
from calcore.monitoring import Rows, Watch, lost_discrimination, site_findings
from calcore.words import WHOLE
from tasks.extracts.dates import day_of
from tasks.results.evaluation import findings_table
from tasks.rules import cohort_of
from tasks.run.sites import SiteData
from tasks.status.sentences import day

# The findings of one look that may be read every night.
SAFE_NIGHTLY = ("net_benefit", "censoring")


def findings_of(site: SiteData, watch: Watch, measured: pd.DataFrame | None) -> pd.DataFrame:
    """`measured` has those of one look. Read nightly, its tests of subgroups and the curve would cry wolf."""
    groups = {} if site.one_look else site.subgroups(site.take(site.in_use.unseen))
    found = [
        *_discrimination(site, watch),
        *site_findings(watch, groups, site.record.findings, site.plan.said),
    ]
    table = findings_table(found)
    if measured is None:
        return table
    once = measured if site.one_look else measured[measured["kind"].isin(SAFE_NIGHTLY)]
    return pd.concat([table, once[table.columns]], ignore_index=True)


def _discrimination(site: SiteData, watch: Watch) -> list[Finding]:
    first, in_use, reference = site.first.model.equation, site.in_use.model.equation, site.reference
    if site.one_look and (reference is None or site.first.fitted.any()):
        return []  # there is no earlier time, and no other place, to compare with
    rows = site.monitored.take(~site.first.fitted) if site.first.fitted.any() else site.monitored
    ranks = rows.design @ np.column_stack([first.coefficients, in_use.coefficients])
    lost = lost_discrimination(
        Rows(rows.cohort, rows.night, ranks, rows.index),
        watch.rules,
        auc(made_on, first.risk(reference))
        if reference is not None and (made_on := cohort_of(reference, site.plan)).known
        else None,
        standing=f"discrimination/{WHOLE}" in site.record.findings,
    )
    if lost is None:
        return []
    fall = f"its AUC is {lost.since:.2f} here, and was {lost.before:.2f} where it was made"
    if lost.night > rows.night.min():
        when = day(day_of(lost.night))
        fall = f"its AUC has been {lost.since:.2f} since about {when}, and was {lost.before:.2f}"
    text = (
        f"The model has become worse at telling who is at risk: {fall}. Recalibration cannot mend this. "
        "Check how its predictors are measured, or make a new model."
    )
    if site.plan.decision.affects_outcome:
        words = site.plan.said
        text += f" But care that prevents {words.cases} among those {words.treated} lowers the AUC too."
    since = rows.since(lost.night)
    return [Finding(kind="discrimination", text=text, n=since.cohort.patients, events=since.events)]
