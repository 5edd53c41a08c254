"""People's decisions, each as a new process, beside the run that took the same rows in."""

import shutil
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Figure, command_cost
from benchmarks.suite_pipeline import CALWATCH, PLAN
from tasks.demo.patients import presentations

MONTHS = 12


def figures() -> Iterator[Figure]:
    for size in (12_000, 1_200_000):
        with tempfile.TemporaryDirectory() as name:
            yield from _on(Path(name), size)


def _on(folder: Path, size: int) -> Iterator[Figure]:
    rng, files, home = np.random.default_rng(size), [], folder / "workspace"
    for month in range(MONTHS):
        start = date(2024, 1, 1) + timedelta(days=30 * month)
        parts = [
            presentations(size // MONTHS // 2, rng=rng, site=it, start=start, days=30)
            for it in ("North", "South")
        ]
        files.append(folder / f"{month}.csv")
        pd.concat(parts).to_csv(files[-1], index=False)
    (plan := folder / "plan.yaml").write_text(PLAN)
    (ratio := folder / "ratio.yaml").write_text(PLAN.replace("cost_ratio: 40", "cost_ratio: 20"))
    (model := folder / "model.yaml").write_text(PLAN.replace("log1p", "sqrt"))
    run = command_cost([CALWATCH, "run", plan, *files, "--workspace", home])
    yield Figure(f"`run`, {size:,} rows in {MONTHS} files", run)
    for title, words in {
        "`withdraw` one file": ["withdraw", 1, "--file", "11.csv"],
        "`exclude` a month": ["exclude", "North", "--from", "2024-03-01", "--to", "2024-03-31"],
        "`site rename`": ["site", "rename", "North", "Northern"],
        "`suspend`": ["suspend", "North"],
        "`adopt` a threshold": ["adopt", ratio],
        "`adopt` a model, reading every file again": ["adopt", model],
        "`prune`": ["prune", "--older-than", 0],
        "`erase`": ["erase", "E240101-77", "--site", "North"],
    }.items():
        shutil.rmtree(copy := folder / "copy", ignore_errors=True)
        shutil.copytree(home, copy)
        yield Figure(title, command_cost([CALWATCH, *words, "--reason", "Timing", "--workspace", copy]), run)
    for title, where in (("`run`, one file again", home), ("The same after an erasure", copy)):
        yield Figure(title, command_cost([CALWATCH, "run", plan, files[0], "--workspace", where]))
    yield Figure("`score`, one file", command_cost([CALWATCH, "score", files[0], "--workspace", home]))
