"""Numbers as the pages write them."""

import math
from collections.abc import Callable

from calcore.disclosure import FEW, SMALLEST_GROUP, to_fives, too_few
from calcore.words import percent as percent
from tasks.reports.blocks import Cell
from tasks.results.lines import Line
from tasks.workspace.facts import Figure

Form = Callable[[float], str]

SUPPRESSED = Cell(note=f"suppressed: under {SMALLEST_GROUP} patients")


def places(digits: int, sign: str = "") -> Form:
    def form(value: float) -> str:
        if math.isinf(value):
            return "no limit"
        return f"{value:{sign}z,.{digits}f}" if abs(value) < 1e9 else f"{value:.1e}"

    return form


count, one, two, three, four = map(places, range(5))


def significant(value: float) -> str:
    return count(value) if abs(value) >= 100 else f"{value:z.3g}"


def per_1000(share: float) -> str:
    return count(1000 * share) if abs(share) >= 0.1 else one(1000 * share)


def p_value(value: float) -> str:
    return "under 0.001" if value < 0.001 else three(value)


def rounded(number: float) -> str:
    """A count from which a suppressed neighbour's could otherwise be had by subtraction."""
    return FEW if too_few(number) else f"about {count(round(number, -1))}"


def in_fives(number: float) -> str:
    """A subgroup's count, which the next night's would otherwise be one patient away from."""
    return f"about {count(to_fives(number))}" if to_fives(number) else "under 3"


def span(low: float | None, high: float | None, form: Form = two) -> str:
    return "" if low is None or high is None else f"{form(low)} to {form(high)}"


def as_line(figure: Figure) -> Line:
    """A stored figure in the shape of a table's row."""
    return dict(zip(("estimate", "low", "high"), figure, strict=True))


def estimate(line: Line | None, form: Form = two, value: str = "estimate", ends: str = "") -> Cell:
    """A stored figure with its interval, or the reason that there is none. Never a zero in its place."""
    if line is None:
        return Cell(note="not computed")
    if line.get("suppressed"):
        return SUPPRESSED
    if line[value] is None:
        reason = line.get("reason") or ""
        return Cell(
            note=reason if reason.startswith("withheld") else f"cannot be estimated: {reason}".strip(": ")
        )
    interval = span(line.get(f"{ends}low"), line.get(f"{ends}high"), form)
    return Cell(form(line[value]), interval and f"({interval})")


def plain(number: float | None, form: Form = count) -> str:
    return "" if number is None else form(number)


def in_words(cell: Cell) -> str:
    return f"{cell.text} {cell.note}".strip()
