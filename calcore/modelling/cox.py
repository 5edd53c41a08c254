"""A published Cox model, as the log-odds of its risk at one horizon."""

import math
from dataclasses import dataclass

import numpy as np

from calcore.errors import UsageError
from calcore.inputs import Floats, limited_logit
from calcore.modelling.variables import plain_number, signed


@dataclass(frozen=True)
class Cox:
    """risk = 1 - baseline_survival ^ exp(linear predictor - centre). A Fine-Gray model has the same form.

    `coefficients` are log hazard ratios, one for each term of a design but its intercept.
    """

    coefficients: tuple[float, ...]
    baseline_survival: float
    centre: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        if not (0 < self.baseline_survival < 1 and np.isfinite([*self.coefficients, self.centre]).all()):
            raise UsageError(
                "A Cox model needs finite coefficients, and a baseline survival between 0 and 1."
            )

    def design(self, matrix: Floats) -> Floats:
        """From the model's own terms to those that a recalibration has: a constant, and the log-odds."""
        linear = np.einsum("np,p->n", matrix, np.array([-self.centre, *self.coefficients]))
        risk = -np.expm1(math.log(self.baseline_survival) * np.exp(linear.clip(max=300)))
        return np.column_stack((matrix[:, 0], limited_logit(risk)))

    def lines(self, formulas: list[str]) -> list[str]:
        return [
            f"cox_risk = 1 - {plain_number(self.baseline_survival)} ^ exp(linear_predictor)",
            f"linear_predictor = {plain_number(0 - self.centre)}",
            *(f"    {signed(b)} * {x}" for b, x in zip(self.coefficients, formulas, strict=True)),
            "Keep cox_risk between 0.0000001 and 0.9999999.",
        ]
