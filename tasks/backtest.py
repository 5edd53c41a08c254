"""Replay dated rows night by night through the monitor's own step, beside never updating."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.errors import DataRefused, UsageError
from calcore.evaluation import compare
from calcore.evaluation.decisions import Confusion
from calcore.inputs import Floats, log_losses
from calcore.modelling import Equation
from calcore.monitoring import Decision, Monitoring, Rows, SiteState, Update, step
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
        "site verdict effect first_warning first_breach waiting_for",
        "gain gain_low gain_high log_loss_change log_loss_change_low log_loss_change_high",
        "updates n events",
    ),
    "backtest_timeline": column_types(
        "site date event moved change_date kind waiting_for", "intercept slope", "version n events"
    )
    | {"provisional": "bool"},
    "backtest_calibration": column_types(
        "site policy start end metric reason", "estimate low high", "n events"
    ),
    "backtest_benefit": column_types(
        "site policy", "net_benefit log_loss", "admitted caught missed n events"
    ),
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
    """Replay kept and due rows of all sites, which `equation` never saw, releasing each cleared proposal.

    Returns
    -------
    backtest_sites : Each site's last verdict, and the `effect` of updating, in net benefit and log loss.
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
        summaries[str(site)] = _summary(timeline) | last
        records["backtest_timeline"] += [{"site": site} | entry for entry in timeline]
    replays["all"] = _together(list(replays.values()))
    summaries["all"] = {"updates": sum(summary["updates"] for summary in summaries.values())}
    for name in sorted(replays, key=lambda name: (name != "all", name)):
        replay, label = replays[name], {"site": name}
        records["backtest_sites"].append(
            label | summaries[name] | _gain(replay, plan, summaries[name]["updates"])
        )
        records["backtest_calibration"] += [label | entry for entry in _calibration(replay)]
        records["backtest_benefit"] += [label | entry for entry in _benefit(replay, plan.threshold)]
    return {
        name: pd.DataFrame(records[name], columns=list(kinds)).astype(kinds)
        for name, kinds in _COLUMNS.items()
    }


def _replay(part: pd.DataFrame, equation: Equation, plan: Plan) -> tuple[Replay, list[Record], Record]:
    """Replay one site's rows, which are in order of night. The last value is how the site ends."""
    rows = Rows(part["_outcome"], part["_night"], equation.design(part), np.arange(len(part)))
    rules = monitoring_rules(plan, equation)
    rng = np.random.default_rng(plan.split.seed)
    original = equation.risk(part)
    state, updated = SiteState.start(equation.coefficients), original.copy()
    timeline: list[Record] = []
    version = 0
    made: Record = {}
    before: tuple[str, str | None] = ("cleared", None)
    nights, starts = np.unique(rows.night, return_index=True)
    for night, start, end in zip(nights.tolist(), starts, [*starts[1:], len(rows)], strict=True):
        state, decision = step(state, rows.take(slice(start, end)), rules, rng=rng)
        today, now = night + plan.outcome.days_until_due, _standing(decision)
        when = {"date": _date(today), "version": version}
        news = [now[0]] * (now[0] != before[0]) + ["waiting"] * (now[1] not in (None, before[1]))
        timeline += [when | _evidence(decision.in_use) | {"event": it, "waiting_for": now[1]} for it in news]
        before, made = now, _made(decision.update) if decision.update else made
        if decision.cleared and state.proposal:
            event = "reestimate" if state.proposal.refines else "update"
            state, version, before = state.released(), version + 1, ("cleared", None)
            timeline.append(
                when | made | {"event": event, "version": version, "waiting_for": decision.waiting_for}
            )
            # Those who came while tonight's outcomes were awaited had already been given their risks.
            later = np.searchsorted(rows.night, today, "right")
            updated[later:] = expit(rows.design[later:] @ state.watch.coefficients)
    replay = Replay(rows.outcome, rows.night, {"updated": updated, "never_updated": original})
    return replay, timeline, {"verdict": state.watch.verdict, "waiting_for": before[1]}


def _standing(decision: Decision) -> tuple[str, str | None]:
    """The signal that stands, and what an update is waiting for."""
    found = decision.in_use
    signal = "cleared" if found.change_night is None else found.verdict
    if decision.cleared:
        return signal, None
    return signal, decision.waiting_for or ("a proposal that passes its checks" if decision.checks else None)


def _evidence(found: Monitoring) -> Record:
    return {
        "moved": found.moved,
        "change_date": None if found.change_night is None else _date(found.change_night),
        "intercept": found.intercept.value,
        "slope": found.slope.value,
        "n": found.look.n,
        "events": found.look.events,
        "provisional": False,
    }


def _made(update: Update) -> Record:
    return {
        "kind": update.kind,
        "provisional": update.provisional,
        "change_date": _date(update.since),
        "n": len(update.used),
        "events": update.events,
    }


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
        records.append(
            {"policy": policy, "log_loss": log_losses(replay.outcome, risk).mean()} | figures | replay.size
        )
    return records


def _gain(replay: Replay, plan: Plan, updates: int) -> Record:
    risks = replay.risks["never_updated"], replay.risks["updated"]
    compared = compare(replay.outcome, *risks, threshold=plan.threshold, rng=plan.split.seed)
    gain = compared["net_benefit_difference"]
    record = {
        "effect": {1: "helped", -1: "harmed", 0: "unclear"}[gain.side] if updates else "none"
    } | replay.size
    for name, it in (("gain", gain), ("log_loss_change", compared["log_loss_difference"])):
        record |= {name: it.value, f"{name}_low": it.low, f"{name}_high": it.high}
    return record


def _date(night: int) -> str:
    return day_of(night).isoformat()
