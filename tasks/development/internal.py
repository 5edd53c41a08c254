"""Internal validation within a run, and the rule that bounds its cost on large data."""

import numpy as np
import pandas as pd

from calcore.estimate import Estimate
from calcore.modelling import Fit, correct_optimism, leave_site_out_risks
from calcore.modelling.validation import performance
from calcore.pooling import pooled_table
from expectations.plan import Plan
from tasks.results.evaluation import metrics_table
from tasks.results.store import Tables

# The bootstrap's noise falls with rows times resamples, so past this many rows resamples can be fewer.
ROWS_FOR_ALL_RESAMPLES = 20_000
FEWEST_RESAMPLES = 10
# With this many events for each term, the optimism of the slope is a few thousandths.
AMPLE_EVENTS_PER_TERM = 500
# A tuned fit costs about this many plain ones, and past so many terms the cost grows with their square.
TUNING_COST = 25
TERMS_AT_NO_COST = 25
# Leaving sites out fits about this many rows in all, in at most so many fits.
SITE_FIT_ROWS = 1_000_000
MOST_SITE_FITS = 40
SITE_METRICS = ("oe_ratio", "intercept", "slope", "auc", "brier")


def effort(fit: Fit, plan: Plan) -> tuple[int, int]:
    """How many resamples to draw, and at most how many fits that leave sites out."""
    work, asked, terms = fit.training.outcome.size, plan.split.resamples, len(fit.equation.terms) - 1
    ample = fit.training.cohort.scarcer >= AMPLE_EVENTS_PER_TERM * terms
    if plan.split.holdout and "resamples" not in plan.split.model_fields_set:
        # Resampling is then a second opinion that nobody asked for, so it must stay cheap.
        if ample and work > ROWS_FOR_ALL_RESAMPLES:
            return 0, 0
        work *= (TUNING_COST if fit.strength else 1) * max((terms // TERMS_AT_NO_COST) ** 2, 1)
    resamples = min(asked, max(asked * ROWS_FOR_ALL_RESAMPLES // work, 1 if ample else FEWEST_RESAMPLES))
    return resamples, min(max(SITE_FIT_ROWS // work, 2), MOST_SITE_FITS)


def internal_validation(fit: Fit, sites: pd.Series, plan: Plan) -> tuple[Tables, list[str]]:
    """The tables of optimism and of sites left out, and what a reader should be told of them."""
    resamples, site_fits = effort(fit, plan)
    if not site_fits:
        return {}, [
            f"With over {AMPLE_EVENTS_PER_TERM} events for each term, overfitting is negligible, so the "
            "training rows were not resampled. The held-out rows measure the model."
        ]
    result = correct_optimism(fit, resamples=resamples, rng=plan.split.seed)
    tables, notes = {"internal_validation": result.to_frame().reset_index()}, []
    if resamples and result.reason:
        notes.append(f"Optimism could not be estimated, as {result.reason}.")
    elif result.resamples < 0.95 * resamples:
        notes.append(
            f"Only {result.resamples} of {resamples} resamples could be fitted, as a term rests on very few "
            "events. The corrected figures may still flatter the model."
        )
    if (count := sites.nunique()) > 1:
        by_site = _sites_left_out(fit, sites, site_fits, plan)
        tables |= {"leave_site_out": by_site, "leave_site_out_pooled": pooled_table(by_site)}
        if count > site_fits:
            notes.append(f"The {count:,} training sites were left out in {site_fits} groups, not one by one.")
    return tables, notes


def _sites_left_out(fit: Fit, sites: pd.Series, most_fits: int, plan: Plan) -> pd.DataFrame:
    numbers, names = pd.factorize(sites)
    risks, failures = leave_site_out_risks(fit, numbers, most_fits=most_fits, rng=plan.split.seed)
    parts = {}
    for number, rows in enumerate(
        np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    ):
        cohort = fit.training.cohort.take(rows)
        if reason := failures.get(number, cohort.unfollowed and "too few are followed to the horizon"):
            found = dict.fromkeys(SITE_METRICS, Estimate(value=None, reason=reason))
        else:
            found = performance(cohort, risks[rows])
        chosen = {metric: found[metric] for metric in SITE_METRICS}
        parts[str(names[number])] = metrics_table(chosen, cohort.sizes)
    table = pd.concat(dict(sorted(parts.items())), names=["site"])
    return table.reset_index("site").reset_index(drop=True)
