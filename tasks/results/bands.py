"""A version of a points score, as the table that a ward would use."""

import pandas as pd

from calcore.modelling import Equation
from calcore.tally import lowest_treated
from expectations.sections import Points


def bands_table(points: Points, equation: Equation, threshold: float) -> pd.DataFrame:
    given = [band.risk for band in points.bands]
    risk = equation.risk(pd.DataFrame({"_risk": given}))
    tops = pd.Series([band.up_to for band in points.bands], dtype="float64")
    table = pd.DataFrame({"band": points.band_names, "up_to": tops, "given_risk": given, "risk": risk})
    return table.assign(treated=risk >= lowest_treated(threshold))
