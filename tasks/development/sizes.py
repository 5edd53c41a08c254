"""The rows that a run had, beside the rows that it needed."""

import pandas as pd

from calcore.modelling import Fit, development_sample_size, validation_sample_size
from calcore.words import WHOLE

_NEEDS = {"criterion": "str", "rows_needed": "int64", "events_needed": "int64"}


def _with_shortfall(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(shortfall=(table["rows_needed"] - table["n"]).clip(lower=0))


def _as_sampled(rows: int, rate: float, seen: float) -> int:
    """How many rows, with an event `seen` in this share, have the events of so many at the true rate."""
    return round(rows * (rate / seen))


def development_size_table(fit: Fit) -> pd.DataFrame:
    """Riley's criteria. They rest on the event rate and the count of terms, and on no fitted coefficient."""
    sizes, terms = fit.training.cohort.sizes, len(fit.equation.terms) - 1
    table = development_sample_size(terms, sizes.rate).to_frame()
    table["rows_needed"] = [
        _as_sampled(it, sizes.rate, sizes.observed / sizes.n) for it in table["rows_needed"]
    ]
    return _with_shortfall(table.assign(terms=terms, n=sizes.n, events=sizes.observed))


def shortfall_notes(size: pd.DataFrame) -> list[str]:
    most = size.iloc[int(size["rows_needed"].argmax())]
    if not most["shortfall"]:
        return []
    return [
        f"The training set is {most['shortfall']:,} rows short: it has {most['n']:,} with {most['events']:,} "
        f"events, and Riley's criteria ask for {most['rows_needed']:,} with {most['events_needed']:,} for "
        f"{most['terms']} term{'s' * int(most['terms'] != 1)}. Risks may be too extreme: add rows, "
        "drop terms, or set penalty: ridge."
    ]


def validation_size_table(metrics: pd.DataFrame) -> pd.DataFrame:
    """For each site in a run's `metrics`, the patients that a precise O:E, slope and AUC would take."""
    whole = (metrics["metric"] == "auc") & (metrics["subgroup"] == WHOLE)
    sites = metrics[
        whole & metrics["estimate"].between(0.501, 0.999) & (metrics["events"] < metrics["patients"])
    ]
    sites = sites.assign(n=sites["patients"])
    labels = ["site", "model", "cohort", "n", "events"]
    needs = []
    for site in sites.to_dict("records"):
        rate = seen = site["events"] / site["n"]
        if site.get("weighted_n"):
            rate = site["weighted_events"] / site["weighted_n"]
        size = validation_sample_size(rate, site["estimate"])
        own = [site[label] for label in labels]
        needs += [
            (*own, criterion, _as_sampled(rows, rate, seen), size.events_in(rows))
            for criterion, rows in size.criteria.items()
        ]
    table = pd.DataFrame(needs, columns=[*labels, *_NEEDS])
    return _with_shortfall(table.astype(metrics.dtypes[labels].to_dict() | _NEEDS))
