"""How often the gate refuses a sound feed of 25 rows a night, and how soon it refuses a faulty one.

Every night's rows go through a CSV file, the cleaning and the gate. Run `python -m benchmarks.study_gate`.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from expectations.plan import Plan, parse_plan
from tasks.demo.patients import as_exported, presentations
from tasks.extracts import Cleaned, clean, read_extract
from tasks.extracts.gate import GateReport, gate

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

    def judge(self, path: Path, as_of: date, site: str = "main") -> tuple[Cleaned, GateReport]:
        raw = read_extract(path, self.plan)
        cleaned = clean(raw, self.plan, site=site, as_of=as_of)
        report = gate(raw, cleaned, self.plan, reference=self.reference, history=self.history, risk=self.risk)
        return cleaned, report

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


def sound_year(
    folder: Path, sites: int, rng: np.random.Generator, **drift: float
) -> tuple[int, Counter[str]]:
    """Refusals in a year, and warnings by check. Half of the sites have a history, and half are new."""
    network = Network(folder)
    network.receive(pd.concat(feed(f"site {at}", -200, 200, rng) for at in range(sites // 2)))
    year = pd.concat(feed(f"site {at}", 0, 365, rng, **drift) for at in range(sites))
    refused, warned = 0, Counter()
    for report in nightly(network, year):
        refused += len(report.refused)
        warned.update(it.measure.check for it in report.failed if it.status == "warning")
    return refused, warned


def nights_to_refusal(
    folder: Path, fault: Change, sites: int, rng: np.random.Generator, nights: int = 90
) -> list[float]:
    """For each site, the night of the fault on which it is first refused."""
    network, caught = Network(folder), {f"site {at}": np.inf for at in range(sites)}
    network.receive(pd.concat(feed(site, -200, 200, rng) for site in caught))
    faulty = fault(pd.concat(feed(site, 0, nights, rng) for site in caught))
    for night, (_, rows) in enumerate(faulty.groupby("arrived_on"), 1):
        if (rows := rows[rows["site"].map(caught) == np.inf]).empty:
            break
        caught |= dict.fromkeys(network.receive(rows).refused, night)
    return list(caught.values())


def main() -> None:
    rng = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as name:
        print("| Sound feed | Site-nights | Refused | Warned |\n|---|--:|--:|--:|")
        drifts = {
            "no drift": (30, {}),
            "odds halved": (6, {"shift": -0.7}),
            "odds doubled": (6, {"shift": 0.7}),
        }
        for label, (sites, drift) in drifts.items():
            refused, warned = sound_year(Path(name), sites, rng, **drift)
            print(f"| {label} | {sites * 365:,} | {refused} | {dict(warned)} |", flush=True)
        print("\n| Fault, at 20 sites | Refused on night: median | latest |\n|---|--:|--:|")
        for label, fault in FAULTS.items():
            nights = nights_to_refusal(Path(name), fault, 20, rng)
            print(f"| {label} | {np.median(nights):.0f} | {max(nights):.0f} |", flush=True)


if __name__ == "__main__":
    main()
