"""Give each column a part in a plan. In doubt a column is left out, which a reader can see and undo."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np

from calcore.inputs import Floats
from calcore.screening.series import Whole
from expectations.fields import header_key
from tasks.extracts.dates import day_number
from tasks.extracts.draft import names
from tasks.extracts.draft.leaks import gives_away, ranks
from tasks.extracts.draft.outcome import DraftOutcome, afterwards, among_the_rows, in_a_feed, stated_column
from tasks.extracts.draft.profiles import MOST_LEVELS, Profile
from tasks.extracts.duplicates import numbered, repeats_and_conflicts
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.limits import MOST_SITES

ROWS_PER_TERM = 20
MOST_TERMS = 60
SAFE_EVENTS = 6
# Where no column looks like the outcome, this many patients stand in for that many events.
SAFE_LEVEL = 200
LEAK = "it all but gives the outcome away, so it may have been recorded afterwards"


@dataclass
class Roles:
    extract: dict[str, Profile]
    """By the key of `extract`: id, patient, site, date, weight."""
    outcome: DraftOutcome
    risk: Profile | None
    """A model's risks. The plan then judges those, and fits nothing."""
    predictors: list[Profile] = field(default_factory=list)
    left_out: list[tuple[Profile, str]] = field(default_factory=list)

    @property
    def subgroups(self) -> list[Profile]:
        return [it for it in self.predictors if names.like_sex(it.name) and it.kind != "number"]

    @property
    def columns(self) -> list[Profile]:
        return self.subgroups if self.risk else self.predictors

    @property
    def has_rare_levels(self) -> bool:
        """Whether some level may lack events, or lack patients without one. Then no plain fit exists."""
        flags = [] if self.outcome.values is None else [self.outcome.values]
        groups = [outcome == value for outcome in flags for value in (0, 1)]
        for it in (it for it in self.predictors if it.kind != "number"):
            levels = it.values[~it.missing].astype(int)
            fewest = (np.bincount(levels, group[~it.missing]).min() for group in groups)
            if min(fewest) < SAFE_EVENTS if groups else np.bincount(levels).min() < SAFE_LEVEL:
                return True
        return False


def assign(
    profiles: list[Profile], today: date, *, outcome: str | None, risk: str | None, feed: list[Profile] | None
) -> Roles:
    """`feed` has the columns of the outcomes, where those come apart."""
    extract = _identifying(profiles, today, {header_key(it.name) for it in feed or ()})
    others = [it for it in profiles if it not in extract.values()]
    stated = stated_column(profiles, risk, "--risk")
    rest = [it for it in others if it is not stated and not (_is_share(it) and names.like_a_risk(it.name))]
    found = among_the_rows(rest or profiles, outcome) if feed is None else in_a_feed(feed, outcome, extract)
    happened = found.values
    roles = Roles(extract, found, stated or _risk_among(others, happened))
    site = roles.extract.get("site")
    sites = site.cells.index if site else np.zeros(len(profiles[0].values), int)
    design = np.ones((len(sites[:: len(sites) // 20_000 + 1]), 1))
    most_terms = min(max(len(sites) // ROWS_PER_TERM, 3), MOST_TERMS)
    later = [*found.guesses, *afterwards(others)]
    for it in (it for it in others if it not in (roles.risk, found.stated, found.time)):
        if _is_share(it) and (names.like_a_risk(it.name) or it.distinct > 100):
            reason = "it may be a model's risk"
        elif it in later or (it.kind == "number" and names.like_a_duration(it.name)):
            reason = "it may be an outcome, or known only afterwards"
        else:
            reason = _why_not_a_predictor(it, sites)
        if not reason and happened is not None and gives_away(it, happened):
            reason = LEAK
        if not reason:
            wider = np.hstack([design, _terms(it)])
            if wider.shape[1] - 1 > most_terms:
                reason = "the model has as many terms as this extract can bear"
            elif np.linalg.matrix_rank(wider) < wider.shape[1]:
                reason = "it follows from the columns above"
            else:
                design = wider
                roles.predictors.append(it)
        roles.left_out += [(it, reason)] if reason else []
    return roles


def _identifying(profiles: list[Profile], today: date, in_feed: set[str]) -> dict[str, Profile]:
    rows = len(profiles[0].values)
    sites = [it for it in profiles if names.like_a_site(it.name) and it.distinct <= min(MOST_SITES, rows / 2)]
    sites = [it for it in sites if it.kind != "flag" or not it.name.casefold().startswith("reg")]
    site = min(sites, key=lambda it: it.distinct, default=None)
    within = site.cells.index if site else np.zeros(rows, int)
    named = [it for it in profiles if names.like_an_id(it.name) or names.like_a_patient(it.name)]
    named = [it for it in named if it is not site and it.kind != "date" and _may_be_an_id(it)]
    ids = [it for it in named if _one_per_row(it, within, profiles)]
    id_ = min(
        ids,
        key=lambda it: (names.like_a_patient(it.name), header_key(it.name) not in in_feed, -it.distinct),
        default=None,
    )
    # Failing a patient's own id, a stay's holds together the rows that belong to one patient.
    repeated = [it for it in named if it not in ids and names.like_a_patients_id(it.name)]
    patients = [it for it in named if it is not id_ and names.like_a_patient(it.name)]
    patients += sorted(repeated, key=lambda it: it.distinct)
    weights = [
        it
        for it in profiles
        if it.kind in ("number", "category")
        and (
            names.like_a_sampling_weight(it.name)
            or (header_key(it.name) in ("weight", "weights", "wt") and it.distinct < 10)
        )
    ]
    dates = [
        it
        for it in profiles
        if it.kind == "date" and not it.doubt and not names.like_a_later_or_earlier_day(it.name)
        if np.mean(it.values <= day_number(today)) >= 0.95
    ]
    day = min(dates, key=lambda it: not names.like_an_arrival(it.name), default=None)
    found = {"id": id_, "patient": next(iter(patients), None), "site": site, "date": day}
    return {key: it for key, it in (found | {"weight": next(iter(weights), None)}).items() if it}


def _may_be_an_id(it: Profile) -> bool:
    return not _is_measured(it) or (names.like_a_patients_id(it.name) and it.distinct >= MOST_LEVELS)


def _is_measured(it: Profile) -> bool:
    """True of body_mass_index and patient_age, whose names alone would make them ids."""
    fractional = it.kind == "number" and bool((it.values[~it.missing] % 1 != 0).any())
    return fractional or it.distinct <= min(150, len(it.values) / 4)


def _one_per_row(it: Profile, sites: Whole, profiles: list[Profile]) -> bool:
    ids, faults = parse_ids(it.cells)
    keys, columns = numbered(ids, sites), (other.cells.index for other in profiles)
    _, conflicts = repeats_and_conflicts(keys, np.flatnonzero(~np.isnan(keys)), columns)
    return bool(len(conflicts) + np.count_nonzero(faults) <= 0.005 * len(keys))


def _is_share(it: Profile) -> bool:
    return it.kind == "number" and bool(0 <= np.nanmin(it.values) <= np.nanmax(it.values) <= 1)


def _risk_among(columns: list[Profile], outcome: Floats | None) -> Profile | None:
    """One that is named as a risk; or else a share that ranks the outcome, and is near its rate."""
    numbers = [
        it
        for it in columns
        if it.kind == "number" and 0 <= np.nanmin(it.values) <= np.nanmax(it.values) <= 100
    ]
    for it in sorted(numbers, key=lambda it: not _is_share(it)):
        percent = names.like_a_percentage(it.name) or (it.values[~it.missing] % 1 != 0).any()
        if names.like_a_risk(it.name) if _is_share(it) else percent and names.plainly_a_risk(it.name):
            return it
    for it in (it for it in numbers if _is_share(it) and it.distinct > MOST_LEVELS):
        if outcome is None:
            if it.distinct > 100 and (len(columns) <= 2 or "score" in header_key(it.name)):
                return it
        elif ranks(it.values, outcome) > 0.6 and 1 / 4 < np.nanmean(it.values) / np.nanmean(outcome) < 4:
            return it
    return None


def _why_not_a_predictor(it: Profile, sites: Whole) -> str:
    known = it.values[~it.missing]
    if it.distinct == 1 or not len(known) or (not it.doubt and known.min() == known.max()):
        return "it never varies"
    if it.kind == "date" or (names.like_a_time(it.name) and it.kind != "flag"):
        return (it.kind == "date" and it.doubt) or "it seems to be a date or time"
    if names.like_a_site(it.name) or _belongs_to_sites(it, sites):
        return "it seems to name or describe a site"
    if names.like_staff(it.name) and it.kind != "flag":
        return "it seems to name a member of staff"
    serial = it.kind == "number" and len(known) > 50 and (it.distinct > 0.95 * len(known) or _is_flat(it))
    coded = it.distinct > MOST_LEVELS and (serial or names.like_a_code(it.name))
    coded = coded and not (names.like_an_id(it.name) and _is_measured(it))
    if (coded or (names.names_something(it.name) and it.kind != "flag")) and (known % 1 == 0).all():
        return "it seems to be an id or a code"
    if it.doubt:
        return it.doubt
    if it.missing.mean() > 0.5:
        return "it is mostly missing"
    size, recorded = np.bincount(sites), np.bincount(sites, ~it.missing)
    return "a site never records it" if ((size >= 5) & (recorded == 0)).any() else ""


def _is_flat(it: Profile) -> bool:
    """Numbers that are handed out in turn spread evenly, and measurements bunch in the middle."""
    low, lower, upper, high = np.nanquantile(it.values, [0.02, 0.25, 0.75, 0.98])
    return it.distinct > 150 and bool(upper - lower > 0.46 * (high - low))


def _belongs_to_sites(it: Profile, sites: Whole) -> bool:
    """Whether each value occurs at one site only, or each site has one value only."""
    count = len(np.unique(sites))
    if count == 1 or it.distinct > len(sites) / 10:
        return False
    return len(np.unique(it.cells.index.astype(np.int64) * MOST_SITES + sites)) in (it.distinct, count)


def _terms(it: Profile) -> Floats:
    """The column's terms for a sample of the rows, scaled so that their rank can be judged."""
    values = it.values[:: len(it.values) // 20_000 + 1]
    if it.kind == "category":
        return np.asarray(values[:, None] == np.arange(1, np.nanmax(it.values) + 1), float)
    return np.nan_to_num((values - np.nanmedian(it.values)) / np.nanstd(it.values))[:, None]
