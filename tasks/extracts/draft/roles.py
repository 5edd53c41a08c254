"""Give each column a part in a plan. In doubt a column is left out, which a reader can see and undo."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np

from calcore.inputs import Floats
from calcore.screening.series import Whole
from tasks.extracts.dates import day_number
from tasks.extracts.draft import names
from tasks.extracts.draft.profiles import MOST_LEVELS, MOST_NUMBERED_LEVELS, Profile
from tasks.extracts.duplicates import numbered, repeats_and_conflicts
from tasks.extracts.identifiers import parse_ids
from tasks.extracts.limits import MOST_SITES

ROWS_PER_TERM = 20
MOST_TERMS = 60
SAFE_EVENTS = 6
# Where no column looks like the outcome, this many patients stand in for that many events.
SAFE_LEVEL = 200


@dataclass
class Roles:
    extract: dict[str, Profile] = field(default_factory=dict)
    """By the key of `extract`: id, patient, site, date."""
    outcomes: list[Profile] = field(default_factory=list)
    risks: list[Profile] = field(default_factory=list)
    predictors: list[Profile] = field(default_factory=list)
    left_out: list[tuple[Profile, str]] = field(default_factory=list)

    @property
    def has_rare_levels(self) -> bool:
        """Whether some level may lack events, or lack patients without one. Then no plain fit exists."""
        flags = [it.values for it in self.outcomes if it.kind == "flag"]
        groups = [outcome == value for outcome in flags for value in (0, 1)]
        for it in (it for it in self.predictors if it.kind != "number"):
            levels = it.values[~it.missing].astype(int)
            fewest = (np.bincount(levels, group[~it.missing]).min() for group in groups)
            if min(fewest) < SAFE_EVENTS if groups else np.bincount(levels).min() < SAFE_LEVEL:
                return True
        return False


def assign(profiles: list[Profile], today: date) -> Roles:
    roles = Roles(_identifying(profiles, today))
    site = roles.extract.get("site")
    sites = site.cells.index if site else np.zeros(len(profiles[0].values), int)
    design = np.ones((len(sites[:: len(sites) // 20_000 + 1]), 1))
    most_terms = min(max(len(sites) // ROWS_PER_TERM, 3), MOST_TERMS)
    outcomes = _like_outcomes(profiles)
    for it in profiles:
        if any(it is chosen for chosen in roles.extract.values()):
            continue
        if _is_risk(it):
            roles.risks.append(it)
            reason = "it seems to be a model's risk"
        elif it.name in outcomes:
            roles.outcomes += [it] if it.distinct <= MOST_LEVELS else []
            reason = "it may be an outcome, or known only afterwards"
        else:
            reason = _why_not_a_predictor(it, sites)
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


def _identifying(profiles: list[Profile], today: date) -> dict[str, Profile]:
    rows = len(profiles[0].values)
    sites = [it for it in profiles if names.like_a_site(it.name) and it.distinct <= min(MOST_SITES, rows / 2)]
    sites = [it for it in sites if it.kind != "flag" or not it.name.casefold().startswith("reg")]
    site = min(sites, key=lambda it: it.distinct, default=None)
    within = site.cells.index if site else np.zeros(rows, int)
    named = [it for it in profiles if names.like_an_id(it.name) or names.like_a_patient(it.name)]
    named = [it for it in named if it is not site and it.kind != "date" and not _is_measured(it)]
    ids = [it for it in named if _one_per_row(it, within, profiles)]
    id_ = min(ids, key=lambda it: (names.like_a_patient(it.name), -it.distinct), default=None)
    patients = [
        it for it in named if it is not id_ and names.like_a_patient(it.name) and it.distinct > rows / 20
    ]
    dates = [
        it
        for it in profiles
        if it.kind == "date" and not it.doubt and not names.like_a_later_or_earlier_day(it.name)
        if np.mean(it.values <= day_number(today)) >= 0.95
    ]
    day = min(dates, key=lambda it: not names.like_an_arrival(it.name), default=None)
    found = {"id": id_, "patient": next(iter(patients), None), "site": site, "date": day}
    return {key: it for key, it in found.items() if it}


def _like_outcomes(profiles: list[Profile]) -> set[str]:
    """By their names, or failing any such name by the custom that the outcome comes last."""
    named = [it for it in profiles if names.like_an_outcome(it.name)]
    named += [it for it in profiles if it.kind == "flag" and names.ends_in_a_horizon(it.name)]
    last = profiles[-1]
    if last.distinct <= MOST_NUMBERED_LEVELS and all(it.distinct > MOST_NUMBERED_LEVELS for it in named):
        named.append(last)
    return {it.name for it in named}


def _is_measured(it: Profile) -> bool:
    """True of body_mass_index and patient_age, whose names alone would make them ids."""
    fractional = it.kind == "number" and bool((it.values[~it.missing] % 1 != 0).any())
    return fractional or it.distinct <= min(150, len(it.values) / 4)


def _one_per_row(it: Profile, sites: Whole, profiles: list[Profile]) -> bool:
    ids, faults = parse_ids(it.cells)
    keys, columns = numbered(ids, sites), (other.cells.index for other in profiles)
    _, conflicts = repeats_and_conflicts(keys, np.flatnonzero(~np.isnan(keys)), columns)
    return bool(len(conflicts) + np.count_nonzero(faults) <= 0.005 * len(keys))


def _is_risk(it: Profile) -> bool:
    if it.kind != "number" or np.nanmin(it.values) < 0:
        return False
    named = names.like_a_risk(it.name)
    return bool(np.nanmax(it.values) <= 1 and (named or it.distinct > 100))


def _why_not_a_predictor(it: Profile, sites: Whole) -> str:
    known = it.values[~it.missing]
    if it.distinct == 1 or not len(known) or (not it.doubt and known.min() == known.max()):
        return "it never varies"
    if it.kind == "date" or (names.like_a_time(it.name) and it.kind != "flag"):
        return (it.kind == "date" and it.doubt) or "it seems to be a date or time"
    if names.like_a_site(it.name) or _belongs_to_sites(it, sites):
        return "it seems to name or describe a site"
    serial = it.kind == "number" and len(known) > 50 and it.distinct > 0.95 * len(known)
    coded = it.distinct > MOST_LEVELS and (serial or names.like_a_code(it.name))
    if coded and (known % 1 == 0).all() and not (names.like_an_id(it.name) and _is_measured(it)):
        return "it seems to be an id or a code"
    if it.doubt:
        return it.doubt
    if it.missing.mean() > 0.5:
        return "it is mostly missing"
    size, recorded = np.bincount(sites), np.bincount(sites, ~it.missing)
    return "a site never records it" if ((size >= 5) & (recorded == 0)).any() else ""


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
