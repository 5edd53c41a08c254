"""A plan's settings as calcore takes them."""

from calcore.modelling import Equation
from calcore.monitoring import Rules
from calcore.verdict import Tolerance
from expectations.plan import Plan


def tolerance_of(plan: Plan) -> Tolerance:
    return Tolerance(plan.tolerance.intercept, plan.tolerance.slope)


def monitoring_rules(plan: Plan, equation: Equation) -> Rules:
    return Rules(tolerance_of(plan), plan.monitoring.false_alarm, equation.can_refit)
