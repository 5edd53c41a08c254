"""The rules on small groups, which all that is published asks."""

from typing import Any

SMALLEST_GROUP = 10
FEW = f"under {SMALLEST_GROUP}"


def too_few(patients: Any) -> Any:
    """Whether a figure on so many patients would describe them, and so is withheld. Takes arrays too."""
    return patients < SMALLEST_GROUP


def told_count(count: int) -> str:
    return FEW if count and too_few(count) else f"{count:,}"


def to_fives(count: float) -> int:
    return 5 * round(float(count) / 5)
