"""Reading, cleaning and gating: one large extract, and a night of 200 sites."""

import sys
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from benchmarks.harness import Cost, Figure, call_cost, command_cost
from benchmarks.study_gate import START, Network, feed
from tasks.demo.patients import as_exported, presentations

SITES = 200
MILLION = 1_000_000


def write_millions(path: Path, millions: int) -> None:
    """Thirteen columns, a year of nights, and one site for each million rows."""
    rng = np.random.default_rng(1)
    with path.open("wb") as file:
        for at in range(millions):
            rows = as_exported(presentations(MILLION, rng=rng, site=f"site {at}"), rng=rng)[:MILLION]
            rows["encounter_id"] = f"{at}" + rows["encounter_id"]
            rows["arrived_on"] = rows["arrived_on"].astype("date32[pyarrow]")
            table = pa.Table.from_pandas(rows.drop(columns=["usual_risk", "arrival_month"]))
            arrow_csv.write_csv(
                table, file, arrow_csv.WriteOptions(include_header=at == 0, quoting_style="none")
            )


def judge(path: Path) -> None:
    _, report = Network(path.parent).judge(path, START + timedelta(400))
    assert not report.refused, report.refused


def within(name: str, cost: Cost, seconds: float) -> Figure:
    return Figure(name, cost, target=f"{seconds:g} s", met=cost.seconds <= seconds)


def large(folder: Path) -> Iterator[Figure]:
    path = folder / "large.csv"
    write_millions(path, 1)
    # Memory is that of a whole process, since Arrow's is not traced.
    command = [sys.executable, "-m", "benchmarks.suite_extracts", path]
    cost = Cost(call_cost(partial(judge, path), memory=False).seconds, command_cost(command).peak_mb)
    yield within("Read, clean and gate 1 million rows of CSV", cost, 2)
    write_millions(path, 10)
    cost = command_cost(command)
    met = cost.seconds <= 25 and cost.peak_mb <= 3_000
    yield Figure("The same for 10 million rows, with start-up", cost, target="25 s, 3 GB", met=met)


def night(folder: Path) -> Iterator[Figure]:
    rng, network = np.random.default_rng(2), Network(folder)
    network.receive(pd.concat(feed(f"site {at}", -200, 200, rng) for at in range(SITES)))
    network.reference = network.reference.sample(20_000, random_state=1)
    tonight = [feed(f"site {at}", 0, 1, rng) for at in range(SITES)]
    for at, rows in enumerate([*tonight, pd.concat(tonight)]):
        rows.to_csv(folder / f"{at}.csv", index=False)

    def run(files: range) -> None:
        for at in files:
            network.judge(folder / f"{at}.csv", START)

    for name, files in {"one file": range(SITES, SITES + 1), "200 files": range(SITES)}.items():
        cost = call_cost(partial(run, files), repeats=1, memory=False)
        yield within(f"A night of 200 sites, each with 5,000 rows of history, in {name}", cost, 25)


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        yield from large(Path(name))
        yield from night(Path(name))


if __name__ == "__main__":
    judge(Path(sys.argv[1]))
