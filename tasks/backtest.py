"""Replay dated rows night by night through the monitor's own step, beside never updating."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.errors import DataRefused, UsageError
from calcore.evaluation import compare
from calcore.evaluation.decisions import Confusion
from calcore.inputs import Floats
from calcore.modelling import Equation
from calcore.monitoring import Decision, Rows, SiteState, step
from calcore.tally import Tally
from calcore.verdict import one_look
from expectations.plan import Plan
from tasks.extracts.dates import day_of
from tasks.results.store import Tables, column_types
from tasks.rules import monitoring_rules

EVENTS_PER_PERIOD = 75
MOST_PERIODS = 20

Record = dict[str, Any]


_COLUMNS = {
    "backtest_sites": column_types(
        "site verdict first_warning first_breach waiting_for", "gain gain_low gain_high", "updates n events"
    ),
    "backtest_timeline": column_types(
        "site date event moved change_date kind waiting_for", "intercept slope", "version n events"
    )
    | {"provisional": "bool"},
    "backtest_calibration": column_types(
        "site policy start end metric reason", "estimate low high", "n events"
    ),
    "backtest_benefit": column_types("site policy", "net_benefit", "admitted caught missed n events"),
}


@dataclass(frozen=True)
class Replay:
    """What happened to some patients, and the risk that each policy gave them on arrival."""

    outcome: Floats
    night: np.ndarray
    risks: dict[str, Floats]

    @property
    def size(self) -> Record:
        return {"n": len(self.outcome), "events": int(self.outcome.sum())}


def backtest_tables(rows: pd.DataFrame, equation: Equation, plan: Plan) -> Tables:
    """Replay kept and due rows of all sites, which `equation` never saw, releasing each version at once.

    Returns
    -------
    backtest_sites : Each site's last verdict, and its `gain` in net benefit over never updating.
    backtest_timeline : Each `warning`, `breach`, `waiting`, `update`, `reestimate` and `cleared`.
    backtest_calibration : Intercept and slope by period, for the policies `updated` and `never_updated`.
    backtest_benefit : Net benefit and its counts, for each policy.
    """
    if plan.extract.date is None:
        raise UsageError("A backtest needs each row's date. Name its column in the plan, as extract.date.")
    if rows.empty:
        raise DataRefused("No row is left to replay: each was excluded, or its outcome is not yet due.")
    records: dict[str, list[Record]] = {name: [] for name in _COLUMNS}
    replays: dict[str, Replay] = {}
    summaries: dict[str, Record] = {}
    for site, part in rows.sort_values("_night", kind="stable").groupby("_site", observed=True):
        replays[str(site)], timeline, last = _replay(part, equation, plan)
        summaries[str(site)] = _summary(timeline) | {"verdict": last.verdict, "waiting_for": last.waiting_for}
        records["backtest_timeline"] += [{"site": site} | entry for entry in timeline]
    replays["all"] = _together(list(replays.values()))
    summaries["all"] = {"updates": sum(summary["updates"] for summary in summaries.values())}
    for name in sorted(replays, key=lambda name: (name != "all", name)):
        replay, label = replays[name], {"site": name}
        records["backtest_sites"].append(label | summaries[name] | _gain(replay, plan))
        records["backtest_calibration"] += [label | entry for entry in _calibration(replay)]
        records["backtest_benefit"] += [label | entry for entry in _benefit(replay, plan.threshold)]
    return {
        name: pd.DataFrame(records[name], columns=list(kinds)).astype(kinds)
        for name, kinds in _COLUMNS.items()
    }


def _replay(part: pd.DataFrame, equation: Equation, plan: Plan) -> tuple[Replay, list[Record], Decision]:
    """Replay one site's rows, which are in order of night."""
    rows = Rows(part["_outcome"], part["_night"], equation.design(part), np.arange(len(part)))
    rules = monitoring_rules(plan, equation)
    rng = np.random.default_rng(plan.split.seed)
    delay = plan.outcome.days_until_due
    original = equation.risk(part)
    state, updated = SiteState.start(equation.coefficients), original.copy()
    timeline: list[Record] = []
    version, before = 0, None
    nights, starts = np.unique(rows.night, return_index=True)
    for night, start, end in zip(nights.tolist(), starts, [*starts[1:], len(rows)], strict=True):
        state, decision = step(state, rows.take(slice(start, end)), rules, rng=rng)
        today = night + delay
        for entry in _news(before, decision):
            timeline.append({"date": _date(today), "version": version + ("kind" in entry)} | entry)
        before = None if decision.update else decision
        if decision.update:
            # Those who came while tonight's outcomes were awaited had already been given their risks.
            later = np.searchsorted(rows.night, today, "right")
            updated[later:] = expit(rows.design[later:] @ state.coefficients)
            version += 1
    return (
        Replay(rows.outcome, rows.night, {"updated": updated, "never_updated": original}),
        timeline,
        decision,
    )


def _signal(decision: Decision | None) -> str:
    if decision is None or decision.change_night is None:
        return "cleared"
    return "breach" if decision.verdict == "breach" else "warning"


def _news(before: Decision | None, now: Decision) -> list[Record]:
    """The timeline's entries for one night; `before` is last night's decision on the same version."""
    events = [_signal(now)] if _signal(now) != _signal(before) else []
    if now.waiting_for and not now.update and now.waiting_for != (before and before.waiting_for):
        events.append("waiting")
    if not (events or now.update):
        return []
    evidence = {
        "moved": now.moved,
        "change_date": None if now.change_night is None else _date(now.change_night),
        "waiting_for": now.waiting_for,
        "intercept": now.intercept.value,
        "slope": now.slope.value,
        "n": now.look.n,
        "events": now.look.events,
        "provisional": False,
    }
    entries = [evidence | {"event": event} for event in events]
    if update := now.update:
        made = {"kind": update.kind, "provisional": update.provisional, "change_date": _date(update.since)}
        fitted_on = {"n": len(update.used), "events": update.events, "intercept": None, "slope": None}
        entries.append(
            evidence | made | fitted_on | {"event": "reestimate" if update.reestimate else "update"}
        )
    return entries


def _summary(timeline: list[Record]) -> Record:
    def first(*events: str) -> str | None:
        return next((entry["date"] for entry in timeline if entry["event"] in events), None)

    updates = timeline[-1]["version"] if timeline else 0
    return {"first_warning": first("warning", "breach"), "first_breach": first("breach"), "updates": updates}


def _together(replays: list[Replay]) -> Replay:
    return Replay(
        np.concatenate([replay.outcome for replay in replays]),
        np.concatenate([replay.night for replay in replays]),
        {policy: np.concatenate([replay.risks[policy] for replay in replays]) for policy in replays[0].risks},
    )


def _calibration(replay: Replay) -> list[Record]:
    """Intercept and slope in runs of whole months, with about equal numbers of patients."""
    month = replay.night.astype("datetime64[D]").astype("datetime64[M]")
    months, which, sizes = np.unique(month, return_inverse=True, return_counts=True)
    periods = np.clip(replay.outcome.sum() // EVENTS_PER_PERIOD, 1, MOST_PERIODS)
    period = (sizes.cumsum() - sizes / 2) * periods // len(month)
    records = []
    for number in np.unique(period):
        first, last = months[period == number][[0, -1]]
        span = {
            "start": str(first.astype("datetime64[D]")),
            "end": str((last + 1).astype("datetime64[D]") - 1),
        }
        members = (period == number)[which]
        for policy, risk in replay.risks.items():
            look = one_look(replay.outcome[members], risk[members])
            for metric, it in (("intercept", look.intercept), ("slope", look.slope)):
                figures = {"estimate": it.value, "low": it.low, "high": it.high, "reason": it.reason}
                records.append(
                    span | figures | {"policy": policy, "metric": metric, "n": look.n, "events": look.events}
                )
    return records


def _benefit(replay: Replay, threshold: float) -> list[Record]:
    records = []
    for policy, risk in replay.risks.items():
        counts = Confusion.of(Tally.of(replay.outcome, risk), threshold)
        figures = {
            name: float(getattr(counts, name)) for name in ("net_benefit", "admitted", "caught", "missed")
        }
        records.append({"policy": policy} | figures | replay.size)
    return records


def _gain(replay: Replay, plan: Plan) -> Record:
    risks = replay.risks["never_updated"], replay.risks["updated"]
    gain = compare(replay.outcome, *risks, threshold=plan.threshold, rng=plan.split.seed)[
        "net_benefit_difference"
    ]
    return {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high} | replay.size


def _date(night: int) -> str:
    return day_of(night).isoformat()
