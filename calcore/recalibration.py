"""Corrections of a model's risks. Each has `fit`, `apply` and `to_json`; `Recalibrator.from_json` reads any.

Judge a correction on rows that did not fit it.

Examples
--------
>>> halved = Intercept.fit([1, 0, 0, 0], [0.5] * 4)
>>> Recalibrator.from_json(halved.to_json()).apply([0.5]).round(6)
array([0.25])
"""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from calcore.calibration_line import SEPARATION, CalibrationLine
from calcore.cohort import About, Outcomes
from calcore.cohort_tally import CohortTally
from calcore.errors import FitError, UsageError
from calcore.estimate import Estimate
from calcore.inputs import Floats, StandIns, check_risk, limited_logit
from calcore.logistic import fit_logistic

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Recalibrator(ABC):
    """A map from risk to risk that never reverses two patients' order, with the counts that fitted it."""

    kind: ClassVar[str]
    n: int = 0
    events: int = 0
    stand_ins: StandIns = field(default_factory=StandIns, repr=False)  # for risks of 0 and 1, as in the fit

    def __post_init__(self) -> None:
        object.__setattr__(self, "stand_ins", StandIns(*self.stand_ins))  # JSON gives a list
        _require(0 < self.stand_ins.zero < self.stand_ins.one < 1, "stand-ins between 0 and 1")

    @classmethod
    def fit(cls, outcome: Outcomes, risk: ArrayLike, **about: Unpack[About]) -> Self:
        """Estimate the correction, or raise `FitError` with the reason that there is none.

        It takes `patient`, `weights`, `time`, `horizon` and `site`, as `evaluate` does.
        """
        tally = CohortTally.of(outcome, risk, **about)
        if tally.one_sided:
            raise FitError(f"No correction can be fitted: there are {tally.one_sided}.")
        stand_ins = StandIns.of(tally.risk).rounded()
        parameters = cls._parameters(replace(tally, stand_ins=stand_ins))
        return cls(n=len(tally.cohort), events=tally.cohort.events, stand_ins=stand_ins, **parameters)

    def apply(self, risk: ArrayLike) -> Floats:
        """The corrected risks."""
        return self._map(check_risk(risk))

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "kind": self.kind, **asdict(self)}, indent=2)

    @staticmethod
    def from_json(text: str | bytes) -> Recalibrator:
        """Read what `to_json` wrote."""
        try:
            stored = json.loads(text)
            if stored.pop("format") == FORMAT:
                return KINDS[stored.pop("kind")](**stored)
        except AttributeError, KeyError, TypeError, ValueError:
            raise UsageError("This is not a recalibrator as `to_json` writes it, or it is damaged.") from None
        raise UsageError(f"This recalibrator is not in format {FORMAT}. Upgrade calwatch to read it.")

    @staticmethod
    @abstractmethod
    def _parameters(tally: CohortTally) -> dict[str, Any]: ...

    @abstractmethod
    def _map(self, risk: Floats) -> Floats: ...


def _fitted(estimate: Estimate) -> float:
    if estimate.value is None:
        raise FitError(f"No correction can be fitted: {estimate.reason}.")
    return estimate.value


def _rising(slope: float) -> float:
    if slope <= 0:
        raise FitError(
            "The fitted slope is not above 0, so it would reverse patients' order. Refit the model."
        )
    return slope


def _require(sound: bool, rule: str) -> None:
    if not sound:
        raise UsageError(f"A recalibrator needs {rule}.")


@dataclass(frozen=True, kw_only=True)
class Intercept(Recalibrator):
    """Add a constant to the log-odds: for a shifted base rate."""

    kind = "intercept"
    intercept: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(math.isfinite(self.intercept), "a finite intercept")

    @staticmethod
    def _parameters(tally: CohortTally) -> dict[str, Any]:
        return {"intercept": _fitted(CalibrationLine.of(tally).intercept)}

    def _map(self, risk: Floats) -> Floats:
        return expit(self.intercept + limited_logit(risk, self.stand_ins))


@dataclass(frozen=True, kw_only=True)
class Platt(Recalibrator):
    """A new intercept and slope on the log-odds."""

    kind = "intercept_and_slope"
    intercept: float
    slope: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(
            math.isfinite(self.intercept) and 0 < self.slope < math.inf, "an intercept, and a slope above 0"
        )

    @staticmethod
    def _parameters(tally: CohortTally) -> dict[str, Any]:
        line = CalibrationLine.of(tally)
        return {"intercept": _fitted(line.joint_intercept), "slope": _rising(_fitted(line.slope))}

    def _map(self, risk: Floats) -> Floats:
        return expit(self.intercept + self.slope * limited_logit(risk, self.stand_ins))


@dataclass(frozen=True, kw_only=True)
class Temperature(Recalibrator):
    """Divide the log-odds by a constant, which leaves a risk of a half where it is."""

    kind = "temperature"
    temperature: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(0 < self.temperature < math.inf, "a temperature above 0")

    @staticmethod
    def _parameters(tally: CohortTally) -> dict[str, Any]:
        fit = fit_logistic(tally.logit[:, None], tally.events, tally.trials, start=[1])
        if not fit.converged:
            raise FitError(
                f"No temperature can be fitted: {SEPARATION if tally.logit.any() else 'every risk is 0.5'}."
            )
        return {"temperature": 1 / _rising(float(fit.coefficients[0]))}

    def _map(self, risk: Floats) -> Floats:
        return expit(limited_logit(risk, self.stand_ins) / self.temperature)


@dataclass(frozen=True, kw_only=True)
class Isotonic(Recalibrator):
    """The best never-falling steps, joined by straight lines. It needs far more events than the others.

    The ends of its steps are patients' own risks, so its JSON is patient data.
    """

    kind = "isotonic"
    risks: tuple[float, ...]
    corrected: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        risks, corrected = check_risk(self.risks), check_risk(self.corrected)
        rising = (np.diff(risks) > 0).all() and (np.diff(corrected) >= 0).all()
        _require(
            bool(rising) and 0 < risks.size == corrected.size, "rising risks, each with its corrected risk"
        )
        # JSON gives lists, and a recalibrator that is read back must equal the one that was stored.
        object.__setattr__(self, "risks", tuple(risks.tolist()))
        object.__setattr__(self, "corrected", tuple(corrected.tolist()))

    @staticmethod
    def _parameters(tally: CohortTally) -> dict[str, Any]:
        rates = tally.isotonic_rates()
        steps = np.flatnonzero(np.diff(rates))
        ends = np.unique(np.concatenate(([0, rates.size - 1], steps, steps + 1)))
        return {"risks": tally.risk[ends], "corrected": rates[ends]}

    def _map(self, risk: Floats) -> Floats:
        return np.interp(risk, self.risks, self.corrected)


KINDS = {kind.kind: kind for kind in (Intercept, Platt, Temperature, Isotonic)}
