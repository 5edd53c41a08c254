"""A whole run on a million rows: from CSV, from PostgreSQL, from SQLite, and with the events apart."""

import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Cost, Figure, command_cost
from benchmarks.postgres import Postgres
from benchmarks.study_gate import PLAN_TEXT
from tasks.demo.patients import presentations

CALWATCH = Path(sys.executable).with_name("calwatch")
SOURCE = "sources: {rows: {url_env: WAREHOUSE, query: SELECT * FROM visits WHERE arrived_on >= :since}}\n"
SCORED = PLAN_TEXT.replace("predictors: all", "risk_column: usual_risk")
APART = SCORED.replace("column: major_event_30d", "feed: events, date: event_on, follow_up_days: 30")


def figures(size: int = 1_000_000) -> Iterator[Figure]:
    rows = presentations(size, rng=np.random.default_rng(7))
    with tempfile.TemporaryDirectory() as name, Postgres() as server:
        folder = Path(name)

        def cost(plan: str, *words: object, url: str = "") -> Cost:
            (path := folder / "plan.yaml").write_text(plan)
            commands = (
                [CALWATCH, "run", path, *words, "--workspace", tempfile.mkdtemp(dir=folder)] for _ in range(2)
            )
            return min(
                (command_cost(it, env=os.environ | {"WAREHOUSE": url}) for it in commands),
                key=lambda it: it.seconds,
            )

        rows.to_csv(whole := folder / "rows.csv", index=False)
        yield Figure(f"`run` on {size:,} rows of CSV, with a column of risks", plain := cost(SCORED, whole))
        server.load("visits", rows)
        pulled = cost(SCORED + SOURCE, url=server.url)
        met = pulled.seconds <= 2 * plain.seconds and pulled.peak_mb < 1_500
        yield Figure("From PostgreSQL, beside CSV", pulled, plain, "0.5x, 1.5 GB", met)
        with closing(sqlite3.connect(folder / "rows.db")) as database:
            rows.to_sql("visits", database, index=False)
        yield Figure("From SQLite, beside CSV", cost(SCORED + SOURCE, url="sqlite:///rows.db"), plain)
        events = rows[rows["major_event_30d"] == 1]
        day = events["arrived_on"] + pd.to_timedelta(events.index % 30, "D")
        events[["encounter_id"]].assign(event_on=day).to_csv(apart := folder / "events.csv", index=False)
        yield Figure(
            "With the events in a file of their own, beside CSV",
            cost(APART, whole, "--outcomes", apart),
            plain,
        )
