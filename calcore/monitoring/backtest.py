"""Replay dated rows night by night through the monitor's own step, beside never updating."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from calcore.evaluation import compare
from calcore.evaluation.decisions import Confusion
from calcore.inputs import Floats, log_losses
from calcore.monitoring.rows import Rows
from calcore.monitoring.site import Decision, SiteState, step
from calcore.monitoring.updates import Update
from calcore.monitoring.watch import Monitoring, Rules
from calcore.tally import Tally
from calcore.verdict import one_look
from calcore.words import WHOLE

EVENTS_PER_PERIOD = 75
MOST_PERIODS = 20

Record = dict[str, Any]


@dataclass(frozen=True)
class Replay:
    """What happened to some patients, and the risk that each policy gave them on arrival."""

    outcome: Floats
    night: np.ndarray
    risks: dict[str, Floats]
    timeline: list[Record]
    ending: Record

    @property
    def size(self) -> Record:
        return {"n": len(self.outcome), "events": int(self.outcome.sum())}


@dataclass(frozen=True)
class Backtest:
    sites: list[Record]  # each site's last verdict, and the `effect` of updating
    timeline: list[Record]  # each warning, breach, waiting, update, reestimate and cleared
    calibration: list[Record]  # intercept and slope by period, for `updated` and `never_updated`
    benefit: list[Record]  # net benefit and its counts, for each of those policies


def backtest(sites: Mapping[str, Replay], *, threshold: float, rng: int) -> Backtest:
    """What updating would have gained, at all the sites together and at each."""
    replays = {WHOLE: _together(list(sites.values())), **dict(sorted(sites.items()))}

    def of_each(find: Callable[[Replay], list[Record]]) -> list[Record]:
        return [{"site": name} | record for name, replay in replays.items() for record in find(replay)]

    return Backtest(
        of_each(lambda it: [it.ending | _gain(it, threshold, rng)]),
        of_each(lambda it: it.timeline),
        of_each(_calibration),
        of_each(lambda it: _benefit(it, threshold)),
    )


def replay_site(rows: Rows, coefficients: Floats, risk: Floats, rules: Rules, wait: int, seed: int) -> Replay:
    """Replay rows in order of night, releasing each cleared proposal. Outcomes come `wait` nights late."""
    state, updated, rng = SiteState.start(coefficients), risk.copy(), np.random.default_rng(seed)
    timeline: list[Record] = []
    version = 0
    made: Record = {}
    before: tuple[str, str | None] = ("cleared", None)
    nights, starts = np.unique(rows.night, return_index=True)
    for night, start, end in zip(nights.tolist(), starts, [*starts[1:], len(rows)], strict=True):
        state, decision = step(state, rows.take(slice(start, end)), rules, rng=rng)
        today, now = night + wait, _signal(decision)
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
    ending: Record = {"updates": version, "verdict": state.watch.verdict, "waiting_for": before[1]}
    for name, events in (("first_warning", ("warning", "breach")), ("first_breach", ("breach",))):
        ending[name] = next((entry["date"] for entry in timeline if entry["event"] in events), None)
    return Replay(rows.outcome, rows.night, {"updated": updated, "never_updated": risk}, timeline, ending)


def _signal(decision: Decision) -> tuple[str, str | None]:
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


def _together(replays: list[Replay]) -> Replay:
    return Replay(
        np.concatenate([replay.outcome for replay in replays]),
        np.concatenate([replay.night for replay in replays]),
        {policy: np.concatenate([replay.risks[policy] for replay in replays]) for policy in replays[0].risks},
        [],
        {"updates": sum(replay.ending["updates"] for replay in replays)},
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


def _gain(replay: Replay, threshold: float, seed: int) -> Record:
    risks = replay.risks["never_updated"], replay.risks["updated"]
    compared = compare(replay.outcome, *risks, threshold=threshold, rng=seed)
    gain = compared["net_benefit_difference"]
    effect = {1: "helped", -1: "harmed", 0: "unclear"}[gain.side] if replay.ending["updates"] else "none"
    record = {"effect": effect} | replay.size
    for name, it in (("gain", gain), ("log_loss_change", compared["log_loss_difference"])):
        record |= {name: it.value, f"{name}_low": it.low, f"{name}_high": it.high}
    return record


def _date(night: int) -> str:
    return str(np.datetime64(night, "D"))
