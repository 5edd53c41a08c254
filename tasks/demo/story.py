"""The demo's extracts: a model is built, meets a site where it is wrong, and is watched for a year."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from calcore.modelling import Equation
from expectations.plan import Plan, parse_plan
from tasks.demo.patients import as_exported, known_on, presentations
from tasks.development import develop_model, holdout_mask
from tasks.extracts.cleaning import KEPT, clean
from tasks.extracts.gate.rows import judge_rows
from tasks.extracts.reading import read_extract

SEED = 1
PER_DAY = 25
WATCH_FROM, DRIFT_FROM = date(2025, 1, 1), date(2025, 4, 1)
WINDOW = pd.Timedelta(days=90)


@dataclass(frozen=True)
class Story:
    plan: Path
    first_site: Path
    second_site: Path
    year: list[Path]
    good_care: Path


def write_story(folder: Path) -> Story:
    """Write the plan and every extract. Each extract's name carries its date."""
    rng, text = np.random.default_rng(SEED), files(__package__).joinpath("plan.yaml").read_text()
    plan, plan_path = parse_plan(text), folder / "plan.yaml"
    (folder / "extracts").mkdir(parents=True)
    plan_path.write_text(text)
    central = as_exported(presentations(9_000, rng=rng, site="Central", start=date(2023, 7, 1)), rng=rng)
    # Patients here are as ill on paper, and have half the events: the model doubles their risk.
    riverside = as_exported(
        presentations(9_000, rng=rng, site="Riverside", start=date(2023, 7, 1), shift=-0.8), rng=rng
    )
    first = folder / "extracts" / "central_2024-09-01.csv"
    model = _model_to_copy(plan, central, first)

    def write(rows: pd.DataFrame, path: Path) -> Path:
        cleaned, inflated = _cleaned(plan, rows, path), np.full(len(rows), np.nan)
        complete = model.layout.complete(cleaned)
        inflated[complete] = expit(logit(model.risk(cleaned[complete])) + 1)
        rows.drop(columns="usual_risk").assign(inflated_risk=inflated).to_csv(path, index=False)
        return path

    year = [write(rows, first.with_name(f"network_{day}.csv")) for day, rows in _year(rng)]
    # Here the model is right, and admission prevents half of the events that it foresees.
    lakeside = presentations(9_000, rng=rng, site="Lakeside", start=date(2024, 12, 1), prevented=0.5)
    return Story(
        plan_path,
        write(central, first),
        write(riverside, first.with_name("riverside_2024-09-15.csv")),
        year,
        write(as_exported(lakeside, rng=rng), first.with_name("lakeside_2026-02-01.csv")),
    )


def _year(rng: np.random.Generator) -> Iterator[tuple[date, pd.DataFrame]]:
    """Monthly rolling windows from three sites. In April, events at Hillcrest nearly double."""
    n = 365 * PER_DAY
    drift = np.where(np.arange(n) >= (DRIFT_FROM - WATCH_FROM).days * PER_DAY, 0.7, 0.0)
    shifts: dict[str, ArrayLike] = {"Central": 0.0, "Riverside": -0.8, "Hillcrest": drift}
    sites = [
        presentations(n, rng=rng, site=site, start=WATCH_FROM, shift=shift) for site, shift in shifts.items()
    ]
    network = as_exported(pd.concat(sites, ignore_index=True), rng=rng)
    for day in pd.date_range(WATCH_FROM + timedelta(days=45), periods=12, freq="MS"):
        yield day.date(), known_on(network[network["arrived_on"] > day - WINDOW], day.date())


def _cleaned(plan: Plan, rows: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The rows as the pipeline will see them."""
    rows.assign(inflated_risk=np.nan).to_csv(path, index=False)
    cleaned = clean(read_extract(path, plan), plan, site=None, as_of=date(2026, 12, 31))
    return judge_rows(cleaned, plan)[0].rows


def _model_to_copy(plan: Plan, rows: pd.DataFrame, path: Path) -> Equation:
    """The model that the first run will fit, so that the extracts can carry an inflated copy of its risks."""
    cleaned = _cleaned(plan, rows, path)
    kept = cleaned[cleaned["_status"] == KEPT]
    return develop_model(kept[~holdout_mask(kept, plan)], plan).equation
