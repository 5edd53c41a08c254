"""Which metrics rest on so few patients that publishing them would describe those patients."""

from collections.abc import Collection

import numpy as np

from calcore.evaluation.calibration import GAP_QUANTILES, bin_gaps, straddling
from calcore.evaluation.sample import Sample, bin_starts
from calcore.inputs import Floats, Mask
from calcore.tally import Tally, lowest_treated


def _revealing_gaps(sample: Sample) -> set[str]:
    """The gaps that give a risk away: in a bin of one, or where the curve lies flat at 0 or 1."""
    cells, smallest = sample.cells, sample.smallest
    below = sample.tally.known.below(sample.tally.risk[sample.cell_starts])[0]
    known, found = Tally(cells.risk, cells.events, np.diff(below, append=sample.tally.known.n)), set()
    for binning, starts in bin_starts(cells, sample.options.bins).items():
        if 0 < known.sums(starts)[0][bin_gaps(cells, starts)[1].argmax()] < smallest:
            found.add(f"mce_{binning}")
    curve = sample.lowess.fitted(cells)
    exposed = (np.minimum(curve, 1 - curve) < 1e-9) & (known.trials < smallest)
    under, over, _ = straddling(np.abs(curve - cells.risk), cells.trials, np.array([*GAP_QUANTILES.values()]))
    return found | {
        name for name, shown in zip(GAP_QUANTILES, exposed[under] | exposed[over], strict=True) if shown
    }


def few_flagged(sample: Sample, thresholds: Floats) -> Mask:
    """The thresholds that only a few patients ever reach, or only a few never do."""
    highest = sample.highest_risks["patients_flagged"]
    never = highest.first_treated(thresholds)
    fewer = np.minimum(never, highest.risk.size - never)
    return np.asarray((fewer > 0) & (fewer < sample.options.smallest_group))


def identifying(sample: Sample, metrics: Collection[str], at_threshold: Collection[str]) -> frozenset[str]:
    """Of all the metrics and counts, those that rest on fewer patients than `smallest_group`."""
    if sample.options.smallest_group == 1:
        return frozenset()
    if sample.cohort.known < sample.options.smallest_group:
        return frozenset({*metrics, *at_threshold})
    found = _revealing_gaps(sample)
    if threshold := sample.options.threshold:
        for rows in (sample.tally.real, sample.tally.known):
            below = rows.below(lowest_treated([threshold]))[0].item()
            if 0 < min(below, rows.n - below) < sample.smallest:
                found |= {*at_threshold} - {"net_benefit_all"}
        if sample.highest_risks and few_flagged(sample, np.array([threshold])).item():
            found.add("patients_flagged")
    return frozenset(found)
