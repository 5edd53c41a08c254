import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.modelling import Category, Design, Flag, Number
from expectations.plan import parse_plan

HERE = Path(__file__).parent
R = json.loads((HERE / "reference.json").read_text())
PATIENTS = pd.read_csv(HERE / "patients.csv")
WARD = Category(column="ward", levels=("A", "B", "C"))
PLAIN = Design(
    (
        Number(column="age"),
        Number(column="pressure", cap=(None, 120)),
        Number(column="marker", transform="log1p"),
        Number(column="noise"),
        Flag(column="smoker"),
        WARD,
    )
)
COLUMNS = {
    "age": {"type": "number"},
    "marker": {"type": "number", "transform": "log1p", "if_missing": "indicator"},
    "smoker": {"type": "flag"},
    "ward": {"type": "category", "levels": ["A", "B", "C"]},
    "month": {"type": "category", "levels": [str(month) for month in range(1, 13)]},
}
PREDICTORS = ["age", "marker", "smoker", "ward"]


def numbers(*names):
    return Design(tuple(Number(column=name) for name in names))


def plan_with(columns=None, **sections):
    plan = {
        "name": "test",
        "outcome": {"column": "event"},
        "columns": COLUMNS | (columns or {}),
        "model": {"predictors": PREDICTORS},
        "split": {"resamples": 20},
        "decision": {"threshold": 0.15},
    }
    return parse_plan(json.dumps(plan | sections))


def cohort(n=1500, sites=1, seed=0):
    """Rows as cleaning gives them, with the true risk in `_risk`."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "_site": pd.Categorical.from_codes(rng.integers(sites, size=n), [f"s{i}" for i in range(sites)]),
            "_id": [f"e{i}" for i in range(n)],
            "_patient": pd.array(rng.integers(n // 3, size=n).astype(str), dtype="str"),
            "_night": rng.integers(20_000, 20_365, size=n).astype(np.int32),
            "age": rng.normal(60, 14, n),
            "marker": rng.lognormal(2, 1, n),
            "smoker": rng.integers(2, size=n).astype(float),
            "ward": pd.Categorical.from_codes(rng.integers(3, size=n), COLUMNS["ward"]["levels"]),
            "month": pd.Categorical.from_codes(rng.integers(12, size=n), COLUMNS["month"]["levels"]),
        }
    )
    rows["_risk"] = expit(-6.5 + 0.05 * rows["age"] + 0.6 * np.log1p(rows["marker"]) + 0.5 * rows["smoker"])
    rows["_outcome"] = (rng.random(n) < rows["_risk"]).astype(np.float32)
    rows.loc[rng.random(n) < 0.1, "marker"] = np.nan
    return rows
