"""What a result means for patients, in plain words."""

from collections.abc import Mapping, Sequence

from calcore.charts.evaluation import weighted
from calcore.disclosure import SMALLEST_GROUP
from calcore.words import Words, capital
from tasks.reports.blocks import Badge, Blocks, Cell, Fold, Items, Row, Table, Text
from tasks.reports.numbers import count, estimate, per_1000, percent, two
from tasks.reports.stored import COUNTS, Group, Terms
from tasks.results.lines import Line
from tasks.status.sentences import VERDICTS
from tasks.workspace.facts import Evidence

QUESTION = "Can the score be trusted?"
AVERAGE = Text(
    "An average can hide a site that is off, and one site can move it. See each site's status too.", "note"
)
MAY_BE_CARE = Text("It cannot be told, while care may be what keeps the outcomes below the risks.")
HELD_OUT = Text(
    "These patients were held out from the data that made the model, which all but forces the overall "
    "level to be right. Only new data can test the level.",
    "note",
)
CENSORING = (
    "Patients who were censored before the horizon are made up for by those of their site who were not. That "
    "assumes that censoring has nothing to do with risk."
)
MOST_FINDINGS = 3


def no_diagnosis(words: Words) -> Text:
    return Text(
        f"A risk is not a diagnosis: it says how common {words.event} is among patients like this one. "
        "Ranges show how far chance alone may have moved a figure.",
        "note",
    )


def answer(verdict: str) -> Text:
    return Text(f"{QUESTION} {VERDICTS[verdict].answer}", "answer")


def badge(verdict: str) -> Badge:
    return Badge(VERDICTS[verdict].label, VERDICTS[verdict].tone)


def findings(texts: Sequence[str]) -> Blocks:
    if len(texts) <= MOST_FINDINGS + 1:
        return [Items(texts)] if texts else []
    rest = texts[MOST_FINDINGS:]
    return [Items(texts[:MOST_FINDINGS]), Fold(f"{len(rest)} more findings", [Items(rest)])]


def shares(metrics: dict[str, Line]) -> list[float] | None:
    """The shares of patients treated, caught and missed, unless one is withheld."""
    lines = [metrics.get(f"weighted_{name}", metrics[name]) for name in COUNTS]
    if any(it["estimate"] is None for it in lines):
        return None
    return [it["estimate"] / weighted(it, "n") for it in lines]


def per_1000_of(words: Words) -> str:
    return f"Per 1,000 {words.unit}s"


def counts_header(words: Words) -> list[str]:
    return [capital(words.treated), f"{capital(words.cases)} caught", f"{capital(words.cases)} missed"]


def per_thousand(rows: Sequence[tuple[Cell, Sequence[float] | None]], words: Words, caption: str) -> Blocks:
    shown: list[Row] = [[label, *map(per_1000, values)] for label, values in rows if values]
    return [Table(["Scored by", *counts_header(words)], shown, caption, "large")] if shown else []


def bands(versions: Mapping[str, Sequence[Line]], words: Words) -> Table | None:
    """A points score's table, with a column for each version."""
    rows: list[Row] = [
        [
            lines[0]["band"],
            *(Cell(percent(it["risk"]), words.treated if it["treated"] else words.untreated) for it in lines),
        ]
        for lines in zip(*versions.values(), strict=True)
    ]
    return Table(["Points", *versions], rows, "The risk in each band") if rows else None


def for_patients(group: Group) -> Blocks:
    """One version's effect at the threshold, with how sure that is."""
    threshold, words = group.terms.threshold, group.terms.words
    if group.size["suppressed"] or not threshold:
        return []
    table = per_thousand(
        [(Cell(capital(group.version)), shares(group.metrics))], words, f"On {group.patients}"
    )
    if not table:
        return [Text(f"Withheld: under {SMALLEST_GROUP} patients are on one side of the threshold.")]
    caught = estimate(group.metrics["sensitivity"], percent)
    rule = f"Patients are {words.treated} from a risk of {percent(threshold)}."
    rule += caught.text and f" That catches {caught.text} of {words.cases} {caught.note}."
    ever, in_time = (
        estimate(group.metrics.get(name), percent) for name in ("patients_flagged", "events_flagged")
    )
    rule += ever.text and f" {ever.text} of patients are {words.treated} at least once {ever.note}."
    rule += (
        in_time.text
        and f" Of those with {words.event}, {in_time.text} are {words.treated} in time {in_time.note}."
    )
    return [*table, Text(rule, "note")]


def really_applied(terms: Terms, evidence: Evidence) -> Blocks:
    """The real threshold, and the cost ratio that it implies."""
    chosen, real, words = terms.threshold, evidence.real_threshold, terms.words
    if not chosen or not evidence.n:
        return []
    if real is None:
        return [Text("These patients give no estimate of it.")]
    _, low, high = evidence.figure("real_threshold")
    span = "" if low is None or high is None else f" ({percent(low)} to {percent(high)})"
    unsure = percent(real) == percent(chosen) or (low or real) <= chosen <= (high or real)
    lead = "In truth, since the change," if evidence.change_date else "In truth"
    effect = f" So {'more' if real < chosen else 'fewer'} patients are {words.treated} than was meant."
    return [
        Text(
            f"Patients are meant to be {words.treated} from a risk of {percent(chosen)}, which accepts "
            f"{_ratio(chosen)} patients {words.treated} needlessly for each {words.case} caught. "
            f"{lead} they are "
            f"{words.treated} from about {percent(real)}{span}, or {_ratio(real)} for each."
            + ("" if unsure else effect)
        )
    ]


def _ratio(threshold: float) -> str:
    ratio = 1 / threshold - 1
    return count(ratio) if ratio >= 10 else f"{ratio:.2g}"


def tolerance_in_words(terms: Terms) -> str:
    allowed = terms.tolerance
    return f"intercept within {two(allowed.intercept)} of 0, slope within {two(allowed.slope)} of 1"


def weights_in_words(column: str | None, censored: bool) -> str:
    sampling = f"Each row stands for as many as its {column} says. " if column else ""
    return (sampling + CENSORING * censored).strip()
