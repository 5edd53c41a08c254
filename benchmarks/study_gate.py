"""How often the gate refuses a sound feed of 25 rows a night, and how soon it refuses a faulty one.

Every night's rows go through a CSV file, the cleaning and the gate. Run `python -m benchmarks.study_gate`.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from expectations.plan import Plan, parse_plan
from tasks.demo.patients import as_exported, presentations
from tasks.extracts.cleaning import Cleaned, clean
from tasks.extracts.gate import gate
from tasks.extracts.gate.report import GateReport
from tasks.extracts.gate.sites import Usual
from tasks.extracts.reading import read_extract

PLAN_TEXT = """
name: chest-pain
extract: {id: encounter_id, site: site, date: arrived_on}
outcome: {column: major_event_30d}
columns:
  age: {type: number, range: [16, 115]}
  sex: {type: category, levels: {Female: [F], Male: [M]}}
  systolic_bp: {type: number, range: [40, 300], sentinels: [0]}
  heart_rate: {type: number, range: [20, 300], sentinels: [999]}
  troponin_ng_l: {type: number, range: [0, 500000], transform: log1p, if_missing: indicator}
  diabetes: {type: flag}
  current_smoker: {type: flag}
  prior_mi: {type: flag}
  ecg_ischemia: {type: flag}
model:
  predictors: all
decision: {cost_ratio: 40}
"""
PLAN = parse_plan(PLAN_TEXT)
START = date(2024, 1, 1)
NIGHTLY = 25
HISTORY = 5_000

Change = Callable[[pd.DataFrame], pd.DataFrame]


def swapped(one: str, other: str) -> Change:
    return lambda rows: rows.assign(**{one: rows[other], other: rows[one]})


def setting(**columns: object) -> Change:
    return lambda rows: rows.assign(**columns)


FAULTS: dict[str, Change] = {
    "troponin 1,000 times smaller": setting(troponin_ng_l=lambda rows: rows["troponin_ng_l"] / 1000),
    "troponin 10 times larger": setting(troponin_ng_l=lambda rows: rows["troponin_ng_l"] * 10),
    "pressure in kPa": setting(systolic_bp=lambda rows: (rows["systolic_bp"] / 7.5).round()),
    "troponin turned to text": setting(troponin_ng_l="see report"),
    "troponin empty": setting(troponin_ng_l=np.nan),
    "pressure and heart rate swapped": swapped("systolic_bp", "heart_rate"),
    "age and heart rate swapped": swapped("age", "heart_rate"),
    "smoking and ischemia swapped": swapped("current_smoker", "ecg_ischemia"),
    "heart rate constant": setting(heart_rate=80),
    "diabetes always no": setting(diabetes=0),
    "diabetes reversed": setting(diabetes=lambda rows: 1 - rows["diabetes"]),
    "outcome reversed": setting(major_event_30d=lambda rows: 1 - rows["major_event_30d"]),
    "outcome empty": setting(major_event_30d=np.nan),
    "outcome always no": setting(major_event_30d=0),
}


@dataclass
class Network:
    """What a workspace would remember of its sites between extracts."""

    folder: Path
    plan: Plan = PLAN
    reference: pd.DataFrame | None = None
    history: dict[str, pd.DataFrame] = field(default_factory=dict)
    risk: Callable[[pd.DataFrame], np.ndarray] | None = None

    def judge(self, path: Path, as_of: date, site: str | None = None) -> tuple[Cleaned, GateReport]:
        cleaned = clean(read_extract(path, self.plan), self.plan, site=site, as_of=as_of)
        report = gate(cleaned, self.plan, Usual(self.history, self.reference, self.risk))
        return report.cleaned, report

    def receive(self, rows: pd.DataFrame, *, accept: bool = False) -> GateReport:
        """Gate rows as an extract taken on their last day. The first one stands for the training rows."""
        rows.to_csv(path := self.folder / "extract.csv", index=False)
        cleaned, report = self.judge(path, rows["arrived_on"].max().date())
        kept = cleaned.rows[cleaned.rows["_status"] == "kept"]
        for site, part in kept.groupby("_site"):
            if accept or site not in report.refused:
                known = pd.concat([self.history.get(site), part])
                known = known.drop_duplicates("_id", keep="last") if self.plan.extract.id else known
                self.history[site] = known.sort_values("_night", kind="stable").iloc[-HISTORY:]
        self.reference = kept if self.reference is None else self.reference
        return report


def feed(site: str, first: int, nights: int, rng: np.random.Generator, **drift: float) -> pd.DataFrame:
    """A site's rows for some nights, counted from `START`."""
    rows = presentations(
        NIGHTLY * nights, rng=rng, site=site, start=START + timedelta(first), days=nights, **drift
    )
    return as_exported(rows, rng=rng).drop(columns=["usual_risk", "arrival_month"])


def nightly(network: Network, rows: pd.DataFrame) -> Iterator[GateReport]:
    return (network.receive(night) for _, night in rows.groupby("arrived_on"))


def sound_year(folder: Path, shifts: list[float], rng: np.random.Generator) -> pd.DataFrame:
    """A year's refusals and warnings, at sites whose log-odds move by these shifts on its first night.

    Every other site has 200 nights of history, and the rest are new.
    """
    network, sites = Network(folder), {f"site {at}": shift for at, shift in enumerate(shifts)}
    network.receive(pd.concat(feed(site, -200, 200, rng) for site in list(sites)[::2]))
    year = pd.concat(feed(site, 0, 365, rng, shift=shift) for site, shift in sites.items())
    failed = [it for report in nightly(network, year) for it in report.failed]
    rows = [(sites[it.site], it.status, it.check) for it in failed]
    return pd.DataFrame(rows, columns=["shift", "status", "check"])


def nights_to_refusal(
    folder: Path, faults: list[str], rng: np.random.Generator, nights: int = 60
) -> list[float]:
    """For each fault, at a site of its own with 200 nights of history, the night of its first refusal."""
    network, sites = Network(folder), {f"site {at}": FAULTS[fault] for at, fault in enumerate(faults)}
    network.receive(pd.concat(feed(site, -200, 200, rng) for site in sites))
    faulty = pd.concat(fault(feed(site, 0, nights, rng)) for site, fault in sites.items())
    caught = dict.fromkeys(sites, np.inf)
    for night, (_, rows) in enumerate(faulty.groupby("arrived_on"), 1):
        if (rows := rows[rows["site"].map(caught) == np.inf]).empty:
            break
        caught |= dict.fromkeys(network.receive(rows).refused, night)
    return list(caught.values())


def main() -> None:
    rng, faults, shifts = np.random.default_rng(1), list(FAULTS) * 10, [0.0] * 12 + [-0.7] * 4 + [0.7] * 4
    with tempfile.TemporaryDirectory() as name:
        nights = pd.Series(nights_to_refusal(Path(name), faults, rng), faults)
        print("The night of a fault on which it is first refused, at 10 sites each:")
        print(nights.groupby(level=0, sort=False).agg(["median", "max"]).to_string(), flush=True)
        print(f"\nRefusals and warnings in {365 * len(shifts):,} sound site-nights:")
        failed = sound_year(Path(name), shifts, rng)
        print(f"refused: {(failed['status'] == 'refused').sum()}\n{failed.value_counts().to_string()}")


if __name__ == "__main__":
    main()
