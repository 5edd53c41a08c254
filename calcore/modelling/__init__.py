"""Declare, fit and validate a logistic model, and score patients with it."""

from calcore.modelling.design import Design as Design
from calcore.modelling.diagnosis import Separation as Separation
from calcore.modelling.equation import Equation as Equation
from calcore.modelling.fitting import Fit as Fit, fit_model as fit_model
from calcore.modelling.sample_size import (
    SampleSize as SampleSize,
    development_sample_size as development_sample_size,
    validation_sample_size as validation_sample_size,
)
from calcore.modelling.validation import (
    InternalValidation as InternalValidation,
    correct_optimism as correct_optimism,
    leave_site_out_risks as leave_site_out_risks,
)
from calcore.modelling.variables import Category as Category, Flag as Flag, Number as Number
