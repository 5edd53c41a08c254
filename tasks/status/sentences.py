"""The one set of sentences about a site's status. A doctor should be able to read each of them aloud."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import date
from typing import Literal, NamedTuple

from calcore.disclosure import SMALLEST_GROUP
from calcore.sizes import Sizes
from calcore.words import Words, capital
from expectations.plan import Plan
from tasks.workspace.chain import number_of
from tasks.workspace.facts import Check, Evidence, Feed, Proposed, SiteStatus
from tasks.workspace.sites import LogEntry, SiteRecord
from tasks.workspace.state import Refusal
from tasks.workspace.versions import KINDS, version_number

Tone = Literal["bad", "caution", "good", "plain"]


class Said(NamedTuple):
    label: str
    tone: Tone
    trust: str  # the answer to "Can the score be trusted?"
    meaning: str
    headline: str

    @property
    def answer(self) -> str:
        return f"{self.trust}: {self.meaning}."


# Worst first: what harms patients now comes before what leaves us unsure.
VERDICTS = {
    "breach": Said(
        "Breach", "bad", "No", "the risks are off by more than the tolerance", "The risks are off at {}"
    ),
    "refused": Said(
        "Refused", "bad", "Not known", "no extract has been taken in", "No extract has been taken in from {}"
    ),
    "stalled": Said(
        "Stalled", "caution", "Not known", "the evidence has stopped growing", "Checking has stalled at {}"
    ),
    "warning": Said(
        "Warning", "caution", "With caution", "the risks may be off", "The risks may be off at {}"
    ),
    "too_few_events": Said(
        "Too few events",
        "plain",
        "Not known yet",
        "more outcomes are needed to tell",
        "It is not known yet whether the risks are right at {}",
    ),
    "ok": Said("OK", "good", "Yes", "the risks are close to right", "The risks are close to right at {}"),
}
_CHECKS = {
    ("not_in_breach", True): "It is not itself in breach.",
    ("not_in_breach", False): "It is itself in breach.",
    ("predicts_better", True): "It predicts better than the version in use, on the same patients.",
    ("predicts_better", False): "It does not predict better than the version in use, on the newest evidence.",
    ("untreated_agree", True): (
        "Fewer patients would be {0.treated}, and those who are {0.untreated} show the same fault."
    ),
    ("untreated_agree", False): (
        "Fewer patients would be {0.treated}, and those who are {0.untreated} have not shown the same fault. "
        "Care may be preventing {0.cases}, and then the version in use is right."
    ),
}
MOVED = {
    "level": "the level of risk",
    "spread": "the spread of risks",
    "both": "the level and spread of risks",
}
EFFECTS = {
    "helped": "Updating would have helped",
    "harmed": "Updating would have done harm",
    "unclear": "Updating would have made no clear difference to decisions",
    "none": "Updating would have made no difference, as no update would have been made",
}
UNCOUNTED = (
    "Most outcomes that fell due in the last 60 days were never counted. "
    "Check that each extract reaches back past follow-up and reporting lag, and that it holds the outcomes."
)
OUTCOMES_LATE = (
    "Outcomes have stopped coming for the newest patients, who are not counted meanwhile. "
    "Check that the outcome feed is running, and that its ids match."
)
CHECK_RECORDING = (
    "It lowers risks, so first check that outcomes are being recorded in full: "
    "lost outcomes look just like risks that are too high."
)
SHARED_FAULT = "The sites together are off, and this site's own patients do not say otherwise."
# With more sites than this, some will look off by chance, and the network's verdict comes first.
MOST_TO_LEAD = 6
WHAT_ELSE = "What else could explain it"
TOO_SMALL = f"There are under {SMALLEST_GROUP} patients, so no figures are shown."


def rank(site: SiteStatus) -> tuple[bool, bool, int, bool, bool, bool, str]:
    return (
        site.state == "closed",
        site.acknowledged_until is not None,
        list(VERDICTS).index(site.verdict),
        not site.refused,
        not site.proposal,
        not site.findings,
        site.site,
    )


def one_line(name: str, verdict: str) -> str:
    return f"{name}: {VERDICTS[verdict].label.lower()}, {VERDICTS[verdict].meaning}."


def headline(sites: Collection[SiteStatus], network: str | None = None) -> str:
    """`network` is the verdict on these sites together, if there is one."""
    watched = [it for it in sites if it.state != "closed"]

    def at(text: str, these: Iterable[SiteStatus]) -> list[str]:
        names = sorted(it.site for it in these)
        share = f"all {len(names):,}" if len(names) == len(watched) else f"{len(names):,} of {len(watched):,}"
        return [text.format(" and ".join(names) if len(names) <= 2 else f"{share} sites")] * bool(names)

    leading = [it for it in watched if not it.acknowledged_until]
    worst = min(leading, key=rank).verdict if leading else "ok"
    parts = at(VERDICTS[worst].headline, (it for it in leading if it.verdict == worst))
    explained = network != "breach" or any(it.verdict == "breach" for it in watched)
    if network and not (len(watched) <= MOST_TO_LEAD and explained):
        together = f"Across {len(watched):,} sites taken together, {VERDICTS[network].meaning}"
        parts = [together, *parts * (worst in ("breach", "refused", "stalled"))]
    parts += at("A breach is acknowledged at {}", (it for it in watched if it.acknowledged_until))
    parts += at("The model is suspended at {}", (it for it in watched if it.state == "suspended"))
    return ". ".join(parts) or f"{'The site is' if len(sites) == 1 else 'The sites are'} closed"


def named(version: str) -> str:
    """A version as it is spoken of. Its id adds a hash, for programs."""
    return f"version {version_number(version)}"


def day(when: date) -> str:
    return f"{when.day} {when:%B %Y}"


def scored_by(site: SiteStatus) -> str:
    scored = "Patients are scored by {}." if site.state == "active" else "Patients were scored by {}."
    return f"{scored.format(named(site.in_use))} {site.evidence}" if site.in_use else ""


def period(first: date, last: date) -> str:
    return f"on {day(first)}" if first == last else f"from {day(first)} to {day(last)}"


def follow_up(time: str | None, horizon: float | None, competing: Collection[str]) -> str:
    others = f", with {', '.join(competing)} as competing" * bool(competing)
    return f"Risks and outcomes are those by a horizon of {horizon:.12g} ({time}){others}." if time else ""


def seen(evidence: Evidence, words: Words, *, dated: bool, current: bool = True) -> str:
    """What a verdict rests on. Evidence that is no longer `current` gives its counts, and no assurance."""
    if evidence.suppressed:
        return TOO_SMALL
    if evidence.held and not evidence.n:
        return f"Its figures are withheld until {SMALLEST_GROUP} patients have come or changed."
    if not (evidence.n and evidence.events is not None and evidence.expected is not None):
        untested = evidence.verdict == "too_few_events"
        return (
            "It has not been tested on new patients yet."
            if untested
            else "An earlier release of calwatch kept no figures for it."
        )
    sizes = Sizes(
        n=evidence.n,
        patients=evidence.patients or evidence.n,
        events=evidence.events,
        observed=evidence.observed or evidence.events,
        **evidence.model_dump(include={"censored", "weighted_n", "weighted_events"}),
    )
    counts = words.against(sizes, evidence.expected)
    if evidence.change_date and evidence.moved:
        counts = f"since about {day(evidence.change_date)}, when {MOVED[evidence.moved]} changed: {counts}"
    elif dated and evidence.first_date and evidence.last_date:
        counts = f"{period(evidence.first_date, evidence.last_date)}: {counts}"
    reading = _reading(evidence, words) if current or evidence.verdict == "breach" else ""
    return f"{capital(counts)}. {reading}".strip()


def seen_without_figures(it: Evidence) -> str:
    """For a total from which a site's withheld figures could be had by subtraction."""
    told = []
    if it.moved and it.verdict in ("breach", "warning"):
        way = "low" if it.understates or (it.intercept or 0) > 0 else "high"
        told += [f"Risks {'are' if it.verdict == 'breach' else 'may be'} too {way}."] * (it.moved != "spread")
        told += [f"Their spread {'is' if it.verdict == 'breach' else 'may be'} off."] * (it.moved != "level")
    return " ".join([*told, "Figures are left out, so as not to give away a few patients at one site."])


def _reading(it: Evidence, words: Words) -> str:
    odds = ""
    if it.intercept is not None and it.intercept_low is not None and it.intercept_high is not None:
        low, high = (math.exp(min(end, 50)) for end in (it.intercept_low, it.intercept_high))
        odds = f"The true odds are between {low:.2f} and {high:.2f} times those predicted."
    if it.verdict == "breach" and it.events == 0:
        return "Check first that outcomes are being recorded. If they are, the model overstates the risk."
    if it.verdict == "ok" and (it.intercept_low or 0) * (it.intercept_high or 0) > 0:
        side = "low" if (it.intercept or 0) > 0 else "high"
        return f"The risks are somewhat too {side}, which is short of a breach. {odds}"
    if it.verdict not in ("breach", "warning"):
        return odds
    sure = it.verdict == "breach" or it.rule == "nightly"
    way = (
        "understate"
        if (it.intercept or (it.weighted_events or it.events or 0) - (it.expected or 0)) > 0
        else "overstate"
    )
    level = f"The model {f'{way}s' if sure else f'may {way}'} the risk. {odds}".strip()
    if it.slope is None:
        spread = "The risks separate events from non-events completely, which suggests a leaked outcome."
    elif (it.slope_high or 0) < 1 and (it.slope_low or 0) <= 0:
        spread = f"A higher risk does not go with more {words.cases}."
    else:
        gap = "far apart" if it.slope < 1 else "close together"
        spread = f"High and low risks {'are' if sure else 'may be'} too {gap}."
    fault = {"level": level, "spread": spread, "both": f"{level} {spread}", None: odds}[it.moved]
    if it.verdict == "breach":
        return fault
    if it.seasonal:
        return f"{fault} The same dates in earlier years showed as much, so it is not counted as a breach."
    return (
        f"{fault} {'That is not shown to be beyond the tolerance.' if sure else 'Chance could explain it.'}"
    )


def estimates(evidence: Evidence) -> str:
    """The intercept and slope, for those who read them."""
    figures = ((name, ideal, *evidence.figure(name)) for name, ideal in (("intercept", 0), ("slope", 1)))
    return " ".join(
        f"{capital(name)} {value:z.2f} ({low:z.2f} to {high:z.2f}; ideal {ideal})."
        for name, ideal, value, low, high in figures
        if low is not None
    )


def happened(entry: LogEntry) -> str:
    """One entry of a site's log, without its date."""
    version, replaced = named(entry.version), entry.replaced and named(entry.replaced)
    change = f"{version} ({KINDS[entry.kind]})" if entry.kind else version
    match entry.what:
        case "proposed":
            return f"{capital(change)} was proposed."
        case "re-estimated":
            return (
                f"{capital(change)} was proposed, on newer evidence than {replaced or 'the version in use'}."
            )
        case "lapsed":
            return f"The proposal of {version} has lapsed: the evidence no longer supports it."
        case "approved":
            return f"{capital(version)} was approved by {entry.by}."
        case "adopted":
            return f"{capital(version)}, a new model, was adopted by {entry.by}, in place of {replaced}."
        case "vendor changed":
            text = (
                f"The risks now come from the vendor's version {entry.vendor_version}, and only those count."
            )
            swap = f" A correction is for one of them alone, so {version} is in use in place of {replaced}."
            return text + swap * (version != replaced)
        case "rejected":
            return f"{capital(version)} was rejected by {entry.by}."
        case "rolled back":
            return f"{capital(version)} was put back into use by {entry.by}, in place of {replaced}."
        case "released" if entry.by is None:
            return (
                f"{capital(version)}, a correction, passed its checks and replaced {replaced} by itself, "
                "as the plan allows."
            )
        case "released":
            despite = ", although it had not passed its checks" if entry.overridden else ""
            return f"{capital(version)} was released by {entry.by}, in place of {replaced}{despite}."


def next_step(site: SiteRecord, plan: Plan, *, stalled: bool) -> str:
    """What was done, and what is awaited."""
    verdict, last = site.evidence.verdict, site.log[-1] if site.log else None
    awaited = re.sub(r"(?<=\d )events", lambda _: plan.said.cases, site.waiting_for or "")
    if site.proposal:
        better = f" A fuller correction is waiting for {awaited}." if site.waiting_for else ""
        return _about_proposal(site, site.proposal, plan) + better
    if site.shares_fault and verdict != "breach":
        step = f"A correction is waiting for {awaited}." if awaited else "No correction is proposed here."
    elif verdict != "breach":
        step = "" if stalled else _WITHOUT_BREACH[verdict]
    elif site.waiting_for:
        step = f"No correction can be proposed yet. It is waiting for {awaited}."
    elif site.set_aside:
        step = "The breach stands. A new correction will be proposed if new patients show the same fault."
    else:
        step = "The next run will propose a correction, if the patients so far allow one."
    is_news = last and (
        last.run_id == site.evidence.run_id or verdict in ("breach", "too_few_events") or site.shares_fault
    )
    return f"{happened(last)} {step}".strip() if last and is_news else step


_WITHOUT_BREACH = {
    "ok": "No change is needed.",
    "warning": "Nothing is changed for a warning, and watching goes on.",
    "too_few_events": "Watching goes on.",
}


def _about_proposal(site: SiteRecord, proposal: Proposed, plan: Plan) -> str:
    kind = next(KINDS[it.kind] for it in reversed(site.log) if it.kind and it.version == proposal.version)
    purpose = "a refinement on more patients" if proposal.refines else "a correction"
    parts = [f"{capital(named(proposal.version))} ({kind}) is proposed as {purpose}."]
    if proposal.borrowed:
        parts.append("It draws on the other sites' patients too, and so do its checks.")
    if proposal.lowers_risks:
        parts.append(CHECK_RECORDING)
    if site.approved_by:
        people = ", ".join(site.approved_by)
        parts.append(f"It takes {plan.updates.approvals} people to release it. Approved so far by {people}.")
    if proposal.cleared:
        overruled = plan.updates.release == "automatic" and site.vetoed
        why = ", since a person turned the last one down" if overruled else ""
        parts.append(f"The proposal has passed its checks, and awaits a person's release{why}.")
    elif proposal.checks:
        failed = [it.text for it in checks(proposal, plan.said) if not it.passed]
        parts += ["The proposal has not passed its checks, and should not be released yet.", *failed]
    else:
        parts.append("The next run will check it.")
    meanwhile = f"Until it is released, patients are scored by {named(site.in_use)}."
    return " ".join([*parts, *[meanwhile] * (site.state == "active")])


def checks(proposal: Proposed, words: Words) -> list[Check]:
    return [
        Check(name=name, passed=passed, text=_CHECKS[name, passed].format(words))
        for name, passed in proposal.checks.items()
    ]


def checked(check: Check) -> str:
    return f"{'Passed' if check.passed else 'Failed'}: {check.text}"


def explanations(site: SiteRecord, proposal: Proposed, plan: Plan) -> list[str]:
    """What else could account for the fault that a proposal corrects."""
    words, evidence, found = plan.said, site.evidence, []
    if proposal.lowers_risks:
        found.append(f"Some {words.cases} may be going unrecorded. No check can see that.")
        if plan.decision.affects_outcome:
            found.append(f"Care may be preventing {words.cases} among those who are {words.treated}.")
    else:
        found.append("The outcome may be defined, coded or looked for more widely than it was for the model.")
    found.append(
        "A predictor may be measured or coded in another way. Then mend the data, and not the model."
    )
    if plan.extract.date and evidence.last_date:
        since = evidence.change_date or evidence.first_date or evidence.last_date
        if (evidence.last_date - since).days < 350:
            found.append(
                "The evidence spans less than a year, so the cause may pass, as a season or an outbreak does."
            )
    if evidence.change_date:
        found.append("Chance may have added to it. A fault tends to look its worst when it is first found.")
    if any(key.startswith("discrimination/") for key in site.findings):
        found.insert(0, "The model ranks patients less well than it did, which this proposal would hide.")
    return found


def could_not_judge(name: str, fault: str) -> str:
    return f"{name} could not be judged. {fault}"


def silent(feed: Feed) -> str:
    return f"No new patients have come since the extract of {day(feed.last_extract)}. Check the site's feed."


def unjudged(fault: str) -> str:
    return f"The newest patients could not be judged, and will be at the next run. {fault}"


def not_taken(reasons: list[str]) -> str:
    return f"Some data could not be taken in. {' '.join(reasons)}"


def after_refusal(refusal: Refusal) -> str:
    text = (
        f"An extract was refused in run {number_of(refusal.run_id)}, and changed nothing. "
        "Mend it and send it again"
    )
    return text + (", or accept it if the data is right as it is." if refusal.by_the_gate else ".")
