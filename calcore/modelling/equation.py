"""A finished model: a design and its coefficients."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.errors import UsageError
from calcore.inputs import Floats, StandIns
from calcore.modelling.cox import Cox
from calcore.modelling.design import Design
from calcore.modelling.variables import Risk, Variable, plain_number, signed

FORMAT, COX_FORMAT = 1, 2
RECALIBRATION = ("intercept", "logit(risk)")


@dataclass(frozen=True, eq=False)
class Equation:
    """A logistic model that holds all it needs to score a patient.

    With `cox`, the layout is that model's, and the two coefficients recalibrate the log-odds of its risk.

    Examples
    --------
    >>> from calcore.modelling import Number
    >>> equation = Equation(Design((Number(column="age", cap=(None, 80)),)), [-4, 0.05])
    >>> equation.risk(pd.DataFrame({"age": [80, 95]}))
    array([0.5, 0.5])
    >>> print(equation.to_text())
    risk = 1 / (1 + exp(-log_odds))
    log_odds = -4
        + 0.05 * min(age, 80)
    """

    layout: Design
    coefficients: Floats
    cox: Cox | None

    def __init__(self, layout: Design, coefficients: ArrayLike, cox: Cox | None = None) -> None:
        vector = np.array(coefficients, dtype=np.float64)
        vector.flags.writeable = False
        vars(self).update(layout=layout, coefficients=vector, cox=cox)
        if vector.shape != (len(self.terms),) or not np.isfinite(vector).all():
            raise UsageError(f"The model needs {len(self.terms)} finite coefficients, one for each term.")
        if cox and len(cox.coefficients) != len(layout.terms) - 1:
            raise UsageError(
                f"The Cox model needs {len(layout.terms) - 1} coefficients. It has no intercept."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equation) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.layout, *self.coefficients))

    @classmethod
    def of_risk_column(cls, column: str = "_risk", stand_ins: StandIns | None = None) -> Equation:
        """The model that hands back a column of risks, until it is recalibrated."""
        return cls(Design((Risk(column=column, stand_ins=stand_ins),)), [0, 1])

    @classmethod
    def of_cox(
        cls, layout: Design, coefficients: Sequence[float], baseline_survival: float, centre: float = 0
    ) -> Equation:
        """A Cox model at the horizon of its baseline survival. `centre` is taken off the linear predictor.

        Examples
        --------
        >>> from calcore.modelling import Number
        >>> cox = Equation.of_cox(Design((Number(column="age"),)), [0.05], baseline_survival=0.9, centre=3)
        >>> cox.risk(pd.DataFrame({"age": [60, 70]})).round(3)
        array([0.1  , 0.159])
        """
        return cls(layout, [0, 1], Cox(tuple(coefficients), baseline_survival, centre))

    @property
    def terms(self) -> tuple[str, ...]:
        return RECALIBRATION if self.cox else self.layout.terms

    @property
    def columns(self) -> tuple[str, ...]:
        return self.layout.columns

    @property
    def can_refit(self) -> bool:
        """Whether the coefficients are of the model's own terms, and not of the log-odds of its risk."""
        return not (self.cox or self.stand_ins)

    @property
    def stand_ins(self) -> StandIns | None:
        """What a 0 and a 1 in a risk column stand for."""
        first = self.layout.variables[0]
        return StandIns(*first.stand_ins or ()) if isinstance(first, Risk) else None

    def with_coefficients(self, coefficients: ArrayLike) -> Equation:
        return Equation(self.layout, coefficients, self.cox)

    def design(self, rows: pd.DataFrame) -> Floats:
        """One row per patient and one column per term, the constant first."""
        return self._terms(self.layout.matrix(self.layout.read(rows)))

    def _terms(self, matrix: Floats) -> Floats:
        return self.cox.design(matrix) if self.cox else matrix

    def risk(self, rows: pd.DataFrame) -> Floats:
        values = self.layout.read(rows)
        if self.stand_ins and self.coefficients.tolist() == [0, 1]:
            return self.layout.variables[0].filled(values[0])
        risk: Floats = expit(self.log_odds(values))
        return risk

    def log_odds(self, values: list[Floats]) -> Floats:
        """The linear predictor, from values as `Design.read` gives them."""
        log_odds = np.empty(len(values[0]))
        for part, chunk in self.layout.chunks(values):
            # Unlike BLAS, einsum rounds a row alike wherever it stands, so equal patients stay tied.
            log_odds[part] = np.einsum("np,p->n", self._terms(chunk), self.coefficients)
        return log_odds

    def imputed(self, rows: pd.DataFrame) -> dict[str, int]:
        """How many rows take the fill value, for each column where some do."""
        filled = (variable.column for variable in self.layout.variables if variable.fill is not None)
        return {column: count for column in filled if (count := int(rows[column].isna().sum()))}

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "variables": [variable.to_dict() for variable in self.layout.variables],
            "interactions": [list(pair) for pair in self.layout.interactions],
            "coefficients": dict(zip(self.terms, self.coefficients.tolist(), strict=True)),
        } | ({"format": COX_FORMAT, "cox": asdict(self.cox)} if self.cox else {})

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Equation:
        if stored.get("format") not in (FORMAT, COX_FORMAT):
            raise UsageError(
                f"This model is stored in format {stored.get('format')}, and this calwatch reads up to "
                f"{COX_FORMAT}. Upgrade calwatch."
            )
        variables = tuple(Variable.from_dict(variable) for variable in stored["variables"])
        layout = Design(variables, stored["interactions"])
        cox = Cox(**stored["cox"]) if "cox" in stored else None
        return cls(
            layout, [stored["coefficients"][term] for term in (RECALIBRATION if cox else layout.terms)], cox
        )

    def to_text(self) -> str:
        """The whole model as a person would type it into another system."""
        formulas = self.layout.formulas()
        lines = ["risk = 1 / (1 + exp(-log_odds))", f"log_odds = {plain_number(self.coefficients[0])}"]
        terms = ["ln(cox_risk / (1 - cox_risk))"] if self.cox else formulas
        lines += [f"    {signed(b)} * {x}" for b, x in zip(self.coefficients[1:], terms, strict=True)]
        lines += self.cox.lines(formulas) if self.cox else []
        if any(" is " in formula for formula in formulas):
            lines.append("A statement in brackets counts 1 when it is true, and 0 otherwise.")
        if stand_ins := self.stand_ins:
            zero, one = (np.format_float_positional(it, 7) for it in stand_ins)
            lines.append(f"given_risk is the extract's own risk. Take 0 as {zero}, and 1 as {one}.")
            lines.append("Keep any other between 0.0000001 and 0.9999999.")
        for variable in self.layout.variables:
            if variable.fill is not None:
                lines.append(f"Where {variable.column} is missing, use {variable.fill_text} for its value.")
        return "\n".join(lines)
