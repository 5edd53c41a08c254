"""Invent chest-pain presentations whose true risk is known."""

from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

PIVOT = -2.6  # the log-odds about which a change of slope leaves the event rate much as it was
MONTHS = np.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"])


def presentations(
    n: int,
    *,
    rng: np.random.Generator,
    site: str = "Central",
    start: date = date(2024, 1, 1),
    days: int = 365,
    shift: ArrayLike = 0.0,
    slope: float = 1.0,
    prevented: float = 0.0,
) -> pd.DataFrame:
    """Patients spread evenly over some days, with about 4% events and an AUC near 0.8.

    `shift` (one number, or one per patient) and `slope` move the true log-odds from the usual ones,
    which are in the column `usual_risk`. One patient in six has no troponin; they were the less ill.
    Care `prevented` that share of the events among those whose usual risk is 1 in 41 or more.
    """
    arrived = np.datetime64(start, "D") + (np.arange(n) * days // max(n, 1)).astype("timedelta64[D]")
    age = np.clip(rng.normal(58, 15, n), 18, 99).round()
    male, smoker = rng.random(n) < 0.53, rng.random(n) < 0.22
    diabetes = rng.random(n) < expit(-1.6 + (age - 58) / 40)
    prior_mi = rng.random(n) < expit(-2.0 + (age - 58) / 25)
    ischemia = rng.random(n) < 0.10 + 0.08 * prior_mi
    pressure = np.clip(rng.normal(138, 22, n), 70, 250).round()
    pulse = np.clip(rng.normal(80, 16, n), 35, 190).round()
    troponin = np.exp(rng.normal(2.0 + (age - 58) / 60 + 0.5 * ischemia, 1.0)).round(1)
    untested = rng.random(n) < 0.17
    usual = (
        -4.3
        + 0.03 * (age - 58)
        + 0.35 * male
        - 0.01 * (pressure - 138)
        + 0.014 * (pulse - 80)
        + np.where(untested, -0.6, 0.78 * (np.log1p(troponin) - 2.2))
        + 0.45 * diabetes
        + 0.35 * smoker
        + 0.5 * prior_mi
        + 1.1 * ischemia
    )
    true = PIVOT + slope * (usual - PIVOT) + np.asarray(shift)
    numbers = pd.Series(np.arange(n)).astype("str")
    return pd.DataFrame(
        {
            "encounter_id": f"E{start:%y%m%d}-" + numbers,
            "site": site,
            "arrived_on": arrived,
            "arrival_month": MONTHS[arrived.astype("datetime64[M]").astype(int) % 12],
            "age": age.astype(int),
            "sex": np.where(male, "M", "F"),
            "systolic_bp": pressure.astype(int),
            "heart_rate": pulse.astype(int),
            "troponin_ng_l": np.where(untested, np.nan, troponin),
            "diabetes": diabetes.astype(int),
            "current_smoker": smoker.astype(int),
            "prior_mi": prior_mi.astype(int),
            "ecg_ischemia": ischemia.astype(int),
            "usual_risk": expit(usual).round(6),
            "major_event_30d": (
                rng.random(n) < expit(true) * (1 - prevented * (expit(usual) >= 1 / 41))
            ).astype(int),
        }
    )


def as_exported(rows: pd.DataFrame, *, rng: np.random.Generator) -> pd.DataFrame:
    """Add what real exports have: pressures of 0, heart rates of 999, and rows sent twice."""
    rows = rows.assign(
        systolic_bp=rows["systolic_bp"].mask(rng.random(len(rows)) < 0.004, 0),
        heart_rate=rows["heart_rate"].mask(rng.random(len(rows)) < 0.003, 999),
    )
    return pd.concat([rows, rows[rng.random(len(rows)) < 0.008]], ignore_index=True)


def known_on(rows: pd.DataFrame, day: date, *, follow_up_days: int = 30) -> pd.DataFrame:
    """The rows that had arrived by a day, with no outcome yet where follow-up was still running."""
    rows = rows[rows["arrived_on"] <= pd.Timestamp(day)]
    running = rows["arrived_on"] > pd.Timestamp(day) - pd.Timedelta(days=follow_up_days)
    return rows.assign(major_event_30d=rows["major_event_30d"].astype("Int64").mask(running))
