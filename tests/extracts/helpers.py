"""A small plan and extract, and short ways to run them."""

from datetime import date

import numpy as np
import pandas as pd

from expectations.plan import parse_plan
from tasks.extracts.cleaning import clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract

TODAY = date(2026, 1, 1)
SECTIONS = {
    "name": "trial",
    "extract": "{id: id, site: site, date: day}",
    "outcome": "{column: died}",
    "columns": """
  age: {type: number, range: [16, 115]}
  sex: {type: category, levels: {Female: [F], Male: [M]}}
  lab_value: {type: number, if_missing: impute}
  smoker: {type: flag}""",
    "model": "{predictors: all}",
    "decision": "{threshold: 0.1}",
}


def plan_text(**sections):
    return "".join(f"{key}: {value}\n" for key, value in (SECTIONS | sections).items() if value is not None)


def plan(**sections):
    return parse_plan(plan_text(**sections))


def patients(n=40):
    rng = np.random.default_rng(3)
    return pd.DataFrame(
        {
            "id": [f"{at:05d}" for at in range(n)],
            "site": rng.choice(["North", "Zürich Süd"], n),
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D"),
            "age": rng.integers(20, 90, n),
            "sex": rng.choice(["F", "M"], n),
            "lab_value": np.where(np.arange(n) % 9 == 4, np.nan, rng.lognormal(5, 2, n).round(1)),
            "smoker": rng.integers(0, 2, n),
            "died": rng.integers(0, 2, n),
            "note": rng.choice(["pain, left arm", "none"], n),
        }
    )


def cleaned(path, given=None, site=None, as_of=TODAY, **options):
    given = given or plan()
    return judge_rows(clean(read_extract(path, given), given, site=site, as_of=as_of, **options), given)[0]


def from_text(folder, text, given=None, **options):
    path = folder / "extract.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return cleaned(path, given, **options)


def from_rows(folder, rows, given=None, **options):
    return from_text(folder, rows.to_csv(index=False), given, **options)


def one_column(folder, cells, column, separator=",", **sections):
    """The cleaned rows of an extract whose one predictor, x, has these cells."""
    given = plan(**{"extract": None, "columns": f"{{x: {column}}}"} | sections)
    text = pd.DataFrame({"x": cells, "died": 0}).to_csv(index=False, sep=separator)
    return from_text(folder, text, given).rows
