"""Which metrics rest on so few patients that publishing them would describe those patients."""

import numpy as np

from calcore.evaluation.calibration import GAP_QUANTILES, bin_gaps, straddling
from calcore.evaluation.sample import Sample, bin_starts


def revealing_gaps(sample: Sample) -> set[str]:
    """The gaps that give a risk away: in a bin of one, or where the curve lies flat at 0 or 1."""
    cells, smallest = sample.cells, sample.smallest
    found = set()
    for binning, starts in bin_starts(cells, sample.options.bins).items():
        n, gap, _ = bin_gaps(cells, starts)
        if 0 < n[gap.argmax()] < smallest:
            found.add(f"mce_{binning}")
    curve = sample.lowess.fitted(cells)
    exposed = (np.minimum(curve, 1 - curve) < 1e-9) & (cells.trials < smallest)
    under, over, _ = straddling(np.abs(curve - cells.risk), cells.trials, np.array([*GAP_QUANTILES.values()]))
    return found | {
        name for name, shown in zip(GAP_QUANTILES, exposed[under] | exposed[over], strict=True) if shown
    }
