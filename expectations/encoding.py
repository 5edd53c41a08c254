"""Bytes to text, for plans and extracts alike."""

import math

import charset_normalizer


def as_utf8(data: bytes, encoding: str | None = None) -> bytes | None:
    """The text as UTF-8, from the given encoding or else one of the usual three. None if it is in none."""
    # The first that fits is taken. Ranked by how much they look like prose, tables get their names garbled.
    choices = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        return None
    return data if match.encoding == "utf_8" and not match.bom else str(match).encode()
