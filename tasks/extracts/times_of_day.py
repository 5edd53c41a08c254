"""Take the time of day, its zone and the weekday off a date, however they are spelt."""

import pyarrow as pa
import pyarrow.compute as pc

OFFSET = r"[-+]\d\d?(?::?\d\d)?"
CLOCK = r"(?:\d\d?(?:[:.h-]?\d\d(?:[:.m-]?\d\d(?:[.,:]\d+)?)?)?|noon|midnight)"
TIME = rf"{CLOCK}[\pL .]*(?:{OFFSET})?[\pL /_()\[\]]*"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
MONTH, DAY, YEAR = (
    r"(?:jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)[a-z]*",
    r"\d\d?(?:st|nd|rd|th)?",
    r"\d\d(?:\d\d)?",
)
DATE = (
    rf"\d{{4}}[-/. ](?:\d\d?|{MONTH})[-/. ]\d\d?|\d\d?[-/. ] ?\d\d?[-/. ] ?{YEAR}|\d{{8}}|"
    rf"{DAY}[-/., ]*{MONTH}[-/., ]*{YEAR}|{MONTH}[-/. ]*{DAY}[-/., ]+{YEAR}"
)
# In turn, each pattern with what is left of it.
SPELLINGS = (
    (rf"^{WEEKDAY}({MONTH} +\d\d?) \d\d?:\d\d.*( \d{{4}})$", r"\1\2"),  # Wed Jan 29 14:30:00 UTC 2025
    (rf"^{WEEKDAY}({DATE})(?:[ t:,_@-]+(?:\pL+\.? )?{TIME}|z| ?{OFFSET}|,? (?:at|@|-)|,)?$", r"\1"),
    (rf"^{TIME}[ ,]+{WEEKDAY}({DATE})$", r"\1"),
    (r"[ t:,_]+\d\d?:\d\d.*$", ""),  # after a date that only the plan's own pattern can read
)
COMMONEST = rf"[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M|Z|{OFFSET})?$"


def without_time_of_day(text: pa.Array) -> pa.DictionaryArray:
    """The commonest spelling goes first, since it is quick and leaves few texts for the others."""
    first = pc.replace_substring_regex(text, COMMONEST, "").dictionary_encode()
    if pc.all(pc.match_substring_regex(first.dictionary, r"^[\d./-]{0,10}$")).as_py():
        return first  # the other patterns take longer to compile than a night's file does to read
    text = pc.replace_substring_regex(first.dictionary, r"\pZ+", " ")
    for pattern, left in SPELLINGS:
        text = pc.replace_substring_regex(text, f"(?i){pattern}", left)
    return text.dictionary_encode().take(first.indices)
