"""Whether a site's score can be trusted, as a badge and as an answer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from tasks.reports.blocks import Badge
from tasks.workspace.headlines import REFUSED, VERDICTS
from tasks.workspace.manifest import Standing


class Status(NamedTuple):
    badge: Badge
    answer: str


# Worst first: what harms patients now comes before what leaves us unsure.
STATUSES = {
    "breach": Status(Badge("Breach", "bad"), f"Not as it stands: {VERDICTS['breach']}."),
    "awaiting": Status(
        Badge("Correction awaits release", "bad"),
        "Not as it stands: the version in use needed correcting, and patients are still scored by it.",
    ),
    REFUSED: Status(Badge("Extract refused", "bad"), f"Not checked this time: {VERDICTS[REFUSED]}."),
    "warning": Status(Badge("Warning", "caution"), f"With caution: {VERDICTS['warning']}."),
    "refined": Status(
        Badge("Refinement awaits release", "caution"),
        "With caution: the version in use is an earlier correction, and a newer one awaits release.",
    ),
    "untested": Status(
        Badge("Corrected, not yet tested", "caution"),
        "Not known yet: a corrected version is in use, and has not met new patients.",
    ),
    "silent": Status(Badge("Silent", "caution"), "Not known: the site has stopped sending new patients."),
    "findings": Status(Badge("Findings", "caution"), "On average, yes, but the findings show a fault."),
    "too_few_events": Status(
        Badge("Too few events", "plain"), f"Not known yet: {VERDICTS['too_few_events']}."
    ),
    "ok": Status(Badge("OK", "good"), f"Yes, so far: {VERDICTS['ok']}."),
}
_ORDER = list(STATUSES)
_HEADLINES = {
    "breach": "The risks are off at {}",
    "awaiting": "A correction awaits release at {}",
    REFUSED: "An extract was refused for {}",
    "warning": "The risks may be off at {}",
    "refined": "A refined version awaits release at {}",
    "untested": "A corrected version has yet to be tested at {}",
    "silent": "No new patients have come from {}",
    "findings": "There are findings to look into at {}",
    "too_few_events": "Too few events to judge at {}",
    "ok": "No sign that the risks are off at {}",
}


def statuses(verdict: str | None, *, findings: bool, others: Iterable[str] = ()) -> list[str]:
    """All that holds, worst first."""
    held = {verdict, *others, "findings" if findings and verdict not in ("breach", "untested") else None}
    return [name for name in _ORDER if name in held]


def of_site(standing: Standing | None, *, refused: bool, with_verdict: bool = True) -> list[str]:
    others = [REFUSED] * refused
    if standing is None:
        return others
    verdict: str | None = standing.verdict
    if standing.latest != standing.in_use:
        # A correction is also replaced when it is re-estimated, which is no sign that it is off.
        replaced = [standing.in_use, *dropwhile(standing.in_use.__ne__, standing.versions)]
        others.append("awaiting" if set(replaced) & set(standing.breached) else "refined")
        if verdict in ("ok", "too_few_events"):  # of the waiting version, and would read as of the one in use
            verdict = None
    elif standing.judged != standing.latest:  # since a release or a rollback
        verdict = "breach" if standing.latest in standing.breached else "untested"
    others += ["silent"] * standing.silent
    return statuses(verdict if with_verdict else None, findings=bool(standing.findings), others=others)


def badges(held: Iterable[str]) -> list[Badge]:
    return [STATUSES[name].badge for name in held]


def answer(held: Sequence[str]) -> str:
    # Findings qualify an `ok`. They cannot earn a yes where there are too few events for one.
    unsure = held[0] == "findings" and "ok" not in held
    return STATUSES[held[-1] if unsure else held[0]].answer


def rank(held: Sequence[str]) -> list[int]:
    return [*map(_ORDER.index, held), len(_ORDER)]


def headline(sites: dict[str, list[str]]) -> str:
    worst = min(sites.values(), key=rank)[0]
    names = [site for site, held in sites.items() if worst in held]
    where = " and ".join(names) if len(names) <= 2 else f"{len(names):,} of {len(sites):,} sites"
    return _HEADLINES[worst].format(where)


def tally(sites: Iterable[Sequence[str]]) -> str:
    counts = Counter(name for held in sites for name in held)
    return " · ".join(f"{STATUSES[name].badge.text}: {counts[name]:,}" for name in _ORDER if counts[name])
