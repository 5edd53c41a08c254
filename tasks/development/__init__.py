"""Make a plan's first model: split, fit and validate it, or take the one that the plan brings."""

from tasks.development.challengers import challenger_tables
from tasks.development.develop import Development, develop_model, given_models
from tasks.development.sizes import validation_size_table
from tasks.development.split import holdout_mask

__all__ = [
    "Development",
    "challenger_tables",
    "develop_model",
    "given_models",
    "holdout_mask",
    "validation_size_table",
]
