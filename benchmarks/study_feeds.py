"""How a feed of events only fares: what a sound one has withheld, and what a broken one gets counted.

Each site is followed for a year, with a file of events and a look every week. The model is right throughout.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore import monitor
from expectations.plan import parse_plan
from tasks.extracts.dates import day_of
from tasks.extracts.outcomes import ANY_SITE
from tasks.workspace.ledger import counted, outcomes_late, stamp
from tasks.workspace.matching import as_records, matched, spans

PLAN = """
name: study
extract: {{id: id, date: day}}
outcome: {{feed: events, date: event, follow_up_days: {}}}
model: {{risk_column: risk}}
decision: {{threshold: 0.05}}
"""
START, BREAK, RUNS = 20_000, 196, 100
WEEKS = np.arange(START + 6, START + 365, 7)
FEEDS = {
    "Sound": lambda week: True,
    "Sound, and the rate falls to a third": lambda week: True,
    "Stops, and sends empty files": lambda week: week < START + BREAK,
    "One file is lost": lambda week: week != START + BREAK + 6,
}


@dataclass(frozen=True)
class Year:
    withheld: float  # the share of the rows that were due, over the looks
    lost: int  # the most events that were ever counted as none
    stalled: float  # days from the break, or from the start in a sound feed; NaN for never
    signalled: bool


def looks(feed: str, nightly: float, follow_up: int, rng: np.random.Generator) -> Iterator[tuple]:
    night = np.sort(rng.integers(START, START + 365, int(25 * nightly * 365))).astype(np.int32)
    risk = expit(rng.normal(-3.6, 1, len(night))) / np.where(
        ("third" in feed) & (night > START + BREAK), 3, 1
    )
    event = rng.random(len(night)) < risk
    day = night + np.minimum(rng.exponential(8, len(night)), follow_up).astype(int)
    ids = pd.array(np.arange(len(night)).astype(str), dtype="str")
    rows = pd.DataFrame({"_id": ids, "_patient": None, "_night": night, "_risk": risk, "_true": event})
    rows = rows.assign(_kept=True, _due=False, _outcome=np.nan)
    plan, files = parse_plan(PLAN.format(follow_up)), []
    for week in WEEKS:
        order, sent = (
            stamp(day_of(int(week)), 0, 0),
            event & (day > week - 7) & (day <= week) & FEEDS[feed](week),
        )
        found = {
            "_id": ids[sent],
            "_of": ids[sent],
            "_at": ANY_SITE,
            "_day": day[sent],
            "_outcome": 1,
            "_night": week,
        }
        if FEEDS[feed](week) or "empty" in feed:
            span = spans([ANY_SITE], day[sent].min(initial=week), day_of(int(week)))
            files += [
                as_records(it.assign(_stamp=order)) for it in (pd.DataFrame(found).assign(_kept=True), span)
            ]
        known = {"site": rows[night <= week].assign(_stamp=order)}
        yield week, matched(known, pd.concat(files, ignore_index=True), plan).ledgers["site"]


def year(feed: str, nightly: float, follow_up: int, rng: np.random.Generator) -> Year:
    due, counts, lost, stalled, worst = 0, 0, -1, np.nan, None
    for week, ledger in looks(feed, nightly, follow_up, rng):
        rows = counted(ledger)
        due, counts = due + int((ledger["_night"] + follow_up <= week).sum()), counts + len(rows)
        if len(rows) and (missed := int((rows["_true"] & (rows["_outcome"] == 0)).sum())) >= lost:
            lost, worst = missed, rows
        if np.isnan(stalled) and outcomes_late(ledger, follow_up, 7):
            stalled = week - START - BREAK * (not feed.startswith("Sound"))
    verdict = monitor(worst["_outcome"], worst["_risk"], worst["_night"]).verdict
    return Year(1 - counts / due, lost, stalled, verdict in ("warning", "breach"))


def main(seed: int) -> None:
    print("| Feed | Events a night | Follow-up | Rows withheld | Lost: mean, most | Stalled | Signal |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for feed in FEEDS:
        for nightly, follow_up in ((0.2, 30), (1, 30), (1, 0), (10, 0)):
            rng = np.random.default_rng(seed)
            years = pd.DataFrame([year(feed, nightly, follow_up, rng) for _ in range(RUNS)])
            stalled = f"{years['stalled'].notna().mean():.0%}"
            stalled += f", after {years['stalled'].median():.0f} days" * ("Stops" in feed)
            print(
                f"| {feed} | {nightly:g} | {follow_up} | {years['withheld'].mean():.2%} | "
                f"{years['lost'].mean():.1f}, {years['lost'].max()} | {stalled} | "
                f"{years['signalled'].mean():.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
