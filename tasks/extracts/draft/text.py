"""Write a drafted plan as commented YAML."""

import json
import re
from dataclasses import dataclass
from textwrap import indent

import numpy as np

from tasks.extracts.draft import names
from tasks.extracts.draft.profiles import MOST_LEVELS, Profile
from tasks.extracts.draft.roles import Roles

EXTRACT_KEYS = {
    "id": "one for each presentation, so that a row sent twice counts once",
    "patient": "the same for all of a patient's presentations",
    "site": "each site is judged, and corrected, on its own",
    "date": "the day of the presentation",
    "weight": "how many presentations each row stands for, if the rows are a sample",
}
FEEDS = {"separate": "a row for each presentation", "events": "a row for each event only"}


@dataclass(frozen=True, kw_only=True)
class Stated:
    """What the user has said, in the options of `calwatch init`."""

    outcome: str | None = None
    risk: str | None = None
    cost_ratio: float | None = None
    follow_up_days: int | None = None
    horizon: float | None = None
    sheet: str | None = None
    encoding: str | None = None
    url_env: str | None = None


def plan_text(roles: Roles, name: str, stated: Stated, queries: dict[str, str]) -> str:
    reading = {"sheet": stated.sheet, "encoding": stated.encoding}
    lines = [
        "# A calwatch plan, drafted from an extract. Fill in what the first two sections leave open. The",
        "# rest runs as it is, but read it: it was guessed from headers and values alone.",
        *_outcome(roles, stated),
        "decision:",
        f"  cost_ratio: {_yaml(stated.cost_ratio)}"
        "  # how many needless treatments are as bad as one missed event",
        "",
        "# If the outcome is not coded 1/0 or yes/no, add its codes under outcome, as event: [...] and",
        "# no_event: [...]. If recent rows may not have their outcome yet, it needs follow_up_days.",
        "",
        f"name: {_yaml(name)}",
        *_extract(roles),
        *(f"  {key}: {_yaml(value)}" for key, value in reading.items() if value),
        "  # keep: {COLUMN: [VALUE, VALUE]}  # if only some rows belong to the study",
        *_sources(queries, stated.url_env),
        *_columns(roles),
        *_model(roles),
        "",
        *["split: {holdout: 0.3, seed: 1}  # the share of the first extract that tests the fit"]
        * (not roles.risk),
        "tolerance: {intercept: 0.2, slope: 0.2}  # how far calibration may be from 0 and from 1",
        "# words: {event: sepsis, treated: admitted, untreated: sent home}  # what the pages call them",
    ]
    if groups := [_key(it.name) for it in roles.subgroups]:
        lines.append(f"subgroups: {_yaml(groups)}  # each level is also judged on its own")
    return "\n".join(lines) + "\n"


def unstated(roles: Roles, stated: Stated) -> list[str]:
    """What only people can say, and they have not."""
    it = roles.outcome
    live = "date" in roles.extract and bool(it.date or it.feed != "with_rows" or stated.url_env)
    asked = {
        "outcome": not (it.stated or it.feed == "events"),
        "horizon": it.time and stated.horizon is None,
        "days of follow-up": live and stated.follow_up_days is None,
        "cost ratio": stated.cost_ratio is None,
    }
    return [name for name, is_open in asked.items() if is_open]


def _outcome(roles: Roles, stated: Stated) -> list[str]:
    it, asked, lines = roles.outcome, unstated(roles, stated), ["outcome:"]
    if it.column or "outcome" in asked:
        guesses = ", ".join([_yaml(one.name) for one in it.guesses if one.distinct <= MOST_LEVELS][:6])
        hint = f"; perhaps {guesses}" * bool(guesses and not it.column)
        lines.append(
            f"  column: {_yaml(it.column and it.column.name)}"
            f"  # the column that says whether the event happened{hint}"
        )
    if it.column and it.deaths:
        others = [level for level in it.column.levels if level not in it.deaths]
        lines += [f"  event: {_yaml(it.deaths)}", f"  no_event: {_yaml(others)}"]
    if it.feed != "with_rows":
        lines.append(f"  feed: {it.feed}  # {FEEDS[it.feed]}")
    if it.date:
        lines.append(
            f"  date: {_yaml(it.date.name)}  # the event's day. It counts if it falls within follow-up"
        )
    if it.time:
        lines += [
            f"  time: {_yaml(it.time.name)}  # to the event or last contact; else delete it and the horizon",
            f"  horizon: {_yaml(stated.horizon)}  # the time that the risk is for, in that unit",
            "  # competing: [2]  # the codes of other events that end follow-up, such as another death",
        ]
    if stated.follow_up_days is not None or "days of follow-up" in asked:
        days = "DAYS" if stated.follow_up_days is None else stated.follow_up_days
        lines.append(f"  follow_up_days: {days}  # for how long after the presentation an event counts")
        lines.append("  reporting_lag_days: 14  # how much longer it takes until every outcome is recorded")
    return lines


def _sources(queries: dict[str, str], variable: str | None) -> list[str]:
    lines = ["", "# Each result is kept under private/, so select no more columns than you need.", "sources:"]
    for holds, query in queries.items():
        lines += [f"  {holds}:", f"    url_env: {_yaml(variable)}", "    query: |", indent(query, " " * 6)]
    return lines if queries else []


def _extract(roles: Roles) -> list[str]:
    lines = ["", "extract:"]
    for key, meaning in EXTRACT_KEYS.items():
        found = roles.extract.get(key)
        lines.append(f"  {key}: {_yaml(found.name)}  # {meaning}" if found else f"  # {key}:  # {meaning}")
    if "date" in roles.extract:
        lines += [f"  {key}: {_yaml(value)}" for key, value in roles.extract["date"].settings.items()]
    stated = filter(None, (roles.outcome.stated, roles.risk))
    if placeholders := sorted(
        {text for it in (*roles.predictors, *roles.outcome.guesses, *stated) for text in it.placeholders}
    ):
        lines.append(f"  missing_values: {_yaml(placeholders)}  # texts that seem to mean not recorded")
    return lines


def _columns(roles: Roles) -> list[str]:
    if roles.risk:
        lines = [
            "",
            "# The risks are judged as they are, so a column is needed only to be a subgroup. To make one",
            "# of a number, give it bands, as bands: [50, 65].",
            "columns:",
            *(
                f"  {'' if it in roles.columns else '# '}{_column(it, keeps_gaps=True)}"
                for it in roles.predictors
            ),
        ]
    else:
        lines = [
            "",
            "# Keep only what is known at the decision. A category's first level is its reference.",
            "# Give a number its believable range, as range: [40, 300], and values outside count as missing.",
            "# So do its sentinels: check that each is a code for not recorded, and not a real value.",
            "columns:",
            *(f"  {_column(it)}" for it in roles.predictors),
        ]
    if roles.left_out:
        lines += ["", "  # Left out:"]
    return lines + [f"  # {_yaml(it.name)}: {reason}" for it, reason in roles.left_out]


def _column(it: Profile, keeps_gaps: bool = False) -> str:
    settings = {"type": it.kind, **it.settings}
    if _key(it.name) != it.name:
        settings["source"] = it.name
    if (gaps := it.missing.sum()) or keeps_gaps:
        telling = it.kind == "number" and gaps >= max(200, 0.05 * len(it.values))
        settings["if_missing"] = "indicator" if telling else "impute"
    pairs = ", ".join(f"{key}: {_yaml(value)}" for key, value in settings.items())
    return f"{_yaml(_key(it.name))}: {{{pairs}}}"


def _key(name: str) -> str:
    return f"column {name}" if name.startswith("_") or name == "intercept" else name


def _model(roles: Roles) -> list[str]:
    if risk := roles.risk:
        return [
            "",
            "model:",
            f"  risk_column: {_yaml(risk.name)}  # or fit a model on the columns above, with predictors: all",
            *["  risk_scale: percent  # check that they are, and are not points"]
            * bool(np.nanmax(risk.values) > 1),
            *["  risk_of: no_event  # these seem to be chances of survival"] * names.like_survival(risk.name),
        ]
    return [
        "",
        "model:",
        "  predictors: all  # every column above but the outcome; or list some, as [age, sex]",
        *["  penalty: firth  # since some levels may have no events"] * roles.has_rare_levels,
        "  # risk_column: COLUMN  # in place of the above, to check a model that is scored elsewhere",
    ]


def _yaml(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, int | float):
        return f"{value:g}"
    text = str(value)
    if re.fullmatch(r"\w[\w.+-]*( [\w.+-]+)*", text) and text.casefold() != "null":
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
