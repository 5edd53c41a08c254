"""Make a plan's first model: split, fit and validate it, or take the one that the plan brings."""

from tasks.development.challengers import challenger_tables as challenger_tables
from tasks.development.develop import (
    Development as Development,
    develop_model as develop_model,
    given_models as given_models,
)
from tasks.development.sizes import validation_size_table as validation_size_table
from tasks.development.split import holdout_mask as holdout_mask
