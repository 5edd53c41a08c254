"""What a draft says of the outcome: its column or its date, its time, and how it arrives."""

from dataclasses import dataclass, field

import numpy as np

from calcore.errors import DataRefused, UsageError
from calcore.inputs import Floats
from expectations.fields import header_key, nearest
from tasks.extracts.draft import names
from tasks.extracts.draft.profiles import MOST_LEVELS, MOST_NUMBERED_LEVELS, Profile


@dataclass
class DraftOutcome:
    stated: Profile | None = None
    guesses: list[Profile] = field(default_factory=list)
    """Every column that may be an outcome, or known only afterwards. The likeliest come first."""
    time: Profile | None = None
    date: Profile | None = None
    feed: str = "with_rows"

    @property
    def column(self) -> Profile | None:
        return None if self.stated is self.date else self.stated

    @property
    def deaths(self) -> list[str]:
        """The levels of the stated column that say that the patient died."""
        return list(filter(names.like_death, self.stated.levels)) if self.stated else []

    @property
    def values(self) -> Floats | None:
        """Each row's outcome, or its likeliest, where that is plain to see."""
        it = self.stated or next(iter(self.guesses), None)
        if it is None or self.feed != "with_rows" or it.kind not in ("flag", "category", "date"):
            return None
        if it.kind == "category":
            events = [at for at, level in enumerate(it.levels) if names.like_death(level)]
            return np.where(it.missing, np.nan, np.isin(it.values, events) if events else it.values > 0)
        return it.values if it.kind == "flag" else (~it.missing).astype(np.float64)


def stated_column(profiles: list[Profile], name: str | None, option: str) -> Profile | None:
    found = next((it for it in profiles if name and header_key(it.name) == header_key(name)), None)
    if name and found is None:
        raise UsageError(
            f"There is no column {name} for {option}. {nearest(name, (it.name for it in profiles))}"
        )
    return found


def among_the_rows(profiles: list[Profile], name: str | None) -> DraftOutcome:
    """By the names of columns and levels, or failing those by the custom that the outcome comes last."""
    stated, last = stated_column(profiles, name, "--outcome"), profiles[-1]
    found = afterwards(profiles)
    if (
        not stated
        and last.distinct <= MOST_NUMBERED_LEVELS
        and all(it.distinct > MOST_NUMBERED_LEVELS for it in found)
    ):
        found.append(last)
    times = [
        it for it in profiles if it.kind == "number" and it is not stated and names.like_a_follow_up(it.name)
    ]
    time = next((it for it in times if it.distinct > MOST_LEVELS and np.nanmin(it.values) >= 0), None)
    date = stated if stated and stated.kind == "date" else None
    return DraftOutcome(stated, sorted(found, key=lambda it: it.distinct), None if date else time, date)


def afterwards(profiles: list[Profile]) -> list[Profile]:
    return [
        it
        for it in profiles
        if names.like_an_outcome(it.name)
        or (it.kind == "flag" and names.ends_in_a_horizon(it.name))
        or any(map(names.like_death, it.levels))
    ]


def in_a_feed(profiles: list[Profile], name: str | None, extract: dict[str, Profile]) -> DraftOutcome:
    """A feed with a column of both outcomes has a row for each presentation. Any other has only events."""
    shared = {
        key for key, it in extract.items() if header_key(it.name) in {header_key(p.name) for p in profiles}
    }
    if not shared & {"id", "patient"}:
        wanted = " or ".join(extract[key].name for key in ("id", "patient") if key in extract) or "an id"
        raise DataRefused(f"The rows and the outcomes must both have the column {wanted}. Rename it in one.")
    keys = {header_key(extract[key].name) for key in shared}
    own = [it for it in profiles if header_key(it.name) not in keys]
    found = among_the_rows(own, name) if own else DraftOutcome()
    flags = [
        it
        for it in (*found.guesses, *own)
        if it.kind == "flag" and len(np.unique(it.values[~it.missing])) > 1
    ]
    # Beside a short list of events, a flag is more likely something about each event.
    as_many = 2 * len(profiles[0].values) >= len(next(iter(extract.values())).values)
    column = found.column if found.stated else next(iter(flags), None) if as_many else None
    if column and column.distinct > 1 and ("id" in shared or "date" in shared):
        return DraftOutcome(column, found.guesses, found.time, feed="separate")
    # A date of the presentation's name is the event's, unless there is another.
    dates = [it for it in (*found.guesses, *own, *profiles) if it.kind == "date"]
    return DraftOutcome(found.stated, date=found.date or next(iter(dates), None), feed="events")
