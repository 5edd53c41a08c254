"""Bytes to text, for plans and extracts alike."""

import charset_normalizer

# With every code page on offer, a few accents in a table of numbers are guessed wrongly, and names change.
USUAL = ["utf_8", "utf_16", "cp1252"]


def decoded(data: bytes, encoding: str | None = None) -> str | None:
    """The text in the given encoding, or else in one of the usual ones. None if it is in none."""
    match = charset_normalizer.from_bytes(
        data, cp_isolation=[encoding] if encoding else USUAL, threshold=1, preemptive_behaviour=False
    ).best()
    return None if match is None else str(match)
