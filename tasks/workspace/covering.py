"""Which presentations the outcome feed covers, site by site. Only those count, with an event or without."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calcore.inputs import Floats
from calcore.screening.coverage import UNLIKELY, Mask, among_known, between_files, silences
from calcore.screening.series import Whole
from calcore.screening.survey import grouped
from expectations.plan import Plan
from tasks.extracts.cleaning import sampling_weights


@dataclass(frozen=True)
class Arrivals:
    """The events that found a presentation: each one's site and day, and how long after it they came."""

    site: Whole
    day: Whole
    delays: Whole


@dataclass(frozen=True)
class Days:
    """Some sites' feed by the day, from the first presentation to the last day whose events should be in."""

    expected: Floats
    events: Floats
    doubted: Mask
    unsent: Mask

    @property
    def silent(self) -> Mask:
        return silences(self.expected, self.events, self.doubted) | self.unsent


def covered(
    rows: pd.DataFrame,
    found: pd.DataFrame,
    arrivals: Arrivals | None,
    files: pd.DataFrame,
    sites: int,
    plan: Plan,
) -> Mask:
    """`arrivals` are those of a feed of events only. A file's `_site` is `sites` if it speaks for all."""
    night, site = rows["_night"].to_numpy(np.int64), rows["_site"].to_numpy()
    newest = files.groupby("_site")["_night"].max().reindex(range(sites + 1)).to_numpy(np.float64)
    newest = np.fmax(newest[:-1], newest[-1])
    kept, known = rows["_kept"].to_numpy(), found["_outcome"].notna().to_numpy()
    counts: Mask = kept & (night + plan.outcome.days_until_due <= newest[site])
    for part in grouped(np.flatnonzero(counts), site) if counts.any() and not known[counts].all() else ():
        counts[part] = among_known(night[part], known[part], plan.gate.missing_outcomes.refuse)
    counts &= known
    if not counts.any() or plan.gate.lost_events.refuse > 1:
        return counts

    # An event is placed on its own day if the feed has only events and dates them, and else on its row's.
    reach = plan.outcome.follow_up_days if arrivals and plan.outcome.date else 0
    at_risk, weights = kept if arrivals else counts.copy(), sampling_weights(rows)
    if plan.outcome.horizon:  # the newest rows may have had little time for an event
        at_risk &= ~(found["_censored"] & (found["_time"] < plan.outcome.horizon)).to_numpy()
    event = counts & (found["_outcome"] == 1).to_numpy()
    came = arrivals or Arrivals(site[event], night[event], np.zeros(0, int))
    delays = np.bincount(came.delays, minlength=reach + 1) + 1 / (reach + 1)
    start = night[kept].min()

    def days(part: Whole, events: Whole, spans: pd.DataFrame) -> Days:
        size = max(int(spans["_night"].max()) - plan.outcome.days_until_due + reach - start + 1, 1)
        part = part[at_risk[part]]
        arrived = np.bincount(night[part] - start, weights[part], size)
        seen = np.bincount(came.day[events] - start, minlength=size)[:size].astype(float)
        doubted, unsent = np.zeros((2, size), bool)
        if arrivals:
            ends = np.column_stack([spans["_day"].fillna(start), spans["_night"]]).astype(int) - start
            doubted, unsent = between_files(ends, size, plan.monitoring.silent_days)
            doubted[[0, -1]] = True
        return Days(np.convolve(arrived, delays / delays.sum())[:size].astype(float), seen, doubted, unsent)

    whole, shared = days(np.flatnonzero(kept), np.arange(len(came.day)), files), files["_site"] == sites
    rate = whole.events.sum() / max(whole.expected.sum(), 1e-300)
    everywhere = whole.silent if shared.any() else np.zeros(len(whole.events), bool)
    for part in grouped(np.flatnonzero(kept), site):
        number, due = site[part[0]], part[counts[part]]
        if len(due):
            own = days(part, np.flatnonzero(came.site == number), files[shared | (files["_site"] == number)])
            silent = own.silent | everywhere[: len(own.events)]
            if arrivals and not own.events.any():  # the site may be small, or its ids may be of another kind
                silent |= not 0 < rate * own.expected.sum() < UNLIKELY
            lost = np.append(0, silent.cumsum())
            counts[due] = lost[night[due] - start + reach + 1] == lost[night[due] - start]
    return counts
