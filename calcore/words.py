"""How every output names the event and the action, and writes the figures that several of them share."""

from dataclasses import dataclass

from calcore.sizes import Sizes

THE_EVENT = "the event"
WHOLE = "all"  # as a site, every site together; as a subgroup, every patient
# An evaluation's tables, beside its metrics.
TABLES = ("bins", "curve", "roc", "decision_curve", "distribution", "strata", "thresholds")


@dataclass(frozen=True)
class Words:
    """What sentences call the outcome, and the patients on each side of the threshold.

    Examples
    --------
    >>> words = Words("ovarian cancer", "referred")
    >>> words.untreated, words.count(1), Words().count(1200)
    ('not referred', '1 case of ovarian cancer', '1,200 events')
    """

    event: str = THE_EVENT
    treated: str = "treated"
    untreated: str = ""
    unit: str = "patient"  # what a row is called: "row", where a patient may have several

    def __post_init__(self) -> None:
        object.__setattr__(self, "untreated", self.untreated or f"not {self.treated}")

    @property
    def case(self) -> str:
        return "event" if self.event == THE_EVENT else f"case of {self.event}"

    @property
    def cases(self) -> str:
        return "events" if self.event == THE_EVENT else f"cases of {self.event}"

    @property
    def events_column(self) -> str:
        """The heading of a count of rows with the event."""
        return self.cases if self.unit == "patient" else f"{self.unit}s with {self.event}"

    def count(self, events: int) -> str:
        return f"{events:,} {self.case if events == 1 else self.cases}"

    def against(self, it: Sizes, expected: float) -> str:
        """Observed beside expected, as in "3 events in 90 patients, where 2.5 were predicted"."""
        predicted = f"where {amount(expected)} were predicted"
        real, whose = f"{self.count(it.observed)} in {plural(it.n, 'patient')}", ""
        if it.patients < it.n:
            real = f"{it.observed:,} of {it.n:,} rows were followed by {self.event}"
            whose = f". The rows are of {plural(it.patients, 'patient')}, of whom {it.events:,} had it"
        if it.weighted_n is None or it.weighted_events is None:
            return f"{real}, {predicted}{whose}"
        lost = f", with {it.censored:,} censored before the horizon" * bool(it.censored)
        if not it.weighted_n:
            return f"{real}{lost}{whose}. Too few were followed to it to stand for the rest"
        weighted = f"{amount(it.weighted_events)} in {amount(it.weighted_n)}"
        return f"{real}{lost}{whose}. Weighted, that is {weighted}, {predicted}"


NEUTRAL = Words()


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(expected: float) -> str:
    """A number of patients that need not be whole."""
    return f"{expected:,.0f}" if expected >= 10 else f"{expected:.1f}"


def percent(share: float) -> str:
    """To a tenth of a percent, or to two digits below 1%."""
    return f"{100 * share:.2g}%" if 0 < share < 0.01 else f"{share:z.1%}".replace(".0%", "%")


def capital(text: str) -> str:
    """Unlike `str.capitalize`, this leaves "ICU" as it is."""
    return text[:1].upper() + text[1:]


def subgroup_in_words(subgroup: str) -> str:
    """A level's key, such as "sex=Male", as it is read aloud."""
    return subgroup.replace("=", " is ", 1)
