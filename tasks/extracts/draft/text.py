"""Write a drafted plan as commented YAML."""

import json
import re

from tasks.extracts.draft import names
from tasks.extracts.draft.profiles import Profile
from tasks.extracts.draft.roles import Roles

EXTRACT_KEYS = {
    "id": "one for each presentation, so that a row sent twice counts once",
    "patient": "the same for all of a patient's presentations",
    "site": "each site is judged, and corrected, on its own",
    "date": "the day of the presentation",
}


def plan_text(
    roles: Roles, name: str, outcome: str | None, cost_ratio: float | None, reading: dict[str, str]
) -> str:
    guesses = ", ".join(_yaml(it.name) for it in sorted(roles.outcomes, key=lambda it: it.distinct)[:6])
    lines = [
        "# A calwatch plan, drafted from an extract. State the two values below. The rest runs as it is,",
        "# but read it: it was guessed from headers and values alone.",
        "outcome:",
        f"  column: {_yaml(outcome)}  # the column that says whether the event happened"
        + (f"; perhaps {guesses}" if guesses else ""),
        "decision:",
        f"  cost_ratio: {_yaml(cost_ratio)}  # how many needless treatments are as bad as one missed event",
        "",
        "# If the outcome is not coded 1/0 or yes/no, add its codes under outcome, as event: [...] and",
        "# no_event: [...]. If recent rows may not have their outcome yet, add follow_up_days there.",
        "",
        f"name: {_yaml(name)}",
        *_extract(roles),
        *(f"  {key}: {_yaml(value)}" for key, value in reading.items()),
        *_columns(roles),
        *_model(roles),
        "",
        "split: {holdout: 0.3, seed: 1}  # the share of the first extract that tests a fitted model",
        "tolerance: {intercept: 0.2, slope: 0.2}  # how far calibration may be from 0 and from 1",
        "# words: {event: sepsis, treated: admitted, untreated: sent home}  # what the pages call them",
    ]
    if groups := [it.name for it in roles.predictors if names.like_sex(it.name) and it.kind != "number"]:
        lines.append(f"subgroups: {_yaml(list(map(_key, groups)))}  # each level is also judged on its own")
    return "\n".join(lines) + "\n"


def _extract(roles: Roles) -> list[str]:
    lines = ["", "extract:"]
    for key, meaning in EXTRACT_KEYS.items():
        found = roles.extract.get(key)
        lines.append(f"  {key}: {_yaml(found.name)}  # {meaning}" if found else f"  # {key}:  # {meaning}")
    if "date" in roles.extract:
        lines += [f"  {key}: {_yaml(value)}" for key, value in roles.extract["date"].settings.items()]
    if placeholders := sorted({text for it in roles.predictors + roles.outcomes for text in it.placeholders}):
        lines.append(f"  missing_values: {_yaml(placeholders)}  # texts that seem to mean not recorded")
    return lines


def _columns(roles: Roles) -> list[str]:
    lines = [
        "",
        "# Keep only what is known at the moment of the decision. A category's first level is its reference.",
        "# Give a number its believable range, as range: [40, 300], and values outside count as missing.",
        "# So do its sentinels: check that each is a code for not recorded, and not a real value.",
        "columns:",
        *(f"  {_column(it)}" for it in roles.predictors),
    ]
    if roles.left_out:
        lines += ["", "  # Left out:"]
    return lines + [f"  # {_yaml(it.name)}: {reason}" for it, reason in roles.left_out]


def _column(it: Profile) -> str:
    settings = {"type": it.kind, **it.settings}
    if _key(it.name) != it.name:
        settings["source"] = it.name
    if gaps := it.missing.sum():
        telling = it.kind == "number" and gaps >= max(200, 0.05 * len(it.values))
        settings["if_missing"] = "indicator" if telling else "impute"
    pairs = ", ".join(f"{key}: {_yaml(value)}" for key, value in settings.items())
    return f"{_yaml(_key(it.name))}: {{{pairs}}}"


def _key(name: str) -> str:
    return f"column {name}" if name.startswith("_") or name == "intercept" else name


def _model(roles: Roles) -> list[str]:
    risk = _yaml(roles.risks[0].name) if roles.risks else "COLUMN"
    if roles.risks and (names.like_a_risk(roles.risks[0].name) or not roles.predictors):
        return ["", "model:", f"  risk_column: {risk}  # or fit a model instead, with predictors: all"]
    return [
        "",
        "model:",
        "  predictors: all  # every column above but the outcome; or list some, as [age, sex]",
        *["  penalty: firth  # since some levels may have no events"] * roles.has_rare_levels,
        f"  # risk_column: {risk}  # in place of the above, to check a model that is scored elsewhere",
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
