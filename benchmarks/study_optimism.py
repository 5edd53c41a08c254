"""How near the bootstrap-corrected slope comes to the slope on a large new sample.

Twenty normal predictors, ten of which matter, give an AUC near 0.8 and an event rate of 4.5%.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from calcore.evaluation import calibration_slope
from calcore.modelling import Design, Number, correct_optimism, fit_model

EFFECTS = np.concatenate((np.linspace(0.6, 0.1, 10), np.zeros(10)))
INTERCEPT = -3.7
NEW_ROWS = 200_000


def patients(
    n: int, rng: np.random.Generator, effects: np.ndarray = EFFECTS
) -> tuple[pd.DataFrame, np.ndarray]:
    x = rng.normal(size=(n, effects.size))
    return pd.DataFrame(x).add_prefix("x"), rng.random(n) < expit(INTERCEPT + x @ effects)


def design_of(rows: pd.DataFrame) -> Design:
    return Design(tuple(Number(column=str(name)) for name in rows))


def main(runs: int = 100) -> None:
    print("| Rows | Events | Runs | Corrected slope | Slope on new patients | Difference (standard error) |")
    print("|--:|--:|--:|--:|--:|--:|")
    for n in (3000, 1500, 1000):
        rng, found = np.random.default_rng(n), []
        while len(found) < runs:
            rows, outcome = patients(n, rng)
            if outcome.sum() < 2 * EFFECTS.size:
                continue  # calwatch refuses to fit these
            fit = fit_model(design_of(rows), rows, outcome)
            new_rows, new_outcome = patients(NEW_ROWS, rng)
            truth = calibration_slope(new_outcome, fit.equation.risk(new_rows)).value
            found.append((outcome.sum(), correct_optimism(fit, rng=rng).corrected["slope"], truth))
        events, corrected, true = np.array(found).T
        gap = corrected - true
        print(
            f"| {n:,} | {events.mean():.0f} | {runs} | {corrected.mean():.3f} | {true.mean():.3f} "
            f"| {gap.mean():+.3f} ({gap.std(ddof=1) / runs**0.5:.3f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
