"""The rule on small groups, which all that is published asks."""

from typing import Any

SMALLEST_GROUP = 10


def too_few(patients: Any) -> Any:
    """Whether a figure on so many patients would describe them, and so is withheld. Takes arrays too."""
    return patients < SMALLEST_GROUP
