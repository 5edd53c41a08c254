"""Writes validation_sizes.json. Run in this folder, with pmvalsampsize from PyPI installed."""

import json
from importlib.metadata import version
from math import log
from pathlib import Path
from statistics import NormalDist


def main():
    from pmvalsampsize.pmvalsampsize import pmvalsampsize

    cases = []
    for rate, auc, oe_width, slope_width, auc_width in (
        (0.04, 0.8, 0.2, 0.2, 0.1),
        (0.3, 0.7, 0.3, 0.25, 0.06),
        (0.1, 0.9, 0.5, 0.3, 0.05),
    ):
        # The mean log-odds of non-events at which a calibrated model has this event rate.
        mean = log(rate / (1 - rate)) - NormalDist().inv_cdf(auc) ** 2
        widths = {"oeciwidth": oe_width, "csciwidth": slope_width, "cstatciwidth": auc_width}
        found = pmvalsampsize(
            "b", rate, auc, **widths, lpcstat=mean, tolerance=0.005, oeseincrement=1e-6, noprint=True
        )
        given = {"event_rate": rate, "auc": auc}
        given |= {"oe_width": oe_width, "slope_width": slope_width, "auc_width": auc_width}
        cases.append({"given": given, "rows": [int(line[1]) for line in found["results_table"][:3]]})

    made = {"made_with": f"pmvalsampsize {version('pmvalsampsize')}", "cases": cases}
    Path("validation_sizes.json").write_text(json.dumps(made) + "\n")


if __name__ == "__main__":
    main()
