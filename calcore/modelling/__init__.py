"""Declare, fit and validate a logistic model, and score patients with it."""

from calcore.modelling.design import Design
from calcore.modelling.diagnosis import Separation
from calcore.modelling.equation import Equation
from calcore.modelling.fitting import Fit, fit_model
from calcore.modelling.sample_size import SampleSize, development_sample_size, validation_sample_size
from calcore.modelling.validation import InternalValidation, correct_optimism, leave_site_out_risks
from calcore.modelling.variables import Category, Flag, Number

__all__ = [
    "Category",
    "Design",
    "Equation",
    "Fit",
    "Flag",
    "InternalValidation",
    "Number",
    "SampleSize",
    "Separation",
    "correct_optimism",
    "development_sample_size",
    "fit_model",
    "leave_site_out_risks",
    "validation_sample_size",
]
