"""Replay dated rows night by night through the monitor's own step, beside never updating."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from calcore.cohort import Cohort
from calcore.cohort_tally import CohortTally
from calcore.evaluation import compare
from calcore.evaluation.decisions import Confusion, decided
from calcore.inputs import Floats, log_losses
from calcore.monitoring.network import NetworkState, step_network
from calcore.monitoring.nightly import Monitoring
from calcore.monitoring.rows import Rows
from calcore.monitoring.site import Decision, SiteState
from calcore.monitoring.updates import Update
from calcore.monitoring.watch import Rules, Watch
from calcore.verdict import one_look
from calcore.words import WHOLE

EVENTS_PER_PERIOD = 75
MOST_PERIODS = 20

Record = dict[str, Any]


@dataclass(frozen=True)
class Replay:
    """What happened to some patients, and the risk that each policy gave them on arrival."""

    cohort: Cohort
    night: np.ndarray
    risks: dict[str, Floats]
    timeline: list[Record]
    ending: Record

    @property
    def size(self) -> Record:
        return {"n": len(self.cohort), "events": self.cohort.events}


@dataclass(frozen=True)
class Backtest:
    sites: list[Record]  # each site's last verdict, and the `effect` of updating
    timeline: list[Record]  # each warning, breach, waiting, update, reestimate and cleared
    calibration: list[Record]  # intercept and slope by period, for `updated` and `never_updated`
    benefit: list[Record]  # net benefit and its counts, for each of those policies


def backtest(
    sites: Mapping[str, tuple[Rows, Floats]], coefficients: Floats, rules: Rules, *, wait: int, rng: int
) -> Backtest:
    """What updating would have gained, at all the sites together and at each.

    Each site has its rows in order of night, and their risks. Outcomes come `wait` nights late.
    """
    names, threshold = sorted(sites), rules.threshold or 0
    each = _replayed([sites[name] for name in names], coefficients, rules, wait, rng)
    replays = {WHOLE: _together(each), **dict(zip(names, each, strict=True))}

    def of_each(find: Callable[[Replay], list[Record]]) -> list[Record]:
        return [{"site": name} | record for name, replay in replays.items() for record in find(replay)]

    return Backtest(
        of_each(lambda it: [it.ending | _gain(it, threshold, rng)]),
        of_each(lambda it: it.timeline),
        of_each(_calibration),
        of_each(lambda it: _benefit(it, threshold)),
    )


@dataclass
class _Diary:
    """One site's replay so far."""

    rows: Rows
    updated: Floats  # the risk that each patient was given
    timeline: list[Record] = field(default_factory=list)
    version: int = 0
    made: Record = field(default_factory=dict)
    before: tuple[str, str | None] = ("cleared", None)

    def note(self, decision: Decision, state: SiteState, today: int) -> None:
        now, when = _signal(decision), {"date": _date(today), "version": self.version}
        news = [now[0]] * (now[0] != self.before[0]) + ["waiting"] * (now[1] not in (None, self.before[1]))
        self.timeline += [
            when | _evidence(decision.in_use) | {"event": it, "waiting_for": now[1]} for it in news
        ]
        self.before, self.made = now, _made(decision.update) if decision.update else self.made
        if decision.cleared and (proposal := state.proposal):
            self.version, self.before = self.version + 1, ("cleared", None)
            event = {"event": "reestimate" if proposal.refines else "update", "version": self.version}
            self.timeline.append(when | self.made | event | {"waiting_for": decision.waiting_for})
            # Those who came while tonight's outcomes were awaited had already been given their risks.
            later = np.searchsorted(self.rows.night, today, "right")
            self.updated[later:] = expit(self.rows.design[later:] @ proposal.watch.coefficients)

    def replay(self, risk: Floats, watch: Watch) -> Replay:
        ending: Record = {"updates": self.version, "verdict": watch.verdict, "waiting_for": self.before[1]}
        for name, events in (("first_warning", ("warning", "breach")), ("first_breach", ("breach",))):
            ending[name] = next((entry["date"] for entry in self.timeline if entry["event"] in events), None)
        rows, risks = self.rows, {"updated": self.updated, "never_updated": risk}
        return Replay(rows.cohort, rows.night, risks, self.timeline, ending)


def _replayed(
    sites: list[tuple[Rows, Floats]], coefficients: Floats, rules: Rules, wait: int, seed: int
) -> list[Replay]:
    """Take the sites through each night together, releasing every proposal that is cleared."""
    diaries, rng = [_Diary(rows, risk.copy()) for rows, risk in sites], np.random.default_rng(seed)
    state = NetworkState.of([SiteState(Watch(coefficients, rules))] * len(sites), rules)
    nights: dict[int, dict[int, slice]] = {}
    for number, (rows, _) in enumerate(sites):
        own, starts = np.unique(rows.night, return_index=True)
        for night, start, end in zip(own.tolist(), starts, [*starts[1:], len(rows)], strict=True):
            nights.setdefault(night, {})[number] = slice(start, end)
    for night, parts in sorted(nights.items()):
        tonight = {number: sites[number][0].take(part) for number, part in parts.items()}
        state, decisions = step_network(state, tonight, rules, rng=rng)
        for number, decision in decisions.items():
            diaries[number].note(decision, state.sites[number], night + wait)
        state = state.released([number for number, decision in decisions.items() if decision.cleared])
    return [it.replay(sites[at][1], state.sites[at].watch) for at, it in enumerate(diaries)]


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
        Cohort.joined([replay.cohort.at_site(at) for at, replay in enumerate(replays)]),
        np.concatenate([replay.night for replay in replays]),
        {policy: np.concatenate([replay.risks[policy] for replay in replays]) for policy in replays[0].risks},
        [],
        {"updates": sum(replay.ending["updates"] for replay in replays)},
    )


def _calibration(replay: Replay) -> list[Record]:
    """Intercept and slope in runs of whole months, with about equal numbers of patients."""
    month = replay.night.astype("datetime64[D]").astype("datetime64[M]")
    months, which, sizes = np.unique(month, return_inverse=True, return_counts=True)
    periods = np.clip(replay.cohort.outcome.sum() // EVENTS_PER_PERIOD, 1, MOST_PERIODS)
    period = (sizes.cumsum() - sizes / 2) * periods // len(month)
    records = []
    for number in np.unique(period):
        first, last = months[period == number][[0, -1]]
        span = {
            "start": str(first.astype("datetime64[D]")),
            "end": str(last + np.timedelta64(1, "M") - np.timedelta64(1, "D")),
        }
        members = (period == number)[which]
        for policy, risk in replay.risks.items():
            look = one_look(replay.cohort.take(members), risk[members])
            for metric, it in (("intercept", look.intercept), ("slope", look.slope)):
                figures = {"estimate": it.value, "low": it.low, "high": it.high, "reason": it.reason}
                records.append(
                    span | figures | {"policy": policy, "metric": metric, "n": look.n, "events": look.events}
                )
    return records


def _benefit(replay: Replay, threshold: float) -> list[Record]:
    records, cohort = [], replay.cohort
    for policy, risk in replay.risks.items() if cohort.known else ():
        tally = CohortTally.of(cohort, risk)
        figures = {name: count.item() for name, count in decided(tally, np.array([threshold])).items()}
        figures["net_benefit"] = float(Confusion.of(tally, threshold).net_benefit)
        figures["log_loss"] = np.average(log_losses(cohort.outcome, risk), weights=cohort.weights)
        records.append({"policy": policy} | figures | replay.size)
    return records


def _gain(replay: Replay, threshold: float, seed: int) -> Record:
    if not replay.cohort.known:
        return {"effect": "none"} | replay.size
    compared = compare(
        replay.cohort, replay.risks["never_updated"], replay.risks["updated"], threshold=threshold, rng=seed
    )
    gain = compared["net_benefit_difference"]
    effect = {1: "helped", -1: "harmed", 0: "unclear"}[gain.side] if replay.ending["updates"] else "none"
    record = {"effect": effect} | replay.size
    for name, it in (("gain", gain), ("log_loss_change", compared["log_loss_difference"])):
        record |= {name: it.value, f"{name}_low": it.low, f"{name}_high": it.high}
    return record


def _date(night: int) -> str:
    return str(np.datetime64(night, "D"))
