"""How soon a vendor's new version shows in its risks alone, and how often a sound year seems to have one."""

import numpy as np
from scipy.special import expit, logit

from calcore.screening.jumps import first_night_needed, jump
from tasks.demo.patients import presentations

YEARS, BEFORE = 100, 120


def first_told(rng: np.random.Generator, nightly: int, nights: int, shift: float, season: float) -> float:
    night = np.arange(BEFORE + nights).repeat(nightly)
    moved = shift * (night >= BEFORE) + season * np.sin(2 * np.pi * (night / 365 + rng.random()))
    risk = expit(logit(presentations(len(night), rng=rng)["usual_risk"].to_numpy()) + moved)
    for tonight in range(BEFORE, BEFORE + nights):
        seen = slice(*night.searchsorted([first_night_needed(np.arange(tonight + 1)), tonight + 1]))
        if jump(risk[seen], night[seen], np.ones(len(night[seen]))):
            return tonight - BEFORE + 1
    return np.inf


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Patients a night | Sound | With seasons | Odds up by 1.5 | Odds doubled | Odds trebled |")
    print("|--:|--:|--:|--:|--:|--:|")
    for nightly in (5, 25, 200):
        cells = []
        for season in (0, 0.2):
            cells.append(
                f"{np.isfinite([first_told(rng, nightly, 365, 0, season) for _ in range(YEARS)]).mean():.0%}"
            )
        for times in (1.5, 2, 3):
            told = np.array([first_told(rng, nightly, 45, np.log(times), 0) for _ in range(YEARS)])
            found = told[np.isfinite(told)]
            cells.append(
                f"{len(found) / YEARS:.0%}" + (f", night {np.median(found):.0f}" if len(found) else "")
            )
        print(f"| {nightly} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
